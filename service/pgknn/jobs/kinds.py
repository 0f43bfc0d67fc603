"""The kinds of job. To add one, write a module with the functions of `JobKind` and list it in `KINDS`."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, cast

from pgknn.errors import unknown
from pgknn.jobs.context import JobContext
from pgknn.jobs.payloads import Payload
from pgknn.results.base import Result
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server

KINDS = {
    "tune": "pgknn.jobs.tune",
    "index": "pgknn.jobs.index",
    "audit": "pgknn.jobs.audit",
    "predict_into": "pgknn.jobs.predict_into",
    "embed": "pgknn.jobs.embed",
    "learn": "pgknn.jobs.learn",
    "upkeep": "pgknn.jobs.upkeep",
}


class FinishedPart(NamedTuple):
    spec: PartSpec
    payload: Payload  # what `run_part` returned


@dataclass(frozen=True)
class JobOutput:
    """What a finished job stores, as JSON values. NaN and infinity become null."""

    result: dict[str, Any]  # shown by knn.jobs
    trials: list[dict[str, Any]] = field(default_factory=list)  # by knn.trials
    findings: list[dict[str, Any]] = field(default_factory=list)  # by knn.findings


class JobKind(Protocol):
    def submit(self, server: Server, dataset: str, options: Mapping[str, Any]) -> int:
        """In the client: check the options, queue the job and return its id."""

    def advance(self, job: JobContext, finished: list[FinishedPart]) -> list[PartSpec] | JobOutput:
        """Plan the next round or end the job. `finished` holds every earlier part, in planning order."""

    def run_part(self, job: JobContext, spec: PartSpec) -> Payload:
        """Do one part. It must be idempotent, since it is run again after a fault."""

    def result(self, server: Server, job: JobState) -> Result:
        """In the client: read what the finished job stored, as its public result."""


def find(name: str) -> JobKind:
    if name not in KINDS:
        raise unknown("kind of job", name, KINDS)
    return cast(JobKind, importlib.import_module(KINDS[name]))
