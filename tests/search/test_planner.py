"""What is built for which rows and queries. None of it changes an answer."""

import numpy as np
import pytest

from pgknn.search.candidates import SearchRequest
from pgknn.search.distances import kernel_points
from pgknn.search.planner import Planner
from pgknn.search.results import join_rankings
from pgknn.search.trees import FLAT, KD_TREE
from tests.search.oracle import metric_for, points_of, random_points

pytestmark = pytest.mark.usefixtures("two_threads")


def planner_for(points, algorithm="auto", name="euclidean", p=2):
    return Planner(points, metric_for(points, name, p), None, algorithm)


def nearest(planner, queries, k, leave_out=None):
    left_out = np.full(len(queries), -1) if leave_out is None else leave_out
    _, groups = planner.rows_and_groups()
    request = SearchRequest(kernel_points(queries, planner.metric), left_out, k, np.inf, groups, False)
    return join_rankings(planner.search(request, None), len(queries))


def test_a_few_queries_build_nothing_and_many_small_calls_get_a_tree():
    points = random_points(np.random.default_rng(1), 20_000, (4, 0, 0))
    planner = planner_for(points)
    nearest(planner, points[:2], 3)
    assert planner.sketch_index_for(0).tree.leaves.size == 0
    for row in range(400):
        assert nearest(planner, points[row : row + 1], 3).rows[0] == row
    assert planner.sketch_index_for(0).tree.kind == KD_TREE


@pytest.mark.parametrize(("dimensions", "kind"), [(3, KD_TREE), (16, FLAT)])
def test_a_close_choice_of_tree_goes_by_intrinsic_dimension_not_width(dimensions, kind):
    rng = np.random.default_rng(2)
    points = points_of(
        rng.normal(size=(100_000, dimensions)) @ np.linalg.qr(rng.normal(size=(16, 16)))[0][:dimensions]
    )
    assert planner_for(points).sketch_index_for(500).tree.kind == kind


@pytest.mark.parametrize(
    ("name", "p", "levels", "used"),
    [
        ("euclidean", 2, None, True),
        ("manhattan", 2, None, True),
        ("cosine", 2, None, True),
        ("minkowski", 3, None, False),  # its sketches are compared in another norm
        ("chebyshev", 2, 6, False),  # dozens of rows tie
    ],
)
def test_shortlists_are_used_for_as_long_as_they_pass_reranking(name, p, levels, used):
    points = random_points(np.random.default_rng(9), 3000, (5, 0, 0), levels)
    planner = planner_for(points, "kd_tree", name, p)
    nearest(planner, points[:300], 10, leave_out=np.arange(300))
    assert planner.sketch_index_for(0).shortlists_pay == used


def test_a_category_of_many_values_does_not_take_every_split():
    rng = np.random.default_rng(8)
    points = points_of(rng.normal(size=(64_000, 1)), None, rng.integers(50_000, size=(64_000, 1)))
    leaves = planner_for(points, "kd_tree").sketch_index_for(1).tree.points.reshape(-1, 32)
    for column in (points.numbers[:, 0], points.codes[:, 0]):
        assert np.median(np.ptp(column[leaves], axis=1)) < 0.1 * np.ptp(column)
    assert np.median(np.ptp(points.numbers[leaves, 0], axis=1)) < 0.2
