"""Exact search over points in memory."""

import copy
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search import planner, threads
from pgknn.search.census import Census, bury
from pgknn.search.distances import CHUNK, as_rows
from pgknn.search.gate import mark_compiled
from pgknn.search.points import Floats, Integers, Metric, Points
from pgknn.search.results import Ranking, Voters
from pgknn.search.settle import Question, Settled

Progress = Callable[[int], object]

_NO_ROW = np.array([-1])


class Index:
    """Cheap to make: structures are built on first need. Safe under threads and across fork.

    `targets` are what `voters` reports: values, or class numbers if `classes`. The arrays given are neither
    copied nor changed, and must not change afterwards. Every `algorithm` gives the same answers.

    `leave_out` is a row for each query that it must not find, or -1.
    `progress(n)` hears of n more queries done.
    """

    def __init__(
        self,
        points: Points,
        metric: Metric,
        *,
        targets: Floats | None = None,
        classes: bool = False,
        algorithm: str = "auto",
    ) -> None:
        self._rows = len(points)
        self._widths = _widths(points)
        self._classes = bool(classes)
        self._slots = 0 if targets is None else int(targets.max(initial=0)) + 1 if classes else 1
        self._planner = planner.Planner(points, metric, targets, classes, algorithm)
        self._dead: NDArray[np.bool_] | None = None
        self._census: Census | None = None  # may be an ancestor's, with fewer dead, until the next search

    def nearest(
        self, queries: Points, k: int, *, leave_out: Integers | None = None, progress: Progress | None = None
    ) -> Ranking:
        """The k nearest live rows to each query, or as many as there are."""
        return _ranking(self._search(queries, k, np.inf, leave_out, 0, progress), len(queries))

    def within(self, queries: Points, radius: float, *, progress: Progress | None = None) -> Ranking:
        """The live rows within `radius` of each query, or tied with it."""
        return _ranking(self._search(queries, self._rows, float(radius), None, 0, progress), len(queries))

    def voters(
        self, queries: Points, k: int, *, leave_out: Integers | None = None, progress: Progress | None = None
    ) -> Voters:
        """The k nearest live rows to each query and all that tie for the last place, in groups."""
        assert self._slots, "voters need targets"
        parts = self._search(queries, k, np.inf, leave_out, self._slots, progress)
        if not parts:
            none = np.zeros(len(queries), np.int64)
            return Voters(none, none, np.empty(0), np.empty(0), np.empty(0))
        if len(parts[0][0]) == 1 == len(parts):
            return Voters(np.zeros(1, np.int64), *parts[0][1:])
        which, lengths, *columns = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        starts, stops = np.empty_like(lengths), np.empty_like(lengths)
        stops[which] = ends = lengths.cumsum()
        starts[which] = ends - lengths
        return Voters(starts, stops, *columns)

    def without(self, rows: Integers) -> "Index":
        """An index in which `rows` are dead too. It shares the structures of this one, which stays valid."""
        other = copy.copy(self)
        other._dead = np.zeros(self._rows, np.bool_) if self._dead is None else self._dead.copy()
        other._dead[np.asarray(rows, np.int64)] = True
        return other

    @property
    def nbytes(self) -> int:
        """Of what has been built so far, apart from the caller's points and targets."""
        census = self._census
        counted = sum(array.nbytes for array in census) - census.targets.nbytes if census else 0
        return self._planner.nbytes + counted

    def _search(
        self,
        queries: Points,
        k: int,
        radius: float,
        leave_out: Integers | None,
        slots: int,
        progress: Progress | None,
    ) -> list[Settled]:
        # Kernels check no bounds.
        assert _widths(queries) == self._widths, "queries must have the columns of the points"
        count = len(queries)
        left_out = _NO_ROW.repeat(count) if leave_out is None else np.array(leave_out, np.int64)
        assert leave_out is None or (len(left_out) == count and left_out.max(initial=-1) < self._rows)
        if not count or min(k, self._rows) < 1 or not radius >= 0:
            if progress:
                progress(count)
            return []
        census = self._census or self._planner.survey()[1]
        if self._dead is not None:
            if census.dead is not self._dead:
                census = bury(census, self._dead)
            left_out[self._dead[left_out]] = -1
        self._census = census
        asked = as_rows(queries, self._planner.ruler)
        question = Question(asked, left_out, int(min(k, self._rows)), radius, census, slots, self._classes)
        parts = []
        with closing(self._planner.answer(question)) as answers:
            for part in answers:
                parts.append(part)
                if progress:
                    progress(len(part[0]))
        return parts


def warm() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call waits."""
    planner.gate.allowance = 0
    points = Points(np.arange(2.0)[:, None], np.empty((2, 0), np.float32), np.empty((2, 0), np.int32))
    metric = Metric("euclidean", 2, np.zeros(1), np.ones(1), np.empty(0))
    index = Index(points, metric, targets=np.zeros(2), algorithm="kd_tree")
    index.nearest(points, 1)
    index.voters(points, 1)
    mark_compiled(__name__)


def _widths(points: Points) -> tuple[int, int, int]:
    return points.numbers.shape[1], points.vectors.shape[1], points.codes.shape[1]


def _ranking(parts: list[Settled], queries: int) -> Ranking:
    """Parts, whose queries come in any order, laid out in query order."""
    if queries == 1 and len(parts) == 1:
        return Ranking(np.zeros(1, np.int64), *parts[0][1:])
    lengths = np.zeros(queries, np.int64)
    for which, own, *_ in parts:
        lengths[which] = own
    stops = lengths.cumsum()
    starts, total, longest = stops - lengths, lengths.sum(), lengths.max(initial=0)
    columns: list[NDArray[Any]] = [np.empty(total), np.empty(total, np.int64)]

    def lay(part: Settled) -> None:
        which, own, *found = part
        for column, values in zip(columns, found, strict=True):
            if total == queries * longest:
                column.reshape(queries, longest)[which] = values.reshape(len(which), longest)
            else:
                column[np.repeat(stops[which] - own.cumsum(), own) + np.arange(len(values))] = values

    if total > CHUNK:
        threads.map(lay, parts)
    else:
        for part in parts:
            lay(part)
    return Ranking(starts, stops, *columns)
