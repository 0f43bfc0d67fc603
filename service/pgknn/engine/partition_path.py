"""The search path of a partitioned dataset: it sends each query down the path of its own partition."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.cached_rows import CachedRows
from pgknn.engine.counts import RowCounts
from pgknn.engine.partition_rows import positions_by_key
from pgknn.engine.paths import ArrayPath, FoundVoters, Queries, SearchPath
from pgknn.engine.segment import IndexedRows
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


@dataclass(frozen=True)
class PartitionedPath:
    """Its class numbers count through the classes of one partition after another, so a label may recur."""

    info: DatasetInfo
    ties: str
    open: Callable[[list[Key]], Iterable[list[Partition]]]  # those with these keys, as many at once as fit
    progress: Progress

    def nearest(
        self, queries: Queries, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        found = [
            (group.positions, self._nearest(group, queries, k, leave_out, voting))
            for group in self._groups(queries, voting, together=True)
        ]
        lists = self._in_query_order(found, len(queries), voting)
        # Class numbers would mean nothing outside their partition.
        return lists if self.info.schema.task == "regression" else replace(lists, targets=None)

    def within(self, queries: Queries, radius: float) -> NeighborLists:
        found = [([own], path.within(_take(queries, own), radius)) for own, path in self.paths(queries)]
        return self._in_query_order(found, len(queries), voting=False)

    def voters(self, queries: Queries, k: int, leave_out: pa.Array | None = None) -> FoundVoters:
        counts: list[RowCounts] = []
        positions: list[Integers] = []
        found = []
        for group in self._groups(queries, voting=True, together=True):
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
        for group in self._groups(queries, voting=False, together=False):
            yield group.positions[0], group.partitions[0].path

    def _groups(self, queries: Queries, voting: bool, *, together: bool) -> Iterator[_Group]:
        """With `together`, partitions that are one segment in memory and have no partial query are one."""
        if isinstance(queries, Points):
            assert isinstance(queries, KeyedPoints)
            positions = positions_by_key(queries.keys)
        else:
            positions = positions_by_key(queries[key_column(self.info).name])
        positions.pop(None, None)
        is_partial = None
        for partitions in self.open(list(positions)):
            simple = _Group([], [], [])
            for each in partitions:
                if not each.counts.rows:
                    continue
                indexed = None
                if together and isinstance(path := each.path, ArrayPath):
                    is_partial = _is_partial(path, queries) if is_partial is None else is_partial
                    if not (len(is_partial) and is_partial[positions[each.key]].any()):
                        indexed = path.indexed(voting)
                if indexed:
                    simple.partitions.append(each)
                    simple.positions.append(positions[each.key])
                    simple.indexed.append(indexed)
                else:
                    yield _Group([each], [positions[each.key]], [])
            if simple.partitions:
                yield simple

    def _nearest(
        self, group: _Group, queries: Queries, k: int, leave_out: pa.Array | None, voting: bool
    ) -> NeighborLists:
        """In the order of the group's positions."""
        if not group.indexed:
            own = group.positions[0]
            return group.partitions[0].path.nearest(
                _take(queries, own), k, _take(leave_out, own), voting=voting
            )
        asked, space, (points, g) = _asked(group, queries)
        found = space.measured(nearest_in(asked, points, k, _left_out(group, leave_out), self.progress))
        order = _joined(group.positions)
        sizes = (found.stops - found.starts)[order]
        entries = entry_positions(found.starts[order], sizes)
        stops = sizes.cumsum()[np.cumsum([len(each) for each in group.positions]) - 1].tolist()
        listed = found.rows[entries]
        rows = [
            (part, listed[start:stop])
            for part, start, stop in zip(group.indexed, [0, *stops], stops, strict=False)
        ]
        ids = np.concatenate([part.rows.ids_at(own) for part, own in rows])
        targets = np.concatenate([part.targets[own] for part, own in rows], dtype=float) if voting else None
        return NeighborLists(sizes, found.distances[entries], ids, targets).adjusted(
            None if g is None else g[order]
        )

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
        asked, space, (points, g) = _asked(group, queries)
        found = voters_in(asked, points, k, _left_out(group, leave_out), self.progress)
        voters = adjusted(space.measured(found), g)
        if len(group.positions) == 1 and len(group.positions[0]) == len(queries):
            return voters
        order = _joined(group.positions)
        return replace(voters, starts=voters.starts[order], stops=voters.stops[order])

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


def _is_partial(path: ArrayPath, queries: Queries) -> NDArray[np.bool_]:
    """Whether each query leaves a feature out. Empty if none does."""
    left_out = path.comparison.patterns(queries, path.codebook)
    return np.zeros(0, np.bool_) if left_out is None else np.asarray(left_out.any(axis=1))


def _asked(group: _Group, queries: Queries) -> tuple[list[Asked], Space, Placed]:
    """The queries are encoded only now, since loading the partitions may have added codes."""
    path = group.partitions[0].path
    assert isinstance(path, ArrayPath)
    asked = [Asked(part.index, own) for part, own in zip(group.indexed, group.positions, strict=True)]
    return asked, path.space, path.placed(queries)


def _left_out(group: _Group, leave_out: pa.Array | None) -> Integers | None:
    if leave_out is None:
        return None
    ids, rows = as_labels(leave_out), np.full(len(leave_out), -1)
    for part, own in zip(group.indexed, group.positions, strict=True):
        rows[own] = part.rows.find(ids[own])
    return rows


def _take(values: Any, positions: Integers) -> Any:
    """Of queries or ids, if there are any."""
    if values is None or len(values) == len(positions):
        return values
    return values[positions] if isinstance(values, Points) else values.take(positions)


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
