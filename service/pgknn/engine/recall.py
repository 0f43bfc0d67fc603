"""Measuring an HNSW index: its recall, the predictions that it changes, and its speed-up.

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

from pgknn.engine.cache import DatasetCache
from pgknn.engine.paths import PostgresPath, SearchPath
from pgknn.engine.routing import in_postgres, searcher_for
from pgknn.engine.session import CallOptions, Session, open_session
from pgknn.features.settings import DEFAULT_K
from pgknn.search.points import Floats
from pgknn.search.ties import TIE
from pgknn.store import indexes, rows
from pgknn.store.server import Connection, Server

EF_SEARCHES = (20, 28, 40, 56, 80, 112, 160, 224, 320, 450, 640, 1000)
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
    with open_session(DatasetCache(server, dataset), CallOptions({"algorithm": "brute"})) as whole:
        connection, info, size = whole.connection, whole.info, whole.counts.rows
        current = [each for each in indexes.records(connection, info) if each["current"]]
        record = next((each for each in current if each["id"] == trial), None)
        ids = list(indexes.drawn(connection, info, most=record["held_out"])) if record else []
        if record is None or not 0 < len(ids) < size:
            return {"rows": size, "accurate": False, "reason": "The dataset changed during its build."}
        held_out = rows.with_ids(connection, info, info.layout.features, ids)
        queries = held_out.take(np.random.default_rng(0).permutation(len(ids)))
        options = replace(
            whole.options, where={info.schema.id: {"!=": ids}}, advance=lambda _: check(connection)
        )
        found = _tune_ef_search(
            replace(whole, options=options), {**record, "rows": size - len(ids)}, queries, target
        )
    return {"rows": size, **found}


def _tune_ef_search(
    session: Session, trial: indexes.Record, queries: pa.Table, target: float
) -> dict[str, Any]:
    """The measurements at the least `ef_search` that meets the target. `session` leaves the queries out."""
    k = min(max(session.settings.k or DEFAULT_K, LEAST_K), MOST_K, trial["rows"])
    exact, scan = searcher_for(session, len(queries), voting=False), in_postgres(session, None, exact=True)
    kth_distances = exact.nearest(queries, k).distances[k - 1 :: k]
    allowed, widest = 1 - target, min(EF_SEARCHES[-1], trial["rows"])
    provable = _miss_bound(np.zeros(len(queries))) <= allowed
    for ef_search in [*(each for each in EF_SEARCHES if provable and 2 * k <= each < widest), widest]:
        indexed = replace(scan, exact=False, trial={**trial, "ef_search": ef_search, "k": k})
        misses = _misses(indexed, queries, k, kth_distances, give_up=allowed)
        # Where the queries are too few to prove the target, the widest search need only meet it.
        if accurate := bool((_miss_bound(misses) if provable else misses.mean()) <= allowed):
            break

    recall = float(1 - misses.mean())
    speed_up, reason = None, None
    if not accurate:
        reason = f"At the widest search its recall was {recall:.4f}, too little to promise {target:g}."
    elif session.counts.rows < LEAST_ROWS:
        reason = f"On {session.counts.rows:,} rows it is no faster than the exact scan."
    elif (speed_up := _speed_up(scan, indexed, queries, k)) < LEAST_SPEED_UP:
        reason = f"It is no faster than the exact scan, or too little to matter (speed-up {speed_up:.2f})."
    return {
        "k": k,
        "queries": len(misses),
        "ef_search": ef_search,
        "recall": recall,
        "changed": _changed_share(session, indexed, queries[: len(misses)]),
        "speed_up": speed_up,
        "accurate": accurate,
        "reason": reason,
    }


def _misses(path: SearchPath, queries: pa.Table, k: int, kth_distances: Floats, give_up: float) -> Floats:
    """The share of each query's rows that lie beyond its true k-th distance, so that ties are judged fairly.

    Stops early, with fewer values, once their mean is sure to exceed `give_up`.
    """
    misses = np.empty(0)
    while len(misses) < len(queries) and misses.sum() <= give_up * len(queries):
        block = slice(len(misses), len(misses) + QUERIES_AT_ONCE)
        found = path.nearest(queries[block], k).distances.reshape(-1, k)
        misses = np.append(misses, (found * (1 - TIE) > kth_distances[block, None]).mean(axis=1))
    return misses


def _miss_bound(misses: Floats) -> float:
    """An upper bound on the share that other queries miss. Even with no miss seen it is MARGIN / queries."""
    return float(misses.mean() + MARGIN * math.sqrt(misses.var() / len(misses) + len(misses) ** -2))


def _changed_share(session: Session, indexed: SearchPath, queries: pa.Table) -> float | None:
    """The share of predictions that differ on the index."""
    if not session.counts.labelled:
        return None
    exact, ks = searcher_for(session, len(queries), voting=True), [session.settings.k or DEFAULT_K]
    true, found = (
        np.concatenate([block.predictions() for block in searcher.vote(queries, ks)])
        for searcher in (exact, replace(exact, path=indexed))
    )
    if session.schema.task == "regression":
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
