"""The change log: what has happened to a dataset since a client last looked."""

import json
from dataclasses import dataclass

import psycopg
from psycopg import generators

from pgknn.store.server import Connection


@dataclass(frozen=True)
class Changes:
    """A reply of `knn._changes`."""

    identity: str  # differs for a replaced dataset or a restored server, where nothing cached holds
    revision: str  # of the settings and statistics
    pg_snapshot: str  # up to which this reply tells of writes; the next request sends it back
    reload: bool  # the log cannot tell which rows were written
    ids: list[str] | None  # of the rows written
    row_security: bool  # policies apply to this role, so no copy of the rows may be kept

    def follow(self, earlier: "Changes") -> bool:
        """Whether `ids` are all that happened to the rows since the `earlier` reply."""
        is_hidden = self.reload or self.row_security or earlier.row_security
        return self.identity == earlier.identity and not is_hidden

    def are_none_since(self, earlier: "Changes") -> bool:
        return self.follow(earlier) and self.revision == earlier.revision and not self.ids


def read_changes(connection: Connection, name: str, since: Changes | None) -> Changes:
    request_changes(connection, name, since)
    return receive_changes(connection)


def request_changes(connection: Connection, name: str, since: Changes | None) -> None:
    """Send the query without waiting. It goes straight to libpq, since a cursor would double its cost."""
    query = b"SELECT version, snapshot, reload, to_json(ids), secured FROM knn._changes($1, $2)"
    connection.pgconn.send_query_params(query, [name.encode(), since.pg_snapshot.encode() if since else None])


def receive_changes(connection: Connection) -> Changes:
    result = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    version, snapshot, reload, ids, secured = [result.get_value(0, column) or b"" for column in range(5)]
    identity, _, revision = version.decode().rpartition(":")
    return Changes(
        identity,
        revision,
        snapshot.decode(),
        reload == b"t",
        json.loads(ids) if ids else None,
        secured == b"t",
    )
