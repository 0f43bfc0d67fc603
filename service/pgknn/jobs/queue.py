"""The job queue as a client uses it. The rest of this package is for the processes that run jobs."""

import logging
from collections.abc import Mapping
from typing import Any

from pgknn.jobs import kinds
from pgknn.jobs.embed import run_now as embed_now
from pgknn.jobs.events import JobLog
from pgknn.jobs.runner import run_here
from pgknn.jobs.waiting import JobProgress, wait
from pgknn.results.base import Result
from pgknn.store.jobs import JobState, cancel, has_active, listing, state
from pgknn.store.server import Server

__all__ = [
    "JobProgress",
    "JobState",
    "cancel",
    "embed_now",
    "has_active",
    "listing",
    "result",
    "run_here",
    "state",
    "submit",
    "wait",
]


def submit(server: Server, dataset: str, kind: str, options: Mapping[str, Any]) -> int:
    """Queue a job and return its id. Options that would certainly fail it are refused at once."""
    id = kinds.find(kind).submit(server, dataset, options)
    JobLog(id, kind, dataset).write(logging.INFO, "is queued.")
    return id


def result(server: Server, job: JobState) -> Result:
    """What a finished job stored, in the type that its kind's `result` returns."""
    return kinds.find(job.kind).result(server, job)
