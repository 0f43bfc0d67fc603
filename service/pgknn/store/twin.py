"""A second connection that shares a long read. Postgres gives each connection one core."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from psycopg import sql

from pgknn.store import catalog
from pgknn.store.server import Connection

T = TypeVar("T")
R = TypeVar("R")

BACKLOG = 2  # the twin has its next item at hand
MOST_WAITING = 6


def shared(
    connection: Connection, dataset: str, read: Callable[[Connection, T], R], items: Iterable[T]
) -> Generator[R, None, None]:
    """`read` of each item, in order, as the REPEATABLE READ transaction on `connection` sees the dataset.

    The twin is never waited for until it has joined: a server or pooler may have no connection to spare.
    """
    seen = catalog.changes(connection, dataset, None)
    thread = ThreadPoolExecutor(1, "pgknn-twin")
    twin = thread.submit(connection.another)
    joined = thread.submit(lambda: _join(twin.result(), dataset, seen))
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            helps = joined.done() and not joined.exception() and joined.result()
            if helps and sum(not each.done() for each in waiting) < BACKLOG:
                waiting.append(thread.submit(read, twin.result(), item))
            else:
                waiting.append(Future())
                waiting[-1].set_result(read(connection, item))
            while waiting and (waiting[0].done() or len(waiting) > MOST_WAITING):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        twin.add_done_callback(lambda opened: None if opened.exception() else opened.result().abandon())
        thread.submit(lambda: twin.result().close())
        thread.shutdown(wait=False)


def _join(twin: Connection, dataset: str, seen: catalog.Changes) -> bool:
    """Begin a transaction, and tell whether it finds the dataset as it was `seen`."""
    twin.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off")
    # Waiting would mean queueing behind a writer that itself waits for the first connection.
    twin.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE NOWAIT").format(catalog.table_of(dataset)))
    return catalog.changes(twin, dataset, seen.moment).are_none_since(seen.version)
