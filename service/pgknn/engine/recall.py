"""What an index costs in neighbours and predictions, and what it gains in time."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.answers import Poll, class_weights
from pgknn.engine.paths import Path, PostgresPath
from pgknn.engine.view import View
from pgknn.model.settings import DEFAULT_K
from pgknn.model.voting import vote
from pgknn.search.points import TIE, Floats
from pgknn.store import indexes, rows
from pgknn.store.server import Server

EFFORTS = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 450, 640, 1000)
QUERIES = 1_000
QUERIES_AT_ONCE = 64
LEAST_K, MOST_K = 10, 100
LEAST_SPEED_UP = 1.2  # less is within the noise of timing

STORED_ADVANTAGE = 2.0
"""A stored row is linked to its own neighbours, so even when left out it misses fewer than a new query does.

Its misses count this many times over, after two standard errors are added for the size of the sample.
"""


def sample_rows(view: View, count: int) -> pa.Table:
    """The id and features of rows chosen at random."""
    ids = indexes.random_ids(view.connection, view.entry.description, count)
    columns = {name: view.schema.by_name[name] for name in (view.schema.id, *view.schema.features)}
    table = rows.with_ids(view.connection, view.entry, list(columns.values()), ids)
    return table.take(np.random.default_rng(0).permutation(len(table))).combine_chunks()


def measure(server: Server, view: View, record: indexes.Record, target: float) -> dict[str, Any]:
    """The measured columns of knn._indexes. `view` searches exactly."""
    size, queries = view.census.rows, sample_rows(view, QUERIES)
    if size < 2:
        return {"rows": size, "accurate": False, "reason": "The dataset had too few rows to measure it on."}
    k = min(max(view.settings.k or DEFAULT_K, LEAST_K), MOST_K, size - 1)
    ids = queries[view.schema.id].combine_chunks()
    exact = view.path(len(queries))
    trial = _Trial(queries, ids, k, exact.nearest(queries, k, ids).distances[k - 1 :: k])

    scan = PostgresPath(server, view.connection, view.entry.description, None, True, view.request.advance)
    for effort in (each for each in EFFORTS if each >= k):
        tried = {**record, "ef_search": effort, "k": k, "rows": size}
        indexed = replace(scan, description={**scan.description, "trial": tried}, exact=False)
        allowed = (1 - target) / STORED_ADVANTAGE
        misses = trial.misses(indexed, give_up=allowed)
        if accurate := misses.mean() + 2 * misses.std() / math.sqrt(len(misses)) <= allowed:
            break

    recall = float(1 - misses.mean())
    speed_up = _seconds_a_query(scan, queries, k) / _seconds_a_query(indexed, queries, k)
    reason = None
    if not accurate:
        reason = (
            f"At the widest search its recall on stored rows was {recall:.4f}, "
            f"too little to promise {target:g} on new queries."
        )
    elif speed_up < LEAST_SPEED_UP:
        reason = f"It is no faster than the exact scan (speed-up {speed_up:.2f})."
    return {
        "rows": size,
        "k": k,
        "queries": len(misses),
        "ef_search": effort,
        "recall": recall,
        "changed": _changed(view, exact, indexed, queries[: len(misses)], ids[: len(misses)]),
        "speed_up": speed_up,
        "accurate": bool(accurate),
        "reason": reason,
    }


@dataclass(frozen=True)
class _Trial:
    queries: pa.Table
    ids: pa.Array
    k: int
    reach: Floats  # each query's true k-th distance

    def misses(self, path: Path, give_up: float) -> Floats:
        """The share of each query's rows that lie beyond its true reach, so that ties are judged fairly.

        Stops early, with fewer values, once their mean is sure to exceed `give_up`.
        """
        misses = np.empty(0)
        while len(misses) < len(self.ids) and misses.sum() <= give_up * len(self.ids):
            block = slice(len(misses), len(misses) + QUERIES_AT_ONCE)
            found = path.nearest(self.queries[block], self.k, self.ids[block]).distances.reshape(-1, self.k)
            misses = np.append(misses, (found * (1 - TIE) > self.reach[block, None]).mean(axis=1))
        return misses


def _changed(view: View, exact: Path, indexed: Path, queries: pa.Table, ids: pa.Array) -> float | None:
    """The share of predictions that differ."""
    k = min(view.settings.k or DEFAULT_K, view.census.labelled - 1)
    if k < 1:
        return None

    def predictions(path: Path) -> Any:
        voters, classes = path.voters(queries, k, ids)
        votes = vote(voters, [k], view.settings, class_weights(view, classes))
        return Poll(slice(None), voters, classes, votes).predictions()

    same: Callable[[Any, Any], Any] = np.equal
    if view.schema.task == "regression":
        same = lambda a, b: np.isclose(a, b, rtol=TIE, atol=0)  # noqa: E731
    return float(1 - same(predictions(exact), predictions(indexed)).mean())


def _seconds_a_query(path: PostgresPath, queries: pa.Table, k: int) -> float:
    """The mean over up to a second of single queries, without the slowest, which met a cold cache."""
    seconds: list[float] = []
    unwatched = replace(path, progress=lambda _: None)
    for place in range(min(len(queries), 50)):
        start = time.perf_counter()
        unwatched.nearest(queries[place : place + 1], k)
        seconds.append(time.perf_counter() - start)
        path.progress(1)
        if len(seconds) >= 3 and sum(seconds) > 1:
            break
    return (sum(seconds) - max(seconds)) / (len(seconds) - 1)
