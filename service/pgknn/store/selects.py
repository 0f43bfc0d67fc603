"""Reading the rows of any SELECT, in its order and a few at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import sql

from pgknn.errors import InputError
from pgknn.features.schema import Column, Type
from pgknn.store import aggregates, wire
from pgknn.store.server import Connection

ROWS_AT_ONCE = 1_000

# Any other type travels as text: a numeric to keep its digits, and an array as JSON.
TYPES: dict[str, Type] = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float4", "float8"), "float"),
    "vector": "vector",
    "bool": "boolean",
    "date": "date",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
}
TYPE_NAMES = """
    SELECT typname, typcategory::text FROM unnest(%s::oid[]) WITH ORDINALITY given (oid, place)
    JOIN pg_catalog.pg_type USING (oid) ORDER BY place
"""
QUERY_FAULTS = ("21", "25", "2F", "39", "3F", "42", "P0")  # classes of SQLSTATE


@dataclass(frozen=True)
class Selected:
    columns: list[Column]
    batches: Iterator[list[pa.Array]]  # at least one


@contextmanager
def reading(connection: Connection, query: str) -> Iterator[Selected]:
    """In a read-only transaction. What the query locks or sets is undone at the end of the block."""
    source = sql.SQL("({}\n) source").format(sql.SQL(query.rstrip("; \t\r\n")))
    connection.execute("SAVEPOINT selecting; SET LOCAL cursor_tuple_fraction = 1; SET LOCAL jit = off")
    try:
        columns = _columns(connection, source)
        declare = sql.SQL("DECLARE _knn_rows NO SCROLL CURSOR FOR SELECT {} FROM {} ({})").format(
            sql.SQL(", ").join(map(_sent, columns)),
            source,
            sql.SQL(", ").join(sql.Identifier(column.stored) for column in columns),
        )
        connection.execute(declare, binary=True)
        yield Selected(columns, _batches(connection, columns))
    except psycopg.Error as error:
        if (
            isinstance(error, psycopg.errors.InsufficientPrivilege)
            or str(error.sqlstate)[:2] not in QUERY_FAULTS
        ):
            raise
        advice = error.diag.message_hint or "Give a table's name, or one SELECT that writes nothing."
        raise InputError(f"The query cannot be read: {error.diag.message_primary}. {advice}") from None
    finally:
        with suppress(psycopg.Error):
            if not connection.closed:
                connection.execute("ROLLBACK TO selecting; RELEASE selecting")


def _columns(connection: Connection, source: sql.Composable) -> list[Column]:
    # Asking for binary results also makes Postgres refuse a second statement.
    fields = connection.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(source), binary=True).description
    if not fields:
        raise InputError("The query has no columns. Select the ones to read.")
    types = connection.execute(TYPE_NAMES, [[field.type_code for field in fields]]).fetchall()
    return [
        Column(
            field.name,
            TYPES.get(type, "text"),
            "category" if type in TYPES or category in "SEN" or type == "uuid" else "other",
            stored=f"_{place}",
            base_type=type,
        )
        for place, (field, (type, category)) in enumerate(zip(fields, types, strict=True))
    ]


def _sent(column: Column) -> sql.Composable:
    value: sql.Composable = sql.Identifier(column.stored)
    if column.is_temporal:  # infinity would arrive as null. This year is refused, if the column is used.
        value = sql.SQL("(CASE WHEN NOT isfinite({0}) THEN '10000-01-01' ELSE {0} END)").format(value)
    return sql.SQL(aggregates.send(column)).format(value)


def _batches(connection: Connection, columns: list[Column]) -> Iterator[list[pa.Array]]:
    while True:
        rows = connection.execute(f"FETCH {ROWS_AT_ONCE} FROM _knn_rows", binary=True).fetchall()
        cells = zip(*rows, strict=True) if rows else [()] * len(columns)
        yield list(map(_decoded, columns, cells))
        if len(rows) < ROWS_AT_ONCE:
            return


def _decoded(column: Column, cells: tuple[Any, ...]) -> pa.Array:
    if column.type == "text":
        return pa.array(cells, pa.binary()).cast(pa.string())
    if column.type == "vector":  # the query need not give them one length
        vectors = [cell and np.frombuffer(cell, ">f4")[1:].astype(np.float32) for cell in cells]
        return pa.array(vectors, pa.list_(pa.float32()))
    if None not in cells:
        return wire.decode(column, list(cells))
    present = np.array([cell is not None for cell in cells])
    return wire.with_nulls(wire.decode(column, list(filter(None, cells))), present)
