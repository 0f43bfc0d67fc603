"""Bounded selection: the nearest points met so far, and those that tie with the last of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.census import Census, Positions, headcount
from pgknn.search.compiled import helper
from pgknn.search.points import Floats, Integers
from pgknn.search.ties import reaches

SORTED = 256
"""A pool is kept in order up to this size. Past it, points are appended, and sorted when it is full."""


class Pools(NamedTuple):
    """For each query, points in order of distance: at least all that the k-th row `reaches`."""

    distances: Floats  # (queries, capacity)
    points: Positions  # likewise
    sizes: Integers
    left_out: Integers  # a live row that the query must not find, or -1


class Spills(NamedTuple):
    """For each query, the points that its pool had no room for."""

    counts: Integers
    nearest: Floats


@helper
def offer(
    pools: Pools,
    spills: Spills,
    query: int,
    census: Census,
    k: int,
    reach: float,
    point: int,
    distance: float,
) -> float:
    """Add a point if it has a live row and is within `reach`. Returns the reach from now on."""
    heads = headcount(census, point, pools.left_out[query])
    if heads and reaches(reach, distance):
        reach = min(reach, _admit(pools, spills, query, census, k, point, distance))
        return min(reach, distance) if heads >= k else reach
    return reach


@helper
def _admit(
    pools: Pools, spills: Spills, query: int, census: Census, k: int, point: int, distance: float
) -> float:
    """Returns a distance that k rows are known to be within, or infinity."""
    distances, points, capacity = pools.distances[query], pools.points[query], pools.distances.shape[1]
    place, one = np.uint64(pools.sizes[query]), np.uint64(1)  # unsigned, so numba checks no signs
    size, reach = pools.sizes[query] + 1, np.inf
    while size <= SORTED and place and distances[place - one] > distance:
        distances[place], points[place] = distances[place - one], points[place - one]
        place -= one
    distances[place], points[place] = distance, point
    if k <= size <= SORTED:
        reach = distances[np.uint64(k - 1)]
        while not reaches(reach, distances[np.uint64(size - 1)]):
            size -= 1
    pools.sizes[query] = size
    if size == capacity:
        reach = tidy(pools, query, census, k)
        size, keep = pools.sizes[query], min(k, capacity // 2)
        if size > capacity * 3 // 4:  # too many tie: carry on without them, to learn the reach at least
            spills.nearest[query] = min(spills.nearest[query], distances[keep])
            spills.counts[query] += size - keep
            pools.sizes[query] = keep
    return float(reach)


@helper
def tidy(pools: Pools, query: int, census: Census, k: int) -> float:
    """Sort and cut a pool. Returns the k-th distance, or infinity."""
    sort_pairs(pools.distances[query], pools.points[query], pools.sizes[query])
    pools.sizes[query], _, reach = cut(pools, query, census, k)
    return reach


@helper
def cut(pools: Pools, query: int, census: Census, k: int) -> tuple[int, int, float]:
    """How many points matter, how many places they fill, and the k-th distance if they fill k."""
    size, rows, reach = 0, 0, np.inf
    if not len(census.tally_of) and not len(census.dead) and pools.left_out[query] < 0:  # a row to a point
        size = rows = min(k - 1, pools.sizes[query])
    while size < pools.sizes[query] and reaches(reach, pools.distances[query, size]):
        if rows < k:
            rows += headcount(census, pools.points[query, size], pools.left_out[query])
            if rows >= k:
                rows, reach = k, pools.distances[query, size]
        size += 1
    return size, rows, reach


@helper
def sort_pairs(keys: NDArray[Any], values: NDArray[Any], size: int) -> None:
    """Shell sort of the first `size` pairs: in place, quick to compile, and one pass if already in order."""
    ordered = 1
    while ordered < size and keys[ordered - 1] <= keys[ordered]:
        ordered += 1
    gap = size if ordered < size else 1
    while gap > 1:
        gap = gap * 3 // 8 | 1
        for entry in range(gap, size):
            key, value, place = keys[entry], values[entry], entry
            while place >= gap and keys[place - gap] > key:
                keys[place], values[place] = keys[place - gap], values[place - gap]
                place -= gap
            keys[place], values[place] = key, value
