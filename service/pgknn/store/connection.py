"""A connection that waits as long as a query takes, but not for a server that has stopped answering."""

import time
from contextlib import closing, suppress
from typing import Any, Self, TypeVar

import psycopg
from psycopg import waiting
from psycopg.abc import PQGen
from psycopg.conninfo import make_conninfo

T = TypeVar("T")

TICK_SECONDS = 0.1
SILENCE = 0.75  # of connect_timeout: two silences, or one and a failed connection, are well within 10 s
CANCEL_SECONDS = 1.0
PROBE_SECONDS = 1.0  # a pooler with nothing free to lend leaves the probe's question unanswered

# A backend that waits for its client, while the client waits for it, has lost touch. One that is found so
# twice, with no progress between, is ended: it may hold locks that the caller's next try would wait for.
STALL = """
    SELECT stall, CASE WHEN stall = %(before)s THEN pg_terminate_backend(pid) END
    FROM pg_stat_activity LEFT JOIN pg_stat_progress_copy USING (pid),
        concat(state_change, '/', bytes_processed) AS stall
    WHERE pid = %(pid)s AND wait_event_type = 'Client'
        AND usename = session_user AND application_name = current_setting('application_name')
"""


class SilenceError(psycopg.OperationalError):
    """The server neither answers nor shows any sign of working on an answer."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """After each few seconds of silence, a second connection asks what has become of this one."""

    _options: dict[str, Any]
    _ended_by: BaseException | None = None

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        connection = cls.connect(
            make_conninfo(**options), autocommit=True, prepare_threshold=None, client_encoding="utf8"
        )
        connection._options = options
        return connection

    def another(self) -> Self:
        """A new connection like this one, which the caller closes."""
        return self.open(self._options)

    def abandon(self) -> None:
        """From any thread: end the statement under way and the connection, even if the server is frozen."""
        self._ended_by = psycopg.errors.QueryCanceled("the statement was abandoned")

    def wait(self, gen: PQGen[T], interval: float = TICK_SECONDS, timeout: float | None = None) -> T:
        """psycopg does all its waiting here."""
        if timeout is not None:
            return super().wait(gen, interval, timeout)
        if self._ended_by is not None:  # cleaning up must not hide the cause behind "connection is closed"
            self.close()
            raise self._ended_by
        try:
            return waiting.wait(self._watched(gen), self.pgconn.socket, interval)
        except BaseException as error:
            if self._ended_by is not None or not isinstance(error, psycopg.Error):
                self._end(error)
            raise

    def _end(self, cause: BaseException) -> None:
        self._ended_by = cause
        with closing(self), suppress(psycopg.Error):
            if not isinstance(cause, SilenceError):  # Ctrl-C, or what a signal handler raised
                self.cancel_safe(timeout=CANCEL_SECONDS)

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """`steps`, which are sent 0 at each tick that finds the socket quiet."""
        try:
            awaited = next(steps)
            while True:
                awaited = steps.send((yield awaited) or (yield from self._sit_out(awaited)))
        except StopIteration as done:
            result: T = done.value
            return result

    def _sit_out(self, awaited: waiting.Wait) -> PQGen[int]:
        """Wait until the socket is ready, for as long as there is hope."""
        patience = SILENCE * float(self._options["connect_timeout"])
        asked_at, stall, is_lost = time.monotonic(), None, False
        while not (ready := (yield awaited)):
            if is_lost:  # a tick after the verdict, since an answer may have come meanwhile
                self._ended_by = SilenceError(
                    "the server has stopped answering. Check it and the network, then try again"
                )
            if self._ended_by is not None:
                raise self._ended_by
            if 0 < patience < time.monotonic() - asked_at:
                stall, is_lost = self._ask_after(stall)
                asked_at = time.monotonic()
        return ready

    def _ask_after(self, before: str | None) -> tuple[str | None, bool]:
        """How the backend is stalled, if it is seen to be, and whether this connection is lost."""
        address = {"host": self.info.host, "hostaddr": self.pgconn.hostaddr.decode(), "port": self.info.port}
        try:
            with closing(_Probe.open(self._options | address)) as probe:
                found = probe.execute(STALL, {"pid": self.info.backend_pid, "before": before}).fetchone()
        except psycopg.Error as error:  # a refusal, such as "too many clients", is a sign of life
            return None, isinstance(error, psycopg.errors.ConnectionTimeout)
        return (found[0], found[0] == before) if found else (None, False)


class _Probe(Connection):
    def _sit_out(self, awaited: waiting.Wait) -> PQGen[int]:
        deadline = time.monotonic() + PROBE_SECONDS
        while not (ready := (yield awaited)):
            if time.monotonic() > deadline:
                raise SilenceError
        return ready
