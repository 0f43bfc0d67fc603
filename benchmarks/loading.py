"""`create` beside pgvector-python's binary COPY, and what a small write then costs."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from pgvector.psycopg import register_vector

import pgknn
from benchmarks import data
from benchmarks.timing import duration, fresh, print_table, side_by_side


def copy_row_by_row(connection: psycopg.Connection, points: np.ndarray, labels: np.ndarray) -> None:
    """The bulk load that pgvector-python documents. It builds no primary key, which pgknn does."""
    connection.execute(f"CREATE TABLE peer (id bigserial, label bigint, embedding vector({points.shape[1]}))")
    with connection.cursor().copy("COPY peer (label, embedding) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int8", "vector"])
        for row in zip(labels.tolist(), points, strict=True):
            copy.write_row(row)


def measure(
    db: pgknn.Database, name: str, rows: Any, points: np.ndarray, labels: np.ndarray, repeats: int
) -> list[str]:
    with psycopg.connect(db.url, autocommit=True) as connection:
        register_vector(connection)
        ours, peer, ratio = side_by_side(
            lambda: db.create("loaded", rows, target=labels, index=False),
            lambda: copy_row_by_row(connection, points, labels),
            repeats,
            tidy=lambda: connection.execute("SELECT knn.drop('loaded'); DROP TABLE peer"),
        )
    return [name, f"**{ratio:.1f}x**", duration(ours), duration(peer)]


def write_then_predict(db: pgknn.Database) -> float:
    points, labels = data.noise(1_000_000, 8, 0)
    ds = fresh(db, "loaded", points, target=labels, k=1)
    ds.predict(points[:5000])
    seconds = []
    for point, label in zip(*data.noise(200, 8, 1), strict=True):
        start = time.perf_counter()
        ds.upsert(point[None], target=[label])
        (predicted,) = ds.predict(point)
        seconds.append(time.perf_counter() - start)
        if predicted != label:
            raise AssertionError("a prediction missed the row just written")
    return statistics.median(seconds)


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    points, labels = data.noise(1_000_000, 8, 0)
    images, garments = data.fashion(folder, "train")
    loads = {
        "1,000,000 x 8, an array": (points, points, labels),
        "1,000,000 x 8, float64 columns": (data.as_columns(points), points, labels),
        "Fashion-MNIST": (images, images, garments),
    }
    print_table(
        ["`create`, no index", "ratio", "pgknn", "pgvector-python COPY"],
        (measure(db, name, *load, repeats) for name, load in loads.items() if matching in name),
    )
    print(f"\nWriting one row and predicting it, on 1,000,000 x 8: {duration(write_then_predict(db))}.")
