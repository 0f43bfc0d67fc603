"""How near `auto` comes to the best of the exact algorithms, on data that its cost model was not set by."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pgknn
from benchmarks import data
from benchmarks.timing import duration, fresh, print_table, timed

ALGORITHMS = ("brute", "kd_tree", "ball_tree", "auto")
BATCHES = (30, 500, 5_000)


def tables(folder: Path) -> Iterator[tuple[str, Any, str]]:
    random = np.random.default_rng(0)
    centres = random.normal(size=(40, 20)) * 3
    yield "noise 400,000 x 5", data.noise(400_000, 5, 2)[0], "chebyshev"
    yield "noise 150,000 x 14", data.noise(150_000, 14, 2)[0], "euclidean"
    yield (
        "40 clusters, 200,000 x 20",
        centres.repeat(5_000, 0) + random.normal(size=(200_000, 20)),
        "manhattan",
    )
    yield "letter", pd.read_csv(folder / "letter.csv").drop(columns="lettr"), "euclidean"
    yield "adult", data.adult(folder, "train")[0], "manhattan"
    yield "Fashion-MNIST", data.fashion(folder, "train")[0], "cosine"


def measure(db: pgknn.Database, name: str, table: Any, metric: str, repeats: int) -> Iterator[list[str]]:
    """A client keeps one structure, so taking the algorithms in turns makes each call build its own."""
    shuffled = table.take(np.random.default_rng(1).permutation(len(table)), axis=0)
    ds = fresh(db, "search", shuffled[max(BATCHES) :], metric=metric, k=10)
    for batch in BATCHES:
        calls = {each: partial(ds.neighbors, shuffled[:batch], algorithm=each) for each in ALGORITHMS}
        right, *others = (call()[1] for call in calls.values())
        if not all(np.array_equal(ids, right) for ids in others):
            raise AssertionError(f"{name}: the algorithms disagree")
        runs = [[timed(call)[0] for call in calls.values()] for _ in range(repeats)]
        *chosen, auto = map(statistics.median, zip(*runs, strict=True))
        yield [
            f"{name}, {metric}",
            f"{batch:,}",
            f"**{auto / min(chosen):.2f}**",
            *map(duration, (*chosen, auto)),
        ]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    print_table(
        ["build and search, k = 10", "queries", "auto / best", *ALGORITHMS],
        (row for each in tables(folder) if matching in each[0] for row in measure(db, *each, repeats)),
    )
