"""`predict_details`: its time beside `predict` just after a write, and how well its probability holds."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg

import pgknn
from benchmarks.data import adult, banking
from benchmarks.quality_tables import TABLES, split
from benchmarks.timing import duration, fresh, print_table

CALLS = 40  # for each repeat
TENANTS, TEAMS = 50, 8
TIMED = ("letter", "adult", "diamonds", "banking77", "banking77 in 50 partitions")
CALIBRATED = (
    ("banking77", 1),
    ("banking77", 10),
    ("banking77 in 50 partitions", 1),
    ("banking77 in 50 partitions", 5),
    ("letter", 1),
    ("adult", 25),
    ("phoneme", 1),
    ("magic_gamma", 15),
)


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    print_table(
        ["one row, just after a write", "predict_details", "predict", "ratio", "predict with no write"],
        (after_a_write(db, folder, name, repeats) for name in TIMED if matching in f"write {name}"),
    )
    print_table(
        ["data", "k", "probability", "right", "above 0.9: rows", "probability", "right", "coverage at 0.9"],
        (probability(db, folder, name, k) for name, k in CALIBRATED if matching in f"probability {name}"),
    )
    if "details" in db:
        db.drop("details")


def after_a_write(db: pgknn.Database, folder: Path, name: str, repeats: int) -> list[str]:
    stored, later, options = _read(folder, name)
    ds = fresh(db, "details", stored, **options)
    queries = later.drop(columns=options["target"])[: CALLS * repeats].to_dict("records")
    columns = ", ".join(f'"{column}"' for column in stored)
    copy = f"INSERT INTO knn_data.details ({columns}) SELECT {columns} FROM knn_data.details WHERE id = %s"
    ds.predict_details(later)
    ours, theirs = [], []
    with psycopg.connect(db.url, autocommit=True) as writer:
        for number, query in enumerate(queries):
            for method, seconds in ((ds.predict_details, ours), (ds.predict, theirs)):
                writer.execute(copy, [number])
                seconds.append(_seconds(method, query))
    # A mean may differ in its last digit, since tied rows are summed in another order.
    found, expected = ds.predict_details(queries).prediction, pd.Series(ds.predict(queries))
    pd.testing.assert_series_equal(found, expected, check_names=False, rtol=1e-12, obj=name)
    mine, plain = statistics.median(ours), statistics.median(theirs)
    quiet = statistics.median(_seconds(ds.predict, query) for query in queries)
    return [name, duration(mine), duration(plain), f"{mine / plain:.2f}", duration(quiet)]


def _seconds(method: Callable[[Any], object], query: object) -> float:
    start = time.perf_counter()
    method(query)
    return time.perf_counter() - start


def probability(db: pgknn.Database, folder: Path, name: str, k: int) -> list[str]:
    stored, later, options = _read(folder, name)
    found = fresh(db, "details", stored, k=k, **options).predict_details(later)
    truth, is_sure = later[options["target"]], found.probability > 0.9
    is_right = found.prediction == truth
    covered = [label in labels for label, labels in zip(truth, found.set, strict=True)]
    figures = found.probability, is_right, is_sure, found.probability[is_sure], is_right[is_sure], covered
    return [name, str(k), *(f"{np.mean(each):.3f}" for each in figures)]


def _read(folder: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """The rows to store, those to ask about, and the options of `create`."""
    if name == "adult":
        first, second = (rows.assign(y=y) for rows, y in (adult(folder, each) for each in ("train", "test")))
        return first, second, {"target": "y"}
    if name in TABLES:
        return *split(TABLES[name].read(folder), 0), {"target": TABLES[name].target}
    first, second = (
        pd.DataFrame({"embedding": list(points), "y": labels}).sample(frac=1, random_state=0)
        for points, labels in (banking(folder, each) for each in ("train", "test"))
    )
    if name == "banking77":
        return first, second, {"target": "y", "metric": "cosine"}
    random, intents = np.random.default_rng(0), np.unique(first.y)
    teams = random.integers(TEAMS, size=(TENANTS, len(intents)))  # each tenant routes the intents its own way
    for rows in (first, second):
        rows["tenant"] = random.integers(TENANTS, size=len(rows))
        rows["y"] = rows.tenant * TEAMS + teams[rows.tenant, intents.searchsorted(rows.y)]
    return (
        first,
        second,
        {"target": "y", "task": "classification", "metric": "cosine", "partition_by": "tenant"},
    )
