"""Every feature of an application's table, at ten times the rows, the tenants and the queries."""

import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.csv

import pgknn
from benchmarks.startup import python
from benchmarks.timing import Call, duration, print_table, timed
from benchmarks.workers import await_upkeep

GRADES = ["poor", "fair", "good"]
COLUMNS = """
    id bigint PRIMARY KEY, tenant text, day date, x0 float8, x1 float8, x2 float8, x3 float8, shop text,
    grade text, hour int, lat float8, lon float8, y text, amount float8
"""
FEATURES = ["x0", "x1", "x2", "x3", "shop", "grade", "hour", "lat", "lon"]
KINDS: dict[str, Any] = {"ordinal": {"grade": GRADES}, "cyclic": {"hour": 24}, "location": ("lat", "lon")}
FILTER = {"grade": ["fair", "good"]}
SQL_SHARE = 1 / 10  # of the queries


class Size(NamedTuple):
    rows: int = 20_000
    tenants: int = 20
    queries: int = 500


GROWN = {"rows": Size(rows=200_000), "tenants": Size(tenants=200), "queries": Size(queries=5_000)}


def orders(rows: int, tenants: int, seed: int) -> pd.DataFrame:
    """Each tenant has a row a day, with every kind of feature but text and vectors, and a few gaps."""
    random, ids = np.random.default_rng(seed), np.arange(rows)
    days, numbers = ids // tenants, random.gamma(2, size=(rows, 4))
    table = pd.DataFrame({"id": ids, "tenant": np.char.add("t", (ids % tenants).astype(str))})
    table["day"] = (np.datetime64("2000-01-01") + days).astype(str)
    table[["x0", "x1", "x2", "x3"]] = numbers
    table.loc[random.random(rows) < 0.02, "x3"] = np.nan
    return table.assign(
        shop=np.char.add("shop ", random.zipf(1.5, rows).clip(max=500).astype(str)),
        grade=random.choice(GRADES, rows),
        hour=random.integers(24, size=rows),
        lat=random.uniform(40, 60, rows),
        lon=random.uniform(-10, 30, rows),
        y=np.array(["low", "mid", "high"])[np.digitize(numbers[:, 0] + random.random(rows), [2, 4])],
        amount=20 + 5 * np.sin(days * 2 * np.pi / 7) + random.standard_normal(rows),
    )


def write(connection: psycopg.Connection, name: str, rows: pd.DataFrame) -> None:
    pyarrow.csv.write_csv(pa.table(rows), text := io.BytesIO())
    connection.execute(f"CREATE TABLE {name} ({COLUMNS})")
    with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(text.getvalue())
    connection.execute(f"CREATE INDEX ON {name} (tenant); ANALYZE {name}")


def actions(
    db: pgknn.Database, connection: psycopg.Connection, queries: pd.DataFrame, scratch: Path
) -> Iterator[tuple[str, Call]]:
    """In order: each may rely on those before it."""
    row, given = queries[:1], queries[["tenant", *FEATURES]]
    gaps = given.mask(np.random.default_rng(0).random(given.shape) < [0, *[0.15] * 7, 0, 0])
    options = {"target": "y", "features": FEATURES, "partition_by": "tenant", "time": "day", **KINDS}
    yield "`attach`", lambda: db.attach("orders", "orders", **options)
    yield "upkeep: encode and calibrate", lambda: await_upkeep(connection)
    ds = db["orders"]
    yield "first `predict`", lambda: ds.predict(given)
    yield "first `predict_details`", lambda: ds.predict_details(given, proba=True)
    yield "`predict_details`", lambda: ds.predict_details(given, proba=True)
    yield "`outlier_score`", lambda: ds.outlier_score(given)
    yield "`predict` under a new filter", lambda: ds.predict(given, where=FILTER)
    yield "`predict` on two `features`", lambda: ds.predict(given, features=["x0", "hour"])
    yield "`predict` with gaps", lambda: ds.predict(gaps)
    yield "first `predict_details` with gaps", lambda: ds.predict_details(gaps)
    yield "`impute`", lambda: ds.impute(gaps)
    yield "`explain` one row, with `reasons`", lambda: ds.explain(row).reasons
    yield "`evaluate` on later rows", ds.evaluate
    yield "`duplicates`", lambda: ds.duplicates(0.05)
    yield "`predict_into`", lambda: ds.predict_into("answers", "queries", replace=True).wait()
    yield "`tune` of K, on later rows", lambda: ds.tune(k=range(1, 21), sample=5_000).wait()

    def in_sql(call: str) -> Call:
        asked = f"(SELECT * FROM queries ORDER BY id LIMIT {SQL_SHARE * len(queries):.0f}) q"
        return partial(connection.execute, f"SELECT {call} FROM {asked}")

    yield "`knn.predict`", in_sql("knn.predict('orders', q)")
    yield "`knn.predict_details`", in_sql("knn.predict_details('orders', q)")
    yield "`knn.outlier_score`", in_sql("knn.outlier_score('orders', q)")
    yield "`knn.predict` on two `features`", in_sql("knn.predict('orders', q, features => '{x0,hour}')")
    yield (
        "`knn.predict` under a filter",
        in_sql("""knn.predict('orders', q, filter => '{"grade": "good"}')"""),
    )
    yield "`knn.neighbors` in a `radius`", in_sql("knn.neighbors('orders', q, radius => 1)")

    command = partial(python, db, "-m", "pgknn")
    given.to_parquet(scratch / "given.parquet")
    gaps.to_parquet(scratch / "gaps.parquet")
    yield (
        "`pgknn predict --details`",
        lambda: command("predict", "orders", scratch / "given.parquet", "--details"),
    )
    yield "`pgknn impute`", lambda: command("impute", "orders", scratch / "gaps.parquet")
    yield "`pgknn explain`", lambda: command("explain", "orders", "--id", "1")

    change = f"UPDATE orders SET x1 = x1 + 1 WHERE id < {len(queries) // 5}"
    yield "`UPDATE`, then `predict`", lambda: (connection.execute(change), ds.predict(given))
    yield '`configure(metric="learned")`', lambda: ds.configure(metric="learned")
    yield "learned: upkeep", lambda: await_upkeep(connection)
    yield "learned: first `predict_details`", lambda: ds.predict_details(given)
    yield "learned: `predict` with gaps", lambda: ds.predict(gaps)
    yield "learned: `explain` one row, with `reasons`", lambda: ds.explain(row).reasons
    yield "learned: `knn.predict`", in_sql("knn.predict('orders', q)")
    db.drop("orders")

    source = pgknn.Query("SELECT id, tenant, day, x0, amount FROM orders")
    series = {"target": "amount", "partition_by": "tenant", "time": "day"}
    yield "`create` from a query", lambda: db.create("sales", source, **series)
    await_upkeep(connection)
    yield "`forecast` 14 days", lambda: db["sales"].forecast(14)
    yield "`backtest` 14 days", lambda: db["sales"].backtest(14)
    yield "`pgknn forecast`", lambda: command("forecast", "sales", "14")
    yield "`delete` a tenant", lambda: db["sales"].delete(where={"tenant": "t1"})
    yield "`refresh`", lambda: db["sales"].refresh(discard=True)
    db.drop("sales")


def measure(db: pgknn.Database, size: Size) -> dict[str, float]:
    queries = orders(size.queries, size.tenants, seed=2)
    with psycopg.connect(db.url, autocommit=True) as connection, tempfile.TemporaryDirectory() as scratch:
        write(connection, "orders", orders(size.rows, size.tenants, seed=1))
        write(connection, "queries", queries)
        seconds = {name: timed(call)[0] for name, call in actions(db, connection, queries, Path(scratch))}
        connection.execute("DROP TABLE orders, queries, answers")
    return seconds


def run(db: pgknn.Database, matching: str) -> None:
    if not (grown := {name: size for name, size in GROWN.items() if matching in f"orders, {name}"}):
        return
    measure(db, Size(rows=6_000, tenants=3, queries=100))  # starts the worker, and loads every kernel
    base, *others = (measure(db, size) for size in (Size(), *grown.values()))
    print_table(
        [
            "{:,} orders, {} tenants, {} queries".format(*Size()),
            "time",
            *(f"10x the {name}" for name in grown),
        ],
        (
            [
                name,
                duration(first),
                *(f"{duration(each[name])}, {each[name] / first:.1f}x" for each in others),
            ]
            for name, first in base.items()
        ),
    )
