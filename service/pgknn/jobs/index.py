"""The index job: build an HNSW index, measure it against exact search, and decide whether it is used."""

from contextlib import suppress
from functools import partial
from typing import Any

from pgknn.engine.codebook import Codebook
from pgknn.engine.mirror import Mirror
from pgknn.engine.recall import measure, sample_rows
from pgknn.engine.view import Request, viewing
from pgknn.errors import Error, InputError, unknown
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload, Spec
from pgknn.model.settings import number
from pgknn.store import catalog, indexes, rows
from pgknn.store.index_key import design_key

DEFAULT_RECALL = 0.99
SAMPLED_ROWS = 500
# Measuring is exact whatever the dataset's own algorithm is.
EXACT = {"algorithm": "brute"}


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
        try:
            _provide(job, spec["target"])
        except BaseException:
            with suppress(Error):  # the next attempt tries again
                _drop_unfinished(job)
            raise
        with job.server.connection() as connection:
            status = indexes.status(connection, {"name": job.dataset}) or {}
    return {name: value for name, value in status.items() if name != "job"}


def _provide(job: Assignment, target: float) -> None:
    kept = None
    for record in _records(job):
        if record["current"] and record["built"]:
            kept = record["id"]
        else:
            indexes.drop(job.server, record["id"], forget=True)
    mirror = Mirror(job.server, job.dataset)
    id = kept or _build(job, mirror, target)
    with viewing(mirror, Request(EXACT, advance=lambda _: job.check())) as view:
        found = [
            each for each in indexes.records(view.connection, view.entry.description) if each["id"] == id
        ]
        if not (found and found[0]["current"]):  # the change that outdated it has queued another job
            measured: dict[str, Any] = {"rows": 0, "accurate": False}
        else:
            measured = measure(job.server, view, found[0], target)
    job.check()
    indexes.save(job.server, id, {**measured, "target": target})
    if not measured["accurate"]:  # it would only slow writes down
        indexes.drop(job.server, id, forget=False)


def _build(job: Assignment, mirror: Mirror, target: float) -> int:
    with viewing(mirror, Request(EXACT)) as view:
        connection, description, space = view.connection, view.entry.description, view.space
        size = rows.count(connection, view.entry)
        if size < 2:
            raise InputError(f"Dataset {job.dataset!r} has {size} rows, too few to index. Add rows first.")
        sample = space.fill(Codebook().points(space.layout, sample_rows(view, SAMPLED_ROWS)))
        known_codes = partial(indexes.known_codes, connection, description)
        key = design_key(space, sample, known_codes, indexes.vector_schema(connection))
    id = indexes.declare(job.server, description, key, job=job.id, target=target)
    job.check()
    indexes.build(job.server, description, id, size)
    return id


def _drop_unfinished(job: Assignment) -> None:
    for record in _records(job):
        if record["rows"] is None:
            indexes.drop(job.server, record["id"], forget=True)


def _records(job: Assignment) -> list[indexes.Record]:
    with job.server.connection() as connection:
        return indexes.records(connection, catalog.describe(connection, job.dataset).description)
