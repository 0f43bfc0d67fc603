"""Locks on a dataset's table."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from psycopg import errors, sql

from pgknn.features.info import Relation
from pgknn.store.catalog import relation_of
from pgknn.store.pauses import pausing
from pgknn.store.server import READ_ONLY, Connection, Server

# What LOCK TABLE raises for a name that has passed to something else, or to nothing.
STALE_NAME = (
    errors.UndefinedTable,
    errors.InvalidSchemaName,
    errors.InsufficientPrivilege,
    errors.WrongObjectType,
)


@contextmanager
def reading(
    server: Server,
    name: str,
    last_known: Relation | None = None,
    confirm: Callable[[Connection, Relation], bool] | None = None,
) -> Iterator[Connection]:
    """A read-only transaction that sees one version of the dataset.

    The lock must precede the snapshot, since one older than a TRUNCATE would see no rows. So the table is
    locked under the name that it was last known by, and looked up again if that was wrong. `confirm` is the
    transaction's first query, and tells whether the locked table is the dataset's. A caller that has such a
    query to make anyway gives it here, and so pays no round trip for the check.
    """
    with server.connection() as connection:
        relation = last_known or relation_of(connection, name)
        may_pause = min(connection.limits) < math.inf  # asked here, since a query would take the snapshot
        while True:
            lock = f"LOCK TABLE {sql.Identifier(*relation).as_string()} IN ACCESS SHARE MODE"
            with ExitStack() as transaction:
                try:
                    transaction.enter_context(server.transaction_on(connection, READ_ONLY, first=lock))
                except STALE_NAME:
                    connection.rollback()
                    tried, relation = relation, relation_of(connection, name)
                    if relation == tried:
                        raise
                    continue
                if confirm(connection, relation) if confirm else relation_of(connection, name) == relation:
                    if may_pause:
                        transaction.enter_context(pausing(connection, name, lock))
                    yield connection
                    return
            relation = relation_of(connection, name)


def lock_table(connection: Connection, name: str, mode: Literal["ACCESS SHARE", "ROW EXCLUSIVE"]) -> None:
    """Lock the table in a READ COMMITTED transaction, where the lock need not come first."""
    query = "SELECT knn._lock_relation(knn._relation_of(%s), %s)"
    while not connection.execute(query, [name, mode]).fetchall()[0][0]:
        continue  # the dataset was replaced or dropped during the wait


def lock_for_altering(connection: Connection, name: str) -> None:
    """The catalog's row and then the table, in the order in which `configure` and `replace` take them."""
    connection.execute("SELECT knn._lock_table((knn._lock_dataset(%s)).relation)", [name])
