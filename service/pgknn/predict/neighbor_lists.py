"""Neighbours by id, and how the results of searching several sets of rows become one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters
from pgknn.search.ties import tie_end, within_lookahead, within_tie

NEIGHBORS_AT_ONCE = 4_000_000
"""Queries are searched in blocks whose results hold no more."""


@dataclass(frozen=True)
class NeighborLists:
    """Each query's rows in turn, by distance and then id."""

    sizes: Integers
    distances: Floats
    ids: NDArray[Any]
    targets: Floats | None = None  # when the rows are to vote

    def of(self, queries: Integers) -> "NeighborLists":
        sizes = self.sizes[queries]
        return self.taking(entries_from(bounds(self.sizes)[0][queries], sizes), sizes)

    def taking(self, entries: Integers, sizes: Integers) -> "NeighborLists":
        targets = None if self.targets is None else self.targets[entries]
        return NeighborLists(sizes, self.distances[entries], self.ids[entries], targets)

    def as_voters(self) -> Voters:
        """Every row with one vote, which is who votes under `ties="first"`."""
        assert self.targets is not None
        return Voters(*bounds(self.sizes), self.distances, self.targets, np.ones(len(self.ids)))

    def as_sharing_voters(self, k: int) -> Voters:
        """Who votes under `ties="share"`, for the queries whose lists run past the k-th row's lookahead."""
        before, after = self.distances[:-1], self.distances[1:]
        if not ((after < before) & within_lookahead(after, before)).any():
            return _with_ties_settled(self.as_voters(), k)
        ascending = self.taking(np.lexsort((self.distances, _owners(self.sizes))), self.sizes)
        return _with_ties_settled(ascending.as_voters(), k)


def bounds(sizes: Integers) -> tuple[Integers, Integers]:
    stops = sizes.cumsum()
    return stops - sizes, stops


def merge_listings(parts: Iterable[NeighborLists], k: int | None) -> NeighborLists:
    """The first `k` rows of some mergeable listings, or all of them."""
    whole = reduce(partial(_join_listings, k=k), parts)
    if _nearly_equal(whole.distances):
        ties = _opens_tie(whole.sizes, whole.distances).cumsum()
        unsorted = np.zeros(len(ties) + 1, np.bool_)
        unsorted[ties[1:][(ties[1:] == ties[:-1]) & (whole.ids[1:] < whole.ids[:-1])]] = True
        order, moved = np.arange(len(ties)), np.flatnonzero(unsorted[ties])
        order[moved] = moved[np.lexsort((whole.ids[moved], ties[moved]))]
        whole = whole.taking(order, whole.sizes)
    if k is None or whole.sizes.max(initial=0) <= k:
        return whole
    return whole.taking(np.flatnonzero(_places(whole.sizes) < k), np.minimum(whole.sizes, k))


def merge_voters(parts: Iterable[Voters], k: int) -> Voters:
    """The nearest `k` rows of some mergeable voters, and all that tie for the last place."""
    return _with_ties_settled(reduce(partial(_join_voters, k=k), parts), k)


def _with_ties_settled(voters: Voters, k: int) -> Voters:
    """Those who vote, out of rows in ascending order of their own distances."""
    if not _nearly_equal(voters.distances):
        return voters
    sizes = voters.stops - voters.starts
    entries = entries_from(voters.starts, sizes)
    distances = voters.distances[entries]
    opens = _opens_tie(sizes, distances)
    columns = distances[opens][opens.cumsum() - 1], voters.targets[entries], voters.counts[entries]
    kept = columns[0] <= _kth_distances(sizes, columns[0], columns[2], k)
    return Voters(*bounds(_sizes_of(kept, sizes)), *(column[kept] for column in columns))


def _nearly_equal(distances: Floats) -> bool:
    """Whether any distance is close to the one before, but larger. If not, ties are plain to see."""
    before, after = distances[:-1], distances[1:]
    return bool(((before < after) & within_lookahead(before, after)).any())


def _opens_tie(sizes: Integers, distances: Floats) -> NDArray[np.bool_]:
    """Whether each of the queries' ascending distances is the first of a tie."""
    opens = np.append(True, ~within_tie(distances[:-1], distances[1:]))
    opens[bounds(sizes)[0][sizes > 0]] = True
    starts = np.flatnonzero(opens)
    stops = np.append(starts[1:], len(distances))
    chains = ~within_tie(distances[starts], distances[stops - 1])
    for start, stop in zip(starts[chains], stops[chains], strict=True):
        chain, first = distances[start:stop], 0
        while (first := tie_end(chain, first, len(chain), False)) < len(chain):
            opens[start + first] = True
    return opens


def _join_listings(a: NeighborLists, b: NeighborLists, k: int | None) -> NeighborLists:
    """Both as one mergeable listing. Only the queries that `b` comes near are sorted again."""
    if k is None or (a.sizes < k).any() or not b.sizes.all():
        return _merged_listings(a, b, k)
    contested = _contested(a.distances[a.sizes.cumsum() - 1], b.distances[bounds(b.sizes)[0]])
    if not len(contested):
        return a
    if 2 * len(contested) > len(a.sizes):
        return _merged_listings(a, b, k)
    queries = np.arange(len(a.sizes))
    queries[contested] = len(a.sizes) + np.arange(len(contested))
    return _end_to_end(a, _merged_listings(a.of(contested), b.of(contested), k)).of(queries)


def _join_voters(a: Voters, b: Voters, k: int) -> Voters:
    """As `_join_listings`."""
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
    return np.flatnonzero(within_lookahead(last, rival))


def _end_to_end(a: NeighborLists, b: NeighborLists) -> NeighborLists:
    targets = None if a.targets is None or b.targets is None else np.append(a.targets, b.targets)
    return NeighborLists(
        np.append(a.sizes, b.sizes), np.append(a.distances, b.distances), np.append(a.ids, b.ids), targets
    )


def _merged_listings(a: NeighborLists, b: NeighborLists, k: int | None) -> NeighborLists:
    both, sizes = _end_to_end(a, b), a.sizes + b.sizes
    order = np.lexsort((both.ids, both.distances, np.append(_owners(a.sizes), _owners(b.sizes))))
    if k is not None:
        distances = both.distances[order]
        kept = within_lookahead(_kth_distances(sizes, distances, np.ones(len(order)), k), distances)
        # A row behind k others at its very distance is never listed.
        kept[k:] &= (distances[k:] > distances[:-k]) | (_places(sizes)[k:] < k)
        order, sizes = order[kept], _sizes_of(kept, sizes)
    return both.taking(order, sizes)


def _merged_voters(a: Voters, b: Voters, k: int) -> Voters:
    owners, columns = [], []
    for part in (a, b):
        sizes = part.stops - part.starts
        entries = entries_from(part.starts, sizes)
        owners.append(_owners(sizes))
        columns.append(np.stack([part.distances[entries], part.targets[entries], part.counts[entries]]))
    queries, merged = np.concatenate(owners), np.hstack(columns)
    order = np.lexsort((merged[0], queries))
    distances, targets, counts = merged[:, order]
    sizes = np.bincount(queries, minlength=len(a.starts))
    kept = within_lookahead(_kth_distances(sizes, distances, counts, k), distances)
    return Voters(*bounds(_sizes_of(kept, sizes)), distances[kept], targets[kept], counts[kept])


def _kth_distances(sizes: Integers, distances: Floats, counts: Floats, k: int) -> Floats:
    """For each entry, the distance of its query's k-th row, or of the last if there are fewer."""
    starts, stops = bounds(sizes[sizes > 0])
    rows = counts.cumsum()
    kth = np.minimum(rows.searchsorted(rows[starts] - counts[starts] + k), stops - 1)
    return np.repeat(distances[kth], stops - starts)


def _sizes_of(kept: NDArray[np.bool_], sizes: Integers) -> Integers:
    return np.bincount(_owners(sizes)[kept], minlength=len(sizes))


def _owners(sizes: Integers) -> Integers:
    return np.repeat(np.arange(len(sizes)), sizes)


def entries_from(starts: Integers, sizes: Integers) -> Integers:
    """The positions of each query's entries, one query after another."""
    return np.repeat(starts, sizes) + _places(sizes)


def _places(sizes: Integers) -> Integers:
    """Each entry's place within its own query."""
    return np.arange(sizes.sum()) - np.repeat(bounds(sizes)[0], sizes)
