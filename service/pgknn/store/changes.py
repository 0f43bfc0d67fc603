"""The change log: what has happened to a dataset since a client last looked."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from psycopg import generators, sql
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import aggregates
from pgknn.store.catalog import rows_of, table_of, to_json
from pgknn.store.server import Connection
from pgknn.store.wire import decode, with_nulls

MOST_SENT = 500
"""Written rows that come with the changes. More are read in a transaction."""

REPLY = b"version, snapshot, reload, to_json(ids), secured, edited, refit"
REPLY_COLUMNS = 7
QUERY = b"SELECT %s FROM knn._changes($1, $2)" % REPLY
WITH_ROWS = b"SELECT %s, written FROM knn._changes_with_rows($1, $2, $3, $4, %d)" % (REPLY, MOST_SENT)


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
    """A few rows as Postgres sent them. They are decoded only if their partition is asked for."""

    columns: Sequence[Column]
    rows: list[list[bytes | None]]

    def values(self, column: Column) -> list[Any]:
        place = self.columns.index(column)
        sent = [row[place] for row in self.rows]
        if column.type == "integer":
            return [each and int.from_bytes(each, signed=True) for each in sent]
        if column.type == "text":
            return [None if each is None else each.decode() for each in sent]
        return list(_decode(column, sent).to_pylist())

    def take(self, places: list[int]) -> pa.Table:
        arrays = [
            _decode(column, [self.rows[place][number] for place in places])
            for number, column in enumerate(self.columns)
        ]
        return pa.table(arrays, names=[column.name for column in self.columns])


def _decode(column: Column, sent: list[bytes | None]) -> pa.Array:
    values = decode(column, [each for each in sent if each is not None])
    return (
        values
        if len(values) == len(sent)
        else with_nulls(values, np.array([each is not None for each in sent]))
    )


def read_changes(connection: Connection, name: str, since: Changes | None) -> Changes:
    request_changes(connection, name, since)
    return receive_changes(connection)


def request_changes(connection: Connection, name: str, since: Changes | None) -> None:
    """Send the query without waiting. It goes straight to libpq, since a cursor would double its cost."""
    values = [name.encode(), since.pg_snapshot.encode() if since else None]
    connection.pgconn.send_query_params(QUERY, values, result_format=psycopg.pq.Format.BINARY)


def request_changes_with_rows(connection: Connection, name: str, since: Changes, rows_query: bytes) -> None:
    """The same, for a reply that also has the written rows. `written_rows_query` gives `rows_query`."""
    texts = name, since.pg_snapshot, f"{since.identity}:{since.revision}"
    values = [*(each.encode() for each in texts), rows_query]
    connection.pgconn.send_query_params(WITH_ROWS, values, result_format=psycopg.pq.Format.BINARY)


def written_rows_query(connection: Connection, info: DatasetInfo) -> bytes:
    """It goes row by row, since for so few the aggregates would take longer to plan than to run."""
    test = "SELECT knn._id_test(%s::regclass, knn._column_in_role(%s, 'id'), '$1')"
    ((has_id,),) = connection.execute(test, [table_of(info).as_string(), Jsonb(to_json(info))])
    values = sql.SQL(", ").join(
        sql.SQL(aggregates.send(each)).format(sql.Identifier(each.stored)) for each in info.searched_columns
    )
    query = sql.SQL("SELECT ARRAY(SELECT ARRAY[{}] FROM {} WHERE {})")
    return query.format(values, rows_of(info), sql.SQL(has_id)).as_bytes(connection)


def receive_changes_with_rows(
    connection: Connection, columns: Sequence[Column]
) -> tuple[Changes, SentRows | None]:
    """No rows come if none were written, or too many, or if more than rows have changed."""
    result = _receive(connection)
    if (written := result.get_value(0, REPLY_COLUMNS)) is None:
        return _parse(result), None
    loader = Transformer(connection).get_loader(result.ftype(REPLY_COLUMNS), psycopg.pq.Format.BINARY)
    return _parse(result), SentRows(columns, loader.load(written))


def receive_changes(connection: Connection) -> Changes:
    return _parse(_receive(connection))


def _receive(connection: Connection) -> PGresult:
    result: PGresult = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    return result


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
