"""Reading a dataset's rows. Postgres joins each column into one value: row by row is far slower."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import sql

from pgknn.model.schema import Column
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection
from pgknn.store.wire import decode

BATCH_BYTES = 4 << 20
IDS_AT_ONCE = 2_000
EVERY_ROW = sql.SQL("true")

SEND = {
    "integer": "int8send({}::int8)",
    "float": "float8send({}::float8)",
    "boolean": "boolsend({}::boolean)",
    "text": "textsend({}::text)",
    "date": "date_send({}::date)",
    "timestamp": "timestamp_send({}::timestamp)",
    "timestamptz": "timestamptz_send({}::timestamptz)",
    "vector": "knn._vector_bytes({})",
}


def batches(
    connection: Connection, entry: Entry, columns: Sequence[Column], where: sql.Composable = EVERY_ROW
) -> Iterator[pa.Table]:
    """The rows that match, in storage order, in at least one batch. Needs a REPEATABLE READ transaction."""
    sizes = """
        SELECT pg_relation_size(found), pg_table_size(found), current_setting('block_size')::int
        FROM to_regclass(%s) AS found
    """
    heap, with_toast, page = connection.execute(sizes, (entry.table.as_string(connection),)).fetchall()[0]
    step = max(1, BATCH_BYTES * heap // max(with_toast, 1) // page)
    for first in range(0, heap // page + 1, step):
        pages = sql.SQL("ctid >= {}::tid AND ctid < {}::tid").format(f"({first},0)", f"({first + step},0)")
        yield _aggregate(connection, entry.table, columns, sql.SQL("{} AND ({})").format(pages, where))


def with_ids(connection: Connection, entry: Entry, columns: Sequence[Column], ids: Sequence[Any]) -> pa.Table:
    """The rows that have these ids, in no promised order."""
    return pa.concat_tables(
        _aggregate(connection, entry.table, columns, has_id(entry, ids[start : start + IDS_AT_ONCE]))
        for start in range(0, max(len(ids), 1), IDS_AT_ONCE)
    )


def sample(connection: Connection, entry: Entry, columns: Sequence[Column], rows: int) -> pa.Table:
    """The first few rows in storage order."""
    first = sql.SQL("ctid = ANY(ARRAY(SELECT ctid FROM {} LIMIT {}))").format(entry.table, rows)
    return _aggregate(connection, entry.table, columns, first)


def has_id(entry: Entry, ids: Sequence[Any]) -> sql.Composable:
    # An untyped literal takes the column's own type, so the primary key serves.
    return sql.SQL("{} = ANY({})").format(stored(entry, entry.schema.id), [str(each) for each in ids])


def has_target(entry: Entry) -> sql.Composable:
    target = entry.schema.target
    return sql.SQL("{} IS NOT NULL").format(stored(entry, target)) if target else sql.SQL("false")


def stored(entry: Entry, name: str) -> sql.Identifier:
    return sql.Identifier(entry.schema.by_name[name].stored)


def count(
    connection: Connection, entry: Entry, where: sql.Composable = EVERY_ROW, most: int | None = None
) -> int:
    query = sql.SQL("SELECT count(*) FROM (SELECT FROM {} WHERE {} LIMIT {}) AS found")
    return int(connection.execute(query.format(entry.table, where, most)).fetchall()[0][0])


def has_all(connection: Connection, entry: Entry, name: str, values: Sequence[str | None]) -> bool:
    """Whether a column holds each of these few texts. Each look stops at the first row that does."""
    query = sql.SQL(
        "SELECT bool_and(EXISTS (SELECT FROM {} WHERE {}::text IS NOT DISTINCT FROM _knn_value)) "
        "FROM unnest({}::text[]) AS _knn_value"
    )
    return (
        connection.execute(query.format(entry.table, stored(entry, name), list(values))).fetchall()[0][0]
        is not False
    )


def count_labelled(connection: Connection, entry: Entry) -> tuple[int, int]:
    """All rows, and those with a target."""
    query = sql.SQL("SELECT count(*), count(*) FILTER (WHERE {}) FROM {}").format(
        has_target(entry), entry.table
    )
    total, labelled = connection.execute(query).fetchall()[0]
    return total, labelled


def count_by(
    connection: Connection, entry: Entry, column: Column, where: sql.Composable = EVERY_ROW
) -> tuple[pa.Array, list[int]]:
    """The distinct values of a column, null included, and how many rows have each."""
    groups = sql.SQL("(SELECT {0}, count(*) AS _knn_rows FROM {1} WHERE {2} GROUP BY {0}) AS groups")
    counted = Column("", "integer", "number", stored="_knn_rows")
    source = groups.format(sql.Identifier(column.stored), entry.table, where)
    table = _aggregate(connection, source, [column, counted], EVERY_ROW)
    return table.column(0).combine_chunks(), table.column(1).to_pylist()


def mean(connection: Connection, entry: Entry, name: str) -> float:
    query = sql.SQL("SELECT avg({}::float8) FROM {}").format(stored(entry, name), entry.table)
    return float(connection.execute(query).fetchall()[0][0])


def extremes(connection: Connection, entry: Entry, name: str) -> tuple[Any, Any]:
    query = sql.SQL("SELECT min({0}), max({0}) FROM {1}").format(stored(entry, name), entry.table)
    least, most = connection.execute(query).fetchall()[0]
    return least, most


def missing(connection: Connection, entry: Entry) -> dict[str, int]:
    """The number of nulls in each column."""
    names = list(entry.schema.by_name)
    counts = sql.SQL(", ").join(sql.SQL("count(*) - count({})").format(stored(entry, name)) for name in names)
    found = connection.execute(sql.SQL("SELECT {} FROM {}").format(counts, entry.table)).fetchall()[0]
    return dict(zip(names, found, strict=True))


def _aggregate(
    connection: Connection, source: sql.Composable, columns: Sequence[Column], where: sql.Composable
) -> pa.Table:
    # One array, because a select list takes fewer entries than two for each column.
    query = sql.SQL("SELECT count(*), ARRAY[{}] FROM {} WHERE {}").format(
        sql.SQL(", ").join(map(_joined, columns)), source, where
    )
    rows, joined = connection.execute(query, binary=True).fetchall()[0]
    arrays = []
    for column, values, flags in zip(columns, joined[::2], joined[1::2], strict=True):
        arrays.append(decode(column, values or b"", np.frombuffer(flags or b"", np.bool_, rows)))
    return pa.table(arrays, names=[column.name for column in columns])


def _joined(column: Column) -> sql.Composable:
    """The values that are not null, end to end, and a byte for each row that says whether it has one."""
    name = sql.Identifier(column.stored)
    return sql.SQL(
        r"string_agg({}, {}::bytea), string_agg(CASE WHEN {} IS NULL THEN '\x00'::bytea ELSE '\x01' END, '')"
    ).format(sql.SQL(SEND[column.type]).format(name), b"\0" if column.type == "text" else b"", name)
