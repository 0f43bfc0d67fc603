"""The memory that building and searching take."""

import tracemalloc

import numpy as np
import pytest

from pgknn.search.index import Index
from tests.search.oracle import metric_for, points_of, random_points

pytestmark = pytest.mark.usefixtures("two_threads")


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_duplicates_are_counted_not_listed():
    rng = np.random.default_rng(3)
    points, targets = random_points(rng, 300_000, (0, 0, 3)), rng.integers(2, size=300_000).astype(float)
    index = Index(points, metric_for(points), targets=targets, classes=True)
    voters = index.voters(points[:5000], 5, leave_out=np.arange(5000))
    assert len(voters.counts) == 2 * 5000
    assert (
        voters.counts[voters.starts[0] : voters.stops[0]].sum()
        == (points.codes == points.codes[0]).all(1).sum() - 1
    )


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_queries_tied_with_every_row_keep_memory_bounded(algorithm):
    points, queries = points_of(codes=np.arange(20_000)[:, None]), points_of(codes=np.full((600, 1), -1))
    index = Index(points, metric_for(points), targets=np.arange(20_000.0), algorithm=algorithm)
    voters, peak = peak_bytes(lambda: index.voters(queries, 5))
    assert voters.counts.tolist() == [20_000] * 600
    assert voters.targets.tolist() == [9999.5] * 600
    assert peak < 16e6  # a list of candidates for every query would take 144 MB
    assert index.nearest(queries[:1], 3).rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize("shape", [(0, 8, 0), (3, 0, 0), (0, 100, 0)])
def test_building_takes_at_most_half_again_the_memory_of_the_points(shape):
    points = random_points(np.random.default_rng(4), 4_000_000 // sum(shape), shape)
    raw = points.numbers.nbytes + points.vectors.nbytes
    index = Index(points, metric_for(points), algorithm="kd_tree")
    assert peak_bytes(lambda: index.nearest(points[:1], 1))[1] < 1.5 * raw + 2**22
