"""Getting rows to Postgres: into a table, or as something that an upsert's statements can select from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
import pyarrow as pa
from psycopg import sql
from psycopg.adapt import Dumper

from pgknn.features.schema import Column
from pgknn.store.server import Connection
from pgknn.store.wire import binary_array, copy_stream
from pgknn.tables import row_blocks

TABLE = sql.Identifier("pg_temp", "_knn_incoming")
MOST_PARAMETER_BYTES = 128 << 20  # of Arrow's, which may come to four times as many. A message holds 1 GB.


class Incoming(NamedTuple):
    """`source` goes after FROM, in a statement given to `run`."""

    source: sql.Composable
    cursor: psycopg.RawCursor[Any]
    parameters: Sequence[object] | None = None

    def run(self, statement: sql.Composed) -> psycopg.RawCursor[Any]:
        return self.cursor.execute(statement, self.parameters, binary=True)


@contextmanager
def as_table(
    connection: Connection, table: pa.Table, types: Mapping[Column, sql.Composable], key: Column
) -> Iterator[Incoming]:
    """A temporary table, which takes the TEMPORARY privilege."""
    definitions = (sql.Identifier(column.stored) + sql.SQL(" ") + type for column, type in types.items())
    connection.execute(sql.SQL("CREATE TABLE {} ({})").format(TABLE, sql.SQL(", ").join(definitions)))
    copy(connection, TABLE, list(types), table)
    if key in types:  # or the planner takes a few rows for thousands, and scans the dataset for them
        connection.execute(sql.SQL("ANALYZE {} ({})").format(TABLE, sql.Identifier(key.stored)))
    yield Incoming(TABLE, psycopg.RawCursor(connection))
    connection.execute(sql.SQL("DROP TABLE {}").format(TABLE))


@contextmanager
def as_parameters(
    connection: Connection, table: pa.Table, types: Mapping[Column, sql.Composable], key: Column
) -> Iterator[Incoming]:
    """An array for each column, which takes no privilege but is sent again with each statement."""
    spelled = [type.as_string(connection) for type in types.values()]
    ((oids,),) = connection.execute("SELECT %s::text[]::regtype[]::oid[]", [spelled])
    arrays = [_Array(binary_array(table[each.name], oid)) for each, oid in zip(types, oids, strict=True)]
    casts = sql.SQL(", ".join(f"${place + 1}::{type}[]" for place, type in enumerate(spelled)))
    cursor = psycopg.RawCursor(connection)
    cursor.adapters.register_dumper(_Array, _ArrayDumper)
    source = sql.SQL("(SELECT * FROM unnest({}) AS given ({}))").format(casts, names(list(types)))
    yield Incoming(source, cursor, arrays)


class _Array(NamedTuple):
    binary: bytes


class _ArrayDumper(Dumper):
    """It names no type, so Postgres goes by the cast."""

    format = psycopg.pq.Format.BINARY

    def dump(self, obj: _Array) -> bytes:
        return obj.binary


def copy(connection: Connection, into: sql.Composable, columns: Sequence[Column], table: pa.Table) -> None:
    # FREEZE suits a table that this transaction made, and spares the first reader a second pass of writes.
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary, FREEZE)").format(into, names(columns))
    with connection.cursor().copy(statement) as copying:
        for block in copy_stream(row_blocks(table.select([column.name for column in columns]))):
            copying.write(block)


def names(columns: Sequence[Column]) -> sql.Composable:
    return sql.SQL(", ").join(sql.Identifier(column.stored) for column in columns)
