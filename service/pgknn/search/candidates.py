"""Top-k selection with ties: the nearest points that each query has met so far."""

from typing import NamedTuple

import numpy as np

from pgknn.search.distances import KernelPoints
from pgknn.search.duplicates import DuplicateGroups, count_live
from pgknn.search.jit import inline
from pgknn.search.points import Floats, Integers, Positions
from pgknn.search.sorting import sort_pairs
from pgknn.search.ties import within_lookahead

MAX_INSERTION_SORT = 256
"""A list is kept sorted up to this size, unless k is past it. Otherwise it is sorted when full or done."""


class SearchRequest(NamedTuple):
    """The arguments of one call to an `Index`, in the form that kernels take."""

    queries: KernelPoints
    left_out: Integers  # for each query, a live row that it must not find, or -1
    k: int  # all the rows, in a radius search
    radius: float  # what each query starts with: infinite in a k-NN search
    groups: DuplicateGroups  # with this index's deleted rows
    mergeable: bool


class Candidates(NamedTuple):
    """A list of points for each query of a batch.

    After a search it is sorted by distance, and has every live point `within_lookahead` of the k-th row.
    """

    distances: Floats  # (queries, capacity)
    points: Positions  # (queries, capacity)
    sizes: Integers
    left_out: Integers  # as in the request


class Overflow(NamedTuple):
    """For each query, the points that its list had no room for. If any matter, it is searched again."""

    counts: Integers
    min_distances: Floats


@inline
def add_candidate(
    candidates: Candidates,
    overflow: Overflow,
    query: int,
    groups: DuplicateGroups,
    k: int,
    radius: float,
    point: int,
    distance: float,
) -> float:
    """Add a point if it has a live row and is within `radius`. Returns the new radius.

    The radius shrinks only to a distance that k live rows are within, so never below the true k-th distance.
    """
    n_live = count_live(groups, point, candidates.left_out[query])
    if n_live and within_lookahead(radius, distance):
        radius = min(radius, _insert(candidates, overflow, query, groups, k, point, distance))
        return min(radius, distance) if n_live >= k else radius
    return radius


@inline
def is_kept_sorted(k: int, size: int) -> bool:
    return max(k, size) <= MAX_INSERTION_SORT


@inline
def _insert(
    candidates: Candidates,
    overflow: Overflow,
    query: int,
    groups: DuplicateGroups,
    k: int,
    point: int,
    distance: float,
) -> float:
    """Insert a point. Returns a distance that k rows are known to be within, or infinity."""
    distances, points = candidates.distances[query], candidates.points[query]
    capacity = candidates.distances.shape[1]
    place, one = np.uint64(candidates.sizes[query]), np.uint64(1)  # unsigned, so numba checks no signs
    size, radius = candidates.sizes[query] + 1, np.inf
    while is_kept_sorted(k, size) and place and distances[place - one] > distance:
        distances[place], points[place] = distances[place - one], points[place - one]
        place -= one
    distances[place], points[place] = distance, point
    if k <= size <= MAX_INSERTION_SORT:
        radius = distances[np.uint64(k - 1)]
        while not within_lookahead(radius, distances[np.uint64(size - 1)]):
            size -= 1
    candidates.sizes[query] = size
    if size == capacity:
        radius = sort_and_trim(candidates, query, groups, k)
        size, keep = candidates.sizes[query], min(k, capacity // 2)
        if size > capacity * 3 // 4:  # too many tie: go on without them, to learn the final radius
            overflow.min_distances[query] = min(overflow.min_distances[query], distances[keep])
            overflow.counts[query] += size - keep
            candidates.sizes[query] = keep
    return float(radius)


@inline
def sort_and_trim(candidates: Candidates, query: int, groups: DuplicateGroups, k: int) -> float:
    """Sort a list, and drop the points that cannot matter. Returns the k-th distance, or infinity."""
    sort_pairs(candidates.distances[query], candidates.points[query], candidates.sizes[query])
    candidates.sizes[query], _, kth_distance = find_kth(candidates, query, groups, k)
    return kth_distance


@inline
def find_kth(candidates: Candidates, query: int, groups: DuplicateGroups, k: int) -> tuple[int, int, float]:
    """Find the k-th row in a sorted list.

    Returns how many points to keep, their live rows counted up to k, and the k-th distance or infinity.
    """
    size, n_rows, kth_distance = 0, 0, np.inf
    if not len(groups.bucket_of_row) and not len(groups.deleted) and candidates.left_out[query] < 0:
        size = n_rows = min(k - 1, candidates.sizes[query])  # every point is one live row
    while size < candidates.sizes[query] and within_lookahead(
        kth_distance, candidates.distances[query, size]
    ):
        if n_rows < k:
            n_rows += count_live(groups, candidates.points[query, size], candidates.left_out[query])
            if n_rows >= k:
                n_rows, kth_distance = k, candidates.distances[query, size]
        size += 1
    return size, n_rows, kth_distance
