"""Statements that may take minutes. They stop for a cancelled job, and for DDL that waits on their table."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.abc import QueryNoTemplate

from pgknn.errors import Error
from pgknn.store.connection import CANCEL_SECONDS
from pgknn.store.server import Connection, Server

CHECK_SECONDS = 0.05  # while DDL waits for the statement, the application's queries wait for the DDL

Check = Callable[[], None]
"""Is called often while a statement runs, and raises to stop it."""


class BuildInterruptedError(Error):
    """The work stopped for a change to the table, behind which every reader and writer would have queued."""


def has_waiting_ddl(connection: Connection, name: str) -> bool:
    """Whether something waits to drop, empty or alter the table. All who come after it wait too."""
    query = """
        SELECT EXISTS (
            SELECT FROM (SELECT relation FROM knn._job_datasets WHERE name = %s) AS dataset (wanted),
                pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
            WHERE locktype = 'advisory' AND (classid::bigint << 32) + objid::bigint = knn._waiting_key(wanted)
               OR relation = wanted AND NOT granted AND mode = 'AccessExclusiveLock')
    """
    return bool(connection.execute(query, [name]).fetchall()[0][0])


def run_cancellable(
    server: Server,
    statement: QueryNoTemplate,
    values: Sequence[object] | None,
    check: Check,
    settings: Mapping[str, str] | None = None,
) -> Any:
    """Run a statement in a transaction of its own, with these settings. Returns its value, if it has one."""
    with server.transaction() as connection, ThreadPoolExecutor(1) as pool:
        for setting in {"statement_timeout": "0", **(settings or {})}.items():
            connection.execute("SELECT set_config(%s, %s, true)", setting)
        # Or the statement would outlive a killed worker. Not every platform can check a connection.
        with suppress(psycopg.errors.InvalidParameterValue), connection.transaction():
            connection.execute("SET LOCAL client_connection_check_interval = '1s'")
        running = pool.submit(connection.execute, statement, values)
        try:
            while wait([running], CHECK_SECONDS).not_done:
                check()
        finally:
            if not running.done():
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=CANCEL_SECONDS)
                if wait([running], CANCEL_SECONDS).not_done:  # the cancel was lost, or the server is frozen
                    connection.abandon()
        try:
            cursor = running.result()
        except (psycopg.errors.QueryCanceled, psycopg.errors.DeadlockDetected) as error:
            raise BuildInterruptedError(str(error)) from None
        return cursor.fetchall()[0][0] if cursor.description else None
