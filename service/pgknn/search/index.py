"""Exact search over points in memory."""

import copy
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search import planner
from pgknn.search.census import Ballot, Census, bury
from pgknn.search.collect import as_ranking, as_voters
from pgknn.search.distances import as_rows
from pgknn.search.gate import mark_compiled
from pgknn.search.points import Integers, Metric, Points
from pgknn.search.results import Ranking, Voters
from pgknn.search.settle import Question, Settled

Progress = Callable[[int], object]


class Index:
    """Cheap to make: structures are built on first need. Safe under threads and across fork.

    `targets`, of any numeric type, are what `voters` reports: values, or class numbers if `classes`. The
    arrays given are neither copied nor changed, and must not change afterwards. Every `algorithm` gives the
    same answers.

    `leave_out` is a row for each query that it must not find, or -1.
    `progress(n)` hears of n more queries done.

    Which rows tie depends on all the rows, so an index of only some of them must be asked for `mergeable`
    results. In those only equal distances tie, and the rows just past the k-th are kept too.
    """

    def __init__(
        self,
        points: Points,
        metric: Metric,
        *,
        targets: NDArray[Any] | None = None,
        classes: bool = False,
        algorithm: str = "auto",
    ) -> None:
        self._rows = self._live = len(points)
        self._widths = _widths(points)
        self._ballot = None
        if targets is not None:
            self._ballot = Ballot(targets, int(targets.max(initial=0)) + 1 if classes else 0)
        self._planner = planner.Planner(points, metric, self._ballot, algorithm)
        self._dead: NDArray[np.bool_] | None = None
        self._census: Census | None = None  # may be an ancestor's, with fewer dead, until the next search

    def nearest(
        self,
        queries: Points,
        k: int,
        *,
        leave_out: Integers | None = None,
        mergeable: bool = False,
        progress: Progress | None = None,
    ) -> Ranking:
        """The k nearest live rows to each query, or as many as there are."""
        left_out = self._left_out(queries, leave_out)
        with closing(self._search(queries, k, np.inf, left_out, None, mergeable, progress)) as parts:
            if mergeable:
                return _uneven_ranking(list(parts), len(queries))
            return as_ranking(parts, np.minimum(max(k, 0), self._live - (left_out >= 0)))

    def within(
        self, queries: Points, radius: float, *, mergeable: bool = False, progress: Progress | None = None
    ) -> Ranking:
        """The live rows within `radius` of each query, or tied with it."""
        left_out = self._left_out(queries, None)
        parts = self._search(queries, self._rows, float(radius), left_out, None, mergeable, progress)
        return _uneven_ranking(list(parts), len(queries))

    def voters(
        self,
        queries: Points,
        k: int,
        *,
        leave_out: Integers | None = None,
        mergeable: bool = False,
        progress: Progress | None = None,
    ) -> Voters:
        """The k nearest live rows to each query and all that tie for the last place, in groups."""
        assert self._ballot, "voters need targets"
        left_out = self._left_out(queries, leave_out)
        with closing(self._search(queries, k, np.inf, left_out, self._ballot, mergeable, progress)) as parts:
            return as_voters(parts, len(queries), min(max(k, 0), self._live))

    def without(self, rows: Integers) -> "Index":
        """An index in which `rows` are dead too. It shares the structures of this one, which stays valid."""
        other = copy.copy(self)
        other._dead = np.zeros(self._rows, np.bool_) if self._dead is None else self._dead.copy()
        other._dead[np.asarray(rows, np.int64)] = True
        other._live = self._rows - int(np.count_nonzero(other._dead))
        return other

    def _left_out(self, queries: Points, leave_out: Integers | None) -> Integers:
        if leave_out is None:
            return np.full(len(queries), -1)
        left_out = np.array(leave_out, np.int64)
        assert len(left_out) == len(queries), "kernels check no bounds"
        assert left_out.max(initial=-1) < self._rows, "kernels check no bounds"
        if self._dead is not None and self._rows:
            left_out[self._dead[left_out]] = -1
        return left_out

    def _search(
        self,
        queries: Points,
        k: int,
        radius: float,
        left_out: Integers,
        ballot: Ballot | None,
        mergeable: bool,
        progress: Progress | None,
    ) -> Generator[Settled, None, None]:
        assert _widths(queries) == self._widths, "kernels check no bounds"
        if not len(queries) or min(k, self._rows) < 1 or not radius >= 0:
            if progress:
                progress(len(queries))
            return
        census = self._census or self._planner.survey()[1]
        if self._dead is not None and census.dead is not self._dead:
            census = bury(census, self._dead, self._ballot)
        self._census = census
        asked = as_rows(queries, self._planner.ruler)
        question = Question(asked, left_out, int(min(k, self._rows)), radius, census, mergeable)
        with closing(self._planner.answer(question, ballot)) as answers:
            for part in answers:
                yield part
                if progress:
                    progress(len(part[0]))


def warm() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call waits."""
    planner.gate.allowance = 0
    points = Points(np.arange(2.0)[:, None], np.empty((2, 0), np.float32), np.empty((2, 0), np.int32))
    metric = Metric("euclidean", 2, np.zeros(1), np.ones(1), np.empty(0))
    index = Index(points, metric, targets=np.zeros(2), algorithm="kd_tree")
    index.nearest(points, 1)
    index.voters(points, 1)
    mark_compiled(__name__)


def _uneven_ranking(parts: list[Settled], queries: int) -> Ranking:
    lengths = np.zeros(queries, np.int64)
    for which, own, *_ in parts:
        lengths[which] = own
    return as_ranking(parts, lengths)


def _widths(points: Points) -> tuple[int, int, int]:
    return points.numbers.shape[1], points.vectors.shape[1], points.codes.shape[1]
