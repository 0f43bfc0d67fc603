"""Makes a call the victim of a deadlock."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
from psycopg.conninfo import make_conninfo

from tests.services import eventually


def with_short_deadlock_timeout(url):
    """A URL whose backends look for a deadlock soon after they begin to wait."""
    return make_conninfo(url, options="-c deadlock_timeout=200ms")


def lose_a_deadlock(url, sql, call, first, second, third):
    """The result of `call`, which takes the three statements' locks in order, and is made to deadlock once.

    It is held at the second until another transaction has the third and waits for the first, so its own wait
    closes the cycle however slow the machine is.
    """
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as other, psycopg.connect(url) as blocker:
        blocker.execute(second)
        other.execute(f"SET deadlock_timeout = '10min'; {third}")
        calling = pool.submit(call)
        eventually(lambda: sql.execute(waiting).rowcount == 1)
        other_waiting = pool.submit(other.execute, first)
        eventually(lambda: sql.execute(waiting).rowcount == 2)
        blocker.rollback()
        other_waiting.result()
        other.commit()
        return calling.result()
