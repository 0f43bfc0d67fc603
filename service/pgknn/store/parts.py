"""The SQL that workers and `job.run()` send: worker heartbeats, leases on parts, and a job's saved data."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from pgknn.store.deputies import Deputy
from pgknn.store.jobs import json_default
from pgknn.store.server import Server

CHUNK_BYTES = 4 * 2**20

PartSpec = dict[str, Any]
"""JSON values that tell a kind of job what one part is to do."""


class Lease(NamedTuple):
    """The right to run one part, until it expires. This is all that a Celery message carries."""

    job: int
    part: int
    token: str


@dataclass(frozen=True)
class Part:
    kind: str
    dataset: str
    dataset_uuid: str
    request: dict[str, Any]
    workers: int
    deputy: Deputy | None  # None unless this is a worker with more rights than the dataset's owner
    spec: PartSpec | None  # None for the step that plans a round or ends the job


@dataclass(frozen=True)
class Claimant:
    """Who asks for a part: a worker, which takes any job's, or a client that runs one job."""

    worker: str | None = None
    job: int | None = None


class Worker(NamedTuple):
    host: str
    pid: int
    concurrency: int


def report_worker(server: Server, id: str, worker: Worker, children: list[int]) -> None:
    _rows(server, "SELECT knn._report_worker(%s, %s, %s, %s, %s)", id, *worker, children)


def retire_worker(server: Server, worker: str) -> None:
    _rows(server, "SELECT knn._retire_worker(%s)", worker)


def workers(server: Server) -> list[Worker]:
    """Those that are alive."""
    with server.connection() as connection:
        return [Worker(*row) for row in connection.execute("SELECT host, pid, concurrency FROM knn.workers")]


def reclaim(server: Server) -> list[int]:
    """Requeue the parts whose leases have expired. Returns the job of each that had started."""
    return [job for (job,) in _rows(server, "SELECT knn._reclaim_parts()")]


def take_over(server: Server, job: int) -> None:
    """Restart the job if another role has begun it."""
    _rows(server, "SELECT knn._take_over(%s)", job)


def claim(server: Server, claimant: Claimant) -> Lease | None:
    return _lease(_rows(server, "SELECT * FROM knn._claim_part(%s, %s)", claimant.worker, claimant.job))


def begin(server: Server, lease: Lease, pid: int) -> Part | None:
    """None if the lease has expired or was used already."""
    rows = _rows(server, "SELECT * FROM knn._begin_part(%s, %s, %s, %s)", *lease, pid)
    if not rows:
        return None
    kind, dataset, uuid, request, workers, owner, deputy, spec = rows[0]
    return Part(
        kind, dataset, uuid, request, workers, deputy and Deputy(deputy, owner), spec and json.loads(spec)
    )


def renew(server: Server, lease: Lease) -> bool:
    return bool(_rows(server, "SELECT knn._renew_part(%s, %s, %s)", *lease)[0][0])


def compiling_notice(job: int) -> str:
    """The payload of the notification that a part of `job` waits for the compiler."""
    return f"compiling {job}"


def announce_compiling(server: Server, job: int) -> None:
    _rows(server, "SELECT pg_notify('pgknn_jobs', %s)", compiling_notice(job))


def acquire_mutex(server: Server, lease: Lease) -> bool:
    return bool(_rows(server, "SELECT knn._acquire_mutex(%s, %s, %s)", *lease)[0][0])


def release_mutex(server: Server, lease: Lease) -> None:
    _rows(server, "SELECT knn._release_mutex(%s)", lease.token)


def release(server: Server, lease: Lease) -> None:
    """Give a part back untried."""
    _rows(server, "SELECT knn._release_part(%s, %s, %s)", *lease)


def fail(server: Server, lease: Lease, error: str, error_class: str, *, retry: bool) -> None:
    text = error.replace("\0", "").encode(errors="replace").decode()
    _rows(server, "SELECT knn._fail_part(%s, %s, %s, %s, %s, %s)", *lease, text, error_class, retry)


def commit_part(server: Server, lease: Lease, claimant: Claimant, payload: bytearray) -> Lease | None:
    """Store a part's payload. Like the other commits, it claims the next part in the same transaction."""
    return _commit(server, "_commit_part", "%b", lease, claimant, payload)


def commit_round(server: Server, lease: Lease, claimant: Claimant, specs: list[PartSpec]) -> Lease | None:
    """Queue the parts of the next round."""
    texts = [json.dumps(spec, default=json_default) for spec in specs]
    return _commit(server, "_commit_round", "%s::text[]", lease, claimant, texts)


def commit_output(
    server: Server, lease: Lease, claimant: Claimant, result: object, trials: object, findings: object
) -> Lease | None:
    """End the job. Numbers that are not finite are stored as null."""
    text = json.dumps([result, trials, findings], default=json_default)
    documents = json.loads(text, parse_constant=lambda _: None)
    return _commit(server, "_commit_output", "%s, %s, %s", lease, claimant, *map(json.dumps, documents))


def finished(server: Server, lease: Lease) -> list[tuple[PartSpec, bytearray]]:
    """The spec and packed payload of each finished part, in planning order."""
    with server.connection() as connection:
        rows = connection.cursor(binary=True).stream("SELECT * FROM knn._finished_parts(%s, %s, %s)", lease)
        return [(json.loads(spec), bytearray(payload)) for spec, payload in rows]


def save_data(server: Server, lease: Lease, key: str, packed: bytearray) -> None:
    with server.transaction() as connection:
        for start in range(0, len(packed), CHUNK_BYTES):
            chunk = memoryview(packed)[start : start + CHUNK_BYTES]
            is_last = start + CHUNK_BYTES >= len(packed)
            query = "SELECT knn._save_chunk(%s, %s, %s, %s, %s, %b, %s)"
            connection.execute(query, [*lease, key, start // CHUNK_BYTES, chunk, is_last])


def load_data(server: Server, lease: Lease, key: str) -> bytearray:
    packed, number = bytearray(), 0
    with server.connection() as connection:
        while len(packed) == number * CHUNK_BYTES:
            query = "SELECT knn._load_chunk(%s, %s, %s, %s, %s)"
            packed += connection.execute(query, [*lease, key, number], binary=True).fetchall()[0][0] or b""
            number += 1
    if not packed:
        raise KeyError(f"Job {lease.job} has saved nothing under {key!r}.")
    return packed


def _commit(
    server: Server, function: str, placeholders: str, lease: Lease, claimant: Claimant, *values: object
) -> Lease | None:
    query = f"SELECT * FROM knn.{function}(%s, %s, %s, %s, %s, {placeholders})"
    return _lease(_rows(server, query, *lease, claimant.worker, claimant.job, *values))


def _lease(rows: list[tuple[Any, ...]]) -> Lease | None:
    return Lease(rows[0][0], rows[0][1], str(rows[0][2])) if rows else None


def _rows(server: Server, query: str, *arguments: object) -> list[tuple[Any, ...]]:
    with server.transaction() as connection:
        return connection.execute(query, arguments).fetchall()
