"""Exact search over points in memory."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search import plain, threads
from pgknn.search.census import Census, bury, live_points, take_census
from pgknn.search.distances import as_rows, as_ruler, select
from pgknn.search.points import Floats, Integers, Metric, Points
from pgknn.search.results import Ranking, Voters
from pgknn.search.settle import group_voters, list_rows

Progress = Callable[[int], object]


class Index:
    def __init__(
        self,
        points: Points,
        metric: Metric,
        *,
        targets: Floats | None = None,
        classes: bool = False,
        algorithm: str = "auto",
    ) -> None:
        self._total = len(points)
        self._ruler = as_ruler(metric)
        self._rows = as_rows(points, self._ruler)
        self._classes = int(targets.max(initial=0)) + 1 if classes and targets is not None else 0
        self._census: Census = take_census(self._rows, self._ruler, targets, classes)

    def nearest(
        self, queries: Points, k: int, *, leave_out: Integers | None = None, progress: Progress | None = None
    ) -> Ranking:
        return Ranking(*self._search(queries, k, np.inf, leave_out, progress, False))

    def voters(
        self, queries: Points, k: int, *, leave_out: Integers | None = None, progress: Progress | None = None
    ) -> Voters:
        return Voters(*self._search(queries, k, np.inf, leave_out, progress, True))

    def within(self, queries: Points, radius: float, *, progress: Progress | None = None) -> Ranking:
        return Ranking(*self._search(queries, self._total, radius, None, progress, False))

    def without(self, rows: Integers) -> "Index":
        dead = self._census.dead.copy() if len(self._census.dead) else np.zeros(self._total, np.bool_)
        dead[np.asarray(rows, np.int64)] = True
        other = copy.copy(self)
        other._census = bury(self._census, dead)
        return other

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._census)

    def _search(
        self,
        queries: Points,
        k: int,
        radius: float,
        leave_out: Integers | None,
        progress: Progress | None,
        voting: bool,
    ) -> list[NDArray[Any]]:
        census, asked = self._census, as_rows(queries, self._ruler)
        left_out = np.full(len(queries), -1) if leave_out is None else np.array(leave_out, np.int64)
        if len(census.dead):
            left_out[census.dead[left_out]] = -1
        points = live_points(census, self._total)
        small = len(queries) * k < 5000

        def run(span: slice) -> tuple[NDArray[Any], ...]:
            pools = plain.gather(
                self._ruler, self._rows, points, select(asked, span), left_out[span], k, radius
            )
            if voting:
                return (group_voters.py_func if small else group_voters)(pools, census, k, self._classes)
            return (list_rows.py_func if small else list_rows)(pools, census, k)

        none = np.empty(0, np.int64)
        parts: list[tuple[NDArray[Any], ...]] = [
            (none, *[np.empty(0)] * 3) if voting else (none, np.empty(0), none)
        ]
        for part in threads.stream(run, threads.spans(len(queries), min(64, 2**20 // max(len(points), 1)))):
            parts.append(part)
            if progress:
                progress(len(part[0]))
        lengths, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
        stops = np.cumsum(lengths)
        return [stops - lengths, stops, *columns]


def warm() -> None:
    """Compile every kernel now, or load it from the cache."""
    points = Points(np.zeros((1, 1)), np.zeros((1, 0), np.float32), np.zeros((1, 0), np.int32))
    index = Index(points, Metric("euclidean", 2, np.zeros(1), np.ones(1), np.zeros(0)), targets=np.zeros(1))
    index.nearest(points, 5000)
    index.voters(points, 5000)
