"""An attached table past `memory_limit`: served, tuned and predicted into, and each process's peak memory.

`--matching tenth` or `--matching twentieth` runs a smaller one, under a limit in proportion.
"""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import psycopg
import pyarrow as pa

import pgknn
from benchmarks.timing import duration, print_table, timed
from benchmarks.workers import SWEEP, await_upkeep, own_servers, peak_bytes, single_core_workers
from pgknn.store.wire import copy_stream

WIDTH, K = 32, 5
ROWS_AT_ONCE = 50_000
CHECKED = 20  # queries whose answers are worked out by hand


class Size(NamedTuple):
    rows: int
    tenants: int
    memory_limit: str


SIZES = {
    "full size": Size(10_000_000, 1_000, "512 MB"),
    "a tenth": Size(1_000_000, 100, "51 MB"),
    "a twentieth": Size(500_000, 50, "26 MB"),
}


def made_up(rows: int, tenants: int, seed: int) -> Iterator[pa.Table]:
    """Tenants take turns at random, as in an application. The two labels swap with the tenant."""
    random = np.random.default_rng(seed)
    for first in range(0, rows, ROWS_AT_ONCE):
        ids = np.arange(first, min(first + ROWS_AT_ONCE, rows))
        points, keys = (
            random.standard_normal((len(ids), WIDTH), np.float32),
            random.integers(tenants, size=len(ids)),
        )
        labels = ((points[:, :4].sum(axis=1) > 0) + keys) % 2
        vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), WIDTH)
        yield pa.table({"id": ids, "tenant": keys, "y": labels, "e": vectors})


def write(connection: psycopg.Connection, name: str, tables: Iterator[pa.Table]) -> None:
    with connection.transaction():
        connection.execute(f"CREATE TABLE {name} (id bigint, tenant bigint, y bigint, e vector({WIDTH}))")
        with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT binary, FREEZE)") as copy:
            for piece in copy_stream(tables):
                copy.write(piece)
        connection.execute(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
        connection.execute(f"CREATE INDEX ON {name} (tenant); ANALYZE {name}")


def by_hand(connection: psycopg.Connection) -> list[int]:
    """The first few queries' labels, from pgvector alone."""
    query = f"""
        SELECT (SELECT round(avg(y))::int FROM (
            SELECT y FROM large WHERE tenant = q.tenant ORDER BY e <-> q.e LIMIT {K}) AS nearest)
        FROM large_queries q ORDER BY id LIMIT {CHECKED}
    """
    return [label for (label,) in connection.execute(query)]


@cache
def database(url: str) -> pgknn.Database:
    return pgknn.connect(url)


def attach(url: str, limit: str) -> None:
    options: dict[str, Any] = {"target": "y", "partition_by": "tenant", "k": K, "memory_limit": limit}
    database(url).attach("large", "large", **options)


def predict(url: str, queries: pd.DataFrame) -> list[int]:
    return list(database(url)["large"].predict(queries))


def details(url: str, queries: pd.DataFrame) -> list[int]:
    return list(database(url)["large"].predict_details(queries)["prediction"])


def predict_in_sql(url: str, rows: int) -> list[int]:
    query = "SELECT knn.predict('large', q)::int FROM (SELECT * FROM large_queries ORDER BY id LIMIT %s) q"
    with psycopg.connect(url) as connection:
        return [label for (label,) in connection.execute(query, [rows])]


def tune(url: str) -> str:
    result = database(url)["large"].tune(**SWEEP).wait()
    return json.dumps([result.rows, result.trials["score"].tolist()])


def predict_into(url: str) -> None:
    database(url)["large"].predict_into("large_answers", "large_queries", replace=True).wait()


@contextmanager
def client_process() -> Iterator[tuple[Callable[..., Any], psutil.Process]]:
    """A way to call a function in a new process, which holds nothing of the benchmark's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_started).result())
        yield lambda function, *arguments: pool.submit(function, *arguments).result(), process


def _started() -> int:
    return psutil.Process().pid


def steps(size: Size, connection: psycopg.Connection, url: str) -> Iterator[list[str]]:
    (given,) = made_up(10 * size.tenants, size.tenants, seed=1)
    queries = given.select(["tenant", "e"]).to_pandas()
    write(connection, "large_queries", iter([given]))
    seconds = timed(lambda: write(connection, "large", made_up(size.rows, size.tenants, seed=0)))[0]
    yield ["the application writes and indexes its table", duration(seconds), "", "", "", ""]
    expected = by_hand(connection)
    alone: dict[str, tuple[float, Any]] = {}

    def measure(name: str, call: Callable[[], Any], labels: list[int] | None = None) -> list[str]:
        processes = [each for worker in workers for each in (worker, *worker.children(recursive=True))]
        for each in (client, *processes):
            Path(f"/proc/{each.pid}/clear_refs").write_text("5")  # the peak starts anew
        psutil.cpu_percent()
        seconds, answer = timed(call)
        busy = f"{psutil.cpu_percent() / 100 * psutil.cpu_count():.2f}" if seconds > 1 else ""
        if labels and answer[: len(labels)] != labels[: len(answer)]:
            raise AssertionError(f"{name}: the answers are wrong")
        speed_up = ""
        if len(workers) == 1:
            alone[name] = seconds, answer
        elif name in alone:
            speed_up = f"**{alone[name][0] / seconds:.2f}x**"
            if answer != alone[name][1]:
                raise AssertionError(f"{name}: one worker and two give different answers")
        peaks = (f"{peak_bytes(each) / 1e6:.0f} MB" for each in ([client], processes))
        count = "" if name not in alone else ", one worker" if len(workers) == 1 else ", two workers"
        return [name + count, duration(seconds), speed_up, busy, *peaks]

    def written() -> list[int]:
        call(predict_into, url)
        return [each for (each,) in connection.execute("SELECT prediction FROM large_answers ORDER BY id")]

    with client_process() as (call, client):
        with single_core_workers(url, 2) as workers:
            yield measure("`attach`", lambda: call(attach, url, size.memory_limit))
            yield measure("upkeep: encode and calibrate", lambda: await_upkeep(connection))
            for name in ("first `predict`", "`predict`, which loads the tenant", "`predict` again"):
                yield measure(f"{name}, one row", lambda: call(predict, url, queries[:1]), expected)
            yield measure("`predict_details`, one row", lambda: call(details, url, queries[:1]), expected)
            for rows in (size.tenants, len(queries)):
                name = f"`predict`, {rows:,} rows over all tenants"
                yield measure(name, lambda rows=rows: call(predict, url, queries[:rows]), expected)
            name = f"`knn.predict`, {size.tenants:,} rows"
            yield measure(name, lambda: call(predict_in_sql, url, size.tenants), expected)
        for count in (1, 2):
            with single_core_workers(url, count) as workers:
                yield measure("`tune`: K 1..50, 2 weightings, 5 folds", lambda: call(tune, url))
                yield measure(f"`predict_into`, {len(queries):,} rows", written, expected)
    tuned = json.loads(alone["`tune`: K 1..50, 2 weightings, 5 folds"][1])[0]
    print(f"\nThe tune took {tuned:,} rows, in as many whole partitions as the limit holds.")


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    """Each step runs once, so `repeats` plays no part."""
    if not (size := next((size for name, size in SIZES.items() if matching in name), None)):
        return
    began, url = time.perf_counter(), own_servers()
    name = f"{size.rows:,} x {WIDTH} ({size.rows * WIDTH * 4 / 1e6:,.0f} MB), {size.tenants:,} tenants"
    header = ["time", "speed-up", "cores busy", "client", "largest worker"]
    with psycopg.connect(url, autocommit=True) as connection:
        print_table([f"{name}, a limit of {size.memory_limit}", *header], steps(size, connection, url))
        connection.execute("SELECT knn.drop('large'); DROP TABLE large, large_queries, large_answers")
    print(f"The whole run took {duration(time.perf_counter() - began)}.")
