"""What is built for a set of points, and when: each structure once the queries so far would pay for it."""

import math
import os
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING

from pgknn.search import plain
from pgknn.search.census import Census, distinct_points, take_census
from pgknn.search.distances import MINKOWSKI, Rows, as_rows, as_ruler
from pgknn.search.layout import BALLS, BOXES, FLAT
from pgknn.search.points import Floats, Metric, Points
from pgknn.search.settle import Question, Settled

if TYPE_CHECKING:
    from pgknn.search.finder import Finder

SHAPES = {"brute": FLAT, "kd_tree": BOXES, "ball_tree": BALLS, "auto": None}

plain_allowance = 3e8
"""Nanoseconds that this process may yet spend in plain numpy: about what loading the kernels takes."""


class Planner:
    """Shared by an index and all that `without` derives from it. Costs are rough nanoseconds."""

    def __init__(
        self, points: Points, metric: Metric, targets: Floats | None, classes: bool, algorithm: str
    ) -> None:
        self.ruler = as_ruler(metric)
        self._points, self._targets, self._classes = points, targets, classes
        self._shape = SHAPES[algorithm]
        self._surveyed: tuple[Rows, Census] | None = None
        self._finder: Finder | None = None
        self._built: int | None = None  # the finder's shape; None while it has no images
        self._asked = 0
        self._locks: dict[int, threading.RLock] = {}

    @property
    def nbytes(self) -> int:
        finder, surveyed = self._finder, self._surveyed
        return (finder.nbytes if finder else 0) + (surveyed[0].shrinks.nbytes if surveyed else 0)

    def survey(self) -> tuple[Rows, Census]:
        if self._surveyed is None:
            with self._lock():
                if self._surveyed is None:
                    rows = as_rows(self._points, self.ruler)
                    self._surveyed = rows, take_census(rows, self.ruler, self._targets, self._classes)
        return self._surveyed

    def answer(self, question: Question) -> Generator[Settled, None, None]:
        global plain_allowance
        rows, census = self.survey()
        points = len(rows.numbers) - len(census.members) + len(census.sizes)
        queries = len(question.left_out)
        if plain_allowance > 0 or not points:
            each = 30 + self._points.width * (60 if self.ruler.kind == MINKOWSKI else 6)
            cost = queries * (points * each + 5000 * min(question.k + 4, len(rows.numbers)))
            if cost <= plain_allowance or not points:
                plain_allowance -= cost
                return plain.answer(self.ruler, rows, question)
            plain_allowance = 0
        with self._lock():
            self._asked += queries
            if self._finder is None or self._built in (None, FLAT):
                shape = self._choose(points)
                if self._finder is None or shape != self._built:
                    from pgknn.search.finder import build

                    self._finder = None  # let the old images go first
                    self._finder = build(self.ruler, rows, distinct_points(census, len(rows.numbers)), shape)
                    self._built = shape
            return self._finder.answer(question)

    def _choose(self, points: int) -> int | None:
        if self._shape in (BOXES, BALLS):
            return self._shape
        width = self._points.width
        measuring, imaging = points * (10 + 0.2 * width), 2e5 + points * (20 + 6 * width)
        if self._asked * measuring < imaging:
            return None
        scanning, dividing = points * 0.04 * (4 + min(width, 64)), 2e5 + points * 8 * math.log2(points)
        return FLAT if self._shape == FLAT or self._asked * scanning < dividing else BOXES

    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may catch another thread holding the parent's."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock())
