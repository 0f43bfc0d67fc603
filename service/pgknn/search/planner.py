"""What is built for a set of points, and when: each structure once the queries so far would pay for it."""

import math
import os
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np

from pgknn.search import plain
from pgknn.search.census import Census, distinct_points, take_census
from pgknn.search.distances import MINKOWSKI, Rows, Ruler, as_rows, as_ruler, measure, select
from pgknn.search.layout import BALLS, BOXES, FLAT
from pgknn.search.lens import blind, focus
from pgknn.search.points import Floats, Metric, Points
from pgknn.search.projection import LEADING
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
        self._final = False
        self._asked = 0
        self._pruned: float | None = None
        self._slowness = 10 if self.ruler.kind == MINKOWSKI else 1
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
            each = 30 + 6 * self._points.width * self._slowness
            cost = queries * (points * each + 5000 * min(question.k + 4, len(rows.numbers)))
            if cost <= plain_allowance or not points:
                plain_allowance -= cost
                return plain.answer(self.ruler, rows, question)
            plain_allowance = 0
        with self._lock():
            self._asked += queries
            if self._finder is None or not self._final:
                shape = self._choose(rows, points)
                if self._finder is None or shape != self._built:
                    self._finder = None  # let the old images go first
                    self._finder = self._build(rows, census, shape)
                    self._built, self._final = shape, shape not in (None, FLAT)
            return self._finder.answer(question)

    def _choose(self, rows: Rows, points: int) -> int | None:
        """The shape to build, or None to measure every row."""
        if self._shape in (BOXES, BALLS):
            return self._shape
        width, categories = self._points.width, len(self.ruler.penalties)
        wide = width - categories > LEADING
        measuring = points * (10 + 0.2 * (width + 4 * categories) * self._slowness)
        imaging = (3e7 + points * 12 * width) if wide else (2e5 + points * (10 + 6 * width))
        if self._asked * measuring < imaging:
            return None
        if self._shape == FLAT or wide:  # beside wide images, a tree costs nothing
            return BOXES if self._shape is None else FLAT
        scanning = self._asked * (4000 + points * (0.35 + 0.04 * (width + categories)))
        dividing = 3e5 + points * 7 * math.log2(points)
        if 1e7 < dividing < scanning < 8 * dividing:  # a close call, and large enough to be worth a probe
            if self._pruned is None:
                self._pruned = _pruned_share(self.ruler, rows, points)
            scanning *= self._pruned
        return BOXES if scanning > dividing else FLAT

    def _build(self, rows: Rows, census: Census, shape: int | None) -> "Finder":
        from pgknn.search.finder import Finder

        points = distinct_points(census, len(rows.numbers))
        if shape is None:
            return Finder(rows, points, blind(self.ruler), FLAT)
        lens = focus(self.ruler, rows, points, for_tree=shape != FLAT, insist=self._shape is not None)
        return Finder(rows, points, lens, shape if lens.form.plain else FLAT)

    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may catch another thread holding the parent's."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock())


def _pruned_share(ruler: Ruler, rows: Rows, points: int) -> float:
    """The share of rows that a tree would skip, from a sample.

    Whatever the dimension, a walk sees about as many rows as lie within twice the reach of the tenth nearest.
    That reach is extrapolated from how fast distances grow in the sample.
    """
    sample = select(rows, np.s_[:: len(rows.numbers) // 512])
    probes = select(sample, np.s_[::64, None])
    distances = np.sort(measure(ruler, probes, sample), axis=1)
    near, far = distances[:, 2, None], np.maximum(distances[:, 16, None], 1e-300)
    with np.errstate(invalid="ignore"):
        reach = near * (near / far) ** max(math.log(points / 2560, 8), 0)
    return float((distances > 2 * reach).mean())
