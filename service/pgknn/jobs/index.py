"""The index job: build an HNSW index, measure it against exact search, and decide whether it is used."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any

from pgknn.engine.analysis.recall import measure, queries_needed
from pgknn.errors import Error, InputError, JobError, unknown
from pgknn.features.settings import number
from pgknn.jobs.context import JobContext
from pgknn.jobs.encode import check_or_yield, has_waiters
from pgknn.jobs.kinds import FinishedPart, JobOutput
from pgknn.jobs.learn import learn
from pgknn.jobs.payloads import Payload
from pgknn.results.index import IndexResult
from pgknn.store import catalog, encodings, index_build, indexes, rows
from pgknn.store.jobs import JobState
from pgknn.store.long_statements import CHECK_SECONDS, BuildInterruptedError
from pgknn.store.parts import PartSpec
from pgknn.store.server import Server

DEFAULT_RECALL = 0.99
MAX_ATTEMPTS = 5


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    recall = number("recall", options.get("recall", DEFAULT_RECALL), least=0)
    return server.write(lambda connection: indexes.request(connection, dataset, recall))


def advance(job: JobContext, finished: list[FinishedPart]) -> list[PartSpec] | JobOutput:
    if finished:
        return JobOutput(finished[0].payload)
    for option in job.request.keys() - {"recall", "automatic"}:
        raise unknown("option of an index job:", option, ["recall"])
    target = number("recall", job.request.get("recall", DEFAULT_RECALL), least=0)
    if not 0 < target <= 1:
        raise InputError(f"recall must be above 0 and at most 1, such as {DEFAULT_RECALL}, not {target}.")
    return [{"target": target}]


def run_part(job: JobContext, spec: PartSpec) -> Payload:
    with job.dataset_mutex():
        try:
            _build_with_retries(job, spec["target"])
        except Exception:  # Ctrl-C waits for no drop: running the job again, or cancelling it, does that
            with suppress(Error):  # the next attempt tries again
                _drop_unmeasured(job)
            raise
        with job.server.transaction() as connection:
            status = indexes.status(connection, job.dataset) or {}
    return {name: value for name, value in status.items() if name != "job"}


def result(server: Server, job: JobState) -> IndexResult:
    stored: dict[str, Any] = dict.fromkeys(field.name for field in fields(IndexResult))
    stored.update(job.result or {}, dataset=job.dataset)
    return IndexResult(**stored)


def _build_with_retries(job: JobContext, target: float) -> None:
    """A build yields to any session that waits for the table, and starts again once none does."""
    for _ in range(MAX_ATTEMPTS):
        job.check_cancelled()
        with suppress(BuildInterruptedError):
            return _build(job, target)
        while has_waiters(job):
            job.check_cancelled()
            time.sleep(CHECK_SECONDS)
    raise JobError(
        f"The index on dataset {job.dataset!r} was interrupted {MAX_ATTEMPTS} times, by changes to its table "
        "or by a cancelled statement. Create it again at a quieter time."
    )


def _build(job: JobContext, target: float) -> None:
    """Measure a trial index that lacks some rows, with those rows as queries. Then build the whole one.

    Both are built on newly encoded vectors. An index that the application has is its own trial instead.
    The earlier index answers until then, unless it is stale. Its record stays either way, so that a job that
    fails, as on a table just emptied, does not make the dataset forget that it wants an index.
    """
    server, check = job.server, partial(check_or_yield, job)
    learn(job)  # if the job that is to do that has not yet
    _drop_unmeasured(job)
    earlier = next(iter(_records(job)), None)
    if earlier and _is_up_to_date(earlier, job, target):
        return
    if earlier and not earlier.is_current:
        indexes.drop(server, earlier.id, forget=False)
    check()
    with job.open_session() as session:
        info, size = session.info, rows.count(session.connection, session.info)
        if size < 2:
            raise InputError(f"Dataset {job.dataset!r} has {size} rows, too few to index. Add rows first.")
        adoptable = indexes.adoptable(session.connection, info)
        held_out = indexes.held_out_for(session.connection, info, queries_needed(size, target))
    adopted, design = adoptable or (None, encodings.choose_design(server, info, check))

    # The partitions of an adopted index keep the copy that they have.
    needs_encoding = design.is_copy or info.schema.partition_by is None
    encoding = encodings.create(server, info, design, job.id, check) if needs_encoding else None
    copy = None if adopted else encoding
    declare = partial(indexes.declare, server, info, design, encoding=copy, adopted=adopted, job=job.id)

    def build(id: int) -> None:
        if copy:
            index_build.build(server, info, id, size, job.check_cancelled)
            encodings.fold(server, job.dataset, copy, check)

    id = declare(target_recall=target, size=size)
    trial = declare(target_recall=target, size=size, held_out=held_out)
    build(trial)
    check()
    measured = measure(server, job.dataset, trial, check)
    indexes.drop(server, trial, forget=True)
    if measured.accurate:
        build(id)
    job.check_cancelled()
    if earlier:
        indexes.drop(server, earlier.id, forget=True)
    with server.transaction() as connection:
        catalog.call(connection, "_lock_dataset", job.dataset)  # before the record, as a drop does
        indexes.save(connection, id, measured)
        encodings.serve(connection, job.dataset, encoding if measured.accurate else None)
    encodings.drop_unfinished(server, job.id)


def _is_up_to_date(index: indexes.IndexRecord, job: JobContext, target: float) -> bool:
    """A user's request is met only by an index begun after it, since an older one may be damaged."""
    meets_request = job.request.get("automatic") or (
        job.id in index.earlier_jobs and index.target_recall == target
    )
    return bool(meets_request and index.is_current and index.is_built and not index.needs_rebuild)


def _drop_unmeasured(job: JobContext) -> None:
    """Drop what an interrupted build left behind."""
    encodings.drop_unfinished(job.server, job.id)
    for record in _records(job):
        if not record.is_measured:
            indexes.drop(job.server, record.id, forget=True)


def _records(job: JobContext) -> list[indexes.IndexRecord]:
    with job.server.transaction() as connection:
        info = catalog.describe(connection, job.dataset)
        job.check_dataset(info)
        return indexes.records(connection, info)
