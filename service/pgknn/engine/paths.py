"""The ways to find neighbours: in arrays, or by asking Postgres. Both return the same kinds of result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from pgknn.engine.codebook import Codebook, as_labels, as_numbers, as_targets, classes_in
from pgknn.engine.segment import Searchable, Segment
from pgknn.features.settings import Settings
from pgknn.features.space import Space
from pgknn.predict.neighbor_lists import NeighborLists, bounds, merge_listings, merge_voters
from pgknn.search.points import Integers, Points
from pgknn.search.results import Ranking, Voters
from pgknn.store.search import search
from pgknn.store.server import Connection, Server

Progress = Callable[[float], None]
"""Told of each further number of queries that are done."""

Asked: TypeAlias = pa.Table | Points
"""Queries. They come as points only while a call runs on a snapshot alone, in that snapshot's codes."""


class Path(Protocol):
    """`leave_out` names a row for each query that may not be its neighbour."""

    def nearest(
        self, queries: Asked, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        """The first k rows; with `voting`, of those that have a target."""

    def within(self, queries: Asked, radius: float) -> NeighborLists: ...

    def voters(
        self, queries: Asked, k: int, leave_out: pa.Array | None = None
    ) -> tuple[Voters, pa.Array | None]:
        """The voters, and the classes that their class numbers stand for."""


@dataclass(frozen=True)
class ArrayPath:
    """Searches segments one after another, whether they are kept in memory or streamed through it."""

    segments: Callable[[], Iterable[Segment]]
    rows: int
    codebook: Codebook
    streamed: bool
    classes: pa.Array | None
    space: Space
    settings: Settings
    progress: Progress

    def nearest(
        self, queries: Asked, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        listings = (
            _listing(
                part,
                part.index.nearest(
                    points, k, leave_out=_find(part, leave_out), mergeable=self._split, progress=tell
                ),
                voting,
            )
            for part, points, tell in self._parts(queries, voting)
        )
        return merge_listings(listings, k) if self._split else next(listings)

    def within(self, queries: Asked, radius: float) -> NeighborLists:
        listings = (
            _listing(
                part, part.index.within(points, radius, mergeable=self._split, progress=tell), voting=False
            )
            for part, points, tell in self._parts(queries, voting=False)
        )
        return merge_listings(listings, None) if self._split else next(listings)

    def voters(
        self, queries: Asked, k: int, leave_out: pa.Array | None = None
    ) -> tuple[Voters, pa.Array | None]:
        if self.settings.ties == "first":
            return self.nearest(queries, k, leave_out, voting=True).as_voters(), self.classes
        found = (
            part.index.voters(
                points, k, leave_out=_find(part, leave_out), mergeable=self._split, progress=tell
            )
            for part, points, tell in self._parts(queries, voting=True)
        )
        return merge_voters(found, k) if self._split else next(found), self.classes

    @property
    def _split(self) -> bool:
        """Whether the rows may lie in several segments."""
        return self.streamed or len(list(self.segments())) > 1

    def _parts(self, queries: Asked, voting: bool) -> Iterator[tuple[Searchable, Points, Progress]]:
        points = queries
        if not isinstance(points, Points):
            # Streamed rows come later, so the queries' categories must get their codes first.
            points = self.space.fill(self.codebook.points(self.space.layout, queries, learn=self.streamed))
        for segment in self.segments():
            share = len(segment) / max(self.rows, 1)
            tell = partial(lambda share, done: self.progress(share * done), share)
            yield segment.searchable(self.space, self.settings.algorithm, voting=voting), points, tell


def _find(part: Searchable, ids: pa.Array | None) -> Integers | None:
    return None if ids is None else part.rows.find(as_labels(ids))


def _listing(part: Searchable, ranking: Ranking, voting: bool) -> NeighborLists:
    targets = part.rows.targets.take(ranking.rows).astype(np.float64, copy=False) if voting else None
    return NeighborLists(
        ranking.stops - ranking.starts, ranking.distances, part.rows.ids_at(ranking.rows), targets
    )


@dataclass(frozen=True)
class PostgresPath:
    server: Server
    connection: Connection
    description: dict[str, Any]  # with this call's settings
    where: dict[str, Any] | None
    exact: bool
    progress: Progress

    def nearest(
        self, queries: pa.Table, k: int, leave_out: pa.Array | None = None, *, voting: bool = False
    ) -> NeighborLists:
        one_each = {**self.description, "settings": {**self.description["settings"], "ties": "first"}}
        found = self._search(one_each, queries, k=k, voters=voting, leave_out=leave_out)
        has_values = voting and self.description["task"] == "regression"
        return replace(
            self._listing(queries, found), targets=as_numbers(found["target"]) if has_values else None
        )

    def within(self, queries: pa.Table, radius: float) -> NeighborLists:
        return self._listing(queries, self._search(self.description, queries, k=None, radius=radius))

    def voters(
        self, queries: pa.Table, k: int, leave_out: pa.Array | None = None
    ) -> tuple[Voters, pa.Array | None]:
        found = self._search(self.description, queries, k=k, voters=True, leave_out=leave_out)
        classes = classes_in(found["target"]) if self.description["task"] == "classification" else None
        columns = (
            as_numbers(found["distance"]),
            as_targets(found["target"], classes),
            as_numbers(found["count"]),
        )
        return Voters(*bounds(self._sizes(queries, found)), *map(np.array, columns)), classes

    def _search(self, description: dict[str, Any], queries: pa.Table, **options: Any) -> pa.Table:
        options |= {"where": self.where, "exact": self.exact, "progress": self.progress}
        return search(self.server, self.connection, description, queries, **options)

    def _listing(self, queries: pa.Table, found: pa.Table) -> NeighborLists:
        return NeighborLists(
            self._sizes(queries, found), np.array(found["distance"]), as_labels(found["id"]).copy()
        )

    @staticmethod
    def _sizes(queries: pa.Table, found: pa.Table) -> Integers:
        return np.bincount(found["query"].to_numpy(), minlength=len(queries))
