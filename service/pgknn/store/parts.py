"""Jobs as the processes that run them see them: workers, leases on parts, frozen data."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from pgknn.store.deputies import Deputy
from pgknn.store.jobs import plain
from pgknn.store.server import Server

CHUNK_BYTES = 4 * 2**20


class Lease(NamedTuple):
    """The right to run one part, until it lapses. This is all that a Celery message carries."""

    job: int
    part: int
    token: str


@dataclass(frozen=True)
class Part:
    kind: str
    dataset: str
    uuid: str
    request: dict[str, Any]
    workers: int
    deputy: Deputy | None  # None if the dataset's owner has nothing to gain from this role's rights
    spec: dict[str, Any] | None  # None for the step that plans a round


@dataclass(frozen=True)
class Taker:
    """Who asks for a part: a worker, which takes any job's in turn, or a client that runs one job."""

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
    return [Worker(*row) for row in _rows(server, "SELECT host, pid, concurrency FROM knn.workers")]


def reclaim(server: Server) -> None:
    _rows(server, "SELECT knn._reclaim_parts()")


def take_over(server: Server, job: int) -> None:
    _rows(server, "SELECT knn._take_over(%s)", job)


def take(server: Server, taker: Taker) -> Lease | None:
    return _lease(_rows(server, "SELECT * FROM knn._take_part(%s, %s)", taker.worker, taker.job))


def begin(server: Server, lease: Lease, pid: int) -> Part | None:
    """None if the lease has lapsed or was used already."""
    rows = _rows(server, "SELECT * FROM knn._begin_part(%s, %s, %s, %s)", *lease, pid)
    if not rows:
        return None
    kind, dataset, uuid, request, workers, owner, deputy, spec = rows[0]
    return Part(
        kind, dataset, uuid, request, workers, deputy and Deputy(deputy, owner), spec and json.loads(spec)
    )


def renew(server: Server, lease: Lease) -> bool:
    return bool(_rows(server, "SELECT knn._renew_part(%s, %s, %s)", *lease)[0][0])


def take_turn(server: Server, lease: Lease) -> bool:
    return bool(_rows(server, "SELECT knn._take_turn(%s, %s, %s)", *lease)[0][0])


def end_turn(server: Server, lease: Lease) -> None:
    _rows(server, "SELECT knn._end_turn(%s)", lease.token)


def release(server: Server, lease: Lease) -> None:
    """Give a part back untried."""
    _rows(server, "SELECT knn._release_part(%s, %s, %s)", *lease)


def fail(server: Server, lease: Lease, error: str, error_class: str, *, retry: bool) -> None:
    text = error.replace("\0", "").encode(errors="replace").decode()
    _rows(server, "SELECT knn._fail_part(%s, %s, %s, %s, %s, %s)", *lease, text, error_class, retry)


def finish(server: Server, lease: Lease, payload: bytearray, taker: Taker) -> Lease | None:
    """Commit a part. Like `plan` and `conclude`, it takes the next one in the same transaction."""
    return _commit(server, "_finish_part", "%b", lease, taker, payload)


def plan(server: Server, lease: Lease, specs: list[dict[str, Any]], taker: Taker) -> Lease | None:
    texts = [json.dumps(spec, default=plain) for spec in specs]
    return _commit(server, "_plan_parts", "%s::text[]", lease, taker, texts)


def conclude(server: Server, lease: Lease, documents: list[Any], taker: Taker) -> Lease | None:
    """`documents` are the job's result, trials and findings."""
    finite = json.loads(json.dumps(documents, default=plain), parse_constant=lambda _: None)
    return _commit(server, "_conclude_job", "%s, %s, %s", lease, taker, *map(json.dumps, finite))


def done(server: Server, lease: Lease) -> list[tuple[dict[str, Any], bytearray]]:
    with server.connection() as connection:
        rows = connection.cursor(binary=True).stream("SELECT * FROM knn._done_parts(%s, %s, %s)", lease)
        return [(json.loads(spec), bytearray(payload)) for spec, payload in rows]


def freeze(server: Server, lease: Lease, key: str, packed: bytearray) -> None:
    with server.transaction() as connection:
        for start in range(0, len(packed), CHUNK_BYTES):
            chunk = memoryview(packed)[start : start + CHUNK_BYTES]
            is_last = start + CHUNK_BYTES >= len(packed)
            query = "SELECT knn._freeze(%s, %s, %s, %s, %s, %b, %s)"
            connection.execute(query, [*lease, key, start // CHUNK_BYTES, chunk, is_last])


def thaw(server: Server, lease: Lease, key: str) -> bytearray:
    packed, number = bytearray(), 0
    with server.connection() as connection:
        while len(packed) == number * CHUNK_BYTES:
            query = "SELECT knn._thaw(%s, %s, %s, %s, %s)"
            packed += connection.execute(query, [*lease, key, number], binary=True).fetchall()[0][0] or b""
            number += 1
    if not packed:
        raise KeyError(f"Job {lease.job} has frozen nothing under {key!r}.")
    return packed


def _commit(
    server: Server, function: str, placeholders: str, lease: Lease, taker: Taker, *values: object
) -> Lease | None:
    query = f"SELECT * FROM knn.{function}(%s, %s, %s, %s, %s, {placeholders})"
    return _lease(_rows(server, query, *lease, taker.worker, taker.job, *values))


def _lease(rows: list[tuple[Any, ...]]) -> Lease | None:
    return Lease(rows[0][0], rows[0][1], str(rows[0][2])) if rows else None


def _rows(server: Server, query: str, *arguments: object) -> list[tuple[Any, ...]]:
    with server.transaction() as connection:
        return connection.execute(query, arguments).fetchall()
