"""Sketches of int8 and of bits, and selection against an estimated cutoff."""

from dataclasses import replace

import numpy as np
import pytest

from pgknn.search import sketcher
from pgknn.search.index import Index
from pgknn.search.packed_bounds import HAS_INT8
from pgknn.search.planner import Planner
from pgknn.search.sketch_index import scattered
from pgknn.search.sketches import BITS, INT8, INT16, Int8Tolerance, int8_allowance
from tests.search.oracle import check, check_every_path, metric_for, points_of
from tests.search.test_sketches import HARD_CASES

QUERIES = 11  # tiles of every size

needs_int8 = pytest.mark.skipif(not HAS_INT8, reason="this CPU multiplies bytes no faster than int16")


def packing_of(points, metric):
    return Planner(points, metric, None, "auto").sketch_index_for(10**7).sketcher.layout.packing


def same_signs(rng, values):
    """Rows that are nearly parallel or opposite, whose sums are the largest that there can be."""
    return (np.sign(values[0]) + 1e-3 * values) * rng.choice([-1, 1], (len(values), 1))


def one_spike(rng, values):
    values[np.arange(len(values)), rng.integers(3, size=len(values))] += 300
    return values


def within_rounding(rng, values):
    """Clusters about as wide as the error of int8."""
    return values[rng.integers(5, size=len(values))] + 0.01 * values


INT8_CASES = HARD_CASES | {
    "same signs": same_signs,
    "one spike": one_spike,
    "within rounding": within_rounding,
    "heavy tails": lambda rng, values: rng.standard_cauchy(values.shape),
}


@needs_int8
@pytest.mark.parametrize("case", INT8_CASES)
@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_int8_loses_no_neighbor_however_badly_it_suits(monkeypatch, name, case):
    rng = np.random.default_rng(len(case))
    monkeypatch.setattr(sketcher, "MIN_INT8_POINTS", 0)
    for width, n_codes, share, cosine in [(17, 0, 0.05, 1.0), (50, 1, 1e-3, 0.6), (203, 0, 0.006, 0.0)]:
        tolerance = Int8Tolerance(share, cosine)
        monkeypatch.setattr(sketcher, "int8_tolerance", lambda *_, chosen=tolerance: chosen)
        values = INT8_CASES[case](rng, rng.normal(size=(250, width)))
        everything = points_of(vectors=values, codes=rng.integers(2, size=(250, n_codes)))
        points, metric = everything[QUERIES:], metric_for(everything, name)
        assert packing_of(points, metric) == INT8
        check_every_path(points, metric, everything[:QUERIES], 4)


def int8_bound(tolerance, x, q, u, v):
    """On the squared distance from x to q, once rounding has added u and v."""
    allowances = sum(int8_allowance(tolerance, a @ a, (a + e) @ (a + e), e @ e) for a, e in [(x, u), (q, v)])
    return (((x + u - q - v) ** 2).sum() - allowances) / tolerance.squared_gain


@pytest.mark.parametrize("cosine", [0.0, 0.15, 0.7, 0.99])
def test_the_int8_allowance_just_covers_the_worst_rounding(cosine):
    x, q = np.array([1.0, 0.0]), np.array([cosine, (1 - cosine**2) ** 0.5])
    u, v = -0.01 * (q - cosine * x), -0.01 * (x - cosine * q)
    squared = 2 - 2 * cosine
    assert squared * (1 - 1e-3) < int8_bound(Int8Tolerance(0.01, cosine), x, q, u, v) <= squared


def test_any_int8_tolerance_gives_a_lower_bound():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        x, q, u, v = rng.normal(size=(4, 2)) * 10 ** rng.uniform(-2, 0, (4, 1))
        tolerance = Int8Tolerance(10 ** rng.uniform(-3, 0), rng.random())
        assert int8_bound(tolerance, x, q, u, v) <= (x - q) @ (x - q)


@needs_int8
@pytest.mark.parametrize(("case", "packing"), [("noise", INT8), ("two far clusters", INT16)])
def test_int8_is_chosen_where_it_tells_rows_apart(case, packing):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(9000, 32))
    points = points_of(values if case == "noise" else values + 1e3 * rng.integers(2, size=(9000, 1)))
    assert packing_of(points, metric_for(points)) == packing


@pytest.mark.parametrize("density", [0.5, 0.02])
@pytest.mark.parametrize(
    ("name", "block", "width"),
    [
        ("hamming", "vectors", 1100),
        ("hamming", "numbers", 18),
        ("hamming", "codes", 64),
        ("euclidean", "codes", 45),
        ("manhattan", "codes", 33),
    ],
)
def test_flags_are_searched_as_bits_whatever_else_turns_up(name, block, width, density):
    rng = np.random.default_rng(width)
    values = 3.0 * (rng.random((600, width)) < density) + 2
    values[[1, 2, 300], : width // 2] = 7
    values[3], values[301] = 5, 2  # every bit differs
    everything = points_of(**{block: values})
    points, metric = everything[QUERIES:], metric_for(everything, name)
    weights = np.where(np.arange(width) == 5, 0, rng.choice([0.3, 0.31], width))
    metric = replace(metric, **{"penalties" if block == "codes" else "factors": weights})
    assert packing_of(points, metric) == BITS
    given = {"targets": rng.normal(5, size=len(points)), "leave_out": rng.integers(-1, 500, QUERIES)}
    check_every_path(points, metric, everything[:QUERIES], 6, deleted=np.arange(0, 500, 7), **given)


def test_columns_of_many_values_are_not_cut_down_to_bits():
    points = points_of(codes=np.random.default_rng(2).integers(5, size=(600, 40)))
    assert packing_of(points, metric_for(points, "hamming")) != BITS


@pytest.mark.parametrize("k", [10, 300, 3000])
@pytest.mark.parametrize("neighbors", ["anywhere", "met first", "met last", "all tied"])
def test_an_estimated_cutoff_loses_no_neighbor(neighbors, k):
    rng = np.random.default_rng(k)
    values = rng.normal(size=(9000, 24))
    if neighbors == "all tied":
        values = np.sign(values)
    elif neighbors != "anywhere":
        by_length = np.linalg.norm(values, axis=1).argsort()
        values[scattered(9000)] = values[by_length if neighbors == "met first" else by_length[::-1]]
    points, queries = points_of(values), points_of(rng.normal(size=(3, 24)) * [[0], [0.1], [1]])
    index = Index(points, metric_for(points), algorithm="brute")
    index.nearest(points[:200], 1)  # enough to have sketches built
    check(index, points, metric_for(points), queries, k)
