"""A dataset's time order, and the times of its rows as floats that Postgres computes."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.features.time_order import TimeOrder
from pgknn.store import rows
from pgknn.store.catalog import call, rows_of, table_of, to_json
from pgknn.store.predicates import Predicate
from pgknn.store.server import Connection

TIME = Column("_knn_time", "float", "number", stored="_knn_time")

LATEST = """
    ({where}) AND {time} >= (
        SELECT min(_knn_time) FROM (
            SELECT {time} AS _knn_time FROM {table} WHERE {where} ORDER BY 1 DESC NULLS LAST
            LIMIT (SELECT greatest({least}, {share} * count(*)) FROM {table} WHERE {where})) AS latest)
"""


def time_order(connection: Connection, info: DatasetInfo) -> TimeOrder:
    """The stored one. If the rows were too few to tell when that was decided, it is looked for now."""
    query = "SELECT coalesce(d -> 'time', '{}'), knn._time_note(d) FROM knn._with_time_order(%s, %s) d"
    ((found, note),) = connection.execute(query, [Jsonb(to_json(info)), table_of(info).as_string()])
    return TimeOrder(tuple(found.get("columns", ())), found.get("evidence"), note)


def candidates(connection: Connection, info: DatasetInfo) -> list[tuple[str, ...]]:
    """The lists of columns that could give a time, likeliest first, even if they are the only features."""
    description = {**to_json(info), "features": [TIME.name]}
    found = connection.execute("SELECT knn._time_candidates(%s)", [Jsonb(description)])
    return [tuple(names) for (names,) in found]


def read(
    connection: Connection,
    info: DatasetInfo,
    order: TimeOrder,
    where: Predicate,
    beside: Sequence[Column] = (),
    *,
    unmeasurable: bool = False,
) -> pa.Table:
    """The columns `beside`, and TIME, of the rows that match."""
    source = sql.SQL("(SELECT *, {} AS _knn_time FROM {}) AS timed")
    return rows.aggregate(
        connection,
        source.format(_time(connection, info, order), rows_of(info, unmeasurable=unmeasurable)),
        [*beside, TIME],
        where,
    )


def latest(
    connection: Connection, info: DatasetInfo, order: TimeOrder, where: Predicate, share: float, least: int
) -> Predicate:
    """The latest `share` of the rows that match, and at least `least` of them."""
    time = _time(connection, info, order)
    return sql.SQL(LATEST).format(where=where, time=time, table=rows_of(info), share=share, least=least)


def after(
    connection: Connection, info: DatasetInfo, order: TimeOrder, earlier: Predicate, *, among: Predicate
) -> Predicate:
    """The rows `among` these that are later than all the `earlier` ones."""
    template = sql.SQL("({0}) AND {1} > (SELECT max({1}) FROM {2} WHERE {3})")
    return template.format(among, _time(connection, info, order), rows_of(info), earlier)


def span_filter(order: TimeOrder, start: float | None, stop: float | None) -> dict[str, Any]:
    """A filter for the rows from time `start` and before `stop`. Every search path takes it."""
    return {TIME.name: {"columns": list(order.columns), "from": start, "before": stop}}


def _time(connection: Connection, info: DatasetInfo, order: TimeOrder) -> sql.SQL:
    return sql.SQL(call(connection, "_time_sql", info, list(order.columns)))
