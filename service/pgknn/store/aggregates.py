"""Reading rows a column at a time, each as one `string_agg` of binary values: row by row is far slower."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from psycopg import sql

from pgknn.features.schema import Column
from pgknn.store.server import Connection
from pgknn.store.wire import decode, with_nulls
from pgknn.tables import JsonValues

SEND = {
    "integer": "int8send({0}::int8)",
    "float": "float8send({0}::float8)",
    "boolean": "boolsend({0}::boolean)",
    "text": "textsend({0}::text)",
    "date": "date_send({0}::date)",
    "timestamp": "timestamp_send({0}::timestamp)",
    "timestamptz": "timestamptz_send({0}::timestamptz)",
    "vector": "knn._vector_bytes({0})",
}
# A column that is not compared, or any in an attached table, may hold what no float does.
SEND_NUMERIC = """float8send(CASE WHEN abs({0}) > 1.7e308 THEN sign({0}) * float8 'Infinity'
                                  WHEN abs({0}) < 5e-324 THEN 0 ELSE {0}::float8 END)"""
NULL_MARKS = r"string_agg(CASE WHEN {} IS NULL THEN E'\\x00'::bytea ELSE E'\\x01' END, '')"


class UnmarkedNullsError(Exception):
    """These columns have fewer values than there are rows, and nothing says which rows lack one."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns


def select_list(columns: Sequence[Column], marked: Collection[Column]) -> sql.Composable:
    """The count of rows; for each `marked` column, a byte a row that says if it has a value; the values."""
    marks = (sql.SQL(NULL_MARKS).format(sql.Identifier(each.stored)) for each in columns if each in marked)
    values = (
        sql.SQL(f"string_agg({send(each)}, {{1}}::bytea)").format(
            sql.Identifier(each.stored), _separator(each)
        )
        for each in columns
    )
    # An array, because a select list takes fewer entries than two for each column.
    return sql.SQL("count(*), ARRAY[{}]::bytea[], {}").format(
        sql.SQL(", ").join(marks), sql.SQL(", ").join(values)
    )


def fetch(
    connection: Connection,
    query: sql.Composed,
    columns: Sequence[Column],
    marked: Collection[Column],
    *,
    apart: bool = False,
) -> pa.Table:
    """The rows of a query that returns a `select_list` for each run of them.

    With `apart` each run is a chunk, since one Arrow array holds at most 2 GB of text.
    """
    found = connection.execute(query, binary=True).fetchall() or [
        (0, [None] * len(marked), *[None] * len(columns))
    ]
    if apart:
        return pa.concat_tables(_decoded([run], columns, marked) for run in found)
    return _decoded(found, columns, marked)


def _decoded(found: Sequence[Any], columns: Sequence[Column], marked: Collection[Column]) -> pa.Table:
    counts, marks, *joined = zip(*found, strict=True)
    marks_of = zip(*marks, strict=True)
    arrays = []
    for column, runs in zip(columns, joined, strict=True):
        values = decode(column, [run for run in runs if run is not None])
        if column in marked:
            values = with_nulls(values, np.frombuffer(b"".join(filter(None, next(marks_of))), np.bool_))
        arrays.append(JsonValues().wrap_array(values) if column.is_nested else values)
    if short := [column for column, values in zip(columns, arrays, strict=True) if len(values) < sum(counts)]:
        raise UnmarkedNullsError(short)
    return pa.table(arrays, names=[column.name for column in columns])


def send(column: Column) -> str:
    """A format for a value's bytes. Types with no match in Arrow print alike in every session."""
    if column.base_type == "numeric" and column.type == "float":
        return SEND_NUMERIC
    if column.kind != "other" or column.base_type in ("json", "jsonb"):
        return SEND[column.type]
    return "textsend(knn._as_json({0})::text)" if column.is_nested else "textsend(knn._as_text({0}))"


def _separator(column: Column) -> bytes:
    return b"\0" if column.type == "text" else b""
