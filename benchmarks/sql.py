"""`knn.neighbors` on its index: recall on fresh queries, and time beside a scan and a plain query."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg
from pgvector.psycopg import register_vector

import pgknn
from benchmarks import data
from benchmarks.timing import duration, fresh, print_table, side_by_side, timed

K = 10
QUERIES = 1_000
SCANNED = 20
NEIGHBORS = f"SELECT id, distance, exact FROM knn.neighbors('indexed', %s, k => {K}, exact => %s)"


def held_out(path: Path, target: str) -> tuple[Any, Any, Any]:
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    return table[QUERIES:], target, table[:QUERIES].drop(columns=target)


def workloads(folder: Path) -> dict[str, Callable[[], tuple[Any, Any, Any]]]:
    return {
        "Fashion-MNIST": lambda: (*data.fashion(folder, "train"), data.fashion(folder, "t10k")[0][:QUERIES]),
        "banking77 embeddings": lambda: (
            *data.banking(folder, "train"),
            data.banking(folder, "test")[0][::3],
        ),
        "diamonds": lambda: held_out(folder / "diamonds.csv.gz", "price"),
        "skin": lambda: held_out(folder / "skin.csv.gz", "skin"),
    }


def recall(found: list[list[tuple[Any, ...]]], exact: np.ndarray) -> float:
    """Judged by distance, so that rows which tie but for float32's rounding count alike."""
    return float(
        np.mean(np.array([[row[1] for row in rows] for rows in found]) <= exact[:, -1:] * (1 + 1e-5))
    )


def hand_written(connection: psycopg.Connection, asked: list[Any], exact: Any, wanted: float) -> Any:
    """A plain pgvector query with the smallest ef_search that matches our recall.

    Its rows and queries are already scaled and one-hot encoded, as pgknn has them.
    """
    plan = "FROM knn._readable_fast_paths WHERE name = 'indexed'"
    parts = "knn._encoded_table((encoding).id), (space).target ->> 'stored', (encoding).scale"
    ((vectors, target, scale),) = connection.execute(f"SELECT {parts} {plan}")
    encode = f"SELECT knn._encode_point(encoding, knn._query_point(space, %s{{}})) {plan}"
    encode = encode.format("::jsonb" if isinstance(asked[0], str) else "")
    queries = [vector for each in asked for (vector,) in connection.execute(encode, [each])]
    exact = exact / scale
    connection.execute(f"""
        CREATE TABLE peer AS SELECT stored.id, stored."{target}" AS label, encoded.vector AS embedding
        FROM knn_data.indexed stored JOIN {vectors} encoded ON encoded.id = stored.id::text ORDER BY 1;
        SET maintenance_work_mem = '1GB'
    """)
    connection.execute("CREATE INDEX ON peer USING hnsw (embedding vector_l2_ops)")
    query = f"SELECT id, embedding <-> %(q)b AS distance, label FROM peer ORDER BY distance LIMIT {K}"

    def search() -> list[Any]:
        return [connection.execute(query, {"q": each}).fetchall() for each in queries]

    for effort in range(K, 1000, 2):
        connection.execute(f"SET hnsw.ef_search = {effort}")
        if recall(search(), exact) >= wanted:
            break
    return search


def measure(db: pgknn.Database, name: str, rows: Any, target: Any, queries: Any, repeats: int) -> list[str]:
    ds = fresh(db, "indexed", rows, target=target, k=K)
    building, index = timed(lambda: ds.create_index(recall=0.99).wait())
    exact = ds.neighbors(queries, algorithm="brute").distances
    asked = (
        [*map(json.dumps, queries.to_dict("records"))] if isinstance(queries, pd.DataFrame) else list(queries)
    )
    with psycopg.connect(db.url, autocommit=True) as connection:
        register_vector(connection)

        def search(some: list[Any] = asked, exactly: bool = False) -> list[Any]:
            return [connection.execute(NEIGHBORS, (each, exactly)).fetchall() for each in some]

        found = search()
        seconds, scan = (
            timed(search)[0] / len(asked),
            timed(lambda: search(asked[:SCANNED], True))[0] / SCANNED,
        )
        versus = ""
        if not found[0][0][2]:
            theirs = hand_written(connection, asked, exact, recall(found, exact))
            _, peer, ratio = side_by_side(search, theirs, repeats)
            versus = f"**{ratio:.2f}x** ({duration(peer / len(asked))})"
            connection.execute("DROP TABLE peer")
    used = "no: " + index.reason if found[0][0][2] else f"yes, ef_search {index.ef_search}"
    return [
        name,
        used,
        f"{recall(found, exact):.4f}",
        duration(seconds),
        duration(scan),
        versus,
        duration(building),
    ]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    print_table(
        [
            "`knn.neighbors`, k = 10",
            "index used",
            "recall",
            "a query",
            "exact scan",
            "hand-written HNSW",
            "index job",
        ],
        (measure(db, name, *load(), repeats) for name, load in workloads(folder).items() if matching in name),
    )
