"""Data on which a careless lower bound would lose a neighbour."""

from dataclasses import replace

import numpy as np
import pytest

from pgknn.search.distances import kernel_metric, kernel_points
from pgknn.search.sketcher import Sketcher
from tests.search.oracle import METRICS, check_every_path, metric_for, points_of

ROWS, QUERIES = 700, 5


def structured(rng, width):
    """Rows near a few dimensions, with columns that move in groups: wide ones get projected."""
    hidden = rng.normal(size=(ROWS + QUERIES, 4))
    return hidden[:, np.arange(width) % 4] + 0.01 * rng.normal(size=(ROWS + QUERIES, width))


def two_far_clusters(rng, values):
    return values + 1e7 * rng.integers(2, size=(len(values), 1))


def near_duplicates(rng, values):
    return values[rng.integers(9, size=len(values))] * (1 + 3e-7 * rng.normal(size=values.shape))


def outliers(rng, values):
    return np.where(rng.random(values.shape) < 0.3 / values.shape[1], 1e30, values)


def far_queries(rng, values):
    values[:QUERIES] *= np.array([1e2, 1e4, 1e6, 1e20, 1e35])[:, None]
    return values


def zero_rows(rng, values):
    values[::3] = 0
    return values


HARD_CASES = {
    "large offset": lambda rng, values: values + 1e6,
    "two far clusters": two_far_clusters,
    "near duplicates": near_duplicates,
    "outliers": outliers,
    "far queries": far_queries,
    "zero rows": zero_rows,
    "uneven columns": lambda rng, values: values * 10.0 ** rng.integers(-8, 9, values.shape[1]),
    "uneven rows": lambda rng, values: values * 10.0 ** rng.integers(-30, 30, (len(values), 1)),
    "noise": lambda rng, values: rng.normal(size=values.shape),
    "a grid": lambda rng, values: np.round(values) / 10,
}


@pytest.mark.parametrize("case", HARD_CASES)
@pytest.mark.parametrize(("name", "p"), [each for each in METRICS if each[0] != "hamming"])
@pytest.mark.slow
def test_no_neighbor_is_lost(name, p, case):
    rng = np.random.default_rng(len(case))
    for width, block in [(3, "numbers"), (8, "numbers"), (70, "vectors")]:
        everything = points_of(**{block: HARD_CASES[case](rng, structured(rng, width))})
        points, queries = everything[QUERIES:], everything[:QUERIES]
        check_every_path(points, metric_for(points, name, p), queries, 4)


@pytest.mark.parametrize(
    ("size", "factor"), [(1e99, 1), (1e99, 1e100), (1e-200, 1), (1e-99, 1e-99), (1e99, 1e-99)]
)
@pytest.mark.parametrize(("name", "p"), METRICS)
@pytest.mark.slow
def test_extreme_magnitudes_neither_overflow_nor_vanish(name, p, size, factor):
    rng = np.random.default_rng(1)
    for width in (2, 20):
        everything = points_of(structured(rng, width) * size)
        metric = replace(metric_for(everything, name, p), factors=np.full(width, float(factor)))
        check_every_path(everything[QUERIES:], metric, everything[:QUERIES], 3)


@pytest.mark.parametrize(
    ("name", "width"), [("euclidean", 70), ("euclidean", 500), ("cosine", 70), ("manhattan", 70)]
)
def test_wide_rows_with_structure_are_sketched_in_fewer_coordinates(name, width):
    everything = points_of(vectors=structured(np.random.default_rng(2), width))
    metric = metric_for(everything, name)
    prepared, points = kernel_metric(metric), np.arange(ROWS, dtype=np.int32)
    sketcher = Sketcher.fit(prepared, kernel_points(everything, prepared), points, project=True)
    assert sketcher.basis.shape[1] < width / 2
    check_every_path(everything[QUERIES:], metric, everything[:QUERIES], 4)
