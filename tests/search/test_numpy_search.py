"""The search that needs no compiler gives the kernels' bits, on values that are hard to approximate."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from pgknn.search import numpy_search
from pgknn.search.index import Index
from pgknn.search.planner import jit_policy
from tests.search.oracle import METRICS, flattened, metric_for, points_of, random_points


def altered(points, rng, trait):
    numbers, vectors = points.numbers.copy(), points.vectors.copy()
    some = rng.random(len(points)) < 0.3
    if trait == "far clusters":
        numbers[some] += 1e9
    elif trait == "chains":
        numbers = numbers.round() * (1 + 4e-10 * rng.integers(9, size=numbers.shape))
    elif trait == "zeros":
        numbers[some], vectors[some] = 0, 0
    elif trait != "plain":
        numbers, vectors = numbers * trait, vectors * 0
    return replace(points, numbers=numbers, vectors=vectors)


@pytest.mark.parametrize(("name", "p"), METRICS)
@pytest.mark.parametrize("trait", ["plain", "far clusters", "chains", "zeros", 1e-22, 1e-170, 1e19, 1e150])
@pytest.mark.slow
def test_numpy_and_the_kernels_agree_to_the_bit(monkeypatch, name, p, trait):
    for constant, value in {"TILE": 4096, "SLAB_POINTS": 16, "MAX_PAIRS": 2048, "MAX_EXACT_TERMS": 0}.items():
        monkeypatch.setattr(numpy_search, constant, value)
    rng = np.random.default_rng(list(repr((name, p, trait)).encode()))
    for levels in (None, 2, 4):
        shape = int(rng.choice([1, 3, 18])), int(rng.choice([0, 2])), int(rng.choice([0, 2]))
        points, queries = (altered(random_points(rng, rows, shape, levels), rng, trait) for rows in (400, 24))
        metric, classes, k = metric_for(points, name, p, rng), bool(rng.integers(2)), rng.choice([1, 5, 40])
        targets = rng.integers(3, size=400) if classes else rng.normal(size=400)
        deleted = rng.choice(400, rng.choice([0, 150]))
        leave_out = rng.integers(-1, 400, 24) if rng.integers(2) else None
        options, found = {"leave_out": leave_out, "mergeable": bool(rng.integers(2))}, []
        for budget, tree_cost in ((0, 0), (math.inf, math.inf), (math.inf, -math.inf)):
            monkeypatch.setattr(numpy_search, "TREE_COST", tree_cost)
            monkeypatch.setattr(jit_policy, "budget", budget)
            index = Index(points, metric, targets=targets, classes=classes).without(deleted)
            ranking = index.nearest(queries, k, **options)
            within = index.within(queries, ranking.distances[k - 1], mergeable=options["mergeable"])
            found.append(flattened(ranking, index.voters(queries, k, **options)) + flattened(within, None))
        for right, scanned, by_tree in zip(*found, strict=True):
            np.testing.assert_array_equal(scanned, right)
            np.testing.assert_array_equal(by_tree, right)


def test_memory_stays_bounded_when_float32_rules_nothing_out(monkeypatch, two_threads):
    monkeypatch.setattr(jit_policy, "budget", math.inf)
    rng = np.random.default_rng(0)
    points = points_of(rng.normal(size=(20_000, 3)) + 1e5 * rng.integers(2, size=(20_000, 1)))
    tracemalloc.start()
    try:
        found = Index(points, metric_for(points)).nearest(points[:1000], 1)
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()
    assert found.rows.tolist() == list(range(1000))
