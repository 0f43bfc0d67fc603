"""The index job: build an HNSW index, measure it against exact search, and decide whether it is used."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from pgknn.engine.cache import DatasetCache
from pgknn.engine.recall import measure, queries_needed
from pgknn.engine.session import Session, open_session
from pgknn.errors import Error, InputError, JobError, unknown
from pgknn.features.codebook import Codebook
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import number
from pgknn.jobs.kinds import Assignment, Done, Outcome, Payload, Spec
from pgknn.store import catalog, index_build, indexes, rows
from pgknn.store.index_key import Key, design_key
from pgknn.store.jobs import JobState
from pgknn.store.migrate import vector_schema
from pgknn.store.server import Connection, Server

DEFAULT_RECALL = 0.99
SAMPLED_ROWS = 500
MOST_STARTS = 5


@dataclass(frozen=True)
class IndexStatus:
    """A row of `knn.indexes`, as it was when the job ended."""

    dataset: str
    status: str
    ready: bool
    recall: float | None
    target: float | None
    ef_search: int | None
    changed: float | None  # the share of predictions that differ from exact ones
    speed_up: float | None
    reason: str | None  # why it is not ready
    k: int | None
    queries: int | None
    rows: int | None
    index: str | None
    bytes: int | None


def submit(server: Server, dataset: str, options: Mapping[str, Any]) -> int:
    recall = number("recall", options.get("recall", DEFAULT_RECALL), least=0)
    return server.write(lambda connection: indexes.request(connection, dataset, recall))


def result(server: Server, job: JobState) -> IndexStatus:
    stored: dict[str, Any] = dict.fromkeys(field.name for field in fields(IndexStatus))
    stored.update(job.result or {}, dataset=job.dataset)
    return IndexStatus(**stored)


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
    with job.turn():
        try:
            _persist(job, spec["target"])
        except Exception:  # Ctrl-C waits for no drop: running the job again, or cancelling it, does that
            with suppress(Error):  # the next attempt tries again
                _drop_unmeasured(job)
            raise
        with job.server.transaction() as connection:
            status = indexes.status(connection, job.dataset) or {}
    return {name: value for name, value in status.items() if name != "job"}


def _persist(job: Assignment, target: float) -> None:
    for _ in range(MOST_STARTS):
        job.check()
        with suppress(index_build.GaveWayError):
            return _provide(job, target)
        while _is_awaited(job):
            job.check()
            time.sleep(index_build.CHECK_SECONDS)
    raise JobError(
        f"The index on dataset {job.dataset!r} was interrupted {MOST_STARTS} times, by changes to its table "
        "or by a statement timeout. Create it again at a quieter time."
    )


def _check(job: Assignment, connection: Connection | None = None) -> None:
    """A caller in a transaction gives its `connection`, since a pooler may have no other."""
    job.check()
    if index_build.is_awaited(connection, job.dataset) if connection else _is_awaited(job):
        raise index_build.GaveWayError


def _is_awaited(job: Assignment) -> bool:
    with job.server.connection() as connection:
        return index_build.is_awaited(connection, job.dataset)


def _provide(job: Assignment, target: float) -> None:
    """Measure a trial index that lacks some rows, with those rows as queries. Then build the whole one.

    The earlier index answers until then, unless it is stale. Its record stays either way, so that a job that
    fails, as on a table just emptied, does not make the dataset forget that it wants an index.
    """
    server, check = job.server, partial(_check, job)
    _drop_unmeasured(job)
    earlier = next(iter(_records(job)), None)
    if earlier and _suffices(earlier, job, target):
        return
    if earlier and not earlier["current"]:
        indexes.drop(server, earlier["id"], forget=False)
    check()
    with open_session(DatasetCache(server, job.dataset)) as session:
        info, size = _unreplaced(job, session.info), rows.count(session.connection, session.info)
        if size < 2:
            raise InputError(f"Dataset {job.dataset!r} has {size} rows, too few to index. Add rows first.")
        key = _key(session)
        draws = indexes.drawn(session.connection, info, count=queries_needed(size, target))

    declare = partial(indexes.declare, server, info, key, job=job.id, target=target, size=size)
    id = declare()
    trial = declare(held_out=max(draws.values()))
    index_build.build(server, info, trial, size, check)
    check()
    measured = measure(server, job.dataset, trial, target, check)
    indexes.drop(server, trial, forget=True)
    if measured["accurate"]:
        index_build.build(server, info, id, size, check)
    job.check()
    if earlier:
        indexes.drop(server, earlier["id"], forget=True)
    indexes.save(server, id, measured)
    if not measured["accurate"]:  # it would only slow writes down
        indexes.drop(server, id, forget=False)


def _suffices(index: indexes.Record, job: Assignment, target: float) -> bool:
    """A user's request is met only by an index begun after it, since an older one may be damaged."""
    is_asked_for = job.request.get("automatic") or (
        job.id in index["earlier_jobs"] and index["target"] == target
    )
    return bool(is_asked_for and index["current"] and index["built"] and not index["due"])


def _key(session: Session) -> Key:
    connection, info, space = session.connection, session.info, session.space()
    ids = list(indexes.drawn(connection, info, count=SAMPLED_ROWS))
    sample = space.layout.encode(rows.with_ids(connection, info, space.layout.features, ids), Codebook())
    known_codes = partial(indexes.known_codes, connection, info)
    return design_key(space, space.fill(sample), known_codes, vector_schema(connection))


def _drop_unmeasured(job: Assignment) -> None:
    for record in _records(job):
        if record["rows"] is None:
            indexes.drop(job.server, record["id"], forget=True)


def _records(job: Assignment) -> list[indexes.Record]:
    with job.server.transaction() as connection:
        return indexes.records(connection, _unreplaced(job, catalog.describe(connection, job.dataset)))


def _unreplaced(job: Assignment, info: DatasetInfo) -> DatasetInfo:
    if info.uuid != job.uuid:
        raise JobError(f"Dataset {job.dataset!r} was replaced while its index was being built.")
    return info
