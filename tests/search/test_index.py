import numpy as np
import pytest

from pgknn.search.distances import distances_between, kernel_metric, kernel_points
from pgknn.search.index import Index
from pgknn.search.planner import jit_policy
from tests.search.oracle import (
    ALGORITHMS,
    METRICS,
    check_every_path,
    distances_from,
    metric_for,
    points_of,
    random_points,
    ranked_with_ties,
)

SHAPES = [(3, 0, 0), (0, 5, 0), (0, 0, 4), (2, 3, 2), (18, 40, 1)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("name", "p"), METRICS)
def test_answers_match_the_oracle(name, p, shape):
    rng = np.random.default_rng([*shape, len(name)])
    for levels, classes, k, rows in [
        (None, True, 5, 1100),
        (2, True, 7, 200),
        (3, False, 999, 40),
        (3, False, 1, 0),
    ]:
        points, queries = random_points(rng, rows, shape, levels), random_points(rng, 6, shape, levels)
        metric = metric_for(points, name, p, rng)
        targets = rng.integers(4, size=rows).astype(float) if classes else rng.lognormal(0, 4, rows)
        deleted = rng.permutation(rows)[: rows // 5]
        leave_out = rng.integers(-1, rows, 6)
        check_every_path(
            points, metric, queries, k, targets=targets, classes=classes, leave_out=leave_out, deleted=deleted
        )


def line(values):
    return points_of(np.array(values, dtype=float)[:, None])


def rows_of(ranking):
    return [
        ranking.rows[start:stop].tolist() for start, stop in zip(ranking.starts, ranking.stops, strict=True)
    ]


@pytest.mark.parametrize("k", [1, 33, 300, 1500])
@pytest.mark.slow
def test_many_queries_keep_their_order_through_packets_and_threads(k):
    rng = np.random.default_rng(k)
    points, queries = (
        random_points(rng, 1500, (6, 0, 1), 3),
        random_points(rng, 150 if k < 99 else 70, (6, 0, 1), 3),
    )
    given = {"targets": rng.normal(5, size=1500), "leave_out": rng.integers(-1, 1500, len(queries))}
    check_every_path(points, metric_for(points), queries, k, **given)


@pytest.mark.parametrize(("name", "p"), METRICS)
def test_within_lists_rows_inside_the_radius_or_tied_with_it(monkeypatch, name, p):
    rng = np.random.default_rng(3)
    points, queries = random_points(rng, 900, (2, 3, 1), 4), random_points(rng, 70, (2, 3, 1), 4)
    metric = metric_for(points, name, p)
    distances = [distances_from(points, metric, queries[query : query + 1]) for query in range(70)]
    for radius in (0, np.sort(distances[0])[150] * (1 - 1e-10)):
        right = [ranked_with_ties(each, range(100, 900), radius=radius) for each in distances]
        for algorithm, budget in [("auto", np.inf), *((each, 0) for each in ALGORITHMS)]:
            monkeypatch.setattr(jit_policy, "budget", budget)
            index = Index(points, metric, algorithm=algorithm).without(np.arange(100))
            assert rows_of(index.within(queries, radius)) == right


@pytest.mark.parametrize("budget", [0, np.inf])
def test_no_queries_and_no_live_rows_give_empty_answers(monkeypatch, budget):
    monkeypatch.setattr(jit_policy, "budget", budget)
    points = line([1, 1, 2])
    index = Index(points, metric_for(points), targets=np.zeros(3))
    assert rows_of(index.nearest(points[:0], 2)) == rows_of(index.within(points[:0], 1)) == []
    assert len(index.voters(points[:0], 2).starts) == 0
    emptied = index.without(np.arange(3))
    assert rows_of(emptied.nearest(points, 2)) == [[], [], []]
    assert len(emptied.voters(points, 2).counts) == 0


def test_an_index_stays_valid_after_rows_are_deleted_from_a_copy():
    points = line([0, 0, 0, 1, 2])
    whole = Index(points, metric_for(points), algorithm="kd_tree")
    fewer = whole.without(np.array([0]))
    assert rows_of(fewer.nearest(line([0]), 3)) == [[1, 2, 3]]
    assert rows_of(fewer.without(np.array([0, 2, 3])).nearest(line([0]), 3)) == [[1, 4]]
    assert rows_of(fewer.nearest(line([0]), 3)) == [[1, 2, 3]]
    assert rows_of(whole.nearest(line([0]), 3)) == [[0, 1, 2]]


def test_under_ties_first_exactly_k_rows_vote_once_each():
    points = line([5, 1, 1, 1, 0])
    index = Index(points, metric_for(points), targets=np.array([9, 8, 7, 6, 5], np.uint8))
    voters = index.voters(line([0, 1]), 2, ties="first", leave_out=np.array([-1, 1]))
    assert (voters.starts.tolist(), voters.stops.tolist()) == ([0, 2], [2, 4])
    assert voters.distances.tolist() == [0, 1, 0, 0]
    assert voters.counts.tolist() == [1, 1, 1, 1]
    np.testing.assert_array_equal(voters.targets, [5.0, 8.0, 7.0, 6.0], strict=True)


def test_leaving_out_a_huge_target_does_not_blur_its_duplicates():
    points = line([0, 0, 0])
    index = Index(points, metric_for(points), targets=np.array([1e90, 1.0, 2.0]))
    assert index.voters(line([0]), 1, leave_out=np.array([0])).targets.tolist() == [1.5]
    assert index.without(np.array([0])).voters(line([0]), 1).targets.tolist() == [1.5]


@pytest.mark.parametrize(("name", "p"), METRICS)
def test_numpy_and_kernels_give_the_same_distances_to_the_last_bit(name, p):
    rng = np.random.default_rng(4)
    points, queries = random_points(rng, 50, (17, 35, 2)), random_points(rng, 9, (17, 35, 2))
    metric = metric_for(points, name, p, rng)
    found = Index(points, metric, algorithm="kd_tree").nearest(queries, 1)
    prepared = kernel_metric(metric)

    def between(a, b):
        return distances_between(prepared, kernel_points(a, prepared), kernel_points(b, prepared))

    assert between(queries, points[found.rows]).tolist() == found.distances.tolist()
    assert not between(points, points).any()


def test_progress_counts_every_query_once():
    points, reported = random_points(np.random.default_rng(5), 3000, (3, 0, 0)), []
    Index(points, metric_for(points)).nearest(points, 3, progress=reported.append)
    assert sum(reported) == 3000
    assert len(reported) > 1


@pytest.mark.parametrize(("dtype", "classes"), [(np.uint8, True), (np.int16, False), (np.float32, False)])
def test_targets_of_a_narrow_type_vote_as_float64_would(dtype, classes):
    rng = np.random.default_rng(5)
    points, targets = random_points(rng, 900, (2, 0, 0), 4), rng.integers(250, 256, 900)
    metric, left_out = metric_for(points), np.arange(40)
    narrow, wide = (
        Index(points, metric, targets=targets.astype(each), classes=classes).without([50, 60])
        for each in (dtype, np.float64)
    )
    found = (each.voters(points[:40], 70, leave_out=left_out) for each in (narrow, wide))
    ours, theirs = ([each.stops, each.targets, each.counts] for each in found)
    for column, right in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(column, right)
