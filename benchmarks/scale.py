"""Every feature through Python, the command line and SQL, on inputs ten times apart in size.

`--matching` takes "mixed", "dimensions", "orders", or one of the last's "rows", "tenants" and "queries".
"""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg

import pgknn
from benchmarks import scale_tenants
from benchmarks.startup import python
from benchmarks.timing import Call, duration, fresh, print_table, timed
from benchmarks.workers import await_upkeep

QUERIES = 1_000
WARM_UP_ROWS = 6_000  # enough to start the worker and load every kernel


def mixed(rows: int, seed: int) -> pd.DataFrame:
    """Eight features: six numbers, one with gaps, and two categories."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.gamma(2, size=(rows, 6))).add_prefix("x")
    table["y"] = np.array(["low", "mid", "high"])[np.digitize(table["x0"] + random.random(rows), [2, 4])]
    table.loc[random.random(rows) < 0.02, "x5"] = np.nan
    table["shop"] = np.char.add("shop ", random.zipf(1.5, rows).clip(max=5000).astype(str))
    return table.assign(region=np.array([*"NESW"])[random.integers(4, size=rows)])


def embeddings(rows: int, seed: int) -> pd.DataFrame:
    """384 dimensions, in a hundred clusters."""
    random = np.random.default_rng(seed)
    clusters = random.integers(100, size=rows)
    centers = np.random.default_rng(0).standard_normal((100, 384), np.float32)
    points = centers[clusters] + random.standard_normal((rows, 384), np.float32)
    return pd.DataFrame({"e": list(points), "y": np.array(["low", "mid", "high"])[clusters % 3]})


def actions(
    db: pgknn.Database, table: pd.DataFrame, queries: pd.DataFrame, scratch: Path
) -> Iterator[tuple[str, Call]]:
    """In order: each may rely on those before it."""
    yield "`create`", lambda: fresh(db, "scaled", table, target="y")
    with psycopg.connect(db.url, autocommit=True) as connection:
        yield "upkeep: calibrate", lambda: await_upkeep(connection)  # or it would take a core from the rest
    ds, row, features = db["scaled"], queries[:1], queries.drop(columns="y")
    yield "first `predict`, 1,000 rows", lambda: ds.predict(queries)
    yield "`predict`, 1,000 rows", lambda: ds.predict(queries)
    yield "`predict`, one row", lambda: ds.predict(row)
    yield "`neighbors(...).to_frame()`, 1,000 rows", lambda: ds.neighbors(queries).to_frame()
    yield "`evaluate`, 1,000 rows", lambda: ds.evaluate(queries)
    yield "first `predict_set`, 1,000 rows", lambda: ds.predict_set(queries)
    yield "`predict_details`, 1,000 rows", lambda: ds.predict_details(queries)
    yield "first `explain`, with `reasons`", lambda: ds.explain(row).reasons
    if "x0" in features:
        yield "`predict` on two `features`, 1,000 rows", lambda: ds.predict(queries, features=["x0", "shop"])
        yield "`impute` one column, 1,000 rows", lambda: ds.impute(features.assign(x1=np.nan))
    yield (
        "`predict` under a new filter, 1,000 rows",
        lambda: ds.predict(queries, where={"y": ["low", "high"]}),
    )
    yield "`upsert` 1,000 rows, then `predict` one", lambda: (ds.upsert(queries), ds.predict(row))
    yield "`delete` 1,000 rows, then `predict` one", lambda: (ds.delete(range(QUERIES)), ds.predict(row))
    yield "`predict` over `memory_limit`, 1,000 rows", lambda: ds.predict(queries, memory_limit="3 MB")
    yield "`describe`", ds.describe
    yield "`refit`", ds.refit
    yield "`export` to Parquet", lambda: ds.export(scratch / "rows.parquet")

    command = partial(python, db, "-m", "pgknn")
    features.to_parquet(scratch / "queries.parquet")
    features[:1].to_parquet(scratch / "row.parquet")
    load = ("create", "copy", scratch / "rows.parquet", "--target", "y", "--no-index")
    yield "`pgknn create` from Parquet", lambda: command(*load)
    yield "`pgknn predict`, one row", lambda: command("predict", "scaled", scratch / "row.parquet")
    yield "`pgknn predict`, 1,000 rows", lambda: command("predict", "scaled", scratch / "queries.parquet")
    db.drop("copy")

    with psycopg.connect(db.url, autocommit=True) as connection:
        query = json.dumps(json.loads(features[:1].to_json(orient="records"))[0])
        columns = ", ".join(table.columns)
        for name, statement, values in (
            (
                "`knn.create`",
                "SELECT knn.create('copy', 'knn_data.scaled', 'y', index => false)",
                None,
            ),
            ("`knn.predict`, exact scan", "SELECT knn.predict('scaled', %s::jsonb)", [query]),
            (
                "`INSERT` one row",
                f"INSERT INTO knn_data.scaled ({columns}) SELECT {columns} FROM knn_data.copy LIMIT 1",
                None,
            ),
        ):
            yield name, partial(connection.execute, statement, values)
    yield "`drop`", lambda: db.drop("scaled")
    db.drop("copy")


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    shapes = {"8 mixed columns": (mixed, 1_000_000), "384 dimensions": (embeddings, 100_000)}
    for name, (make, most) in shapes.items():
        if matching not in name:
            continue
        sizes = (1_000 + QUERIES, most // 10, most)
        seconds: dict[str, list[float]] = {}
        for rows in (WARM_UP_ROWS, *sizes):
            with tempfile.TemporaryDirectory() as scratch:
                for action, call in actions(db, make(rows, 1), make(QUERIES, 2), Path(scratch)):
                    seconds.setdefault(action, []).append(timed(call)[0])
        print_table(
            [name, *(f"{rows:,} rows" for rows in sizes), "growth"],
            (
                [action, *map(duration, each[1:]), f"{each[3] / each[2]:.1f}x"]
                for action, each in seconds.items()
            ),
        )
    scale_tenants.run(db, matching)
