"""The tables of encoded vectors. Their logic is written in SQL, and called from here."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import call, to_json
from pgknn.store.long_statements import Check, run_cancellable
from pgknn.store.server import Connection, Server


@dataclass(frozen=True)
class Design:
    """The columns of knn._encodings that `knn._encode_point` and an index go by."""

    type: str
    width: int
    operator: str
    lossy: bool = False
    scale: float = 0
    is_copy: bool = True
    centers: list[float] | None = None
    factors: list[float] | None = None
    max_component: float | None = None
    codes: tuple[int | None, ...] = ()
    first_spare: tuple[int, ...] = ()
    spares: tuple[int, ...] = ()


def choose_design(server: Server, info: DatasetInfo, check: Check) -> Design:
    query = "SELECT knn._as_json(knn._design_encoding(%s))"
    chosen: Any = run_cancellable(server, query, [Jsonb(to_json(info))], check)
    return Design(**{field.name: chosen[field.name] for field in fields(Design)})


def create(server: Server, info: DatasetInfo, design: Design, job: int, check: Check) -> str:
    """Encode every row into a new table, which no search uses yet. Returns the encoding's id."""
    query = "SELECT knn._create_encoding(%s, jsonb_populate_record(NULL::knn._encodings, %s))::text"
    values = [Jsonb(to_json(info)), Jsonb(asdict(design) | {"job": job})]
    return str(run_cancellable(server, query, values, check))


def fold(server: Server, dataset: str, id: str, check: Check) -> None:
    """Bring the table up to date with the dataset's."""
    query = "SELECT knn._fold(knn._space_of(knn._describe(%s, hold => true)), %s)"
    run_cancellable(server, query, [dataset, id], check)


def renew(server: Server, dataset: str, check: Check) -> bool:
    """Update the encoding in service, or drop it if it has no use. Returns whether to make a new one."""
    return bool(run_cancellable(server, "SELECT knn._renew_encoding(%s)", [dataset], check))


def serve(connection: Connection, dataset: str, id: str | None) -> None:
    """Have searches use this encoding, or with None the one that they do, and the index that is ready."""
    call(connection, "_serve_encoding", dataset, id)


def serve_unless_indexed(server: Server, dataset: str, id: str) -> None:
    """An index job may have put its own in service meanwhile, which then stays."""
    indexed = """
        SELECT FROM knn._encodings e JOIN knn._indexes i ON i.encoding = e.id
        WHERE e.in_service AND e.dataset = (SELECT uuid FROM knn._job_datasets WHERE name = %s)
    """
    with server.transaction() as connection:
        call(connection, "_lock_dataset", dataset)
        if not connection.execute(indexed, [dataset]).rowcount:
            serve(connection, dataset, id)


def drop_unfinished(server: Server, job: int) -> None:
    """Drop what a job has made and not put in service."""
    with server.transaction() as connection:
        connection.execute("DELETE FROM knn._encodings WHERE job = %s AND NOT in_service", [job])
        call(connection, "_drop_retired_encodings")  # the job may have held one whose record has gone
