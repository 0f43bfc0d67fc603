"""Limits and thresholds on a dataset's columns. The SQL gets them through `store/constants.py`."""

MAX_COLUMNS = 1_000  # besides the id
MAX_DIMS = 16_000
MAX_NAME_LENGTH = 1_000
MAX_CELL_BYTES = 1_000_000
MAX_ID_BYTES = 2_000  # a Postgres index entry holds about 2,700

LIST_NAME_PATTERN = "(^|[_ ])(tag|id|key|code|label)s$"
"""Lists of integers under such a name, in any case, are not read as vectors."""

# Rounding to float32 damages vectors if it changes a value beyond the first of these, or if a component's
# error exceeds a share of the widest component's range, or of its own.
FLOAT32_EXACT_INTEGERS = 2**24
FLOAT32_ERROR_OF_WIDEST = 1e-4
FLOAT32_ERROR_OF_OWN = 1e-3
FLOAT32_MIN_ROWS = 20  # for its own range to count: among fewer, one component of many is narrow by chance
FLOAT32_NEGLIGIBLE_ERROR = 1e-12  # of the widest range, however narrow its own
