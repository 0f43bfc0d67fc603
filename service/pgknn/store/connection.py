"""A connection that waits as long as a query takes, but not for a server that has stopped answering."""

import math
import select
import time
from collections.abc import Callable
from contextlib import closing, suppress
from threading import RLock
from typing import Any, Self, TypeVar

import psycopg
from psycopg import waiting
from psycopg.abc import PQGen
from psycopg.conninfo import make_conninfo

from pgknn.caching import cached_property

T = TypeVar("T")

POLL_SECONDS = 0.1
PROBE_AFTER = 0.75  # of connect_timeout: two silences, or one and a failed connection, are well within 10 s
CANCEL_SECONDS = 1.0
PROBE_SECONDS = 1.0  # a pooler with nothing free to lend leaves the probe's question unanswered
LIMIT_MARGIN_SECONDS = 2.0

# Values travel as text in these forms, whatever the role or the database sets. They end with the transaction.
FORMATS = """SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1; SET LOCAL array_nulls = on;
    SET LOCAL quote_all_identifiers = off"""

LIMITS = """
    SELECT date_part('epoch', current_setting('idle_in_transaction_session_timeout')::interval),
           date_part('epoch', current_setting('transaction_timeout', true)::interval)
"""

# A backend that waits for its client, while the client waits for it, has lost touch. One that is found so
# twice, with no progress between, is ended: it may hold locks that the caller's next try would wait for.
FIND_STALL = """
    SELECT stall, CASE WHEN stall = %(before)s THEN pg_terminate_backend(pid) END
    FROM pg_stat_activity LEFT JOIN pg_stat_progress_copy USING (pid),
        concat(state_change, '/', bytes_processed) AS stall
    WHERE pid = %(pid)s AND wait_event_type = 'Client'
        AND usename = session_user AND application_name = current_setting('application_name')
"""


class SilenceError(psycopg.OperationalError):
    """The server neither answers nor shows any sign of working on an answer."""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """After each few seconds with no reply, a second connection probes the state of this one's backend."""

    _options: dict[str, Any]
    _abort_cause: BaseException | None = None
    began_at = used_at = 0.0
    resume: Callable[[], None] | None = None  # begins a paused transaction again, at the next use

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        connection = cls.connect(
            make_conninfo(**options), autocommit=True, prepare_threshold=None, client_encoding="utf8"
        )
        connection._options = options
        connection.lock = RLock()  # type: ignore[assignment]  # `resume` runs within a statement's lock
        return connection

    @property
    def address(self) -> dict[str, Any]:
        """The options that lead to this very server."""
        return {"host": self.info.host, "hostaddr": self.pgconn.hostaddr.decode(), "port": self.info.port}

    @cached_property
    def limits(self) -> tuple[float, ...]:
        """The seconds for which a transaction may be idle, and open: the server's limits, less a margin."""
        (found,) = self.execute(LIMITS, binary=True)
        return tuple(max(each / 2, each - LIMIT_MARGIN_SECONDS) if each else math.inf for each in found)

    @cached_property
    def is_pooled(self) -> bool:
        """Whether a pooler stands in between. It makes up the process id that it announces."""
        return self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,)

    @cached_property
    def statement_names(self) -> dict[bytes, bytes]:
        """By their text, the statements that `prepared.send` has prepared in this session."""
        return {}

    def reconnect(self) -> None:
        """Start a new session on the same server."""
        self.pgconn.reset()
        self.statement_names.clear()

    def seconds_left(self) -> float:
        """Until the open transaction reaches one of `limits`, if it is not used meanwhile."""
        idle, whole = self.limits
        return min(self.used_at + idle, self.began_at + whole) - time.monotonic()

    def another(self) -> Self:
        """A new connection to the same server, which the caller closes."""
        return self.open(self._options | self.address)

    def begin(self, mode: str, first: str = "") -> None:
        """`first` is a statement to send along with BEGIN."""
        self.began_at = time.monotonic()
        self.execute(f"BEGIN {mode}; {FORMATS}; {first}")

    def is_standby(self) -> bool:
        """A pooler may go on saying so after a promotion, so Postgres is then asked."""
        is_said = self.pgconn.parameter_status(b"in_hot_standby") == b"on"
        return is_said and bool(self.execute("SELECT pg_is_in_recovery()").fetchall()[0][0])

    def has_hung_up(self) -> bool:
        """An idle connection has something to read only when its server has gone. This saves a ping."""
        if not hasattr(select, "poll"):  # Windows, whose `select` takes a socket of any number
            return bool(select.select([self.fileno()], [], [], 0)[0])
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return bool(poller.poll(0))

    def abandon(self) -> None:
        """From any thread: end the statement under way and the connection, even if the server is frozen."""
        self._abort_cause = psycopg.errors.QueryCanceled("the statement was abandoned")

    def wait(self, gen: PQGen[T], interval: float = POLL_SECONDS, timeout: float | None = None) -> T:
        """psycopg calls this for every wait on the server."""
        if timeout is not None:
            return super().wait(gen, interval, timeout)
        if self._abort_cause is not None:  # cleaning up must not hide the cause behind "connection is closed"
            self.close()
            raise self._abort_cause
        if resume := self.resume:
            self.resume = None
            try:
                resume()
            except BaseException:
                self.resume = resume  # or the next statement would read other rows
                raise
        try:
            return waiting.wait(self._with_probes(gen), self.pgconn.socket, interval)
        except BaseException as error:
            if self._abort_cause is not None or not isinstance(error, psycopg.Error):
                self._abort(error)
            raise
        finally:
            self.used_at = time.monotonic()

    def _abort(self, cause: BaseException) -> None:
        self._abort_cause = cause
        with closing(self), suppress(psycopg.Error):
            if not isinstance(cause, SilenceError):  # Ctrl-C, or what a signal handler raised
                self.cancel_safe(timeout=CANCEL_SECONDS)

    def _with_probes(self, steps: PQGen[T]) -> PQGen[T]:
        """Wrap psycopg's generator of socket waits. It is sent 0 whenever a poll finds the socket quiet."""
        try:
            awaited = next(steps)
            while True:
                awaited = steps.send((yield awaited) or (yield from self._wait_for_socket(awaited)))
        except StopIteration as done:
            result: T = done.value
            return result

    def _wait_for_socket(self, awaited: waiting.Wait) -> PQGen[int]:
        """Wait for the socket; give up when a probe finds the server dead."""
        probe_after = PROBE_AFTER * float(self._options["connect_timeout"])
        probed_at, stall, is_lost = time.monotonic(), None, False
        while not (ready := (yield awaited)):
            if is_lost:  # one poll after the probe, since an answer may have come meanwhile
                self._abort_cause = SilenceError(
                    "the server has stopped answering. Check it and the network, then try again"
                )
            if self._abort_cause is not None:
                raise self._abort_cause
            if 0 < probe_after < time.monotonic() - probed_at:
                stall, is_lost = self._probe(stall)
                probed_at = time.monotonic()
        return ready

    def _probe(self, before: str | None) -> tuple[str | None, bool]:
        """How the backend is stalled, if it is seen to be, and whether this connection is lost."""
        try:
            with closing(_Probe.open(self._options | self.address)) as probe:
                found = probe.execute(FIND_STALL, {"pid": self.info.backend_pid, "before": before}).fetchone()
        except psycopg.Error as error:  # a refusal, such as "too many clients", is a sign of life
            return None, isinstance(error, psycopg.errors.ConnectionTimeout)
        return (found[0], found[0] == before) if found else (None, False)


class _Probe(Connection):
    """A connection with a fixed timeout, which needs no probe of its own."""

    def _wait_for_socket(self, awaited: waiting.Wait) -> PQGen[int]:
        deadline = time.monotonic() + PROBE_SECONDS
        while not (ready := (yield awaited)):
            if time.monotonic() > deadline:
                raise SilenceError
        return ready
