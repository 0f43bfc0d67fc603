"""Measuring an HNSW index: its recall, the predictions that it changes, and its speed-up.

The queries are rows that the index was built without. A row that is in the graph is too easy a query, even
when left out of its own answer: it was linked to wherever the search for it ends. An index that the
application made has every row, so it is searched more widely than its measurement asks for.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pgknn.engine.calls.routing import in_postgres, searcher_for
from pgknn.engine.calls.session import CallOptions, Session, open_session
from pgknn.engine.memory.cache import DatasetCache
from pgknn.engine.memory.paths import PostgresPath, SearchPath
from pgknn.features.settings import k_or_default
from pgknn.search.points import Floats
from pgknn.search.ties import TIE
from pgknn.store import indexes, rows
from pgknn.store.indexes import IndexRecord, Measurement, TrialIndex
from pgknn.store.server import Connection, Server

EF_SEARCHES = (20, 28, 40, 56, 80, 112, 160, 224, 320, 450, 640, 1000)
MIN_QUERIES, MAX_QUERIES = 1_000, 5_000
BLOCK_QUERIES = 64
MIN_K, MAX_K = 10, 100
STANDARD_ERRORS = 3  # of margin, since other queries, on another graph, must meet the target too
TIMED_QUERIES, TIMED_SECONDS = 12, 0.5
ADOPTED_MARGIN = 2  # times the ef_search
MIN_ROWS = 1_000  # with fewer, either search is nearly all overhead
MIN_SPEED_UP = 1.2  # less is within the noise of timing


def queries_needed(size: int, target_recall: float) -> int:
    """Enough to expect ten whole misses at the target, but no more than a tenth of the rows."""
    enough = max(MIN_QUERIES, round(10 / max(1 - target_recall, 10 / MAX_QUERIES)))
    return max(1, min(enough, size // 10))


def measure(server: Server, dataset: str, trial_id: int, check: Callable[[Connection], None]) -> Measurement:
    """Measure a trial index against its target recall. `check` is called often, and may raise."""
    with open_session(
        DatasetCache(server, dataset), CallOptions({"algorithm": "brute"}, fills_gaps=True)
    ) as whole:
        connection, info, size = whole.connection, whole.info, whole.counts.rows
        current = [
            each for each in indexes.records(connection, info) if each.is_current and not each.is_behind
        ]
        trial = next((each for each in current if each.id == trial_id), None)
        ids = indexes.held_out_ids(connection, info, trial) if trial else []
        if trial is None or not 0 < len(ids) < size:
            return Measurement(size, accurate=False, reason="The dataset changed during its build.")
        columns = [info.schema.by_name[name].measured for name in info.schema.query_columns]
        held_out = rows.with_ids(connection, info, columns, ids)
        queries = held_out.take(np.random.default_rng(0).permutation(len(ids)))
        options = replace(
            whole.options, where={info.schema.id: {"!=": ids}}, advance=lambda _: check(connection)
        )
        return _tune_ef_search(replace(whole, options=options), trial, queries, size)


def _tune_ef_search(session: Session, trial: IndexRecord, queries: pa.Table, size: int) -> Measurement:
    """Measure at the least `ef_search` that meets the target. `session` leaves the queries out."""
    target, indexed_rows = trial.target_recall, size - len(queries)
    k = min(max(k_or_default(session.settings), MIN_K), MAX_K, indexed_rows)
    exact, scan = searcher_for(session, len(queries), voting=False), in_postgres(session, None, exact=True)
    true = exact.nearest(queries, k)  # fewer than k in a small partition
    kth_distances = np.append(0, true.distances)[np.cumsum(true.sizes)]
    in_any_partition = replace(scan.info, settings=replace(scan.info.settings, algorithm="hnsw"))

    def on_index(ef_search: int) -> PostgresPath:
        index = TrialIndex(trial.id, indexed_rows, k, ef_search)
        return replace(scan, info=in_any_partition, exact=False, trial=index)

    max_miss_rate, max_ef_search = 1 - target, min(EF_SEARCHES[-1], indexed_rows)
    is_provable = _miss_rate_bound(np.zeros(len(queries))) <= max_miss_rate
    narrower = [each for each in EF_SEARCHES if is_provable and 2 * k <= each < max_ef_search]
    for ef_search in [*narrower, max_ef_search]:
        misses = _miss_rates(on_index(ef_search), queries, k, kth_distances, max_miss_rate)
        # Where the queries are too few to prove the target, the widest search need only meet it.
        if accurate := bool((_miss_rate_bound(misses) if is_provable else misses.mean()) <= max_miss_rate):
            break

    if trial.is_adopted:
        ef_search = min(ADOPTED_MARGIN * ef_search, max_ef_search)
    indexed, recall = on_index(ef_search), float(1 - misses.mean())
    speed_up, reason = None, None
    if not accurate:
        reason = f"At the widest search its recall was {recall:.4f}, too little to promise {target:g}."
    elif session.counts.rows < MIN_ROWS:
        reason = f"On {session.counts.rows:,} rows it is no faster than the exact scan."
    elif (speed_up := _speed_up(scan, replace(indexed, info=scan.info), queries, k)) < MIN_SPEED_UP:
        reason = f"It is no faster than the exact scan, or too little to matter (speed-up {speed_up:.2f})."
    return Measurement(
        rows=size,
        accurate=accurate,
        reason=reason,
        k=k,
        queries=len(misses),
        ef_search=ef_search,
        recall=recall,
        changed=_changed_share(session, indexed, queries[: len(misses)]),
        speed_up=speed_up,
    )


def _miss_rates(
    path: SearchPath, queries: pa.Table, k: int, kth_distances: Floats, max_miss_rate: float
) -> Floats:
    """The share of each query's rows that lie beyond its true k-th distance, so that ties are judged fairly.

    Stops early, with fewer values, once their mean is sure to exceed `max_miss_rate`.
    """
    misses = np.empty(0)
    while len(misses) < len(queries) and misses.sum() <= max_miss_rate * len(queries):
        block = slice(len(misses), len(misses) + BLOCK_QUERIES)
        found = path.nearest(queries[block], k)
        query = np.repeat(np.arange(len(found.sizes)), found.sizes)
        beyond = found.distances * (1 - TIE) > kth_distances[block][query]
        misses = np.append(misses, np.bincount(query, beyond, len(found.sizes)) / np.maximum(found.sizes, 1))
    return misses


def _miss_rate_bound(misses: Floats) -> float:
    """An upper confidence bound on the miss rate. With no miss seen it is 3 / queries: the rule of three."""
    return float(misses.mean() + STANDARD_ERRORS * math.sqrt(misses.var() / len(misses) + len(misses) ** -2))


def _changed_share(session: Session, indexed: SearchPath, queries: pa.Table) -> float | None:
    """The share of predictions that differ on the index."""
    if not session.counts.labelled:
        return None
    exact, ks = searcher_for(session, len(queries), voting=True), [k_or_default(session.settings)]
    true, found = (
        np.concatenate([block.predictions() for block in searcher.vote(queries, ks)])
        for searcher in (exact, replace(exact, path=indexed))
    )
    if session.schema.task == "regression":
        return float(np.mean(~np.isclose(true, found, rtol=TIE, atol=0, equal_nan=True)))
    return float(np.mean(true != found))


def _speed_up(scan: PostgresPath, indexed: PostgresPath, queries: pa.Table, k: int) -> float:
    """The paths alternate, and each query counts at its best time, since the machine has other work."""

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
