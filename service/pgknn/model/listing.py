"""Neighbours by id, and how the results of searching several sets of rows become one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import TIE, Floats, Integers
from pgknn.search.results import Ranking, Voters

NEIGHBOURS_AT_ONCE = 4_000_000
"""Queries are searched in blocks whose results hold no more."""

CHAINED_TIES = 1e6  # a group of ties is listed by id, so its first and last rows may lie anywhere in it


@dataclass(frozen=True)
class Listing:
    """Each query's rows in turn, by distance and then id."""

    sizes: Integers
    distances: Floats
    ids: NDArray[Any]
    targets: Floats | None = None  # when the rows are to vote

    def of(self, queries: Integers) -> "Listing":
        entries = entries_from(bounds(self.sizes)[0][queries], self.sizes[queries])
        targets = None if self.targets is None else self.targets[entries]
        return Listing(self.sizes[queries], self.distances[entries], self.ids[entries], targets)

    def as_voters(self) -> Voters:
        """Every row with one vote, which is who votes under `ties="first"`."""
        assert self.targets is not None
        return Voters(*bounds(self.sizes), self.distances, self.targets, np.ones(len(self.ids)))


def one_vote_each(found: Ranking, targets: Floats) -> Voters:
    """As `Listing.as_voters`. `targets` has one for each entry of `found`."""
    return Voters(found.starts, found.stops, found.distances, targets, np.ones(len(targets)))


def bounds(sizes: Integers) -> tuple[Integers, Integers]:
    stops = sizes.cumsum()
    return stops - sizes, stops


def merge_listings(a: Listing, b: Listing, k: int | None) -> Listing:
    """The first `k` rows of both, or all of them. `a` is used up."""
    if k is None or (a.sizes < k).any() or not b.sizes.all():
        return _merged_listings(a, b, k)
    contested = _contested(a.distances[k - 1 :: k], b.distances[bounds(b.sizes)[0]])
    if len(contested):
        merged = _merged_listings(a.of(contested), b.of(contested), k)
        for whole, part in (
            (a.distances, merged.distances),
            (a.ids, merged.ids),
            (a.targets, merged.targets),
        ):
            if whole is not None and part is not None:
                whole.reshape(-1, k)[contested] = part.reshape(-1, k)
    return a


def merge_voters(a: Voters, b: Voters, k: int) -> Voters:
    """The nearest `k` rows of both, and all that tie for the last place."""
    rows_before = np.append(0, a.counts.cumsum())
    if (rows_before[a.stops] - rows_before[a.starts] < k).any() or (b.starts == b.stops).any():
        return _merged_voters(a, b, k)
    contested = _contested(a.distances[a.stops - 1], b.distances[b.starts])
    if not len(contested):
        return a
    if 2 * len(contested) > len(a.starts):
        return _merged_voters(a, b, k)
    ours, theirs = (
        replace(each, starts=each.starts[contested], stops=each.stops[contested]) for each in (a, b)
    )
    merged = _merged_voters(ours, theirs, k)
    starts, stops = a.starts.copy(), a.stops.copy()
    starts[contested], stops[contested] = merged.starts + len(a.counts), merged.stops + len(a.counts)
    columns = ((a.distances, merged.distances), (a.targets, merged.targets), (a.counts, merged.counts))
    return Voters(starts, stops, *map(np.concatenate, columns))


def _contested(last: Floats, rival: Floats) -> Integers:
    """The queries whose `last` row a `rival` may beat or tie with. Merging costs more than searching did."""
    return np.flatnonzero(rival <= last * (1 + CHAINED_TIES * TIE))


def _merged_listings(a: Listing, b: Listing, k: int | None) -> Listing:
    queries = np.concatenate([_owners(a.sizes), _owners(b.sizes)])
    distances, ids = np.concatenate([a.distances, b.distances]), np.concatenate([a.ids, b.ids])
    order = np.lexsort((distances, queries))
    ascending = distances[order]
    is_new = (np.diff(ascending, prepend=0) > TIE * ascending) | (np.diff(queries[order], prepend=0) > 0)
    order = order[np.lexsort((ids[order], np.cumsum(is_new)))]
    sizes = a.sizes + b.sizes
    if k is not None:
        order, sizes = order[_places(sizes) < k], np.minimum(sizes, k)
    targets = (
        None if a.targets is None or b.targets is None else np.concatenate([a.targets, b.targets])[order]
    )
    return Listing(sizes, distances[order], ids[order], targets)


def _merged_voters(a: Voters, b: Voters, k: int) -> Voters:
    owners, columns = [], []
    for part in (a, b):
        sizes = part.stops - part.starts
        entries = entries_from(part.starts, sizes)
        owners.append(_owners(sizes))
        columns.append(np.stack([part.distances[entries], part.targets[entries], part.counts[entries]]))
    queries, merged = np.concatenate(owners), np.hstack(columns)
    order = np.lexsort((merged[0], queries))
    queries, (distances, targets, counts) = queries[order], merged[:, order]

    rows_before = np.cumsum(counts) - counts
    rows_before -= rows_before[np.searchsorted(queries, queries)]
    reach = np.zeros(len(a.starts))
    np.maximum.at(reach, queries[rows_before < k], distances[rows_before < k])
    kept = distances - reach[queries] <= TIE * distances
    sizes = np.bincount(queries[kept], minlength=len(reach))
    return Voters(*bounds(sizes), distances[kept], targets[kept], counts[kept])


def _owners(sizes: Integers) -> Integers:
    return np.repeat(np.arange(len(sizes)), sizes)


def entries_from(starts: Integers, sizes: Integers) -> Integers:
    """The positions of each query's entries, one query after another."""
    return np.repeat(starts, sizes) + _places(sizes)


def _places(sizes: Integers) -> Integers:
    """Each entry's place within its own query."""
    return np.arange(sizes.sum()) - np.repeat(bounds(sizes)[0], sizes)
