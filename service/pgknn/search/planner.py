"""What is built for a set of points, and when: each structure once the queries so far would pay for it."""

import math
import os
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np

from pgknn.imports import importing
from pgknn.search import plain
from pgknn.search.census import Ballot, Census, take_census
from pgknn.search.distances import MINKOWSKI, Rows, Ruler, as_rows, as_ruler, measure, select
from pgknn.search.gate import SEARCH, Gate
from pgknn.search.layout import BALLS, BOXES, FLAT, SQUARES, SUM, nearest_norm
from pgknn.search.points import Metric, Points
from pgknn.search.projection import LEADING
from pgknn.search.settle import Question, Settled

if TYPE_CHECKING:
    from pgknn.search.finder import Finder

SHAPES = {"brute": FLAT, "kd_tree": BOXES, "ball_tree": BALLS, "auto": None}

BARE, IMAGED, FULL = range(3)
"""Stages: every row is measured; images screen them; images are projected and, unless brute, form a tree."""

gate = Gate(SEARCH, 3e8)


class Planner:
    """Shared by an index and all that `without` derives from it. Costs are rough nanoseconds."""

    def __init__(self, points: Points, metric: Metric, ballot: Ballot | None, algorithm: str) -> None:
        self.ruler = as_ruler(metric)
        self._points, self._ballot = points, ballot
        self._shape = SHAPES[algorithm]
        self._slowness = 10 if self.ruler.kind == MINKOWSKI else 1
        self._surveyed: tuple[Rows, Census] | None = None
        self._finder: Finder | None = None
        self._stage = BARE
        self._asked = 0
        self._pruned: float | None = None
        self._locks: dict[int, threading.RLock] = {}

    def survey(self) -> tuple[Rows, Census]:
        if self._surveyed is None:
            with self._lock():
                if self._surveyed is None:
                    rows = as_rows(self._points, self.ruler)
                    self._surveyed = rows, take_census(rows, self.ruler, self._ballot)
        return self._surveyed

    def answer(self, question: Question, ballot: Ballot | None) -> Generator[Settled, None, None]:
        """Voters if there is a `ballot`, and otherwise listed rows."""
        if self._stage == FULL and self._finder:
            return self._finder.answer(question, ballot)
        rows, census = self.survey()
        points = len(rows.numbers) - len(census.members) + len(census.sizes)
        queries = len(question.left_out)
        measuring = points * (30 + 6 * self._points.width * self._slowness)
        listed = question.k if question.radius == np.inf else question.k // 10
        if gate.stays_plain(queries * (measuring + 5000 * (listed + 4))):
            return plain.answer(self.ruler, rows, question, ballot)

        with self._lock():
            self._asked += queries
            stage = self._worthwhile(rows, points)
            if self._finder is None or stage > self._stage:
                with importing():
                    from pgknn.search.finder import Finder

                self._finder = None  # let the old images go first
                shape = self._shape if stage == FULL else FLAT
                self._finder = Finder(
                    self.ruler, rows, census, shape, imaged=stage > BARE, projected=stage == FULL
                )
                self._stage = stage
            return self._finder.answer(question, ballot)

    def _worthwhile(self, rows: Rows, points: int) -> int:
        """The last stage that costs less to reach than it would have saved all the queries so far."""
        if self._shape in (BOXES, BALLS):
            return FULL
        smooth, categories = len(self.ruler.factors), len(self.ruler.penalties)
        measuring = self._asked * points * (10 + 0.2 * (smooth + 4 * categories) * self._slowness)
        if measuring < 2e5 + points * (10 + 3 * (smooth + categories)):
            return BARE
        packed = smooth > LEADING and nearest_norm(self.ruler)[0] == SQUARES
        each_point = (0.35 + 0.018 * smooth if packed else 0.23 + 0.03 * smooth) + 0.06 * categories
        scanning = self._asked * (2500 + points * each_point)
        building = 3e5 + points * (7 * math.log2(points) + 3 * min(smooth + categories, 64))
        if smooth > LEADING:
            each_column = 7e4 if packed else 3e4 + 450 * min(smooth, 2048)
            building += min(smooth, 2048) * each_column + points * 4 * smooth
        elif self._shape == FLAT:
            return IMAGED
        if points >= 8192 and 5e6 < building < scanning < 8 * building:  # close, and worth a probe
            if self._pruned is None:
                self._pruned = _pruned_share(self.ruler, rows, points)
            by_tree = 1 - 1.6 * (1 - self._pruned)  # a row that a walk does see costs more than in a scan
            by_projection = 0.4 * (1 - LEADING / max(smooth, LEADING))
            scanning *= max(by_tree, by_projection)
        return FULL if scanning > building else IMAGED

    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may catch another thread holding the parent's."""
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _pruned_share(ruler: Ruler, rows: Rows, points: int) -> float:
    """The share of rows that a tree would skip, from a sample.

    Whatever the dimension, a walk sees about as many rows as lie within a fixed multiple of the tenth
    distance. That distance is extrapolated from how fast distances grow in the sample.
    """
    sample = select(rows, np.s_[:: len(rows.numbers) // 512])
    width = len(ruler.factors) + len(ruler.penalties)
    probes = range(0, 512, 64 if width < 64 else 256)
    distances = np.sort([measure(ruler, select(sample, np.s_[row : row + 1]), sample) for row in probes])
    near, far = distances[:, 2, None], np.maximum(distances[:, 16, None], 1e-300)
    with np.errstate(invalid="ignore"):
        reach = near * (near / far) ** max(math.log(points / 2560, 8), 0)
    return float((distances > (3.2 if nearest_norm(ruler)[0] == SUM else 2.5) * reach).mean())
