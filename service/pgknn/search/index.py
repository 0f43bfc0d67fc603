"""Exact search over rows in memory: the entry point of this package."""

import copy
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.candidates import SearchRequest
from pgknn.search.distances import KernelMetric, KernelPoints, kernel_points
from pgknn.search.duplicates import NO_GROUPS, DuplicateGroups, Targets, mark_deleted
from pgknn.search.kernel_cache import mark_compiled
from pgknn.search.planner import Planner, jit_policy
from pgknn.search.points import Integers, Metric, Points
from pgknn.search.results import PartialResult, Ranking, Voters, join_rankings, join_voters

Progress = Callable[[float], object]
"""Called with the number of further queries that are done."""


class ScannedRows(NamedTuple):
    """An index's rows for a kernel that measures them all."""

    metric: KernelMetric
    points: KernelPoints
    deleted: NDArray[np.bool_]  # empty while all are live
    targets: Targets | None


class Index:
    """An exact k-NN index. It is cheap to make, builds lazily, and is safe under threads and across fork.

    `targets`, of any numeric type, are what `voters` reports: values, or class numbers if `classes`. The
    arrays given are neither copied nor changed, and must not change afterwards. Every `algorithm` gives the
    same answers.

    The searches share these options:

    - `leave_out`: for each query, a row that it must not find, or -1.
    - `progress`: called as blocks of queries are done.
    - `mergeable`: for an index of only some of the rows, whose results are merged with others. Which rows tie
      depends on all of them, so only equal distances then tie, and the rows just past the k-th are kept too.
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
        self._n_rows = self._n_live = len(points)
        self._widths = _widths(points)
        self._targets = None
        if targets is not None:
            self._targets = Targets(targets, int(targets.max(initial=0)) + 1 if classes else 0)
        self._planner = Planner(points, metric, self._targets, algorithm)
        self._deleted: NDArray[np.bool_] | None = None
        self._groups: DuplicateGroups | None = None  # may lag behind `_deleted` until the next search
        self._points = points
        self._scanned: ScannedRows | None = None

    def __len__(self) -> int:
        """The rows, deleted ones included."""
        return self._n_rows

    @property
    def scanned(self) -> ScannedRows:
        if self._scanned is None:
            metric, deleted = self._planner.metric, self._deleted
            deleted = np.zeros(0, np.bool_) if deleted is None else deleted
            self._scanned = ScannedRows(metric, kernel_points(self._points, metric), deleted, self._targets)
        return self._scanned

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
        left_out = self._live_left_out(queries, leave_out)
        lengths = None if mergeable else np.minimum(max(k, 0), self._n_live - (left_out >= 0))
        with closing(self._search(queries, k, np.inf, left_out, None, mergeable, progress)) as parts:
            return join_rankings(parts, len(queries), lengths)

    def within(
        self, queries: Points, radius: float, *, mergeable: bool = False, progress: Progress | None = None
    ) -> Ranking:
        """The live rows within `radius` of each query, or tied with it."""
        left_out = self._live_left_out(queries, None)
        parts = self._search(queries, self._n_rows, float(radius), left_out, None, mergeable, progress)
        return join_rankings(parts, len(queries))

    def voters(
        self,
        queries: Points,
        k: int,
        *,
        ties: Literal["share", "first"] = "share",
        leave_out: Integers | None = None,
        mergeable: bool = False,
        progress: Progress | None = None,
    ) -> Voters:
        """The k nearest live rows to each query, and if `ties` is "share" all that tie with the k-th."""
        assert self._targets, "voters need targets"
        if ties == "first":
            assert not mergeable, "voters have no row numbers to break ties by: merge rankings instead"
            ranking = self.nearest(queries, k, leave_out=leave_out, progress=progress)
            return ranking.as_voters(self._targets.values)
        left_out = self._live_left_out(queries, leave_out)
        with closing(self._search(queries, k, np.inf, left_out, self._targets, mergeable, progress)) as parts:
            return join_voters(parts, len(queries), min(max(k, 0), self._n_live))

    def parts(
        self,
        queries: Points,
        k: int,
        leave_out: Integers,
        *,
        voting: bool,
        mergeable: bool,
        progress: Progress | None,
    ) -> Generator[PartialResult, None, None]:
        """What `voters` or `nearest` would join, for a caller that joins it with other indexes' parts."""
        left_out, targets = self._live_left_out(queries, leave_out), self._targets if voting else None
        return self._search(queries, k, np.inf, left_out, targets, mergeable, progress)

    def without(self, rows: Integers) -> "Index":
        """An index in which `rows` are deleted too. It shares this one's structures, and both stay valid."""
        other = copy.copy(self)
        other._scanned = None
        other._deleted = np.zeros(self._n_rows, np.bool_) if self._deleted is None else self._deleted.copy()
        other._deleted[np.asarray(rows, np.int64)] = True
        other._n_live = self._n_rows - int(np.count_nonzero(other._deleted))
        return other

    def _live_left_out(self, queries: Points, leave_out: Integers | None) -> Integers:
        """`leave_out` as kernels take it, with -1 in place of a deleted row."""
        if leave_out is None:
            return np.full(len(queries), -1)
        left_out = np.array(leave_out, np.int64)
        assert len(left_out) == len(queries), "kernels check no bounds"
        assert left_out.max(initial=-1) < self._n_rows, "kernels check no bounds"
        if self._deleted is not None and self._n_rows:
            left_out[self._deleted[left_out]] = -1
        return left_out

    def _live_groups(self) -> DuplicateGroups:
        groups = self._groups or self._planner.rows_and_groups()[1]
        if self._deleted is not None and groups.deleted is not self._deleted:
            groups = mark_deleted(groups, self._deleted, self._targets)
        self._groups = groups
        return groups

    def _search(
        self,
        queries: Points,
        k: int,
        radius: float,
        left_out: Integers,
        targets: Targets | None,
        mergeable: bool,
        progress: Progress | None,
    ) -> Generator[PartialResult, None, None]:
        assert _widths(queries) == self._widths, "kernels check no bounds"
        if not len(queries) or min(k, self._n_rows) < 1 or not radius >= 0:
            if progress:
                progress(len(queries))
            return
        prepared = kernel_points(queries, self._planner.metric)
        request = SearchRequest(prepared, left_out, int(min(k, self._n_rows)), radius, NO_GROUPS, mergeable)
        small = None if targets or self._deleted is not None else self._planner.search_if_small(request)
        with closing(
            small or self._planner.search(request._replace(groups=self._live_groups()), targets)
        ) as parts:
            for part in parts:
                yield part
                if progress:
                    progress(len(part.queries))


def warm() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call waits."""
    jit_policy.budget = 0
    points = Points(np.arange(2.0)[:, None], np.empty((2, 0), np.float32), np.empty((2, 0), np.int32))
    metric = Metric("euclidean", 2, np.zeros(1), np.ones(1), np.empty(0))
    index = Index(points, metric, targets=np.zeros(2), algorithm="kd_tree")
    index.nearest(points, 1)
    index.voters(points, 1)
    mark_compiled(__name__)


def _widths(points: Points) -> tuple[int, int, int]:
    return points.numbers.shape[1], points.vectors.shape[1], points.codes.shape[1]
