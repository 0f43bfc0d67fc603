"""The embeddings of a dataset's texts. `sql/6_datasets/46_embeddings.sql` has the rules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pgvector import Vector
from pgvector.psycopg.vector import VectorBinaryDumper

from pgknn.store.catalog import call
from pgknn.store.parts import Lease
from pgknn.store.server import Connection, Server

ByDigest = dict[bytes, NDArray[np.float32]]


class Survey(NamedTuple):
    mark: str  # of the log: the rows written before it are embedded, or among `ids`
    ids: list[str]  # of the rows that lack an embedding, those with like texts together


def survey(connection: Connection, dataset: str) -> Survey:
    """This also gives rows the embeddings that equal texts have, and deletes those that no row needs."""
    return Survey(*connection.execute("SELECT * FROM knn._survey_texts(%s)", [dataset]).fetchall()[0])


def new_texts(connection: Connection, dataset: str, ids: Sequence[str]) -> dict[bytes, str]:
    """By their digests, the texts of these rows that no row has an embedding of."""
    return dict(connection.execute("SELECT * FROM knn._new_texts(%s, %s)", [dataset, list(ids)]).fetchall())


def store(
    connection: Connection,
    dataset: str,
    model: Mapping[str, Any],
    ids: Sequence[str],
    vectors: ByDigest,
) -> None:
    """Give these rows their embeddings: the new ones of `model`, or those that equal texts have."""
    places = ", ".join(["%b"] * len(vectors))  # each takes its type from the cast, and so needs no OID
    query = f"SELECT knn._store_embeddings(%s, %s, %s, %b, ARRAY[{places}]::knn._vectors)"
    cursor = connection.cursor()
    cursor.adapters.register_dumper(Vector, VectorBinaryDumper)
    cursor.execute(
        query, [dataset, model["sha256"], list(ids), list(vectors), *map(Vector, vectors.values())]
    )


def record_model(connection: Connection, dataset: str, model: dict[str, Any]) -> None:
    """Unless the dataset has recorded one meanwhile."""
    call(connection, "_record_text_model", dataset, model)


def finish(connection: Connection, dataset: str, mark: str, rows: int) -> None:
    """Note that the `rows` of a survey are embedded."""
    call(connection, "_finish_embedding", dataset, mark, rows)


def may_store(server: Server, dataset: str) -> bool:
    """Whether this role owns the dataset and sees all its rows."""
    query = "SELECT FROM knn._datasets WHERE name = %s AND NOT row_security_active(relation)"
    with server.connection() as connection:
        return bool(connection.execute(query, [dataset]).rowcount)


def are_awaited(connection: Connection, dataset: str) -> bool:
    """For an owner: whether the text features have yet to be embedded in full for the first time."""
    query = "SELECT knn._awaits_embeddings(knn._lock_dataset(%s))"
    return bool(connection.execute(query, [dataset]).fetchall()[0][0])


def queue_and_claim(connection: Connection, dataset: str) -> tuple[int, Lease | None]:
    """The id of an unfinished embed job, and the lease on its next part, before any worker can hear of it."""
    id = queue(connection, dataset, may_be_running=True)
    claimed = connection.execute(
        "SELECT job, part, lease::text FROM knn._claim_part(NULL, %s)", [id]
    ).fetchone()
    return id, Lease(*claimed) if claimed else None


def queue(connection: Connection, dataset: str, *, may_be_running: bool = False) -> int:
    """The id of an embed job that waits, which is queued if there is none."""
    return int(call(connection, "_queue_embedding", dataset, may_be_running))


def count_waiting(connection: Connection, dataset: str) -> int:
    """Of the rows that this role sees, those with a text that is not embedded yet."""
    return int(call(connection, "_count_unembedded", dataset))
