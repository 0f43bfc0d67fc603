"""The embed job: give every row the embeddings of its texts. Each part stores its own, so none is lost."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from pgknn.engine.managing import embedding
from pgknn.errors import InputError
from pgknn.jobs import waiting
from pgknn.jobs.context import JobContext
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.jobs.payloads import Payload
from pgknn.jobs.runner import run_here, run_parts
from pgknn.report.progress import ProgressBar
from pgknn.results.embedding import EmbedResult
from pgknn.store import embeddings
from pgknn.store.jobs import JobState
from pgknn.store.parts import Claimant, PartSpec
from pgknn.store.server import Connection, Server

MOST_UNSHARED = 1_000  # rows that one process embeds in about the time that another takes to load the model

log = logging.getLogger(__name__)


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    return server.write(lambda connection: embeddings.queue(connection, dataset))


def advance(job: JobContext, finished: list[FinishedPart]) -> list[PartSpec] | JobOutput:
    if finished:
        mark = finished[0].spec["mark"]
    else:
        mark, ids = embedding.survey(job.server, job.dataset)
        if ids:
            blocks = [ids] if len(ids) <= MOST_UNSHARED else embedding.blocks(ids)
            return [{"mark": mark, "ids": block} for block in blocks]
    rows = sum(len(part.spec["ids"]) for part in finished)
    job.server.write(lambda connection: embeddings.finish(connection, job.dataset, mark, rows))
    return JobOutput({"rows": rows, "texts": sum(part.payload["texts"] for part in finished)})


def run_part(job: JobContext, spec: PartSpec) -> Payload:
    info = embedding.describe(job.server, job.dataset)
    embed = partial(embedding.embed_rows, job.server, info, progress=lambda _: job.check_cancelled())
    return {"texts": sum(map(embed, embedding.blocks(spec["ids"])))}


def result(server: Server, job: JobState) -> EmbedResult:
    return EmbedResult(job.dataset, **job.result or {})


def queue_if_needed(job: JobContext) -> None:
    """The step of upkeep. Most writes bring no new text, and so need no job."""

    def look(connection: Connection) -> None:
        mark, ids = embeddings.survey(connection, job.dataset)
        if ids:
            embeddings.queue(connection, job.dataset, may_be_running=True)
        else:
            embeddings.finish(connection, job.dataset, mark, 0)

    job.server.write(look)


def run_now(server: Server, dataset: str) -> None:
    """In a client: return once the rows written so far are embedded. Any workers share the work."""
    id, lease = server.write(lambda connection: embeddings.queue_and_claim(connection, dataset))
    try:
        with ProgressBar(f"Embedding {dataset}") as bar:

            def report() -> None:
                state = waiting.poll(server, id)
                bar.update(state.parts_done, state.parts_total)

            run_parts(server, lease, Claimant(job=id), after_part=report)
            run_here(server, id, bar.update)
    except InputError as error:  # a worker may lack the model that this process has
        log.info("Job %d failed with %s, so this process embeds alone.", id, type(error).__name__)
    embedding.catch_up(server, dataset)  # a job that was under way knew nothing of the latest rows
