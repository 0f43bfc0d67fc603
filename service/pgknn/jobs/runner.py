"""Runs parts under their leases: the same code in a Celery worker and in `job.run()`."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pgknn.errors import Error, ServerError
from pgknn.jobs import kinds, payloads, waiting
from pgknn.jobs.hold import Hold
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload
from pgknn.store import parts
from pgknn.store.jobs import JobState
from pgknn.store.parts import Lease, Part, Taker
from pgknn.store.server import Server

log = logging.getLogger(__name__)


def run_here(server: Server, id: int, progress: waiting.Progress | None = None) -> JobState:
    """Run a job in this process and return it done, or raise as `wait` does.

    Workers that log in as the same role share the parts. What another role has computed is discarded.
    """
    taker = Taker(job=id)

    def take() -> Lease | None:
        parts.take_over(server, id)
        parts.reclaim(server)
        return parts.take(server, taker)

    def report() -> None:
        if progress:
            state = waiting.look_again(server, id)
            progress(state.parts_done, state.parts_total)

    for state in waiting.watch(server, id, progress):
        if not state.is_active:
            break
        run_parts(server, waiting.patiently(take), taker, between=report)
    state.raise_unless_done()
    return state


def run_parts(
    server: Server, lease: Lease | None, taker: Taker, *, between: Callable[[], None] = lambda: None
) -> None:
    """Run the leased part, then each next one that is due."""
    thawed: dict[str, Payload] = {}
    while lease and (part := waiting.patiently(partial(parts.begin, server, lease, os.getpid()))):
        hold = Hold(server, lease, part.deputy)
        job = Assignment(lease.job, part.dataset, part.uuid, part.request, part.workers, hold, thawed)
        try:
            with hold:
                following = waiting.patiently(_perform(server, lease, job, part, taker))
        except Exception as error:
            if not hold.lost.is_set():
                _record(server, lease, error)
            return
        except BaseException:
            with suppress(Error):
                parts.release(server, lease)
            raise
        if following and following.job != lease.job:
            thawed = {}
        lease = following
        between()


def _perform(
    server: Server, lease: Lease, job: Assignment, part: Part, taker: Taker
) -> Callable[[], Lease | None]:
    """Do the work, and return the call that commits it."""
    kind = kinds.find(part.kind)
    if part.spec is not None:
        return partial(parts.finish, server, lease, payloads.pack(kind.run(job, part.spec)), taker)
    done = [Done(spec, payloads.unpack(packed)) for spec, packed in parts.done(server, lease)]
    step = kind.advance(job, done)
    if isinstance(step, Outcome):
        return partial(parts.conclude, server, lease, [step.result, step.trials, step.findings], taker)
    if not step:
        raise ValueError(f"A {part.kind} job planned a round with no parts.")
    return partial(parts.plan, server, lease, step, taker)


def _record(server: Server, lease: Lease, error: Exception) -> None:
    """Only a fault of the machine is worth another try; anything else would just happen again."""
    name = type(error).__name__
    if not isinstance(error, Error):
        log.error("Part %d of job %d failed.", lease.part, lease.job, exc_info=error)
    cause = str(error) if isinstance(error, Error) else f"{name}: {error}"
    retry = isinstance(error, ServerError | MemoryError)
    waiting.patiently(lambda: parts.fail(server, lease, cause, name, retry=retry))
