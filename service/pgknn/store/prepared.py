"""Statements that are sent so often that parsing and planning them would be most of their cost.

They go straight to libpq, since a cursor would double what is left. They are prepared unless a pooler stands
in between, which might run the next statement in another session.
"""

from collections.abc import Sequence

from psycopg import errors, generators, pq
from psycopg.pq.abc import PGresult

from pgknn.store.server import Connection

MOST_PREPARED = 200  # on one connection


def send(connection: Connection, query: bytes, values: Sequence[bytes | None]) -> None:
    """Outside a transaction. It does not wait for the reply, which `receive` gives."""
    if connection.is_pooled:
        connection.pgconn.send_query_params(query, values, result_format=pq.Format.BINARY)
        return
    if query not in (names := connection.statement_names):
        if len(names) >= MOST_PREPARED:
            connection.execute("DEALLOCATE ALL")
            names.clear()
        name = b"pgknn_%d" % len(names)
        connection.pgconn.send_prepare(name, query)
        receive(connection)
        names[query] = name
    connection.pgconn.send_query_prepared(names[query], values, result_format=pq.Format.BINARY)


def receive(connection: Connection) -> PGresult:
    result: PGresult = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    return result
