"""Waiting for a job to end."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeVar

from pgknn.errors import JobError, NotFoundError, ServerError
from pgknn.features.settings import number
from pgknn.jobs import events
from pgknn.report.logs import cause
from pgknn.store import jobs, parts
from pgknn.store.jobs import JobState
from pgknn.store.listener import Listener
from pgknn.store.server import Server

T = TypeVar("T")
JobProgress = Callable[[int, int], object]  # parts done, parts planned so far

GRACE_SECONDS = 8.0  # that a worker, Redis or Postgres may take to come back
POLL_SECONDS = 1.0  # nothing announces that a lease has expired or a worker has died

log = logging.getLogger("pgknn")


def wait(
    server: Server, id: int, timeout: float | None = None, progress: JobProgress | None = None
) -> JobState:
    """The job once it is done. Raises if it fails, is cancelled, has no worker or outlasts `timeout`."""
    deadline = math.inf if timeout is None else time.monotonic() + number("timeout", timeout, least=0)
    attended_at = time.monotonic()
    for state in watch(server, id, progress, deadline):
        now = time.monotonic()
        if not state.is_active:
            break
        if state.attended:
            attended_at = now
        elif now > min(attended_at + GRACE_SECONDS, deadline):
            raise JobError(
                f"No worker is alive to run job {id}, or none can reach Redis. The job stays queued: "
                "start `pgknn worker` as the dataset's owner, or run it in this process with job.run()."
            )
        if now > deadline:
            raise JobError(f"Job {id} is still {state.status} after {timeout:g} s. It goes on: wait again.")
    state.raise_unless_done()
    return state


def watch(
    server: Server, id: int, progress: JobProgress | None, deadline: float = math.inf, *, quiet: bool = False
) -> Iterator[JobState]:
    """The job's state now, then whenever it may have changed, through a restart of Postgres.

    Unless `quiet`, it warns once if the job waits for the compiler.
    """
    state = jobs.state(server, id)
    with closing(Listener(server)) as listener:
        while True:
            if progress:
                progress(state.parts_done, state.parts_total)
            events.log_end(state)
            yield state
            notices = listener.sleep(max(0, min(POLL_SECONDS, deadline - time.monotonic())))
            if not quiet and (quiet := parts.compiling_notice(id) in notices):
                log.warning("Job %d waits for its worker to compile kernels, for up to half a minute.", id)
            state = poll(server, id)


def poll(server: Server, id: int) -> JobState:
    """The state of a job that is known to have existed, retried through a restart of Postgres."""
    try:
        return retry(lambda: jobs.state(server, id))
    except NotFoundError:
        raise JobError(f"Job {id} is gone: its dataset was dropped or replaced.") from None
    except ServerError as error:
        raise ServerError(f"{error} Job {id} is kept: db.job({id}) finds it again.") from None


def retry(call: Callable[[], T]) -> T:
    """Repeat an idempotent call for as long as a restart of Postgres may take."""
    deadline, level = time.monotonic() + GRACE_SECONDS, logging.WARNING
    while True:
        try:
            return call()
        except ServerError as error:
            if time.monotonic() > deadline:
                raise
            events.log.log(level, "Trying Postgres again after %s.", cause(error))
            level = logging.DEBUG
            time.sleep(0.2)
