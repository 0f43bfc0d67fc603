"""The change log: what has happened to a dataset since a client last looked."""

import json
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import sql
from psycopg.abc import Loader
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.json import Jsonb

from pgknn.caching import cached_property
from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import aggregates, prepared
from pgknn.store.catalog import rows_of, table_of, to_json
from pgknn.store.server import Connection
from pgknn.store.wire import decode, with_nulls

MOST_SENT = 500
"""Written rows that come with the changes. More are read in a transaction."""

REPLY = "version, snapshot, reload, to_json(ids), secured, edited, refit"
REPLY_COLUMNS = 7
QUERY = f"SELECT {REPLY} FROM knn._changes($1, $2)".encode()
WITH_ROWS = f"""
    SELECT {REPLY},
        CASE WHEN cardinality(ids) <= {MOST_SENT} THEN ARRAY(SELECT ARRAY[{{}}] FROM {{}} WHERE {{}}) END
    FROM knn._changes($1, $2) _knn_changes
"""

# What a query of the rows raises once their table has been changed, or taken from this role.
ALTERED = (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError)

# One value as Python's own, for the types where that is quicker than `decode`.
READERS: dict[str, Callable[[bytes], Any]] = {
    "integer": partial(int.from_bytes, signed=True),
    "float": lambda sent: struct.unpack(">d", sent)[0],
    "text": bytes.decode,
    "vector": lambda sent: np.frombuffer(sent, ">f4", offset=4).astype(np.float32),
}


@dataclass(frozen=True)
class Changes:
    """A reply of `knn._changes`."""

    identity: str  # differs for a replaced dataset or a restored server, where nothing cached holds
    revision: str  # of the settings and statistics
    pg_snapshot: str  # up to which this reply tells of writes; the next request sends it back
    reload: bool  # the log cannot tell which rows were written
    ids: list[str] | None  # of the rows written
    row_security: bool  # policies apply to this role, so no copy of the rows may be kept
    edited: bool  # columns that no search reads were written too, which only filters see
    refit: bool  # the written rows need other statistics than the stored ones

    def follow(self, earlier: "Changes") -> bool:
        """Whether `ids` are all that happened to the rows since the `earlier` reply."""
        is_hidden = self.reload or self.row_security or earlier.row_security
        return self.identity == earlier.identity and not is_hidden

    def are_none_since(self, earlier: "Changes") -> bool:
        return self.leave_searches_alone(earlier) and not self.edited

    def leave_searches_alone(self, earlier: "Changes") -> bool:
        """Whether a search with no filter finds what it did at the `earlier` reply."""
        return self.are_only_writes_since(earlier) and not self.ids

    def are_only_writes_since(self, earlier: "Changes") -> bool:
        return self.follow(earlier) and self.revision == earlier.revision and not self.refit


@dataclass(frozen=True)
class SentRows:
    """A few rows as Postgres sent them. They are decoded only when they are searched."""

    columns: Sequence[Column]
    rows: list[list[bytes | None]]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Sequence[int]) -> "SentRows":
        return SentRows(self.columns, [self.rows[place] for place in places])

    def values(self, column: Column) -> list[Any]:
        """As Python values, and a vector as an array."""
        if (read := READERS.get(column.type)) is None:
            return list(self.array(column).to_pylist())
        return [None if each is None else read(each) for each in self._sent(column)]

    def array(self, column: Column) -> pa.Array:
        sent = self._sent(column)
        values = decode(column, [each for each in sent if each is not None])
        if len(values) == len(sent):
            return values
        return with_nulls(values, np.array([each is not None for each in sent]))

    def as_table(self) -> pa.Table:
        return pa.table({column.name: self.array(column) for column in self.columns})

    def _sent(self, column: Column) -> list[bytes | None]:
        place = self._places[column.name]
        return [row[place] for row in self.rows]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {column.name: place for place, column in enumerate(self.columns)}


class Reply(NamedTuple):
    changes: Changes
    written: SentRows | None  # None if no rows were written, or too many


def read_changes(connection: Connection, name: str, since: Changes | None) -> Changes:
    with psycopg.RawCursor(connection) as cursor:
        cursor.execute(QUERY, [name, since.pg_snapshot if since else None], binary=True)
        assert cursor.pgresult is not None
        return _parse(cursor.pgresult)


def written_rows_query(connection: Connection, info: DatasetInfo) -> bytes:
    """For `ChangesRequest`. It goes row by row, since for so few the aggregates would cost more."""
    test = "SELECT knn._id_test(%s::regclass, knn._column_in_role(%s, 'id'), '_knn_changes.ids')"
    ((has_id,),) = connection.execute(test, [table_of(info).as_string(), Jsonb(to_json(info))])
    values = sql.SQL(", ").join(
        sql.SQL(aggregates.send(each)).format(sql.Identifier(each.stored)) for each in info.searched_columns
    )
    return sql.SQL(WITH_ROWS).format(values, rows_of(info), sql.SQL(has_id)).as_bytes(connection)


class ChangesRequest:
    """Asks for the changes and any few written rows, with no transaction. The caller may work meanwhile.

    Asking for rows locks the table. So unless the last reply told of a write, they take a second round trip.
    """

    def __init__(self, connection: Connection, info: DatasetInfo, since: Changes, rows_query: bytes) -> None:
        self._connection, self._columns, self._rows_query = connection, info.searched_columns, rows_query
        self._values = [info.name.encode(), since.pg_snapshot.encode()]
        self._since = since
        self._is_sent = self._send(rows_query if since.ids else QUERY)

    def reply(self) -> Reply | None:
        """None if the table is not as it was when `rows_query` was made."""
        if self._is_sent and not self._since.ids:
            changes = _parse(prepared.receive(self._connection))
            if not (0 < len(changes.ids or ()) <= MOST_SENT and changes.are_only_writes_since(self._since)):
                return Reply(changes, None)
            self._is_sent = self._send(self._rows_query)
        if not self._is_sent:
            return None
        try:
            result = prepared.receive(self._connection)
        except ALTERED:
            return None
        if (written := result.get_value(0, REPLY_COLUMNS)) is None:
            return Reply(_parse(result), None)
        rows = _loader(result.ftype(REPLY_COLUMNS)).load(written)
        return Reply(_parse(result), SentRows(self._columns, rows))

    def _send(self, query: bytes) -> bool:
        try:
            prepared.send(self._connection, query, self._values)
        except ALTERED:
            return False
        return True


@cache
def _loader(type_oid: int) -> Loader:
    return Transformer().get_loader(type_oid, psycopg.pq.Format.BINARY)


def _parse(result: PGresult) -> Changes:
    version, snapshot, reload, ids, *flags = [
        result.get_value(0, column) or b"" for column in range(REPLY_COLUMNS)
    ]
    identity, _, revision = version.decode().rpartition(":")
    return Changes(
        identity,
        revision,
        snapshot.decode(),
        reload == b"\1",
        json.loads(ids) if ids else None,
        *(flag == b"\1" for flag in flags),
    )
