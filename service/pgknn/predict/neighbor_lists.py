"""Neighbour lists by id, and merging the results of searching several sets of rows.

Which rows tie can depend on rows just past the k-th. A mergeable result has those too, at their own
distances, so that ties are resolved once, after the merge.
"""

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
    """Each query's neighbours by distance and then id, one query after another. `sizes` counts them."""

    sizes: Integers
    distances: Floats
    ids: NDArray[Any]
    targets: Floats | None = None  # when the rows are to vote

    def take_queries(self, queries: Integers) -> "NeighborLists":
        sizes = self.sizes[queries]
        return self.take_entries(entry_positions(starts_and_stops(self.sizes)[0][queries], sizes), sizes)

    def take_entries(self, entries: Integers, sizes: Integers) -> "NeighborLists":
        targets = None if self.targets is None else self.targets[entries]
        return NeighborLists(sizes, self.distances[entries], self.ids[entries], targets)

    def by_query(self) -> list[tuple[Floats, NDArray[Any]]]:
        """Each query's distances and ids."""
        spans = zip(*starts_and_stops(self.sizes), strict=True)
        return [(self.distances[start:stop], self.ids[start:stop]) for start, stop in spans]

    def adjusted(self, g: Floats | None) -> "NeighborLists":
        """As `voting.adjusted`."""
        if g is None or self.targets is None:
            return self
        return replace(self, targets=self.targets + g.repeat(self.sizes))

    def least_distances(self) -> Floats:
        """To each query's nearest row. NaN if it has none."""
        places = np.where(self.sizes > 0, starts_and_stops(self.sizes)[0], -1)
        return np.concatenate([self.distances, [np.nan]])[places]

    def as_voters(self) -> Voters:
        """The voters under `ties="first"`."""
        assert self.targets is not None
        return Voters(*starts_and_stops(self.sizes), self.distances, self.targets, np.ones(len(self.ids)))

    def as_sharing_voters(self, k: int) -> Voters:
        """The voters under `ties="share"`, for the queries whose lists run past the k-th row's lookahead."""
        before, after = self.distances[:-1], self.distances[1:]
        if not ((after < before) & within_lookahead(after, before)).any():
            return _resolve_ties(self.as_voters(), k)
        ascending = self.take_entries(np.lexsort((self.distances, _query_of_entry(self.sizes))), self.sizes)
        return _resolve_ties(ascending.as_voters(), k)


def starts_and_stops(sizes: Integers) -> tuple[Integers, Integers]:
    stops = sizes.cumsum()
    return stops - sizes, stops


def merge_lists(parts: Iterable[NeighborLists], k: int | None) -> NeighborLists:
    """The first `k` rows of some mergeable lists, or all of them."""
    whole = reduce(partial(_add_lists, k=k), parts)
    if _has_near_ties(whole.distances):
        ties = _starts_tie(whole.sizes, whole.distances).cumsum()
        unsorted = np.zeros(len(ties) + 1, np.bool_)
        unsorted[ties[1:][(ties[1:] == ties[:-1]) & (whole.ids[1:] < whole.ids[:-1])]] = True
        order, moved = np.arange(len(ties)), np.flatnonzero(unsorted[ties])
        order[moved] = moved[np.lexsort((whole.ids[moved], ties[moved]))]
        whole = whole.take_entries(order, whole.sizes)
    if k is None or whole.sizes.max(initial=0) <= k:
        return whole
    return whole.take_entries(np.flatnonzero(_rank_in_query(whole.sizes) < k), np.minimum(whole.sizes, k))


def merge_voters(parts: Iterable[Voters], k: int) -> Voters:
    """The nearest `k` rows of some mergeable voters, and all that tie for the last place."""
    return _resolve_ties(reduce(partial(_add_voters, k=k), parts), k)


def _resolve_ties(voters: Voters, k: int) -> Voters:
    """Give tied rows one distance, and drop those past the k-th. Entries come in ascending order."""
    if not _has_near_ties(voters.distances):
        return voters
    sizes = voters.stops - voters.starts
    entries = entry_positions(voters.starts, sizes)
    distances = voters.distances[entries]
    is_first = _starts_tie(sizes, distances)
    columns = distances[is_first][is_first.cumsum() - 1], voters.targets[entries], voters.counts[entries]
    kept = columns[0] <= _kth_distances(sizes, columns[0], columns[2], k)
    return Voters(*starts_and_stops(_kept_sizes(kept, sizes)), *(column[kept] for column in columns))


def _has_near_ties(distances: Floats) -> bool:
    """Whether any distance is close to the one before, but larger. If not, all ties are exact."""
    before, after = distances[:-1], distances[1:]
    return bool(((before < after) & within_lookahead(before, after)).any())


def _starts_tie(sizes: Integers, distances: Floats) -> NDArray[np.bool_]:
    """Whether each of the queries' ascending distances is the first of a tie."""
    is_first = np.append(True, ~within_tie(distances[:-1], distances[1:]))
    is_first[starts_and_stops(sizes)[0][sizes > 0]] = True
    starts = np.flatnonzero(is_first)
    stops = np.append(starts[1:], len(distances))
    chains = ~within_tie(distances[starts], distances[stops - 1])
    for start, stop in zip(starts[chains], stops[chains], strict=True):
        chain, first = distances[start:stop], 0
        while (first := tie_end(chain, first, len(chain), False)) < len(chain):
            is_first[start + first] = True
    return is_first


def _add_lists(a: NeighborLists, b: NeighborLists, k: int | None) -> NeighborLists:
    """Both as one mergeable result. Only the queries that `b` comes near are sorted again."""
    if k is None or (a.sizes < k).any() or not b.sizes.all():
        return _sort_merge_lists(a, b, k)
    affected = _affected_queries(a.distances[a.sizes.cumsum() - 1], b.distances[starts_and_stops(b.sizes)[0]])
    if not len(affected):
        return a
    if 2 * len(affected) > len(a.sizes):
        return _sort_merge_lists(a, b, k)
    queries = np.arange(len(a.sizes))
    queries[affected] = len(a.sizes) + np.arange(len(affected))
    return _concatenate(
        a, _sort_merge_lists(a.take_queries(affected), b.take_queries(affected), k)
    ).take_queries(queries)


def _add_voters(a: Voters, b: Voters, k: int) -> Voters:
    """As `_add_lists`."""
    rows_before = np.append(0, a.counts.cumsum())
    if (rows_before[a.stops] - rows_before[a.starts] < k).any() or (b.starts == b.stops).any():
        return _sort_merge_voters(a, b, k)
    affected = _affected_queries(a.distances[a.stops - 1], b.distances[b.starts])
    if not len(affected):
        return a
    if 2 * len(affected) > len(a.starts):
        return _sort_merge_voters(a, b, k)
    ours, theirs = (
        replace(each, starts=each.starts[affected], stops=each.stops[affected]) for each in (a, b)
    )
    merged = _sort_merge_voters(ours, theirs, k)
    starts, stops = a.starts.copy(), a.stops.copy()
    starts[affected], stops[affected] = merged.starts + len(a.counts), merged.stops + len(a.counts)
    columns = ((a.distances, merged.distances), (a.targets, merged.targets), (a.counts, merged.counts))
    return Voters(starts, stops, *map(np.concatenate, columns))


def _affected_queries(last: Floats, nearest_new: Floats) -> Integers:
    """The queries whose `last` row a new one may beat or tie with. The others need no costly merge."""
    return np.flatnonzero(within_lookahead(last, nearest_new))


def _concatenate(a: NeighborLists, b: NeighborLists) -> NeighborLists:
    targets = None if a.targets is None or b.targets is None else np.append(a.targets, b.targets)
    return NeighborLists(
        np.append(a.sizes, b.sizes), np.append(a.distances, b.distances), np.append(a.ids, b.ids), targets
    )


def _sort_merge_lists(a: NeighborLists, b: NeighborLists, k: int | None) -> NeighborLists:
    both, sizes = _concatenate(a, b), a.sizes + b.sizes
    order = np.lexsort(
        (both.ids, both.distances, np.append(_query_of_entry(a.sizes), _query_of_entry(b.sizes)))
    )
    if k is not None:
        distances = both.distances[order]
        kept = within_lookahead(_kth_distances(sizes, distances, np.ones(len(order)), k), distances)
        # A row behind k others at its very distance is never listed.
        kept[k:] &= (distances[k:] > distances[:-k]) | (_rank_in_query(sizes)[k:] < k)
        order, sizes = order[kept], _kept_sizes(kept, sizes)
    return both.take_entries(order, sizes)


def _sort_merge_voters(a: Voters, b: Voters, k: int) -> Voters:
    queries_of_parts, columns = [], []
    for part in (a, b):
        sizes = part.stops - part.starts
        entries = entry_positions(part.starts, sizes)
        queries_of_parts.append(_query_of_entry(sizes))
        columns.append(np.stack([part.distances[entries], part.targets[entries], part.counts[entries]]))
    queries, merged = np.concatenate(queries_of_parts), np.hstack(columns)
    order = np.lexsort((merged[0], queries))
    distances, targets, counts = merged[:, order]
    sizes = np.bincount(queries, minlength=len(a.starts))
    kept = within_lookahead(_kth_distances(sizes, distances, counts, k), distances)
    return Voters(*starts_and_stops(_kept_sizes(kept, sizes)), distances[kept], targets[kept], counts[kept])


def _kth_distances(sizes: Integers, distances: Floats, counts: Floats, k: int) -> Floats:
    """For each entry, the distance of its query's k-th row, or of the last if there are fewer."""
    starts, stops = starts_and_stops(sizes[sizes > 0])
    rows = counts.cumsum()
    kth = np.minimum(rows.searchsorted(rows[starts] - counts[starts] + k), stops - 1)
    return np.repeat(distances[kth], stops - starts)


def _kept_sizes(kept: NDArray[np.bool_], sizes: Integers) -> Integers:
    return np.bincount(_query_of_entry(sizes)[kept], minlength=len(sizes))


def _query_of_entry(sizes: Integers) -> Integers:
    return np.repeat(np.arange(len(sizes)), sizes)


def entry_positions(starts: Integers, sizes: Integers) -> Integers:
    """The positions of each query's entries, one query after another."""
    return np.repeat(starts, sizes) + _rank_in_query(sizes)


def _rank_in_query(sizes: Integers) -> Integers:
    """Each entry's position within its own query's list."""
    return np.arange(sizes.sum()) - np.repeat(starts_and_stops(sizes)[0], sizes)
