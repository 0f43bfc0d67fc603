"""Many tenants in one table, from a warm Python client, beside a pgvector query with a b-tree."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from pgvector.psycopg import register_vector

import pgknn
from benchmarks.timing import duration, fresh, print_table, side_by_side

ROWS, DIMENSIONS, TENANTS, TEAMS, K = 300_000, 64, 1_000, 5, 5
CALLS, BATCH = 500, 10_000
NEAREST = f"SELECT y FROM peer WHERE tenant = {{}} ORDER BY embedding <-> {{}} LIMIT {K}"
ONE = f"SELECT avg(y) FROM ({NEAREST.format('%s', '%b')}) nearest"
MANY = f"""
    SELECT (SELECT avg(y) FROM ({NEAREST.format("q.tenant", "q.embedding")}) nearest)
    FROM unnest(%s::bigint[], %b::vector[]) WITH ORDINALITY q (tenant, embedding, place) ORDER BY place
"""
INSERT = "INSERT INTO {} (id, tenant, embedding, y) VALUES (%s, %s, %b, %s)"


class Workload:
    """Both tables get the same rows and the same writes. The target is a number, so no vote can tie."""

    def __init__(self, db: pgknn.Database, connection: psycopg.Connection) -> None:
        self.random, self.connection, self.next_id = np.random.default_rng(0), connection, ROWS
        rows = self.table(ROWS).append_column("y", [self.random.normal(size=ROWS)])
        self.ds = fresh(db, "tenants", rows, target="y", partition_by="tenant", k=K)
        register_vector(connection)
        connection.execute("""
            SET synchronous_commit = off; DROP TABLE IF EXISTS peer;
            CREATE TABLE peer AS TABLE knn_data.tenants;
            ALTER TABLE peer ADD PRIMARY KEY (id); CREATE INDEX ON peer (tenant)
        """)
        connection.execute("VACUUM ANALYZE peer, knn_data.tenants")
        self.ds.predict(self.table(TENANTS))

    def table(self, rows: int) -> pa.Table:
        vectors = self.random.normal(size=rows * DIMENSIONS).astype(np.float32)
        embedding = pa.FixedSizeListArray.from_arrays(vectors, DIMENSIONS)
        return pa.table({"tenant": self.random.integers(TENANTS, size=rows), "embedding": embedding})

    def row(self) -> tuple[int, Any]:
        return int(self.random.integers(TENANTS)), self.random.normal(size=DIMENSIONS).astype(np.float32)

    def write(self) -> None:
        values, self.next_id = (self.next_id, *self.row(), self.random.normal()), self.next_id + 1
        for table in ("peer", "knn_data.tenants"):
            self.connection.execute(INSERT.format(table), values)

    def single_calls(self, calls_a_write: int | None) -> tuple[float, float]:
        """Mean seconds a call, ours and the peer's. The writes themselves are not timed."""
        ours = theirs = 0.0
        for call in range(CALLS):
            if calls_a_write and call % calls_a_write == 0:
                self.write()
            tenant, vector = self.row()
            start = time.perf_counter()
            (answer,) = self.ds.predict({"tenant": tenant, "embedding": vector})
            middle = time.perf_counter()
            ((expected,),) = self.connection.execute(ONE, (tenant, vector), prepare=True).fetchall()
            ours, theirs = ours + middle - start, theirs + time.perf_counter() - middle
            assert abs(answer - expected) < 1e-9
        return ours / CALLS, theirs / CALLS

    def batch(self) -> tuple[Callable[[], Any], Callable[[], Any]]:
        """Ours, and the peer as one statement, which is quicker than a query a row."""
        queries = self.table(BATCH)
        values = queries["tenant"].to_pylist(), list(queries["embedding"].to_numpy())

        def peer() -> list[float]:
            return [mean for (mean,) in self.connection.execute(MANY, values)]

        # The peer's float32 distances may swap two rows that nearly tie.
        assert np.isclose(self.ds.predict(queries), peer()).mean() > 0.999
        return lambda: self.ds.predict(queries), peer


def measure(workload: Workload, repeats: int, matching: str) -> Iterator[list[str]]:
    for name, calls_a_write in (
        ("no writes", None),
        ("a write every 10 calls", 10),
        ("a write before each", 1),
    ):
        if matching in (name := f"a row a call, {name}"):
            pairs = [workload.single_calls(calls_a_write) for _ in range(repeats)]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            yield [
                name,
                duration(ours),
                duration(theirs),
                f"{statistics.median(b / a for a, b in pairs):.2f}x",
            ]
    if matching in (name := f"a batch of {BATCH:,} rows"):
        ours, theirs, ratio = side_by_side(*workload.batch(), min(repeats, 3))
        yield [name, duration(ours), duration(theirs), f"{ratio:.0f}x"]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    with psycopg.connect(db.url, autocommit=True) as connection:
        header = [f"{TENANTS:,} tenants in {ROWS:,} x {DIMENSIONS}", "pgknn", "pgvector", "ratio"]
        print_table(header, measure(Workload(db, connection), repeats, matching))
        connection.execute("DROP TABLE peer")
    db.drop("tenants")
