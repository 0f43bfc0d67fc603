"""Points near each query into listed rows or voters. Small calls run these functions as plain Python."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.census import Census, Positions, crowd_at, headcount, is_dead
from pgknn.search.compiled import helper, kernel
from pgknn.search.points import TIE, Floats, Integers


class Pools(NamedTuple):
    """For each query, points in order of distance: at least all that are inside or tied with the k-th row."""

    distances: Floats  # (queries, capacity)
    points: Positions  # likewise
    sizes: Integers
    left_out: Integers  # a live row that the query must not find, or -1


@helper
def reaches(reach: float, distance: float) -> bool:
    """Whether `distance` is within `reach` or tied with it."""
    return distance * (1 - TIE) <= reach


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


@helper
def cut(pools: Pools, query: int, census: Census, k: int) -> tuple[int, int, float]:
    """How many points are inside or tied, how many places they fill, and the k-th distance if they fill k."""
    size, rows, reach = 0, 0, np.inf
    while size < pools.sizes[query] and reaches(reach, pools.distances[query, size]):
        if rows < k:
            rows += headcount(census, pools.points[query, size], pools.left_out[query])
            if rows >= k:
                rows, reach = k, pools.distances[query, size]
        size += 1
    return size, rows, reach


@kernel
def list_rows(pools: Pools, census: Census, k: int) -> tuple[Integers, Floats, Integers]:
    """The number of rows listed for each query, then all their distances and rows."""
    lengths, most, total = np.empty(len(pools.sizes), np.int64), 0, 0
    for query in range(len(lengths)):
        pools.sizes[query], lengths[query], _ = cut(pools, query, census, k)
        most, total = max(most, lengths[query]), total + lengths[query]
    distances, rows = np.empty(total, np.float64), np.empty(total, np.int64)
    tied_distances, tied_rows = np.empty(2 * most, np.float64), np.empty(2 * most, np.int64)

    filled = 0
    for query in range(len(lengths)):
        near, size, left_out = pools.distances[query], pools.sizes[query], pools.left_out[query]
        entry, stop = 0, filled + lengths[query]
        while filled < stop:
            # Of one run of tied points, keep the lowest rows that there are places for.
            places, tied, highest, first = stop - filled, 0, np.iinfo(np.int64).max, entry
            while entry == first or (entry < size and reaches(near[entry - 1], near[entry])):
                point = pools.points[query, entry]
                crowd = crowd_at(census, point)
                start, end = (
                    (0, 1) if crowd < 0 else (census.first_member[crowd], census.first_member[crowd + 1])
                )
                for member in range(start, end):
                    row = point if crowd < 0 else census.members[member]
                    if row > highest:
                        break
                    if row != left_out and not is_dead(census, row):
                        tied_rows[tied], tied_distances[tied] = row, near[entry]
                        tied += 1
                        if tied == 2 * places:
                            sort_pairs(tied_rows, tied_distances, tied)
                            tied, highest = places, tied_rows[places - 1]
                entry += 1
            sort_pairs(tied_rows, tied_distances, tied)
            for place in range(min(tied, places)):
                rows[filled], distances[filled] = tied_rows[place], tied_distances[place]
                filled += 1
    return lengths, distances, rows


@kernel
def group_voters(
    pools: Pools, census: Census, k: int, classes: int
) -> tuple[Integers, Floats, Floats, Floats]:
    """The number of groups for each query, then all their distances, targets and counts.

    Rows past the k-th place are tied with it, and join its groups. So a query has under k + classes groups.
    `classes` is 0 for regression.
    """
    slots, queries = max(classes, 1), len(pools.sizes)
    lengths, reach, room = np.empty(queries, np.int64), np.empty(queries, np.float64), 0
    for query in range(queries):
        pools.sizes[query], places, reach[query] = cut(pools, query, census, k)
        tallies = 0
        for entry in range(pools.sizes[query]):
            crowd = crowd_at(census, pools.points[query, entry])
            tallies += 1 if crowd < 0 else census.first_tally[crowd + 1] - census.first_tally[crowd]
        room += min(tallies, places + slots)
    distances, targets, counts = (
        np.empty(room, np.float64),
        np.empty(room, np.float64),
        np.empty(room, np.float64),
    )
    group_of = np.empty(slots, np.int64)
    for label in range(slots):
        group_of[label] = -1

    filled = 0
    for query in range(queries):
        near, size, left_out = pools.distances[query], pools.sizes[query], pools.left_out[query]
        own_tally = census.tally_of[left_out] if left_out >= 0 and len(census.tally_of) else -1
        entry, opening = 0, filled
        while entry < size:
            distance, first, total, rounding = near[entry], filled, 0.0, 0.0
            while entry < size and min(near[entry], reach[query]) == distance:
                point = pools.points[query, entry]
                crowd = crowd_at(census, point)
                start, end = (
                    (0, 1) if crowd < 0 else (census.first_tally[crowd], census.first_tally[crowd + 1])
                )
                for tally in range(start, end):
                    if crowd < 0:
                        count, amount = headcount(census, point, left_out), census.targets[point]
                    else:
                        count, amount = census.counts[tally], census.totals[tally]
                        if tally == own_tally:
                            count, amount = count - 1, amount - census.targets[left_out]
                    if count == 0:
                        continue
                    label = int(amount / count) if classes else 0
                    if group_of[label] < first:
                        group_of[label] = filled
                        distances[filled], targets[filled], counts[filled] = distance, label, 0.0
                        filled += 1
                    counts[group_of[label]] += count
                    # Carrying the rounding along keeps the order of tied points out of the sum.
                    before, total = total, total + amount
                    added = total - before
                    rounding += (before - (total - added)) + (amount - added)
                entry += 1
            if filled > first + 1:
                sort_pairs(targets[first:], counts[first:], filled - first)
            elif filled > first and not classes:
                targets[first] = (total + rounding) / counts[first]
        lengths[query] = filled - opening
    return lengths, distances[:filled], targets[:filled], counts[:filled]
