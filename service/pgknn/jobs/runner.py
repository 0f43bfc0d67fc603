"""Runs parts under their leases: the same code in a Celery worker and in `job.run()`."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pgknn.errors import Error, ServerError
from pgknn.jobs import kinds, payloads, waiting
from pgknn.jobs.context import JobContext, KeptState
from pgknn.jobs.events import JobLog, log_if_ended
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.report.logs import cause, origin
from pgknn.store import parts, retention
from pgknn.store.jobs import JobState
from pgknn.store.parts import Claimant, Lease, Part
from pgknn.store.server import Server, StateError


def run_here(server: Server, id: int, progress: waiting.JobProgress | None = None) -> JobState:
    """Run a job in this process and return it done, or raise as `wait` does.

    Workers that log in as the same role share the parts. What another role has computed is discarded.
    """
    claimant = Claimant(job=id)

    def claim() -> Lease | None:
        parts.take_over(server, id)
        parts.reclaim(server)
        return parts.claim(server, claimant)

    def report_progress() -> None:
        if progress:
            state = waiting.poll(server, id)
            progress(state.parts_done, state.parts_total)

    for state in waiting.watch(server, id, progress, quiet=True):  # this process tells of its own compiling
        if not state.is_active:
            break
        with suppress(Error):  # a database may never see a worker
            retention.prune_jobs(server)
        run_parts(server, waiting.retry(claim), claimant, after_part=report_progress)
    state.raise_unless_done()
    return state


def run_parts(
    server: Server, lease: Lease | None, claimant: Claimant, *, after_part: Callable[[], None] = lambda: None
) -> None:
    """Run the leased part, then each next one that `claimant` gets as it commits."""
    kept = KeptState()
    while lease and (part := waiting.retry(partial(parts.begin, server, lease, os.getpid()))):
        log, began = JobLog(lease.job, part.kind, part.dataset), time.monotonic()
        if lease.part == 0:
            log.write(logging.INFO, "started.")
        job = JobContext(server, lease, part, kept)
        try:
            with job:
                next_lease = waiting.retry(_compute(server, lease, job, part, claimant))
        except Exception as error:
            if job.lease_lost.is_set():
                log.write(logging.INFO, "stopped part %d, which is no longer this process's.", lease.part)
            else:
                log.write(
                    logging.WARNING, "met %s in part %d, at %s", cause(error), lease.part, origin(error)
                )
                _record_failure(server, lease, error)
            if claimant.worker:
                log_if_ended(server, lease.job)
            return
        except BaseException:
            with suppress(Error):
                parts.release(server, lease)
            raise
        log.write(logging.DEBUG, "ran part %d in %.3f s.", lease.part, time.monotonic() - began)
        if claimant.worker and part.spec is None:  # a client logs the end as it waits
            log_if_ended(server, lease.job)
        if next_lease and next_lease.job != lease.job:
            kept = KeptState()
        lease = next_lease
        after_part()


def _compute(
    server: Server, lease: Lease, job: JobContext, part: Part, claimant: Claimant
) -> Callable[[], Lease | None]:
    """Do the work, and return the call that commits it."""
    kind = kinds.find(part.kind)
    if part.spec is not None:
        return partial(
            parts.commit_part, server, lease, claimant, payloads.pack(kind.run_part(job, part.spec))
        )
    finished = [FinishedPart(spec, payloads.unpack(packed)) for spec, packed in parts.finished(server, lease)]
    step = kind.advance(job, finished)
    if isinstance(step, JobOutput):
        return partial(parts.commit_output, server, lease, claimant, step.result, step.trials, step.findings)
    if not step:
        raise ValueError(f"A {part.kind} job planned a round with no parts.")
    return partial(parts.commit_round, server, lease, claimant, step)


def _record_failure(server: Server, lease: Lease, error: Exception) -> None:
    """Only a fault of the machine is worth another try; anything else would just happen again."""
    name = type(error).__name__
    message = str(error) if isinstance(error, Error) else f"{name}: {error}"
    is_transient = isinstance(error, ServerError | MemoryError) and not isinstance(error, StateError)
    waiting.retry(lambda: parts.fail(server, lease, message, name, retry=is_transient))
