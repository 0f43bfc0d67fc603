"""Connections to one Postgres database, and the one place where its errors become pgknn's."""

import os
import re
import select
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import QueuePool, event
from sqlalchemy.exc import InvalidatePoolError

from pgknn.errors import Error, InputError, NotFoundError, RightsError, ServerError
from pgknn.store.connection import Connection as Connection
from pgknn.store.connection import SilenceError

T = TypeVar("T")

# A silent server must become an error within seconds; libpq would wait for minutes.
DEFAULT_OPTIONS = {
    "connect_timeout": 4,
    "keepalives_idle": 4,
    "keepalives_interval": 1,
    "keepalives_count": 4,
    "tcp_user_timeout": 9_000,
    "application_name": "pgknn",
}

# Values travel as text in these forms, whatever the role or the database sets. They end with the transaction.
FORMATS = """SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1; SET LOCAL array_nulls = on;
    SET LOCAL quote_all_identifiers = off"""

# For a transaction that holds an application's table: if its client freezes, the server ends it.
UNLOCK_IF_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '10s'"

READ_ONLY = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
READ_WRITE = "ISOLATION LEVEL READ COMMITTED"
MOST_TRIES = 10


class _DeadlockError(ServerError):
    """Postgres undid the transaction, so that another could go on."""


# By SQLSTATE, or else by its two-letter class.
ERRORS: dict[str, type[Error]] = {
    "42501": RightsError,
    "P0002": NotFoundError,
    "40P01": _DeadlockError,
    "42710": InputError,
    "2BP01": InputError,
    "0A": InputError,
    "22": InputError,
    "23": InputError,
    "54": InputError,
}

# By SQLSTATE, or else by the function that raised it: the message is in the server's language.
ADVICE = {
    "53100": "Free some space on the server's disk, then try again.",
    "RelationGetBufferForTuple": "Keep fewer text columns: each takes up to 24 bytes of a row.",
}


class Server:
    """A pool of autocommit connections that keep no session state, so PgBouncer may stand in between.

    `start` is called when a connection fails, to start a server that is pgknn's own to run.
    """

    def __init__(self, url: str, start: Callable[[], object] | None = None) -> None:
        self._options = {**DEFAULT_OPTIONS, **parse_url(url)}
        self._start = start
        self._open_pool()

    def __repr__(self) -> str:
        return make_conninfo(
            "", **{key: self._options.get(key) for key in ("host", "port", "dbname", "user")}
        )

    def connect(self) -> Connection:
        """A connection outside the pool, which the caller closes."""
        return Connection.open(self._options)

    def logged_in(self, **login: str) -> Self:
        """The same server, as another role."""
        return type(self)(make_conninfo(**self._options | login))

    def close(self) -> None:
        _close_if_ours(self._pool, self._process)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """The session's settings hold here. To write, or to read floats or times, use `transaction`."""
        if self._process != os.getpid():  # the pooled sockets belong to the parent
            self._open_pool()
        try:
            pooled = self._pool.connect()
            connection = cast(Connection, pooled.driver_connection)
            try:
                yield connection
            except SilenceError:
                self._pool.dispose()  # or each idle connection would cost a later call the same wait
                raise
            finally:
                if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    pooled.invalidate()
                pooled.close()
        except psycopg.Error as error:
            raise self.translate(error) from None

    @contextmanager
    def transaction(self, mode: str = READ_WRITE) -> Iterator[Connection]:
        """Commits at the end of the block, and rolls back on an error."""
        with self.connection() as connection, self.transaction_on(connection, mode):
            yield connection

    @contextmanager
    def transaction_on(self, connection: Connection, mode: str, first: str = "") -> Iterator[None]:
        """`first` is a statement to send along with BEGIN."""
        connection.execute(f"BEGIN {mode}; {FORMATS}; {first}")
        try:
            yield
        except Exception:  # Ctrl-C waits for no rollback: the connection is closed instead
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        try:
            connection.commit()
        except psycopg.Error as error:
            if not connection.closed or mode == READ_ONLY:
                raise
            raise ServerError(
                f"{self.translate(error)} It was committing, so look whether the change was made."
            ) from None

    def write(self, work: Callable[[Connection], T]) -> T:
        """Run `work` in a transaction, and again if Postgres undoes it to end a deadlock."""
        for _ in range(MOST_TRIES - 1):
            with suppress(_DeadlockError), self.transaction() as connection:
                return work(connection)
        with self.transaction() as connection:
            return work(connection)

    def translate(self, error: psycopg.Error) -> Error:
        """The pgknn error for one of psycopg's, with Postgres's detail and hint in its message."""
        state, report = error.sqlstate or "", error.diag
        hint = ADVICE.get(state) or ADVICE.get(report.source_function or "") or report.message_hint
        parts = (report.message_primary or str(error), report.message_detail, hint)
        message = " ".join(re.sub(r"(?<![.?])$", ".", part.strip()) for part in parts if part)
        if kind := ERRORS.get(state) or ERRORS.get(state[:2]):
            return kind(message)
        return ServerError(f"Postgres ({self!r}): {message}")

    def _open_pool(self) -> None:
        """A pool with no engine, whose dialect would add questions of its own to every start."""
        creator: Callable[[], Any] = partial(_connect, self._options, self._start)
        self._pool = QueuePool(creator, max_overflow=-1, use_lifo=True, reset_on_return=None)
        self._process = os.getpid()
        event.listen(self._pool, "checkout", _discard_if_closed)
        weakref.finalize(self, _close_if_ours, self._pool, self._process)


def _connect(options: dict[str, Any], start: Callable[[], object] | None) -> Connection:
    try:
        return Connection.open(options)
    except psycopg.OperationalError as error:
        if start is None or isinstance(error, psycopg.errors.ConnectionTimeout):
            raise
    start()
    return Connection.open(options)


def _discard_if_closed(connection: Connection, *_: object) -> None:
    """An idle connection has something to read only when its server has gone. This saves a ping."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise InvalidatePoolError


def _close_if_ours(pool: QueuePool, process: int) -> None:
    if process == os.getpid():
        pool.dispose()


def parse_url(url: str) -> dict[str, Any]:
    """Refuses a URL in which part of the password would pass for a host, port or database, and be shown."""
    scheme, separator, rest = url.partition("://")
    with suppress(psycopg.Error, UnicodeError):  # libpq's message would repeat the URL
        options = conninfo_to_dict(scheme.partition("+")[0] + separator + rest if separator else url)
        address = re.sub(r"^[^@/]*@", "", rest).partition("?")[0]
        if "@" not in address and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
    raise InputError(
        "The database URL should read postgresql://user:password@host/database, "
        "with any @, / or % in those parts written as %40, %2F or %25."
    )
