"""The learn job: train the metric that a dataset's settings ask for. SQL queues it, since it cannot train."""

from collections.abc import Mapping
from typing import Any, NoReturn

from pgknn.engine.fitting.learning import MetricTrainer, store_if_wanted
from pgknn.errors import InputError
from pgknn.features.settings import LEARNED
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.results.learning import LearnResult
from pgknn.store import catalog, metrics
from pgknn.store.jobs import JobState
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    return int(server.write(lambda connection: catalog.call(connection, "_queue_learning", dataset)))


def advance(job: JobContext, finished: list[FinishedPart]) -> JobOutput:
    return JobOutput({"learned": learn(job, job.request.get("replaces"))})


def learn(job: JobContext, replaces: object = None) -> bool:
    """Learn the metric if the dataset lacks one or has that of the id `replaces`. Says whether it did."""
    with job.open_session() as session:
        info = session.info
        if info.settings.metric != LEARNED or metrics.id_of(info) not in (None, replaces):
            return False
        trainer = MetricTrainer(session.connection, info, lambda _: job.check_cancelled())
    fitted = trainer.with_cross_fits()  # with no lock on the table
    return job.server.write(lambda connection: store_if_wanted(connection, info, fitted))


def run_part(job: JobContext, spec: PartSpec) -> NoReturn:
    raise InputError("A learn job has no parts.")


def result(server: Server, job: JobState) -> LearnResult:
    return LearnResult(job.dataset, bool(job.result and job.result["learned"]))
