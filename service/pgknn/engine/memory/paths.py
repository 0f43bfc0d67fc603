"""The two ways to find neighbours: in arrays, or by asking Postgres. Both give the same kinds of result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from pgknn.engine.memory.partial_search import PartialSearch, Request
from pgknn.engine.memory.segment import IndexedRows, Segment
from pgknn.features.arrays import as_labels, as_numbers, as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.comparison import Comparison, has_own_patterns
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings
from pgknn.features.space import Placed, Space
from pgknn.predict.neighbor_lists import NeighborLists, merge_lists, merge_voters, starts_and_stops
from pgknn.predict.voting import adjusted
from pgknn.search.index import Progress
from pgknn.search.points import Integers, Points
from pgknn.search.results import Ranking, Voters
from pgknn.store.indexes import TrialIndex
from pgknn.store.search import search
from pgknn.store.server import Connection, Server

Queries: TypeAlias = pa.Table | Points
"""The features of some queries. Only the fast path gives them as points, in the cached rows' codes."""


def take_queries(queries: Queries, positions: Integers) -> Queries:
    return queries[positions] if isinstance(queries, Points) else queries.take(positions)


class FoundVoters(NamedTuple):
    voters: Voters
    classes: pa.Array | None  # what their class numbers stand for
    by_class: Integers | None = None  # if each partition has its own class numbers, the rows that have each


class SearchPath(Protocol):
    """`leave_out` has an id for each query, of a row that may not be its neighbour.

    Where a learned metric adjusts, the targets found are y + g(query) - g(row).
    """

    def nearest(
        self, queries: Queries, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        """The k nearest rows; with `voting`, of those that have a target."""

    def within(self, queries: Queries, radius: float) -> NeighborLists:
        """All rows no farther than `radius`."""

    def voters(self, queries: Queries, k: int, leave_out: pa.Array | None = None) -> FoundVoters:
        """The rows that vote."""


@dataclass(frozen=True)
class ArrayPath:
    """Searches segments one after another, and merges the results."""

    segments: list[Segment] | Callable[[], Iterable[Segment]]  # those in memory, or a function to stream them
    rows: int  # in all segments
    codebook: Codebook
    classes: pa.Array | None
    space: Space
    settings: Settings
    comparison: Comparison
    progress: Progress

    def nearest(
        self, queries: Queries, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        if partly := self._partial_search(queries):
            return self._partial_lists(partly, Request(k, voting, leave_out))
        merges, (points, g) = self._merges, self.placed(queries)

        lists = (
            _with_ids(part, part.nearest(points, k, _positions(part, leave_out), merges, progress), voting)
            for part, progress in self._parts(voting)
        )
        return self.space.measured(merge_lists(lists, k) if merges else next(lists)).adjusted(g)

    def within(self, queries: Queries, radius: float) -> NeighborLists:
        if partly := self._partial_search(queries):
            return self._partial_lists(partly, Request(0, False, radius=radius))
        merges, points, radius = self._merges, self.placed(queries).points, self.space.searched(radius)
        lists = (
            _with_ids(part, part.index.within(points, radius, mergeable=merges, progress=progress), False)
            for part, progress in self._parts(voting=False)
        )
        return self.space.measured(merge_lists(lists, None) if merges else next(lists))

    def voters(self, queries: Queries, k: int, leave_out: pa.Array | None = None) -> FoundVoters:
        if self.settings.ties == "first":
            return FoundVoters(self.nearest(queries, k, leave_out, voting=True).as_voters(), self.classes)
        if partly := self._partial_search(queries):
            request = Request(k, True, leave_out)
            parts = (each for part, tell in self._segments() for each in partly.voters(part, request, tell))
            return FoundVoters(merge_voters(parts, k) if partly.merges else next(parts), self.classes)
        merges, (points, g) = self._merges, self.placed(queries)
        found = (
            part.voters(points, k, _positions(part, leave_out), merges, progress)
            for part, progress in self._parts(voting=True)
        )
        voters = self.space.measured(merge_voters(found, k) if merges else next(found))
        return FoundVoters(adjusted(voters, g), self.classes)

    def placed(self, queries: Queries) -> Placed:
        """The queries as these rows' indexes take them."""
        return self.space.place(self.encoded(queries), self.codebook)

    @property
    def only_segment(self) -> Segment | None:
        """All the rows, if they are one segment in memory."""
        return None if callable(self.segments) or len(self.segments) > 1 else self.segments[0]

    @property
    def _merges(self) -> bool:
        """Whether the rows may lie in several segments."""
        return callable(self.segments) or len(self.segments) > 1

    def encoded(self, queries: Queries) -> Points:
        if isinstance(queries, Points):
            return queries
        # Streamed rows come later, so the queries' categories must get their codes first.
        return self.space.encode(queries, self.codebook, learn=callable(self.segments))

    def _partial_search(self, queries: Queries) -> PartialSearch | None:
        """None if every query is compared on all features."""
        if (left_out := self.comparison.patterns(queries, self.codebook)) is None:
            return None
        rows = self.rows if callable(self.segments) else len(self.segments[0].rows)
        points, algorithm = self.encoded(queries), self.settings.algorithm
        recurs = not has_own_patterns(queries)
        return PartialSearch(
            self.space, self.codebook, algorithm, points, left_out, rows, self._merges, recurs
        )

    def _partial_lists(self, partly: PartialSearch, request: Request) -> NeighborLists:
        lists = (each for part, tell in self._segments() for each in partly.lists(part, request, tell))
        return merge_lists(lists, request.k or None) if partly.merges else next(lists)

    def _segments(self) -> Iterator[tuple[Segment, Progress]]:
        """Each with its share of the progress."""
        for segment in self.segments() if callable(self.segments) else self.segments:
            yield segment, partial(self._advance, len(segment) / max(self.rows, 1))

    def _parts(self, voting: bool) -> Iterator[tuple[IndexedRows, Progress]]:
        """Each segment's index, and its share of the progress."""
        for segment, progress in self._segments():
            yield segment.indexed(self.space, self.codebook, self.settings.algorithm, voting=voting), progress

    def _advance(self, share: float, queries: float) -> None:
        self.progress(share * queries)


def _positions(part: IndexedRows, ids: pa.Array | None) -> Integers | None:
    return None if ids is None else part.rows.find(as_labels(ids))


def _with_ids(part: IndexedRows, found: Ranking, voting: bool) -> NeighborLists:
    targets = part.targets.take(found.rows).astype(np.float64, copy=False) if voting else None
    return NeighborLists(found.stops - found.starts, found.distances, part.rows.ids_at(found.rows), targets)


@dataclass(frozen=True)
class PostgresPath:
    """Searches with the SQL functions: by an exact scan, or on a pgvector index."""

    server: Server
    connection: Connection
    info: DatasetInfo  # with this call's settings
    where: dict[str, Any] | None
    exact: bool
    progress: Progress
    trial: TrialIndex | None = None  # an index that is being measured, to use in place of a ready one

    def nearest(
        self, queries: pa.Table, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        ungrouped = replace(self.info, settings=replace(self.info.settings, ties="first"))
        found = self._search(ungrouped, queries, k=k, voters=voting, leave_out=leave_out)
        has_values = voting and self.info.schema.task == "regression"
        return replace(_lists(queries, found), targets=as_numbers(found["target"]) if has_values else None)

    def within(self, queries: pa.Table, radius: float) -> NeighborLists:
        return _lists(queries, self._search(self.info, queries, k=None, radius=radius))

    def voters(self, queries: pa.Table, k: int, leave_out: pa.Array | None = None) -> FoundVoters:
        found = self._search(self.info, queries, k=k, voters=True, leave_out=leave_out)
        classes = classes_in(found["target"]) if self.info.schema.task == "classification" else None
        columns = (
            as_numbers(found["distance"]),
            as_targets(found["target"], classes),
            as_numbers(found["count"]),
        )
        return FoundVoters(
            Voters(*starts_and_stops(_sizes(queries, found)), *map(np.array, columns)), classes
        )

    def _search(self, info: DatasetInfo, queries: pa.Table, **options: Any) -> pa.Table:
        options |= {"where": self.where, "exact": self.exact, "trial": self.trial, "progress": self.progress}
        return search(self.server, self.connection, info, queries, **options)


def _lists(queries: pa.Table, found: pa.Table) -> NeighborLists:
    return NeighborLists(_sizes(queries, found), np.array(found["distance"]), as_labels(found["id"]).copy())


def _sizes(queries: pa.Table, found: pa.Table) -> Integers:
    return np.bincount(found["query"].to_numpy(), minlength=len(queries))
