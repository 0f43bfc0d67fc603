"""Exact search through `ds.neighbors` and `ds.predict`, beside every peer that offers the metric."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd
from pykdtree.kdtree import KDTree as PyKDTree
from scipy.spatial import KDTree
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import pgknn
from benchmarks import data
from benchmarks.timing import Call, duration, fastest, fresh, median_seconds, print_table, side_by_side, timed

K = 10
TREE_WIDTH = 16  # the peers' trees lose to their brute force beyond this
MAX_FAST_SCAN_WIDTH = 128
MAX_SKLEARN_WORK = 5e10  # rows x queries x width, past which scikit-learn's brute force only adds to the wait


@dataclass(frozen=True)
class Workload:
    rows: Any
    labels: np.ndarray
    queries: Any
    metric: str = "euclidean"
    k: int = K


def workloads(folder: Path) -> dict[str, Callable[[], Workload]]:
    def fashion(queries: int, metric: str) -> Workload:
        return Workload(*data.fashion(folder, "train"), data.fashion(folder, "t10k")[0][:queries], metric)

    def drawn(draw: Callable[..., Any], rows: int, width: int, queries: int, **options: Any) -> Workload:
        return Workload(*draw(rows, width, 0), draw(queries, width, 1)[0], **options)

    noise, embeddings = partial(drawn, data.noise), partial(drawn, data.embeddings, metric="cosine")
    return {
        "Fashion-MNIST 60,000 x 784, 10,000 queries": partial(fashion, 10_000, "euclidean"),
        "Fashion-MNIST, 400 queries, manhattan": partial(fashion, 400, "manhattan"),
        "banking77 10,003 x 384, 3,080 queries, cosine": lambda: Workload(
            *data.banking(folder, "train"), data.banking(folder, "test")[0], "cosine"
        ),
        "embeddings 100,000 x 768, 1,000 queries, cosine": partial(embeddings, 100_000, 768, 1_000),
        "embeddings 100,000 x 768, 1,000 queries, cosine, k = 200": partial(
            embeddings, 100_000, 768, 1_000, k=200
        ),
        "embeddings 50,000 x 1,536, 1,000 queries, cosine": partial(embeddings, 50_000, 1_536, 1_000),
        "embeddings 50,000 x 1,536, 1,000 queries, cosine, k = 200": partial(
            embeddings, 50_000, 1_536, 1_000, k=200
        ),
        "bits 100,000 x 256, 1,000 queries, hamming": partial(
            drawn, data.bits, 100_000, 256, 1_000, metric="hamming"
        ),
        "noise 100,000 x 128, 5,000 queries": partial(noise, 100_000, 128, 5_000),
        "noise 200,000 x 32, 3,000 queries": partial(noise, 200_000, 32, 3_000),
        "noise 200,000 x 32, 1,000 queries, k = 1,000": partial(noise, 200_000, 32, 1_000, k=1_000),
        "noise 1,000,000 x 3, 200,000 queries": partial(noise, 1_000_000, 3, 200_000),
        "noise 500,000 x 8, 50,000 queries": partial(noise, 500_000, 8, 50_000),
        "adult 32,561 mixed rows, 16,281 queries": lambda: Workload(
            *data.adult(folder, "train"), data.adult(folder, "test")[0]
        ),
    }


def as_arrays(work: Workload) -> tuple[np.ndarray, np.ndarray]:
    """The space that pgknn searches, as the peers need it. Making it is not timed."""
    if isinstance(work.rows, pd.DataFrame):
        return one_hot(work.rows, work.queries)
    if work.metric == "cosine":
        rows, queries = (
            each / np.linalg.norm(each, axis=1, keepdims=True) for each in (work.rows, work.queries)
        )
        return rows, queries
    return work.rows, work.queries


def one_hot(rows: pd.DataFrame, queries: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(sparse_output=False),
    )
    encoder.set_params(transformer_weights={"remainder": 0.5**0.5}).fit(rows)
    return encoder.transform(rows).astype(np.float32), encoder.transform(queries).astype(np.float32)


def peers(work: Workload) -> dict[str, Call]:
    """Built searches that return distances. Cosine is euclidean on unit rows, which every peer does best."""
    rows, queries = as_arrays(work)
    k = work.k
    if work.metric == "hamming":
        binary, packed = faiss.IndexBinaryFlat(rows.shape[1]), np.packbits(queries > 0, axis=1)
        binary.add(np.packbits(rows > 0, axis=1))
        return {"faiss": lambda: binary.search(packed, k)[0]}
    p = 1 if work.metric == "manhattan" else 2
    flat = faiss.IndexFlat(rows.shape[1], faiss.METRIC_L1 if p == 1 else faiss.METRIC_L2)
    flat.add(rows)
    estimators = {"scikit-learn": NearestNeighbors}
    if find_spec("sklearnex"):
        from sklearnex.neighbors import NearestNeighbors as IntelNeighbors

        estimators["scikit-learn-intelex"] = IntelNeighbors
    if len(queries) * rows.size > MAX_SKLEARN_WORK and rows.shape[1] > TREE_WIDTH:
        del estimators["scikit-learn"]
    found: dict[str, Call] = {
        name: partial(
            lambda model: model.kneighbors(queries)[0], estimator(n_neighbors=k, p=p, n_jobs=-1).fit(rows)
        )
        for name, estimator in estimators.items()
    }
    if rows.shape[1] > TREE_WIDTH:
        if p == 2 and k == K and rows.shape[1] <= MAX_FAST_SCAN_WIDTH:
            found |= fast_scan(flat, rows, queries, k)
        if p == 2 and rows.shape[1] > MAX_FAST_SCAN_WIDTH:
            found["numpy"] = partial(by_products, rows, (rows * rows).sum(axis=1), queries, k)
        return found | {"faiss": lambda: np.maximum(flat.search(queries, k)[0], 0) ** (1 / p)}
    scipy_tree, py_tree = KDTree(rows), PyKDTree(rows)
    return found | {
        "SciPy": lambda: scipy_tree.query(queries, k, workers=-1)[0],
        "pykdtree": lambda: py_tree.query(queries, k)[0],
    }


def by_products(rows: np.ndarray, squares: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """A matrix product and a partition for each block of queries, on every core."""

    def search(block: np.ndarray) -> np.ndarray:
        scores = -2 * block @ rows.T
        scores += squares
        nearest = np.take_along_axis(scores, np.argpartition(scores, k)[:, :k], axis=1)
        return np.sort(nearest + (block * block).sum(axis=1, keepdims=True)).clip(0) ** 0.5

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(search, np.array_split(queries, -(-len(queries) // 250)))))


def fast_scan(flat: faiss.IndexFlat, rows: np.ndarray, queries: np.ndarray, k: int) -> dict[str, Call]:
    """faiss's 4-bit scan, re-ranking just enough rows to find the true neighbours, if any number does.

    It promises nothing, so that number is chosen with the answers in hand.
    """
    index = faiss.index_factory(rows.shape[1], f"PQ{rows.shape[1]}x4fs,RFlat")
    index.train(rows[:4_000])
    index.add(rows)
    right = flat.search(queries, k)[0]
    for index.k_factor in (4, 8, 16, 32):
        if np.allclose(index.search(queries, k)[0], right, rtol=1e-4, atol=1e-4):
            return {"faiss fast scan": lambda: index.search(queries, k)[0] ** 0.5}
    return {}


def measure(db: pgknn.Database, name: str, work: Workload, repeats: int) -> list[str]:
    ds = fresh(db, "search", work.rows, target=work.labels, metric=work.metric, k=work.k)
    cold, (ours, _) = timed(lambda: ds.neighbors(work.queries))
    searches = peers(work)
    best, times, theirs = fastest(searches)
    # The peers' float32 shortcut errs on squared distances, in proportion to the rows' squared length.
    ours = np.sqrt(2 * ours) if work.metric == "cosine" else ours
    if not np.allclose(ours**2, theirs.astype(np.float64) ** 2, rtol=1e-3, atol=2e-4):
        raise AssertionError(f"{name}: pgknn and {best} disagree")
    mine, peer, ratio = side_by_side(lambda: ds.neighbors(work.queries), searches[best], repeats)
    ds.predict(work.queries)
    predicting = median_seconds(lambda: ds.predict(work.queries), repeats)
    others = ", ".join(f"{other} {duration(seconds)}" for other, seconds in times.items() if other != best)
    timings = map(duration, (mine, predicting, cold))
    return [name, f"**{ratio:.1f}x**", *timings, f"{best} {duration(peer)}", others]


def single_rows(db: pgknn.Database, repeats: int) -> Iterator[list[str]]:
    rows, labels = data.noise(20_000, 8, 0)
    queries = data.noise(1_000, 8, 1)[0]
    model = KNeighborsClassifier(K).fit(rows, labels)
    settings = {"target": labels, "k": K, "ties": "first", "scaling": "none"}
    forms = {
        "an array": (fresh(db, "search", rows, **settings), list(queries)),
        "a dict": (
            fresh(db, "columns", data.as_columns(rows), **settings),
            data.as_columns(queries).to_dict("records"),
        ),
    }

    def theirs() -> list[int]:
        return [model.predict(query[None])[0] for query in queries]

    for form, (ds, asked) in forms.items():
        ours = partial(lambda ds, asked: [ds.predict(query)[0] for query in asked], ds, asked)
        if ours() != theirs():
            raise AssertionError("pgknn and scikit-learn disagree on single rows")
        mine, peer, ratio = side_by_side(ours, theirs, repeats)
        yield [
            f"20,000 x 8, as {form}",
            f"**{ratio:.1f}x**",
            duration(mine / len(asked)),
            duration(peer / len(asked)),
        ]


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    chosen = {name: load for name, load in workloads(folder).items() if matching in name}
    print_table(
        [
            "search, k = 10 unless given",
            "ratio",
            "`neighbors`",
            "`predict`",
            "first call",
            "fastest peer",
            "other peers",
        ],
        (measure(db, name, load(), repeats) for name, load in chosen.items()),
    )
    if matching in "one row":
        print_table(
            ["one row, freshness check included", "ratio", "`predict`", "scikit-learn"],
            single_rows(db, repeats),
        )
