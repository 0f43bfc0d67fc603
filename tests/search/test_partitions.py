import numpy as np
import pytest

from pgknn.search import partitions
from pgknn.search.index import Index
from pgknn.search.partitions import NO_PARTITION, PartitionedIndex
from pgknn.search.points import Metric
from tests.search.oracle import METRICS, metric_for, points_of, random_points

SIZES = {NO_PARTITION: 5, 0: 1, 1: 2, 2: 6, 4: 90, 5: 400, 6: 15_000}
"""Partition 3 has no rows. The last is too large to scan."""


def entries(found, query, *columns):
    return [getattr(found, name)[found.starts[query] : found.stops[query]].tolist() for name in columns]


@pytest.mark.parametrize("scans", [True, False])
@pytest.mark.parametrize(("name", "p"), METRICS)
def test_each_query_gets_the_bits_that_an_index_of_its_partition_gives(name, p, scans, monkeypatch):
    monkeypatch.setattr(partitions.jit_policy, "budget", 0 if scans else np.inf)
    rng = np.random.default_rng(len(name))
    for shape, levels, classes, k in [
        ((2, 40, 1), None, True, 5),
        ((2, 0, 0), 2, False, 3),
        ((3, 0, 1), 3, True, 99),
    ]:
        numbers = rng.permutation(np.repeat(list(SIZES), list(SIZES.values())))
        points = random_points(rng, len(numbers), shape, levels)
        metric = metric_for(points, name, p, rng)
        targets = rng.integers(4, size=len(points)).astype(float)
        stored = np.array([row for number in SIZES for row in np.flatnonzero(numbers == number)[:3]])
        leave_out = np.append(np.where(rng.random(len(stored)) < 0.7, stored, -1), -1)
        queries, asked = points[np.append(stored, 0)], np.append(numbers[stored], 3)

        index = PartitionedIndex(points, metric, numbers, targets=targets, classes=classes)
        ranking = index.nearest(queries, asked, k, leave_out=leave_out)
        voters = index.voters(queries, asked, k, leave_out=leave_out)
        for number in set(asked):
            rows = np.flatnonzero((numbers == number) & (number != NO_PARTITION))
            alone = Index(points[rows], metric, targets=targets[rows], classes=classes)
            for query in np.flatnonzero(asked == number):
                own = np.append(np.flatnonzero(rows == leave_out[query]), -1)[:1]
                right = alone.nearest(queries[query : query + 1], k, leave_out=own)
                found = entries(ranking, query, "distances", "rows")
                assert found == [right.distances.tolist(), rows[right.rows].tolist()]
                right = alone.voters(queries[query : query + 1], k, leave_out=own)
                distances, values, counts = entries(right, 0, "distances", "targets", "counts")
                found = entries(voters, query, "distances", "targets", "counts")
                assert found == [distances, pytest.approx(values, rel=1e-14), counts]


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
@pytest.mark.parametrize("size", [1e-40, 1e-22, 1e-9, 1, 1e9, 1e19, 1e37])
def test_the_float32_bound_drops_no_neighbour_among_near_ties_of_any_size(name, size):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=64) + 1e-6 * rng.normal(size=(300, 64))) * size
    vectors[::50] = 0
    points = points_of(vectors=vectors.astype(np.float32))
    for factor in (1e-11, 0.3, 1e11):
        metric = Metric(name, 2, np.zeros(64), np.full(64, factor), np.empty(0))
        found = PartitionedIndex(points, metric, np.zeros(300, int)).nearest(
            points[:40], np.zeros(40, int), 5
        )
        right = Index(points, metric).nearest(points[:40], 5)
        assert (found.rows.tolist(), found.distances.tolist()) == (
            right.rows.tolist(),
            right.distances.tolist(),
        )


def test_a_batch_of_many_partitions_is_shared_among_threads_in_order():
    rng = np.random.default_rng(0)
    points, numbers = random_points(rng, 30_000, (0, 16, 0)), rng.integers(200, size=30_000)
    done = []
    found = PartitionedIndex(points, metric_for(points), numbers).nearest(
        points, numbers, 2, progress=done.append
    )
    nearest, second = found.rows.reshape(-1, 2).T
    assert (nearest == np.arange(30_000)).all()
    assert (numbers[second] == numbers).all()
    assert (sum(done), len(done) > 1) == (30_000, True)
