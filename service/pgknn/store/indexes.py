"""The catalog's records of HNSW indexes."""

from dataclasses import asdict, dataclass
from typing import Any

from psycopg import sql
from psycopg.rows import class_row
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.store import samples
from pgknn.store.catalog import call, to_json
from pgknn.store.encodings import Design
from pgknn.store.predicates import EVERY_ROW
from pgknn.store.server import Connection, Server


@dataclass(frozen=True)
class IndexRecord:
    """The state of one row of knn._indexes."""

    id: int
    target_recall: float
    held_out: int | None  # of a trial index, which lacks the rows whose sample hash is at most this
    is_adopted: bool  # the application made it
    is_measured: bool
    is_current: bool  # not stale, in the dataset's present feature space
    is_behind: bool  # its vectors lack more writes than a search can make up for
    is_built: bool  # it met its target, and exists
    needs_rebuild: bool  # the rows have drifted far from those that it was measured on
    earlier_jobs: list[int]  # those queued before it was declared


@dataclass(frozen=True)
class TrialIndex:
    """An index that is being measured, and the values to search it with."""

    id: int
    rows: int
    k: int
    ef_search: int


@dataclass(frozen=True)
class Measurement:
    """The columns of knn._indexes that are measured on a trial index."""

    rows: int
    accurate: bool  # it met its target recall
    reason: str | None  # why it is not to be used
    k: int | None = None
    queries: int | None = None
    ef_search: int | None = None
    recall: float | None = None
    changed: float | None = None  # the share of predictions that differ from exact ones
    speed_up: float | None = None


def request(connection: Connection, name: str, recall: float) -> int:
    """Queue an index job, and return its id."""
    return int(call(connection, "create_index", name, recall))


def queue_if_needed(server: Server, name: str) -> None:
    """Queue an index job if a large dataset has no index, or a stale one."""
    server.write(lambda connection: call(connection, "_queue_index_if_needed", name))


def discard(connection: Connection, name: str) -> None:
    """Drop the dataset's index and cancel its jobs."""
    call(connection, "drop_index", name)


def status(connection: Connection, name: str) -> dict[str, Any] | None:
    """The dataset's row of knn.indexes, if it has an index or one is on its way."""
    query = "SELECT to_jsonb(i) - 'dataset' FROM knn.indexes i WHERE dataset = %s"
    row = connection.execute(query, [name]).fetchone()
    return dict(row[0]) if row else None


def why_unusable(connection: Connection, info: DatasetInfo) -> str | None:
    """Why no index answers for the settings described, or None if one does."""
    query = "SELECT ((knn._plan_search(%s, 1, NULL, exact => false, voting => false)).index).id"
    if connection.execute(query, [Jsonb(to_json(info))]).fetchall()[0][0] is not None:
        return None
    found = status(connection, info.name)
    if found is None:
        return "It has none. Build one with create_index()."
    if found["status"] in ("ready", "unused") and found["index"]:
        return "Its index is for the saved features, weights, metric and scaling, and this call has others."
    return f"Its index is {found['status']}: {found['reason']}"


def records(connection: Connection, info: DatasetInfo) -> list[IndexRecord]:
    """Oldest first."""
    query = """
        SELECT id, target_recall, held_out, adopted IS NOT NULL AS is_adopted,
               rows IS NOT NULL AS is_measured, knn._is_behind(i, relation) AS is_behind,
               knn._why_stale(i, knn._space_of(%s)) IS NULL AS is_current,
               accurate IS TRUE AND knn._index_relation(relation, i) IS NOT NULL AS is_built,
               knn._needs_rebuild(id) AS needs_rebuild,
               ARRAY(SELECT j.id FROM knn._jobs j
                     WHERE j.dataset = i.dataset AND j.created_at < i.declared_at) AS earlier_jobs
        FROM knn._indexes i JOIN knn._job_datasets ON uuid = dataset WHERE dataset = %s ORDER BY id
    """
    cursor = connection.cursor(row_factory=class_row(IndexRecord))
    return cursor.execute(query, [Jsonb(to_json(info)), info.uuid]).fetchall()


def adoptable(connection: Connection, info: DatasetInfo) -> tuple[int, Design] | None:
    """The OID of a fitting index that an attached table already has, and what that takes as its key."""
    query = "SELECT i.* FROM (SELECT %s::jsonb) AS given (d), knn._adoptable_index(d, knn._space_of(d)) AS i"
    ((oid, type, operator),) = connection.execute(query, [Jsonb(to_json(info))])
    return (oid, Design(type, info.layout.width, operator, is_copy=False)) if oid else None


def held_out_for(connection: Connection, info: DatasetInfo, rows: int) -> int:
    """The `held_out` with which a trial index lacks this many rows."""
    return max(samples.lowest_hashes(connection, info, EVERY_ROW, rows).values())


def held_out_ids(connection: Connection, info: DatasetInfo, trial: IndexRecord) -> list[str]:
    """The ids of the rows that a trial index lacks."""
    is_held_out = sql.SQL("{} <= {}").format(samples.id_hash(info), trial.held_out)
    return list(samples.lowest_hashes(connection, info, is_held_out, None))


def declare(
    server: Server,
    info: DatasetInfo,
    design: Design,
    *,
    encoding: str | None,
    adopted: int | None,
    job: int,
    target_recall: float,
    size: int,
    held_out: int | None = None,
) -> int:
    """Record an index that is about to be built on an encoding, or adopted, and return its id.

    With `held_out` it is a trial, which leaves out the rows whose sample hash is at most that.
    """
    insert = """
        INSERT INTO knn._indexes (dataset, signature, encoding, adopted, job, target_recall, size, held_out,
                                  type, width, operator, lossy, drift_mark)
        VALUES (%s, knn._signature(knn._space_of(%s)), %s, %s, %s, %s, %s, %s, %s, %s, %s, %s,
                knn._total_drift(%s)) RETURNING id
    """
    values = [info.uuid, Jsonb(to_json(info)), encoding, adopted, job, target_recall, size, held_out]
    key = [design.type, design.width, design.operator, design.lossy]
    with server.transaction() as connection:
        return int(connection.execute(insert, [*values, *key, info.uuid]).fetchall()[0][0])


def save(connection: Connection, id: int, measurement: Measurement) -> None:
    changes = sql.SQL(", ").join(
        sql.SQL("{} = {}").format(sql.Identifier(name), value) for name, value in asdict(measurement).items()
    )
    connection.execute(sql.SQL("UPDATE knn._indexes SET {} WHERE id = {}").format(changes, id))


def drop(server: Server, id: int, *, forget: bool) -> None:
    """Drop an index without blocking its table, unless it is the application's.

    Unless told to forget, keep what was measured.
    """
    built = """
        SELECT knn._name_parts(knn._index_relation(relation, i))
        FROM knn._indexes i JOIN knn._job_datasets ON uuid = dataset WHERE id = %s AND adopted IS NULL
    """
    with server.connection() as connection:
        for (name,) in connection.execute(built, [id]).fetchall():
            if name:
                connection.execute(
                    sql.SQL("DROP INDEX CONCURRENTLY IF EXISTS {}").format(sql.Identifier(*name))
                )
    if forget:
        with server.transaction() as connection:
            connection.execute("DELETE FROM knn._indexes WHERE id = %s", [id])
