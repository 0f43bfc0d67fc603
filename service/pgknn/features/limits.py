"""Limits and thresholds on a dataset's columns. The SQL gets them through `store/constants.py`."""

MAX_COLUMNS = 1_000  # besides the id
MAX_DIMS = 16_000
MAX_NAME_LENGTH = 1_000
MAX_CELL_BYTES = 1_000_000
MAX_ID_BYTES = 2_000  # of an id or a partition key: a Postgres index entry holds about 2,700
MAX_PROBA_COLUMNS = 900  # in a table of predictions, whose rows must fit a Postgres page

MAX_ORDER_LENGTH = 1_000  # values of an ordinal column

DEFAULT_TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_EMBEDDED_CHARACTERS = 100_000  # far more than a model reads of a text

EARTH_RADIUS = 6_371  # kilometres

TIME_OF_DAY_PATTERN = (
    "^ *(([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?|24:00(:00)?"
    "|(0?[1-9]|1[0-2]):[0-5][0-9](:[0-5][0-9])? ?[AaPp][Mm]) *$"
)
"""The text that is read as a time of day. Arrow and Postgres both take this syntax."""

MOST_MISSING_SHARE = 0.05
"""A null in a query leaves its feature out, unless more of the stored rows than this lack it as well."""

LEAST_SPARSE_GAPS = 5
"""If that leaves out so many features, and half of them all, the query's other nulls leave theirs out too."""
MIN_LEARNING_ROWS = 30  # with a target, to learn a metric from

LIST_NAME_PATTERN = "(^|[_ ])(tag|id|key|code|label)s$"
"""Lists of integers under such a name, in any case, are not read as vectors."""

# Rounding to float32 damages vectors if it changes a value beyond the first of these, or if a component's
# error exceeds a share of the widest component's range, or of its own.
FLOAT32_EXACT_INTEGERS = 2**24
FLOAT32_ERROR_OF_WIDEST = 1e-4
FLOAT32_ERROR_OF_OWN = 1e-3
FLOAT32_MIN_ROWS = 20  # for its own range to count: among fewer, one component of many is narrow by chance
FLOAT32_NEGLIGIBLE_ERROR = 1e-12  # of the widest range, however narrow its own
