"""Further connections that share a long read. Postgres gives each connection one core."""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

import psycopg
from psycopg import sql

from pgknn.errors import Error
from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import table_of
from pgknn.store.changes import Changes, read_changes
from pgknn.store.server import READ_ONLY, Connection

T = TypeVar("T")
R = TypeVar("R")

Source = Callable[[], AbstractContextManager[Connection]]
Tasks = SimpleQueue[tuple[Future[Any], Any] | None]  # an item, and where its result goes

AHEAD = 3  # items for each connection that may be read before their turn


def read_all(
    connection: Connection,
    info: DatasetInfo,
    read: Callable[[Connection, T], R],
    items: Sequence[T],
    sources: Sequence[Source],
) -> Generator[R, None, None]:
    """`read` of each item, in order, as the REPEATABLE READ transaction on `connection` sees the dataset.

    Each of `sources` gives a further connection. None is waited for until it has joined: a server or
    pooler may have no connection to spare until this read has ended.
    """
    tasks: Tasks = SimpleQueue()
    readers: list[_Reader] = []
    waiting: deque[Future[R]] = deque()
    remaining = iter(items)
    try:
        if sources:
            seen = read_changes(connection, info.name, None)
            readers.extend(
                _Reader(source, lambda other: join(other, info, seen), read, tasks) for source in sources
            )
        for _ in items:
            for item in islice(remaining, AHEAD * (1 + len(readers)) - len(waiting)):
                waiting.append(Future())
                tasks.put((waiting[-1], item))
            with suppress(Empty):
                while not waiting[0].done() and (task := tasks.get_nowait()):
                    task[0].set_result(read(connection, task[1]))
            waiting[0].result()  # while it is still listed, so that Ctrl-C abandons its reader
            yield waiting.popleft().result()
    finally:
        ending = [reader for reader in readers if reader.dismiss(at_once=bool(waiting))]
        for _ in readers:
            tasks.put(None)
    for reader in ending:  # so that its connection is back in the pool for the next call
        reader.join()


class _Reader(Thread):
    """Takes items off the queue and reads them on a connection of its own."""

    def __init__(
        self, source: Source, join: Callable[[Connection], bool], read: Callable[..., Any], tasks: Tasks
    ) -> None:
        super().__init__(name="pgknn-reader", daemon=True)
        self._source, self._try_joining, self._read, self._tasks = source, join, read, tasks
        self._guard = Lock()  # a connection that has been given back must not be abandoned
        self._connection: Connection | None = None
        self._has_joined = self._is_dismissed = False
        self.start()

    def dismiss(self, *, at_once: bool) -> bool:
        """Abandon its connection, unless it has joined and may finish. Returns whether it may."""
        with self._guard:
            self._is_dismissed = at_once or not self._has_joined
            if self._is_dismissed and self._connection:
                self._connection.abandon()
            return not self._is_dismissed

    def run(self) -> None:
        with suppress(Error, psycopg.Error), self._source() as connection:
            self._connection = connection
            try:
                if not self._is_dismissed:
                    self._has_joined = self._try_joining(connection)
                while self._has_joined and not self._is_dismissed and (task := self._next_task(connection)):
                    try:
                        task[0].set_result(self._read(connection, task[1]))
                    except BaseException as error:
                        task[0].set_exception(error)
                connection.rollback()
            finally:
                with self._guard:
                    self._connection = None
                    if self._is_dismissed:
                        connection.close()

    def _next_task(self, connection: Connection) -> tuple[Future[Any], Any] | None:
        """None also if its transaction nears a limit of the server's. The other connections then go on."""
        with suppress(Empty):
            if (seconds := connection.seconds_left()) > 0:
                return self._tasks.get(timeout=seconds if seconds < math.inf else None)
        return None


def join(connection: Connection, info: DatasetInfo, seen: Changes) -> bool:
    """Begin a transaction, and tell whether it finds the dataset as the first connection has `seen` it."""
    connection.begin(READ_ONLY, "SET LOCAL jit = off")
    # Waiting would mean queueing behind a writer that itself waits for the first connection.
    connection.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE NOWAIT").format(table_of(info)))
    now = read_changes(connection, info.name, seen)
    if now.row_security:  # policies may read any table. A standby's snapshots hide some commits.
        return now == seen and not connection.is_standby()
    return now.are_none_since(seen)
