"""The search path of a partitioned dataset: it sends each query down the path of its own partition."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts
from pgknn.engine.memory.partition_rows import positions_by_key
from pgknn.engine.memory.paths import ArrayPath, FoundVoters, Queries, SearchPath, take_queries
from pgknn.engine.memory.segment import IndexedRows, Segment
from pgknn.features.arrays import as_labels, as_targets
from pgknn.features.comparison import Comparison
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings
from pgknn.features.space import Placed, Space
from pgknn.predict.neighbor_lists import NeighborLists, entry_positions
from pgknn.predict.voting import adjusted
from pgknn.search.index import Progress
from pgknn.search.partitions import Asked, nearest_in, voters_in
from pgknn.search.points import Integers, Points
from pgknn.search.results import Voters
from pgknn.store.partitions import Key, key_column
from pgknn.tables import arrow_type

FEW_PARTITIONS, SMALL_ROWS = 8, 2_000


@dataclass(frozen=True)
class KeyedPoints(Points):
    """Queries as points, each with the key of its partition."""

    keys: list[Key]

    def __getitem__(self, rows: slice | NDArray[Any]) -> "KeyedPoints":
        keys = self.keys[rows] if isinstance(rows, slice) else [self.keys[row] for row in rows]
        return KeyedPoints(self.numbers[rows], self.vectors[rows], self.codes[rows], keys)


class Partition(NamedTuple):
    key: Key
    counts: RowCounts  # of all its rows, whatever the filter
    path: SearchPath


class _Group(NamedTuple):
    """Partitions that one call searches, with the positions of each one's queries."""

    partitions: list[Partition]
    positions: list[Integers]
    indexed: list[IndexedRows]  # empty for a lone partition that goes by its own path
    space: Space | None = None  # of those indexes
    placed: Placed | None = None  # the queries in that space, in the order of `positions`


@dataclass(frozen=True)
class PartitionedPath:
    """Its class numbers count through the classes of one partition after another, so a label may recur."""

    info: DatasetInfo
    ties: str
    open: Callable[[list[Key]], Iterable[list[Partition]]]  # those with these keys, as many at once as fit
    progress: Progress
    bypass: Callable[[Queries], SearchPath | None] = lambda _: None  # a quicker path for a whole batch

    def nearest(
        self, queries: Queries, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        if path := self.bypass(queries):
            return path.nearest(queries, k, leave_out, voting=voting)
        found = [
            (group.positions, self._nearest(group, queries, k, leave_out, voting))
            for group in self._groups(queries, voting)
        ]
        lists = self._in_query_order(found, len(queries), voting)
        # Class numbers would mean nothing outside their partition.
        return lists if self.info.schema.task == "regression" else replace(lists, targets=None)

    def within(self, queries: Queries, radius: float) -> NeighborLists:
        found = [([own], path.within(_take(queries, own), radius)) for own, path in self.paths(queries)]
        return self._in_query_order(found, len(queries), voting=False)

    def voters(self, queries: Queries, k: int, leave_out: pa.Array | None = None) -> FoundVoters:
        if path := self.bypass(queries):
            return path.voters(queries, k, leave_out)
        counts: list[RowCounts] = []
        positions: list[Integers] = []
        found = []
        for group in self._groups(queries, voting=True):
            found.append(self._voters(group, queries, k, leave_out))
            counts += [each.counts for each in group.partitions]
            positions += group.positions
        if len(positions) == 1 and len(positions[0]) == len(queries):
            return FoundVoters(found[0], counts[0].classes, counts[0].by_class)

        voters, order = _concatenate(found), _joined(positions)
        classes = by_class = None
        if (target := self.info.schema.target) and self.info.schema.task == "classification":
            labels = [each.classes for each in counts]
            classes = pa.concat_arrays(labels or [pa.array([], arrow_type(self.info.schema.by_name[target]))])
            by_class = _joined([each.by_class for each in counts])
            firsts = np.cumsum([0, *(len(each.by_class) for each in counts)])[:-1]
            sizes, firsts = voters.stops - voters.starts, firsts.repeat([len(each) for each in positions])
            voters.targets[entry_positions(voters.starts, sizes)] += firsts.repeat(sizes)
        starts, stops = np.zeros((2, len(queries)), np.int64)
        starts[order], stops[order] = voters.starts, voters.stops
        return FoundVoters(replace(voters, starts=starts, stops=stops), classes, by_class)

    def paths(self, queries: Queries) -> Iterator[tuple[Integers, SearchPath]]:
        """For each partition that has rows, the positions of its queries and its own path."""
        if path := self.bypass(queries):
            yield np.arange(len(queries)), path
            return
        for partitions, positions in self._opened(queries):
            yield from ((positions[each.key], each.path) for each in partitions)

    def _opened(self, queries: Queries) -> Iterator[tuple[list[Partition], dict[Key, Integers]]]:
        """The queries' partitions that have rows, as many at once as fit, and each key's positions."""
        if isinstance(queries, Points):
            assert isinstance(queries, KeyedPoints)
            positions = positions_by_key(queries.keys)
        else:
            positions = positions_by_key(queries[key_column(self.info).name])
        positions.pop(None, None)
        for partitions in self.open(list(positions)):
            yield [each for each in partitions if each.counts.rows], positions

    def _groups(self, queries: Queries, voting: bool) -> Iterator[_Group]:
        """Partitions that are one segment in memory share a group for each pattern of compared features."""
        for partitions, positions in self._opened(queries):
            whole = []
            for each in partitions:
                if isinstance(each.path, ArrayPath) and (segment := each.path.only_segment) is not None:
                    whole.append((each, segment))
                else:
                    yield _Group([each], [positions[each.key]], [])
            if whole:
                yield from _by_pattern(whole, positions, queries, voting)

    def _nearest(
        self, group: _Group, queries: Queries, k: int, leave_out: pa.Array | None, voting: bool
    ) -> NeighborLists:
        """In the order of the group's positions."""
        if not group.indexed:
            own = group.positions[0]
            return group.partitions[0].path.nearest(
                _take(queries, own), k, _take(leave_out, own), voting=voting
            )
        asked, space, (points, g) = _asked(group)
        found = space.measured(nearest_in(asked, points, k, _left_out(group, leave_out), self.progress))
        sizes = found.stops - found.starts
        entries = entry_positions(found.starts, sizes)
        stops = sizes.cumsum()[np.cumsum([len(each) for each in group.positions]) - 1].tolist()
        listed = found.rows[entries]
        rows = [
            (part, listed[start:stop])
            for part, start, stop in zip(group.indexed, [0, *stops], stops, strict=False)
        ]
        ids = np.concatenate([part.rows.ids_at(own) for part, own in rows])
        targets = np.concatenate([part.targets[own] for part, own in rows], dtype=float) if voting else None
        return NeighborLists(sizes, found.distances[entries], ids, targets).adjusted(g)

    def _voters(self, group: _Group, queries: Queries, k: int, leave_out: pa.Array | None) -> Voters:
        """In the order of the group's positions, with each partition's own class numbers."""
        if not group.indexed:
            (_, counts, path), own = group.partitions[0], group.positions[0]
            voters, met, _ = path.voters(_take(queries, own), k, _take(leave_out, own))
            if met is None or met is counts.classes:
                return voters
            return replace(voters, targets=as_targets(met, counts.classes)[voters.targets.astype(np.int64)])
        if self.ties == "first":
            return self._nearest(group, queries, k, leave_out, voting=True).as_voters()
        asked, space, (points, g) = _asked(group)
        found = voters_in(asked, points, k, _left_out(group, leave_out), self.progress)
        return adjusted(space.measured(found), g)

    def _in_query_order(
        self, found: list[tuple[list[Integers], NeighborLists]], queries: int, voting: bool
    ) -> NeighborLists:
        """Queries that are in no group get empty lists."""
        if len(found) == len(found[0][0] if found else ()) == 1 and len(found[0][1].sizes) == queries:
            return found[0][1]
        lists = [each for _, each in found]
        order = _joined([own for positions, _ in found for own in positions])
        no_ids = np.empty(0, np.int64 if self.info.schema.id_column.type == "integer" else object)
        has_targets = voting and self.info.schema.task == "regression"
        whole = NeighborLists(
            np.append(_joined([each.sizes for each in lists]), 0),
            np.concatenate([[], *(each.distances for each in lists)]),
            np.concatenate([no_ids, *(each.ids for each in lists)]),
            np.concatenate([[], *(each.targets for each in lists if each.targets is not None)])
            if has_targets
            else None,
        )
        places = np.full(queries, len(order))
        places[order] = np.arange(len(order))
        return whole.take_queries(places)


def path_over(
    info: DatasetInfo,
    parts: Mapping[Key, CachedRows],
    space: Space,
    settings: Settings,
    comparison: Comparison,
    progress: Progress,
) -> SearchPath:
    """The path over rows that are at hand: each partition's by its key, or else all of them under None."""

    def path(rows: CachedRows) -> ArrayPath:
        return rows.path(rows.segments, space, settings, comparison, progress)

    def open(keys: list[Key]) -> list[list[Partition]]:
        return [[Partition(key, rows.counts, path(rows)) for key in keys if (rows := parts.get(key))]]

    if info.schema.partition_by is None:
        return path(parts[None])
    return PartitionedPath(info, settings.ties, open, progress)


def _by_pattern(
    partitions: list[tuple[Partition, Segment]],
    positions: dict[Key, Integers],
    queries: Queries,
    voting: bool,
) -> Iterator[_Group]:
    """A partition with partial queries goes by its own path, unless it is one of many small ones.

    The queries are encoded only now, since loading the partitions may have added codes.
    """
    path = partitions[0][0].path
    assert isinstance(path, ArrayPath)
    left_out = path.comparison.patterns(queries, path.codebook)
    members: defaultdict[bytes, list[tuple[Partition, Segment, Integers]]] = defaultdict(list)
    for each, segment in partitions:
        own = positions[each.key]
        if left_out is None or not (flags := left_out[own]).any():
            members[b""].append((each, segment, own))
            continue
        is_small = len(partitions) > FEW_PARTITIONS and len(segment) <= SMALL_ROWS
        # A learned metric maps the rows anew for each pattern, where the partition's own path shares terms.
        if not is_small or (path.space.learned and (flags != flags[0]).any()):
            yield _Group([each], [own], [])
            continue
        places = defaultdict(list)
        for place, row in zip(own.tolist(), flags, strict=True):
            places[row.tobytes() if row.any() else b""].append(place)
        for pattern, alike in places.items():
            members[pattern].append((each, segment, np.array(alike)))
    if not members:
        return
    points, codebook, algorithm = path.encoded(queries), path.codebook, path.settings.algorithm
    for pattern, listed in members.items():
        space = path.space.without(np.frombuffer(pattern, np.bool_)) if pattern else path.space
        owners, segments, asking = zip(*listed, strict=True)
        indexed = [each.indexed(space, codebook, algorithm, voting=voting) for each in segments]
        asked = _take(points, asking[0]) if len(asking) == 1 else points[np.concatenate(asking)]
        yield _Group(list(owners), list(asking), indexed, space, space.place(asked, codebook))


def _asked(group: _Group) -> tuple[list[Asked], Space, Placed]:
    assert group.space is not None
    assert group.placed is not None
    asked, first = [], 0
    for part, own in zip(group.indexed, group.positions, strict=True):
        asked.append(Asked(part.index, np.arange(first, first + len(own))))
        first += len(own)
    return asked, group.space, group.placed


def _left_out(group: _Group, leave_out: pa.Array | None) -> Integers | None:
    if leave_out is None:
        return None
    ids = as_labels(leave_out)
    return _joined(
        [part.rows.find(ids[own]) for part, own in zip(group.indexed, group.positions, strict=True)]
    )


def _take(values: Any, positions: Integers) -> Any:
    """Of queries or ids, if there are any."""
    if values is None or len(values) == len(positions):
        return values
    return take_queries(values, positions)


def _joined(arrays: list[Integers]) -> Integers:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def _concatenate(parts: list[Voters]) -> Voters:
    firsts = np.cumsum([0, *(len(each.counts) for each in parts)])
    return Voters(
        _joined([each.starts + first for each, first in zip(parts, firsts, strict=False)]),
        _joined([each.stops + first for each, first in zip(parts, firsts, strict=False)]),
        np.concatenate([[], *(each.distances for each in parts)]),
        np.concatenate([[], *(each.targets for each in parts)]),
        np.concatenate([[], *(each.counts for each in parts)]),
    )
