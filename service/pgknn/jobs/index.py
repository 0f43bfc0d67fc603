"""The index job: build an HNSW index, measure it against exact search, and decide whether it is used."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from pgknn.engine.codebook import Codebook
from pgknn.engine.mirror import Mirror
from pgknn.engine.recall import measure, sample_rows
from pgknn.engine.view import Request, viewing
from pgknn.errors import Error, InputError, JobError, unknown
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload, Spec
from pgknn.model.settings import number
from pgknn.store import catalog, indexes, rows
from pgknn.store.index_key import design_key

DEFAULT_RECALL = 0.99
SAMPLED_ROWS = 500
# Measuring is exact whatever the dataset's own algorithm is.
EXACT = {"algorithm": "brute"}
OUTDATED: dict[str, Any] = {"rows": 0, "accurate": False, "reason": "The settings changed during its build."}


def advance(job: Assignment, done: list[Done]) -> list[Spec] | Outcome:
    if done:
        return Outcome(done[0].payload)
    for option in job.request.keys() - {"recall", "automatic"}:
        raise unknown("option of an index job:", option, ["recall"])
    target = number("recall", job.request.get("recall", DEFAULT_RECALL), least=0)
    if not 0 < target <= 1:
        raise InputError(f"recall must be above 0 and at most 1, such as {DEFAULT_RECALL}, not {target}.")
    return [{"target": target}]


def run(job: Assignment, spec: Spec) -> Payload:
    with indexes.turn(job.server, job.uuid, job.check):
        while not _attempt(job, spec["target"]):
            while indexes.is_awaited(job.server, job.dataset):
                job.check()
                time.sleep(indexes.CHECK_SECONDS)
        with job.server.connection() as connection:
            status = indexes.status(connection, {"name": job.dataset}) or {}
    return {name: value for name, value in status.items() if name != "job"}


class _GivesWay(Exception):
    """A drop, replace or TRUNCATE waits for the table, and every reader would wait behind it."""


def _attempt(job: Assignment, target: float) -> bool:
    try:
        _provide(job, target)
    except _GivesWay:
        return False
    except BaseException:
        with suppress(Error):  # the next attempt tries again
            for record in _records(job):
                if record["rows"] is None:
                    indexes.drop(job.server, record["id"], forget=True)
        raise
    return True


def _check(job: Assignment) -> None:
    job.check()
    if indexes.is_awaited(job.server, job.dataset):
        raise _GivesWay


def _provide(job: Assignment, target: float) -> None:
    kept = None
    for record in _records(job):
        if record["current"] and record["built"]:
            kept = record["id"]
        else:
            indexes.drop(job.server, record["id"], forget=True)
    mirror = Mirror(job.server, job.dataset)
    id = kept or _build(job, mirror, target)
    with viewing(mirror, Request(EXACT, advance=lambda _: _check(job))) as view:
        found = indexes.records(view.connection, _description(job, view.entry))
        record_now = next((each for each in found if each["id"] == id and each["current"]), None)
        # Without one, the change that outdated the index has queued another job.
        measured = measure(job.server, view, record_now, target) if record_now else OUTDATED
    job.check()
    indexes.save(job.server, id, {**measured, "target": target})
    if not measured["accurate"]:  # it would only slow writes down
        indexes.drop(job.server, id, forget=False)


def _build(job: Assignment, mirror: Mirror, target: float) -> int:
    with viewing(mirror, Request(EXACT)) as view:
        connection, description, space = view.connection, _description(job, view.entry), view.space
        size = rows.count(connection, view.entry)
        if size < 2:
            raise InputError(f"Dataset {job.dataset!r} has {size} rows, too few to index. Add rows first.")
        sample = space.fill(Codebook().points(space.layout, sample_rows(view, SAMPLED_ROWS)))
        known_codes = partial(indexes.known_codes, connection, description)
        key = design_key(space, sample, known_codes, indexes.vector_schema(connection))
    id = indexes.declare(job.server, description, key, job=job.id, target=target)
    indexes.build(job.server, description, id, size, partial(_check, job))
    return id


def _records(job: Assignment) -> list[indexes.Record]:
    with job.server.connection() as connection:
        return indexes.records(connection, _description(job, catalog.describe(connection, job.dataset)))


def _description(job: Assignment, entry: catalog.Entry) -> indexes.Description:
    if entry.description["uuid"] != job.uuid:
        raise JobError(f"Dataset {job.dataset!r} was replaced while its index was being built.")
    return entry.description
