"""What an index costs in neighbours and predictions, and what it gains in time.

The queries are rows that the index was built without. A row that is in the graph is too easy a query, even
when left out of its own answer: it was linked to wherever the search for it ends.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.answers import Poll, class_weights
from pgknn.engine.mirror import Mirror
from pgknn.engine.paths import Path, PostgresPath
from pgknn.engine.routes import path_for
from pgknn.engine.view import Request, View
from pgknn.features.settings import DEFAULT_K
from pgknn.predict.voting import vote
from pgknn.search.points import TIE, Floats
from pgknn.store import indexes, rows
from pgknn.store.server import Connection, Server

EFFORTS = (20, 28, 40, 56, 80, 112, 160, 224, 320, 450, 640, 1000)
LEAST_QUERIES, MOST_QUERIES = 1_000, 5_000
QUERIES_AT_ONCE = 64
LEAST_K, MOST_K = 10, 100
MARGIN = 3  # standard errors: other queries, on another graph, must meet the target too
TIMED_QUERIES, TIMED_SECONDS = 12, 0.5
LEAST_ROWS = 1_000  # with fewer, either search is nearly all overhead
LEAST_SPEED_UP = 1.2  # less is within the noise of timing


def queries_needed(size: int, target: float) -> int:
    """Enough to expect ten whole misses at the target, but no more than a tenth of the rows."""
    enough = max(LEAST_QUERIES, round(10 / max(1 - target, 10 / MOST_QUERIES)))
    return max(1, min(enough, size // 10))


def measure(
    server: Server, dataset: str, trial: int, target: float, check: Callable[[Connection], None]
) -> dict[str, Any]:
    """The measured columns of knn._indexes, from a trial index. `check` is called often, and may raise."""
    mirror = Mirror(server, dataset)
    with server.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
        state = mirror.catch_up(connection)
        entry, size = state.entry, mirror.census(connection, state).rows
        current = [each for each in indexes.records(connection, entry.description) if each["current"]]
        record = next((each for each in current if each["id"] == trial), None)
        ids = list(indexes.drawn(connection, entry.description, most=record["held_out"])) if record else []
        if record is None or not 0 < len(ids) < size:
            return {"rows": size, "accurate": False, "reason": "The dataset changed during its build."}
        held_out = rows.with_ids(connection, entry, entry.layout.features, ids)
        queries = held_out.take(np.random.default_rng(0).permutation(len(ids)))
        request = Request(
            {"algorithm": "brute"}, {entry.schema.id: {"!=": ids}}, advance=lambda _: check(connection)
        )
        view = View(mirror, state, request, connection)
        scan = PostgresPath(server, connection, entry.description, None, True, request.advance)
        found = _search_efforts(view, scan, {**record, "rows": size - len(ids)}, queries, target)
    return {"rows": size, **found}


def _search_efforts(
    view: View, scan: PostgresPath, trial: indexes.Record, queries: pa.Table, target: float
) -> dict[str, Any]:
    k = min(max(view.settings.k or DEFAULT_K, LEAST_K), MOST_K, trial["rows"])
    exact = path_for(view, len(queries))
    reach = exact.nearest(queries, k).distances[k - 1 :: k]
    allowed, widest = 1 - target, min(EFFORTS[-1], trial["rows"])
    provable = _most_missed(np.zeros(len(queries))) <= allowed
    for effort in [*(each for each in EFFORTS if provable and 2 * k <= each < widest), widest]:
        tried = {**scan.description, "trial": {**trial, "ef_search": effort, "k": k}}
        indexed = replace(scan, description=tried, exact=False)
        misses = _misses(indexed, queries, k, reach, give_up=allowed)
        # Where the queries are too few to prove the target, the widest search need only meet it.
        if accurate := bool((_most_missed(misses) if provable else misses.mean()) <= allowed):
            break

    recall = float(1 - misses.mean())
    speed_up, reason = None, None
    if not accurate:
        reason = f"At the widest search its recall was {recall:.4f}, too little to promise {target:g}."
    elif view.census.rows < LEAST_ROWS:
        reason = f"On {view.census.rows:,} rows it is no faster than the exact scan."
    elif (speed_up := _speed_up(scan, indexed, queries, k)) < LEAST_SPEED_UP:
        reason = f"It is no faster than the exact scan, or too little to matter (speed-up {speed_up:.2f})."
    return {
        "k": k,
        "queries": len(misses),
        "ef_search": effort,
        "recall": recall,
        "changed": _changed(view, exact, indexed, queries[: len(misses)]),
        "speed_up": speed_up,
        "accurate": accurate,
        "reason": reason,
    }


def _misses(path: Path, queries: pa.Table, k: int, reach: Floats, give_up: float) -> Floats:
    """The share of each query's rows that lie beyond its true k-th distance, so that ties are judged fairly.

    Stops early, with fewer values, once their mean is sure to exceed `give_up`.
    """
    misses = np.empty(0)
    while len(misses) < len(queries) and misses.sum() <= give_up * len(queries):
        block = slice(len(misses), len(misses) + QUERIES_AT_ONCE)
        found = path.nearest(queries[block], k).distances.reshape(-1, k)
        misses = np.append(misses, (found * (1 - TIE) > reach[block, None]).mean(axis=1))
    return misses


def _most_missed(misses: Floats) -> float:
    """An upper bound on the share that other queries miss. Even with no miss seen it is MARGIN / queries."""
    return float(misses.mean() + MARGIN * math.sqrt(misses.var() / len(misses) + len(misses) ** -2))


def _changed(view: View, exact: Path, indexed: Path, queries: pa.Table) -> float | None:
    """The share of predictions that differ."""
    if not view.census.labelled:
        return None
    k = view.settings.k or DEFAULT_K

    def predictions(path: Path) -> Any:
        voters, classes = path.voters(queries, k)
        votes = vote(voters, [k], view.settings, class_weights(view, classes))
        return Poll(slice(None), voters, classes, votes).predictions()

    true, found = predictions(exact), predictions(indexed)
    if view.schema.task == "regression":
        return float(np.mean(~np.isclose(true, found, rtol=TIE, atol=0, equal_nan=True)))
    return float(np.mean(true != found))


def _speed_up(scan: PostgresPath, indexed: PostgresPath, queries: pa.Table, k: int) -> float:
    """The paths take turns, and each query counts at its best, since the machine has other work."""

    def seconds(path: PostgresPath, query: pa.Table) -> float:
        start = time.perf_counter()
        replace(path, progress=lambda _: None).nearest(query, k)
        return time.perf_counter() - start

    totals = np.zeros(2)
    for done in range(TIMED_QUERIES):
        query = queries.slice(done % len(queries), 1)
        totals += np.min([[seconds(scan, query), seconds(indexed, query)] for _ in range(3)], axis=0)
        scan.progress(1)
        if done and totals.sum() > TIMED_SECONDS:
            break
    return float(totals[0] / totals[1])
