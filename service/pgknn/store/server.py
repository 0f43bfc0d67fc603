"""Connections to one Postgres database, and the one place where its errors become pgknn's."""

import os
import select
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgknn.errors import Error, InputError, NotFoundError, RightsError, ServerError

Connection = psycopg.Connection[tuple[Any, ...]]
T = TypeVar("T")

# A silent server must become an error within seconds; libpq would wait for minutes.
PATIENCE = {
    "connect_timeout": 4,
    "keepalives_idle": 4,
    "keepalives_interval": 1,
    "keepalives_count": 4,
    "tcp_user_timeout": 9_000,
    "application_name": "pgknn",
}

# By SQLSTATE, or else by its two-letter class.
ERRORS: dict[str, type[Error]] = {
    "42501": RightsError,
    "P0002": NotFoundError,
    "42710": InputError,
    "2BP01": InputError,
    "0A": InputError,
    "22": InputError,
    "23": InputError,
    "54": InputError,
}


class Server:
    """A pool of autocommit connections that keep no session state, so PgBouncer may stand in between."""

    def __init__(self, url: str) -> None:
        self._options = {**PATIENCE, **parse_url(url)}
        self.engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=partial(_connect, self._options),
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            pool_use_lifo=True,
            max_overflow=-1,
        )
        self._process = os.getpid()
        sqlalchemy.event.listen(self.engine, "checkout", _refuse_if_hung_up)
        weakref.finalize(self, _close_if_ours, self.engine, self._process)

    def __repr__(self) -> str:
        return make_conninfo(
            "", **{key: self._options.get(key) for key in ("host", "port", "dbname", "user")}
        )

    def connect(self) -> Connection:
        """A connection outside the pool, which the caller closes."""
        return _connect(self._options)

    def close(self) -> None:
        _close_if_ours(self.engine, self._process)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        if self._process != os.getpid():  # the pooled sockets belong to the parent
            self.engine.dispose(close=False)
            self._process = os.getpid()
        try:
            pooled = self.engine.raw_connection()
            connection = cast(Connection, pooled.driver_connection)
            try:
                yield connection
            finally:
                if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    pooled.invalidate()
                pooled.close()
        except psycopg.Error as error:
            raise self.translate(error) from None

    @contextmanager
    def transaction(self, mode: str = "") -> Iterator[Connection]:
        with self.connection() as connection:
            connection.execute(f"BEGIN {mode}")
            try:
                yield connection
            except BaseException:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            connection.commit()

    def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on one version of the database."""
        with self.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            return work(connection)

    def translate(self, error: psycopg.Error) -> Error:
        state, report = error.sqlstate or "", error.diag
        parts = (report.message_primary or str(error), report.message_detail, report.message_hint)
        message = " ".join(part.strip().rstrip(".") + "." for part in parts if part)
        if kind := ERRORS.get(state) or ERRORS.get(state[:2]):
            return kind(message)
        return ServerError(f"Postgres ({self!r}): {message}")


def _connect(options: dict[str, Any]) -> Connection:
    return psycopg.connect(
        make_conninfo(**options), autocommit=True, prepare_threshold=None, client_encoding="utf8"
    )


def _refuse_if_hung_up(connection: Connection, *_: object) -> None:
    """An idle connection has something to read only when its server has gone. This saves a ping."""
    watcher = select.poll()
    watcher.register(connection.fileno(), select.POLLIN)
    if watcher.poll(0):
        raise sqlalchemy.exc.InvalidatePoolError


def _close_if_ours(engine: sqlalchemy.Engine, process: int) -> None:
    engine.dispose(close=process == os.getpid())


def parse_url(url: str) -> dict[str, Any]:
    scheme, separator, rest = url.partition("://")
    try:
        return conninfo_to_dict(scheme.partition("+")[0] + separator + rest if separator else url)
    except psycopg.Error:
        # libpq's message would repeat the URL, password included.
        raise InputError("The database URL should read postgresql://user:password@host/database.") from None
