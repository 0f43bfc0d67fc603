"""The index job: build an HNSW index, measure it against exact search, and decide whether it is used."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pgknn.engine.codebook import Codebook
from pgknn.engine.mirror import Mirror
from pgknn.engine.recall import measure, queries_needed
from pgknn.engine.view import Request, View, viewing
from pgknn.errors import Error, InputError, JobError, unknown
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload, Spec
from pgknn.model.settings import number
from pgknn.store import catalog, index_build, indexes, rows
from pgknn.store.index_key import Key, design_key
from pgknn.store.migrate import vector_schema

DEFAULT_RECALL = 0.99
SAMPLED_ROWS = 500
MOST_STARTS = 5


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
    with index_build.turn(job.server, job.uuid, job.check):
        try:
            _persist(job, spec["target"])
        except Exception:  # Ctrl-C waits for no drop: running the job again, or cancelling it, does that
            with suppress(Error):  # the next attempt tries again
                _drop(job, lambda record: record["rows"] is None)
            raise
        with job.server.connection() as connection:
            status = indexes.status(connection, {"name": job.dataset}) or {}
    return {name: value for name, value in status.items() if name != "job"}


def _persist(job: Assignment, target: float) -> None:
    for _ in range(MOST_STARTS):
        job.check()
        with suppress(index_build.GaveWayError):
            return _provide(job, target)
        while index_build.is_awaited(job.server, job.dataset):
            job.check()
            time.sleep(index_build.CHECK_SECONDS)
    raise JobError(
        f"The index on dataset {job.dataset!r} was interrupted {MOST_STARTS} times, by changes to its table "
        "or by a statement timeout. Create it again at a quieter time."
    )


def _check(job: Assignment) -> None:
    job.check()
    if index_build.is_awaited(job.server, job.dataset):
        raise index_build.GaveWayError


def _provide(job: Assignment, target: float) -> None:
    """Measure a trial index that lacks some rows, with those rows as queries. Then build the whole one."""
    server, check = job.server, partial(_check, job)
    _drop(job, lambda record: not (record["current"] and record["built"]))
    kept = next(iter(_records(job)), None)
    check()
    with viewing(Mirror(server, job.dataset), Request()) as view:
        description, size = _description(job, view.entry), rows.count(view.connection, view.entry)
        if kept and kept["target"] == target and size < 2 * kept["rows"]:
            return
        if size < 2:
            raise InputError(f"Dataset {job.dataset!r} has {size} rows, too few to index. Add rows first.")
        key = _key(view)
        draws = indexes.drawn(view.connection, description, count=queries_needed(size, target))

    declare = partial(indexes.declare, server, description, key, job=job.id, target=target)
    id = kept["id"] if kept else declare()
    trial = declare(held_out=max(draws.values()))
    index_build.build(server, description, trial, size, check)
    check()
    measured = measure(server, job.dataset, trial, target, check)
    indexes.drop(server, trial, forget=True)
    if measured["accurate"] and not kept:
        index_build.build(server, description, id, size, check)
    job.check()
    indexes.save(server, id, {**measured, "target": target})
    if not measured["accurate"]:  # it would only slow writes down
        indexes.drop(server, id, forget=False)


def _key(view: View) -> Key:
    connection, description, space = view.connection, view.entry.description, view.space
    ids = list(indexes.drawn(connection, description, count=SAMPLED_ROWS))
    sample = Codebook().points(
        space.layout, rows.with_ids(connection, view.entry, space.layout.features, ids)
    )
    known_codes = partial(indexes.known_codes, connection, description)
    return design_key(space, space.fill(sample), known_codes, vector_schema(connection))


def _drop(job: Assignment, unwanted: Callable[[indexes.Record], bool]) -> None:
    for record in filter(unwanted, _records(job)):
        indexes.drop(job.server, record["id"], forget=True)


def _records(job: Assignment) -> list[indexes.Record]:
    with job.server.connection() as connection:
        return indexes.records(connection, _description(job, catalog.describe(connection, job.dataset)))


def _description(job: Assignment, entry: catalog.Entry) -> catalog.Description:
    if entry.description["uuid"] != job.uuid:
        raise JobError(f"Dataset {job.dataset!r} was replaced while its index was being built.")
    return entry.description
