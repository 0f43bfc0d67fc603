"""The times of a dataset's rows, as floats that Postgres computes."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from psycopg import sql

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import call, rows_of
from pgknn.store.predicates import Predicate
from pgknn.store.server import Connection

TIME = Column("_knn_time", "float", "number", stored="_knn_time")


def read(
    connection: Connection,
    info: DatasetInfo,
    time_columns: Sequence[str],
    where: Predicate,
    beside: Sequence[Column] = (),
) -> pa.Table:
    """The columns `beside`, and TIME, of the rows that match."""
    time = sql.SQL(call(connection, "_time_sql", info, list(time_columns)))
    source = sql.SQL("(SELECT *, {} AS _knn_time FROM {}) AS timed").format(time, rows_of(info))
    return rows.aggregate(connection, source, [*beside, TIME], where)


def span_filter(time_columns: Sequence[str], start: float | None, stop: float | None) -> dict[str, Any]:
    """A filter for the rows from time `start` and before `stop`. Every search path takes it."""
    return {TIME.name: {"columns": list(time_columns), "from": start, "before": stop}}
