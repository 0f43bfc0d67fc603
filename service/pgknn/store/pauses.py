"""Keeps a read within the server's limits on transactions, however long the client computes meanwhile.

Before a limit is reached, the transaction is ended. If the call reads again, another is begun, which must
find the same rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Thread

import psycopg

from pgknn.errors import ServerError
from pgknn.store.changes import Changes, read_changes
from pgknn.store.server import READ_ONLY, Connection

# An open cursor would not outlive the transaction.
STATE = """
    SELECT EXISTS (SELECT FROM pg_cursors WHERE name <> ''), json_object_agg(name, setting)::text
    FROM pg_settings WHERE source = 'session' AND NOT starts_with(name, 'transaction_')
"""
RESTORE = "SELECT set_config(key, value, true) FROM json_each_text(%s::json)"
RETRY_SECONDS = 0.05


@contextmanager
def pausing(connection: Connection, name: str, lock: str) -> Iterator[None]:
    """Around the use of a transaction that reads dataset `name`, and that began with the statement `lock`."""
    done = Event()

    def watch() -> None:
        with suppress(psycopg.Error):  # the call finds a lost connection for itself
            while not done.wait(max(connection.seconds_left(), RETRY_SECONDS)):
                with connection.lock:
                    is_idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.INTRANS
                    if is_idle and connection.seconds_left() <= 0 and not _pause(connection, name, lock):
                        return

    watcher = Thread(target=watch, name="pgknn-pause", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        connection.resume = None


def _pause(connection: Connection, name: str, lock: str) -> bool:
    """False if the transaction cannot end, and so is left to the server's limits."""
    ((has_cursor, settings),) = connection.execute(STATE)
    if has_cursor:
        return False
    seen = read_changes(connection, name, None)
    connection.rollback()
    connection.resume = partial(_resume, connection, name, lock, settings, seen)
    return True


def _resume(connection: Connection, name: str, lock: str, settings: str, seen: Changes) -> None:
    if connection.has_hung_up():  # idle_session_timeout
        connection.reconnect()
    connection.begin(READ_ONLY, lock)
    connection.execute(RESTORE, [settings])
    now = read_changes(connection, name, seen)
    if now.row_security:  # policies may read any table
        is_same = now == seen and not connection.is_standby()
    else:
        is_same = now.follow(seen) and not now.ids and not now.edited
    if not is_same:
        connection.rollback()
        raise ServerError(
            f"Dataset {name!r} changed during this call, which took longer than the server lets it hold one "
            "version. Try again, or raise idle_in_transaction_session_timeout and transaction_timeout for "
            "this role."
        )
