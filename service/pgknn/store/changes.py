"""The change log: what has happened to a dataset since a client last looked."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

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

MOST_SENT = 500
"""Written rows that come with the changes. More are read in a transaction."""

REPLY_COLUMNS = 7
QUERY = b"SELECT version, snapshot, reload, to_json(ids), secured, edited, refit FROM knn._changes($1, $2)"
WITH_ROWS = """
    SELECT _knn_changes.version, _knn_changes.snapshot, _knn_changes.reload, to_json(_knn_changes.ids),
        _knn_changes.secured, _knn_changes.edited, _knn_changes.refit, _knn_written.*
    FROM knn._changes($1, $2) AS _knn_changes, LATERAL (
        SELECT {joined} FROM {rows} WHERE {has_id} AND cardinality(_knn_changes.ids) <= {most}
    ) AS _knn_written
"""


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


def read_changes(connection: Connection, name: str, since: Changes | None) -> Changes:
    request_changes(connection, name, since)
    return receive_changes(connection)


def request_changes(
    connection: Connection, name: str, since: Changes | None, with_rows: bytes | None = None
) -> None:
    """Send the query without waiting. It goes straight to libpq, since a cursor would double its cost.

    `with_rows` is a `query_with_rows`, to send in its place.
    """
    values = [name.encode(), since.pg_snapshot.encode() if since else None]
    connection.pgconn.send_query_params(with_rows or QUERY, values, result_format=psycopg.pq.Format.BINARY)


def query_with_rows(connection: Connection, info: DatasetInfo) -> bytes:
    """A query for the changes and, from the same snapshot, the written rows: it needs no transaction."""
    test = "SELECT knn._id_test(%s::regclass, knn._column_in_role(%s, 'id'), '_knn_changes.ids')"
    ((has_id,),) = connection.execute(test, [table_of(info).as_string(), Jsonb(to_json(info))])
    columns = info.searched_columns
    query = sql.SQL(WITH_ROWS).format(
        joined=aggregates.select_list(columns, columns),
        rows=rows_of(info),
        has_id=sql.SQL(has_id),
        most=MOST_SENT,
    )
    return query.as_bytes(connection)


def receive_changes_with_rows(
    connection: Connection, columns: Sequence[Column]
) -> tuple[Changes, pa.Table | None] | None:
    """The table is None if no rows were written, or too many. None for all if the query no longer fits."""
    result = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        return None
    changes = _parse(result)
    if not changes.ids or len(changes.ids) > MOST_SENT:
        return changes, None
    loader = Transformer(connection)
    loader.set_pgresult(result)
    return changes, aggregates.decode_runs(
        [(loader.load_row(0, tuple) or ())[REPLY_COLUMNS:]], columns, columns
    )


def receive_changes(connection: Connection) -> Changes:
    result = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    return _parse(result)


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
