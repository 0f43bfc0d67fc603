"""Connections to one Postgres database, and the one place where its errors become pgknn's."""

import logging
import os
import re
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
from pgknn.store.hosts import Hosts

T = TypeVar("T")

log = logging.getLogger(__name__)

# A silent server must become an error within seconds; libpq would wait for minutes.
DEFAULT_OPTIONS = {
    "connect_timeout": 4,
    "keepalives_idle": 4,
    "keepalives_interval": 1,
    "keepalives_count": 4,
    "tcp_user_timeout": 9_000,
    "application_name": "pgknn",
}

# A client that freezes, or loses its network, would keep its locks for hours. A stricter limit stays.
UNLOCK_IF_IDLE = """SELECT set_config('idle_in_transaction_session_timeout', '10s', true)
    WHERE current_setting('idle_in_transaction_session_timeout')::interval NOT BETWEEN '1ms' AND '10s'"""

# What follows BEGIN. A long write is one in which the client may compute, or convert rows, for any time.
READ_ONLY = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
LONG_WRITE = "ISOLATION LEVEL READ COMMITTED"
READ_WRITE = f"{LONG_WRITE}; {UNLOCK_IF_IDLE}"
MOST_TRIES = 10
OWN_SCHEMA = r'"knn"|"knn\.(_\w+|jobs|workers|datasets)"'  # as Postgres names what it cannot find
MOST_CUT_OFFS = 2


class _DeadlockError(ServerError):
    """Postgres undid the transaction, so that another could go on."""


class _CutOffError(ServerError):
    """Postgres undid the transaction, since it was idle or open for longer than is allowed."""


class StateError(ServerError):
    """pgknn's SQL refused what it found, such as a table that has lost a column. A retry cannot help."""


class SharedMemoryError(ServerError):
    """The server has no room for what the processes of a parallel statement share."""


# By the function that raised it and the SQLSTATE, or else by either, or else by the state's two-letter class.
ERRORS: dict[str, type[Error]] = {
    "exec_stmt_raise 55000": StateError,
    "dsm_impl_posix": SharedMemoryError,
    "25P03": _CutOffError,
    "25P04": _CutOffError,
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

# Likewise, since the message is in the server's language.
ADVICE = {
    "dsm_impl_posix": "Give the server a larger /dev/shm, as with Docker's --shm-size=1g.",
    "25P03": "Try again, do less in one call, or raise idle_in_transaction_session_timeout for this role.",
    "25P04": "Raise transaction_timeout for this role, or do less in one call.",
    "53100": "Free some space on the server's disk, then try again.",
    "RelationGetBufferForTuple": "Keep fewer text columns: each takes up to 24 bytes of a row.",
}


class Server:
    """A pool of autocommit connections that rely on no session state, so PgBouncer may stand in between.

    `start` is called when a connection fails, to start a server that is pgknn's own to run.
    """

    def __init__(self, url: str, start: Callable[[], object] | None = None) -> None:
        self._options = {**DEFAULT_OPTIONS, **parse_url(url)}
        self._hosts, self._start = Hosts(self._options), start
        self._open_pool()

    def __repr__(self) -> str:
        return make_conninfo(
            "", **{key: self._options.get(key) for key in ("host", "port", "dbname", "user")}
        )

    def connect(self) -> Connection:
        """A connection outside the pool, which the caller closes."""
        return self._hosts.connect()

    def logged_in(self, **login: str) -> Self:
        """The same server, as another role."""
        return type(self)(make_conninfo(**self._hosts.options | login))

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
        """Commits at the end of the block, and rolls back on an error. A write needs the primary."""
        with self.connection() as connection:
            if mode == READ_ONLY or not connection.is_standby():
                with self.transaction_on(connection, mode):
                    yield connection
                return
        if not self._hosts.move_to_primary():
            raise ServerError(
                f"Postgres ({self!r}) is a standby, which only reads. Connect to the primary to write or to "
                "run jobs."
            )
        with self.transaction(mode) as connection:
            yield connection

    @contextmanager
    def transaction_on(self, connection: Connection, mode: str, first: str = "") -> Iterator[None]:
        """`first` is a statement to send along with BEGIN."""
        connection.begin(mode, first)
        try:
            yield
        except Exception:  # Ctrl-C waits for no rollback: the connection is closed instead
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        try:
            connection.commit()
        except psycopg.Error as error:
            if mode == READ_ONLY and connection.closed and not isinstance(error, SilenceError):
                return  # all that it read holds
            if not connection.closed or mode == READ_ONLY or error.sqlstate == "25P03":
                raise
            raise ServerError(
                f"{self.translate(error)} It was committing, so look whether the change was made."
            ) from None

    def write(self, work: Callable[[Connection], T], *, computes: bool = False) -> T:
        """Run `work` in a transaction, and again if Postgres undoes it to end a deadlock.

        Work that `computes` is a long write. It is also run again after a timeout of the server's own, so it
        should keep what it has computed.
        """
        mode, retries_left = (LONG_WRITE, MOST_CUT_OFFS) if computes else (READ_WRITE, 0)
        for _ in range(MOST_TRIES - 1):
            try:
                with suppress(_DeadlockError), self.transaction(mode) as connection:
                    return work(connection)
                log.info("Repeating a write that Postgres undid to end a deadlock.")
            except _CutOffError:
                if (retries_left := retries_left - 1) < 0:
                    raise
        with self.transaction(mode) as connection:
            return work(connection)

    def translate(self, error: psycopg.Error) -> Error:
        """The pgknn error for one of psycopg's, with Postgres's detail and hint in its message."""
        state, report = error.sqlstate or "", error.diag
        if state in ("3F000", "42P01") and re.search(OWN_SCHEMA, report.message_primary or ""):
            return ServerError(f"pgknn is not set up in {self!r}, or was uninstalled: run `pgknn migrate`.")
        source = report.source_function or ""
        keys = f"{source} {state}", source, state, state[:2]
        hint = next((ADVICE[key] for key in keys if key in ADVICE), report.message_hint)
        parts = (report.message_primary or str(error), report.message_detail, hint)
        message = " ".join(re.sub(r"(?<![.?])$", ".", part.strip()) for part in parts if part)
        kind = next((ERRORS[key] for key in keys if key in ERRORS), ServerError)
        names_server = issubclass(kind, ServerError) and kind is not StateError
        return kind(f"Postgres ({self!r}): {message}" if names_server else message)

    def _open_pool(self) -> None:
        """A pool with no engine, whose dialect would add questions of its own to every start."""
        creator: Callable[[], Any] = partial(_connect, self._hosts, self._start)
        self._pool = QueuePool(creator, max_overflow=-1, use_lifo=True, reset_on_return=None)
        self._process = os.getpid()
        event.listen(self._pool, "checkout", partial(_discard_if_stale, self._hosts))
        weakref.finalize(self, _close_if_ours, self._pool, self._process)


def _connect(hosts: Hosts, start: Callable[[], object] | None) -> Connection:
    try:
        return hosts.connect()
    except psycopg.OperationalError as error:
        if start is None or isinstance(error, psycopg.errors.ConnectionTimeout):
            raise
    log.info("Starting the embedded Postgres, which did not answer.")
    start()
    return hosts.connect()


def _discard_if_stale(hosts: Hosts, connection: Connection, *_: object) -> None:
    if connection.has_hung_up() or hosts.has_left(connection):
        log.info("Reconnecting, since Postgres has closed a connection or moved.")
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
