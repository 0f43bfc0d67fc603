"""The upkeep job: renew what is derived from a dataset's rows. Workers queue it when they find it due.

To add a step, list its function in `STEPS` and its test in `knn._due_upkeep`. A step may be run twice.
"""

import logging
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NoReturn

from pgknn.engine.calls.session import CallOptions
from pgknn.engine.trust.calibration import calibration_for
from pgknn.errors import Error, InputError
from pgknn.jobs import embed, encode, learn
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.report.logs import cause
from pgknn.store import indexes, jobs, readers, upkeep
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server

log = logging.getLogger(__name__)


def _calibrate(job: JobContext) -> None:
    """The algorithm changes no answer, and a stored "scan" would take one scan for each held-out row."""
    with job.open_session(CallOptions({"algorithm": "auto"})) as session:
        calibration_for(session)


STEPS: dict[str, Callable[[JobContext], object]] = {
    "columns": lambda job: upkeep.store_columns(job.server, job.dataset),
    "embed": embed.queue_if_needed,
    "learn": lambda job: learn.submit(job.server, job.dataset, {}),
    "refit": lambda job: upkeep.refit(job.server, job.dataset_uuid),
    "prune": lambda job: upkeep.prune_log(job.server, job.dataset_uuid),
    "encode": encode.renew,
    "index": lambda job: indexes.queue_if_needed(job.server, job.dataset),
    "calibrate": _calibrate,
}
CAN_WAIT = ("encode", "calibrate")  # they read every row, and only make later calls quicker


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    return jobs.submit(server, dataset, "upkeep", {})


def advance(job: JobContext, finished: list[FinishedPart]) -> JobOutput:
    """Run the steps in order. Each is tested when its turn comes, since an earlier one may make it due."""
    done: list[str] = []
    failure: Error | None = None
    wait = cache(partial(readers.wait_for_readers, job.server, job.dataset, job.check_cancelled))  # once
    for name, step in STEPS.items():
        job.check_cancelled()
        if name in upkeep.due_steps(job.server, job.dataset_uuid):
            try:
                if name in CAN_WAIT:
                    wait()
                step(job)
                done.append(name)
            except Error as error:  # nobody waits for this job, so only the log can tell
                log.warning("Upkeep of dataset %r failed at %s, with %s.", job.dataset, name, cause(error))
                failure = failure or error
    if failure:
        raise failure
    return JobOutput({"steps": done})


def run_part(job: JobContext, spec: PartSpec) -> NoReturn:
    raise InputError("An upkeep job has no parts.")


def result(server: Server, job: JobState) -> NoReturn:
    raise InputError(f"Job {job.id} is pgknn's own upkeep, and has no result.")
