"""Locks on a dataset's table.

One comes first in a transaction, since a snapshot older than a TRUNCATE would see no rows.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psycopg
from psycopg import sql

from pgknn.store.catalog import describe, relation_named
from pgknn.store.server import READ_ONLY, Connection, Server


@contextmanager
def reading(server: Server, name: str) -> Iterator[Connection]:
    """A read-only transaction that sees one version of the dataset. Beginning it takes one round trip."""
    with ExitStack() as stack:
        connection = stack.enter_context(server.connection())
        with _explained(connection, name):
            stack.enter_context(
                server.transaction_on(connection, READ_ONLY, first=_lock(name, "ACCESS SHARE"))
            )
        yield connection


def lock_for_writing(connection: Connection, name: str) -> None:
    with _explained(connection, name):
        connection.execute(_lock(name, "ROW EXCLUSIVE"))


def lock_for_altering(connection: Connection, name: str) -> None:
    """The catalog's row and then the table, in the order in which `configure` and `replace` take them."""
    with _explained(connection, name):
        connection.execute("SELECT knn._lock_table((knn._take(%s)).relation)", [name])


def _lock(name: str, mode: str) -> str:
    return f"LOCK TABLE {sql.Identifier(*relation_named(name)).as_string()} IN {mode} MODE"


@contextmanager
def _explained(connection: Connection, name: str) -> Iterator[None]:
    """Raise the catalog's error for a table that is missing or forbidden, since it says more."""
    try:
        yield
    except (psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege):
        connection.rollback()
        describe(connection, name)
        raise
