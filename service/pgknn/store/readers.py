"""Waiting for a dataset's readers, so that work in the background does not take the cores from them."""

import time
from collections.abc import Callable

from pgknn.store.server import Server

LEAST_BYTES = 8 << 20  # the upkeep of a smaller table is over too soon to matter
QUIET_SECONDS = 0.5  # a client that has just made a dataset is about to search it
MOST_SECONDS = 10.0
POLL_SECONDS = 0.1

# Only pgknn's own clients count. A reader in SQL is quicker once the upkeep is done.
IS_BEING_READ = """
    SELECT CASE WHEN pg_table_size(dataset.relation) >= %s THEN EXISTS (
        SELECT FROM pg_locks l JOIN pg_stat_activity a USING (pid)
        WHERE l.relation = dataset.relation AND pid <> pg_backend_pid() AND a.datname = current_database()
            AND a.application_name = current_setting('application_name')) END
    FROM knn._job_datasets dataset WHERE name = %s
"""


def wait_for_readers(server: Server, name: str, check_cancelled: Callable[[], None]) -> None:
    """Return once no client has read a large dataset's table for a moment, or `MOST_SECONDS` have passed."""
    began = read_at = time.monotonic()
    while True:
        with server.connection() as connection:
            (is_read,) = connection.execute(IS_BEING_READ, [LEAST_BYTES, name]).fetchone() or (None,)
        now = time.monotonic()
        read_at = now if is_read else read_at
        if is_read is None or now > min(read_at + QUIET_SECONDS, began + MOST_SECONDS):
            return
        check_cancelled()
        time.sleep(POLL_SECONDS)
