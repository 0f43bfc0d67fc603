"""The constants of calibration, which the SQL shares. It imports no large library."""

SET_NEIGHBORS = 50
"""The fewest neighbours in the soft vote, which tells apart what a vote of k rows leaves equal."""

SPREAD_NEIGHBORS = 30
"""The fewest neighbours from which the target's spread near a query is estimated."""

SOFT_VOTE_DECAY = 10
PREDICTION_SCORE = 2  # above any share, so that every set holds the predicted label
TIE_BREAK = 1e-6
FLOOR_SHARE = 0.15  # of the mean error: neighbours that happen to agree do not make a prediction certain

CONFIDENCE_LEVELS: list[int] = [*range(50, 9901, 50), *range(9910, 9991, 10), *range(9991, 10_000)]
"""In ten-thousandths. A calibration has a cutoff for each, and any other confidence is rounded up."""

SUPPORT_BINS = 100
LEAST_KNOT_ROWS = 25
CROWD_SHARE = 0.04  # of the held-out rows: a vote of so many tied rows is judged by its own shares

CALIBRATION_ROWS = 5_000
PARTIAL_CALIBRATION_ROWS = 1_000  # for each pattern of gaps
SCANNED_FOR_CALIBRATION = 6_000_000  # rows in all, where each held-out row takes a scan in Postgres
LEAST_OWN_ROWS = 100  # that are held out even so
RENEWAL_SHARE = 0.1  # of the rows: once so many have changed, a calibration is due
FEW_ROWS = 300  # with fewer, one that is due is no longer used; with more, until as many have changed again

OPEN_SHARE = 0.05  # where more held-out rows than this have a category of their own, a new one is usual
LEAST_OPEN_ROWS = 10
