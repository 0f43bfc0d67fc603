"""Points near each query into listed rows or voters. Small calls run these functions as plain Python."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.census import Ballot, Census, Positions, crowd_at, headcount, is_dead
from pgknn.search.compiled import Kernel, bare_kernel, helper
from pgknn.search.distances import Rows
from pgknn.search.points import Floats, Integers
from pgknn.search.pools import Pools, cut, sort_pairs
from pgknn.search.ties import tie_end, within_tie

Settled = tuple[NDArray[Any], ...]
"""The positions of some queries, the number of entries for each, then the columns of a Ranking or Voters."""


class Question(NamedTuple):
    """One call to an index."""

    queries: Rows
    left_out: Integers
    k: int
    radius: float
    census: Census
    mergeable: bool


def settle(
    question: Question, ballot: Ballot | None, which: Positions, pools: Pools, *, compiled: bool = True
) -> Settled:
    def run(step: Kernel[..., int], *args: object) -> int:
        return (step if compiled else step.py_func)(pools, question.census, question.mergeable, *args)

    lengths, reach = np.empty(len(which), np.int64), np.empty(len(which))
    slots = max(ballot.classes, 1) if ballot else 0
    room = run(_trim, question.k, question.radius, slots, lengths, reach)
    distances = np.empty(room)
    if not ballot:
        rows, ties = np.empty(room, np.int64), 2 * min(question.k, room)
        filled = run(_list_rows, lengths, distances, rows, np.empty(ties), np.empty(ties, np.int64))
        return which, lengths, distances[:filled], rows[:filled]
    votes = (
        ballot.targets.take(each, mode="clip").astype(np.float64, copy=False)  # unused places hold anything
        for each in (pools.points[:, : pools.sizes.max(initial=0)], pools.left_out)
    )
    targets, counts = np.empty(room), np.empty(room)
    groups = lengths, distances, targets, counts, np.empty(slots, np.int64)
    filled = run(_group_voters, reach, ballot.classes > 0, *votes, *groups)
    return which, lengths, distances[:filled], targets[:filled], counts[:filled]


@bare_kernel
def _trim(
    pools: Pools,
    census: Census,
    mergeable: bool,
    k: int,
    radius: float,
    slots: int,
    places: Integers,
    reach: Floats,
) -> int:
    """Cut every pool. Returns the room needed to list their rows, or to group them in `slots` classes."""
    room = 0
    for query in range(len(places)):
        while pools.sizes[query] and not within_tie(radius, pools.distances[query, pools.sizes[query] - 1]):
            pools.sizes[query] -= 1
        pools.sizes[query], places[query], reach[query] = cut(pools, query, census, k)
        if mergeable and not slots:
            room += _mergeable_rows(pools, query, census, places[query])
            continue
        tallies = pools.sizes[query]
        for entry in range(tallies if slots and len(census.tally_of) else 0):
            crowd = crowd_at(census, pools.points[query, entry])
            if crowd >= 0:
                tallies += census.first_tally[crowd + 1] - census.first_tally[crowd] - 1
        room += tallies if mergeable else min(tallies, places[query] + slots) if slots else places[query]
    return room


@helper
def _mergeable_rows(pools: Pools, query: int, census: Census, places: int) -> int:
    """No fewer than the rows in a pool, counting up to `places` at each distance."""
    rows, distinct = 0, 0
    for entry in range(pools.sizes[query]):
        rows += headcount(census, pools.points[query, entry], pools.left_out[query])
        if not entry or pools.distances[query, entry] > pools.distances[query, entry - 1]:
            distinct += 1
    return min(rows, distinct * places)


@bare_kernel
def _list_rows(
    pools: Pools,
    census: Census,
    mergeable: bool,
    lengths: Integers,
    distances: Floats,
    rows: Integers,
    tied_distances: Floats,
    tied_rows: Integers,
) -> int:
    """List `lengths` rows for each query, by distance and within a tie by row. Returns how many in all.

    If `mergeable`, it lists up to that many at each distance in the pool, and corrects `lengths`.
    """
    filled = 0
    for query in range(len(lengths)):
        near, size, left_out = pools.distances[query], pools.sizes[query], pools.left_out[query]
        entry, opening, stop = 0, filled, filled + lengths[query]
        while entry < size and (mergeable or filled < stop):
            point, past = pools.points[query, entry], tie_end(near, entry, size, mergeable)
            if past == entry + 1 and crowd_at(census, point) < 0:
                rows[filled], distances[filled] = point, near[entry]
                filled += 1
                entry += 1
                continue
            # Of one tie, keep the lowest rows that there are places for.
            places, tied, highest = lengths[query] if mergeable else stop - filled, 0, np.iinfo(np.int64).max
            while entry < past:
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
        lengths[query] = filled - opening
    return filled


@bare_kernel
def _group_voters(
    pools: Pools,
    census: Census,
    mergeable: bool,
    reach: Floats,
    classes: bool,
    votes: Floats,
    own_votes: Floats,
    lengths: Integers,
    distances: Floats,
    targets: Floats,
    counts: Floats,
    group_of: Integers,
) -> int:
    """Group the rows of each tie by class, and return the number of groups.

    Unless `mergeable`, it stops with the k-th row's tie, so a query has under k + classes groups.
    `votes` has the target of each point in the pools, and `own_votes` that of each row left out.
    """
    for label in range(len(group_of)):
        group_of[label] = -1
    filled = 0
    for query in range(len(lengths)):
        near, size, left_out = pools.distances[query], pools.sizes[query], pools.left_out[query]
        own_tally = census.tally_of[left_out] if left_out >= 0 and len(census.tally_of) else -1
        entry, opening = 0, filled
        while entry < size and (mergeable or near[entry] <= reach[query]):
            distance, first, total, rounding = near[entry], filled, 0.0, 0.0
            past = tie_end(near, entry, size, mergeable)
            while entry < past:
                point = pools.points[query, entry]
                crowd = crowd_at(census, point)
                start, end = (
                    (0, 1) if crowd < 0 else (census.first_tally[crowd], census.first_tally[crowd + 1])
                )
                for tally in range(start, end):
                    if crowd < 0:
                        count, amount = headcount(census, point, left_out), votes[query, entry]
                    else:
                        count, amount = census.counts[tally], census.totals[tally]
                        if tally == own_tally:
                            count, amount = count - 1, amount - own_votes[query]
                    if count == 0:
                        continue
                    label = int(amount if count == 1 else amount / count) if classes else 0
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
    return filled
