"""Rows split over several indexes give what one index of them all gives, near ties and chains included."""

import numpy as np
import pytest

from pgknn.predict.neighbor_lists import NeighborLists, merge_lists, merge_voters
from pgknn.search.index import Index
from tests.search.oracle import check_every_path, distances_from, metric_for, points_of, ranked_with_ties


def by_distance_and_class(voters):
    found = [{} for _ in voters.starts]
    for own, start, stop in zip(found, voters.starts, voters.stops, strict=True):
        for entry in range(start, stop):
            key = voters.distances[entry], voters.targets[entry]
            own[key] = own.get(key, 0) + voters.counts[entry]
    return found


@pytest.mark.parametrize("seed", range(12))
def test_merged_results_are_those_of_one_search(seed, compiled):
    rng = np.random.default_rng(seed)
    step, span = [(1, 300), (0.25, 40), (0.25, 400), (2**-11, 9000), (2**-11, 20), (2.5, 90)][seed % 6]
    points = points_of(1.2e9 + step * rng.integers(span, size=(120, 1)))
    queries = points_of(np.array([[0], [1e8], [2.5e9], [1.2e9], [1.2e9 + 30], [1.2e9 + 70], [1.2e9 - 9]]))
    metric, targets, k = metric_for(points), rng.integers(3, size=120), int(rng.choice([1, 2, 5, 30]))
    leave_out = rng.integers(120, size=len(queries))
    check_every_path(points, metric, queries, k, targets=targets, classes=True, leave_out=leave_out)

    whole = Index(points, metric, targets=targets, classes=True)
    owner = rng.choice(4, size=120, p=[0.8, 0.15, 0.04, 0.01])
    parts = [np.flatnonzero(owner == each) for each in rng.permutation(4)]
    indexes = [Index(points[rows], metric, targets=targets[rows], classes=True) for rows in parts]

    def merged(search, k):
        found = zip(map(search, indexes), parts, strict=True)
        return merge_lists(
            (NeighborLists(one.stops - one.starts, one.distances, rows[one.rows]) for one, rows in found), k
        )

    listed = merged(lambda index: index.nearest(queries, k, mergeable=True), k)
    assert listed.ids.tolist() == whole.nearest(queries, k).rows.tolist()
    voters = merge_voters((index.voters(queries, k, mergeable=True) for index in indexes), k)
    assert by_distance_and_class(voters) == by_distance_and_class(whole.voters(queries, k))
    radius = 1.2e9 + 3
    inside = [
        row
        for query in range(len(queries))
        for row in ranked_with_ties(
            distances_from(points, metric, queries[query : query + 1]), range(120), radius=radius
        )
    ]
    assert merged(lambda index: index.within(queries, radius, mergeable=True), None).ids.tolist() == inside
    assert whole.within(queries, radius).rows.tolist() == inside
