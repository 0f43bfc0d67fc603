"""Whether Postgres answers a batch sooner than its partitions could be fetched, only to be dropped again."""

import pyarrow as pa

from pgknn.engine.calls.session import Session
from pgknn.engine.memory.budget import estimated_memory, memory_allowed
from pgknn.engine.memory.paths import Queries
from pgknn.features.space import space_key
from pgknn.store import partitions

ROW_COST = 1 / 8  # of measuring an encoded row in Postgres, against fetching the row
INTERLEAVED_ROW_COST = 1 / 18  # the same where partitions are interleaved, and a fetch reads a page a row
QUERY_ROWS = 3_000  # a search there costs as much as so many more rows
SIZED_PARTITIONS = 8  # of a batch's, from which their mean size is taken


def is_sparse(session: Session, queries: Queries) -> bool:
    """Whether they ask little of more partitions than can be kept, and encoded vectors can answer them."""
    connection, info, settings = session.connection, session.info, session.settings
    limit = memory_allowed(settings)
    if (
        estimated_memory(info, info.fitted_rows) <= limit
        or not isinstance(queries, pa.Table)
        or settings.algorithm != "auto"
        or settings.class_weight == "balanced"
        or session.where is not None
        or session.metric_override
        or space_key(settings) != space_key(info.settings)
    ):
        return False
    keys = queries[partitions.key_column(info).name].drop_null().unique()
    left_out = session.comparison.patterns(queries)
    partial = 0 if left_out is None else left_out.any(axis=1).sum()  # each costs a fetch of its partition
    if len(keys) < 2 or len(queries) * INTERLEAVED_ROW_COST + partial >= len(keys):
        return False
    row_cost = INTERLEAVED_ROW_COST if partitions.are_interleaved(connection, info) else ROW_COST
    if len(queries) * row_cost + partial >= len(keys) or not partitions.are_encoded(connection, info):
        return False
    some = keys[:SIZED_PARTITIONS].to_pylist()
    sizes = partitions.sizes(connection, info, partitions.has_key(connection, info, some), unmeasurable=True)
    size = sum(sizes.values()) / len(some)
    is_kept = estimated_memory(info, int(size * len(keys))) <= limit
    return not is_kept and len(queries) * (size + QUERY_ROWS) * row_cost < size * len(keys)
