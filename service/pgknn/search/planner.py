"""The cost model that decides how to search. A structure is built once past queries would have paid for it.

All costs are rough nanoseconds. A wrong estimate costs time, and never changes an answer.
"""

import math
import os
import threading
from collections.abc import Generator
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from pgknn.imports import importing
from pgknn.search.candidates import SearchRequest
from pgknn.search.distances import (
    MINKOWSKI,
    KernelMetric,
    KernelPoints,
    distances_between,
    kernel_metric,
    kernel_points,
    take_rows,
)
from pgknn.search.duplicates import DuplicateGroups, Targets, group_duplicates
from pgknn.search.jit_policy import SEARCH_KERNELS, JitPolicy
from pgknn.search.numpy_search import numpy_cost, numpy_search
from pgknn.search.points import Metric, Points
from pgknn.search.projection import FLOAT_AXES
from pgknn.search.results import PartialResult
from pgknn.search.sketches import L1, L2, sketch_norm
from pgknn.search.trees import BALL_TREE, FLAT, KD_TREE

if TYPE_CHECKING:
    from pgknn.search.sketch_index import SketchIndex

TREE_KINDS = {"brute": FLAT, "kd_tree": KD_TREE, "ball_tree": BALL_TREE, "auto": None}

SMALL_SEARCH = 2e6
"""The cost in numpy up to which a first search is quicker there than with anything built."""

jit_policy = JitPolicy(SEARCH_KERNELS, budget=3e8, compile_cost=2e10)


class Stage(IntEnum):
    """How much has been built. Each stage costs more to build than the last, and less to search."""

    EXACT_SCAN = 0  # nothing: every point is measured
    SKETCH_SCAN = 1  # sketches of the columns as they are
    FULL = 2  # projected sketches, in a tree unless the algorithm is brute


class Planner:
    """Owns all that is built from one set of rows. `Index.without` shares it."""

    def __init__(self, points: Points, metric: Metric, targets: Targets | None, algorithm: str) -> None:
        self.metric = kernel_metric(metric)
        self._points, self._targets = points, targets
        self._tree_kind = TREE_KINDS[algorithm]
        self._term_cost = 10 if self.metric.kind == MINKOWSKI else 1
        self._rows_and_groups: tuple[KernelPoints, DuplicateGroups] | None = None
        self._sketch_index: SketchIndex | None = None
        self._stage = Stage.EXACT_SCAN
        self._queries_so_far, self._was_searched = 0, False
        self._pruned_share: float | None = None
        self._locks: dict[int, threading.RLock] = {}

    def rows_and_groups(self) -> tuple[KernelPoints, DuplicateGroups]:
        """The rows as kernels take them, and their duplicates with none deleted. Computed once."""
        if self._rows_and_groups is None:
            with self._lock():
                if self._rows_and_groups is None:
                    rows = kernel_points(self._points, self.metric)
                    self._rows_and_groups = rows, group_duplicates(rows, self.metric, self._targets)
        return self._rows_and_groups

    def search_if_small(self, request: SearchRequest) -> Generator[PartialResult, None, None] | None:
        """Ranked rows for a first and small batch, without even looking for equal rows. Otherwise None."""
        if self._was_searched or self._rows_and_groups or self._tree_kind in (KD_TREE, BALL_TREE):
            return None
        self._was_searched = True
        cost = numpy_cost(self.metric, len(self._points), request, voting=False)
        if len(request.left_out) < 16 or request.radius < np.inf or cost > SMALL_SEARCH:
            return None
        return numpy_search(self.metric, kernel_points(self._points, self.metric), request, None)

    def search(self, request: SearchRequest, targets: Targets | None) -> Generator[PartialResult, None, None]:
        """Voters if there are `targets`, and otherwise ranked rows."""
        if self._stage == Stage.FULL and self._sketch_index:
            return self._sketch_index.search(request, targets)
        if not jit_policy.uses_kernels and jit_policy.use_python(
            numpy_cost(self.metric, self._count_points(), request, voting=targets is not None)
        ):
            return numpy_search(self.metric, self.rows_and_groups()[0], request, targets)
        return self.sketch_index_for(len(request.left_out)).search(request, targets)

    def sketch_index_for(self, n_queries: int) -> "SketchIndex":
        """Count these queries, and return the sketch index, rebuilt if they make a later stage pay."""
        with self._lock():
            self._queries_so_far += n_queries
            stage = self.best_stage(self._queries_so_far)
            if self._sketch_index is None or stage > self._stage:
                with importing():  # it imports numba
                    from pgknn.search.sketch_index import SketchIndex

                self._sketch_index = None  # free the old sketches first
                self._sketch_index = SketchIndex(
                    self.metric,
                    *self.rows_and_groups(),
                    self._tree_kind if stage == Stage.FULL else FLAT,
                    sketch=stage > Stage.EXACT_SCAN,
                    project=stage == Stage.FULL,
                )
                self._stage = stage
            return self._sketch_index

    def best_stage(self, n_queries: int) -> Stage:
        """The last stage that costs less to build than it would save on `n_queries`."""
        if self._tree_kind in (KD_TREE, BALL_TREE):
            return Stage.FULL
        n_points = self._count_points()
        n_numeric, n_categories = len(self.metric.factors), len(self.metric.penalties)
        exact_cost = n_queries * n_points * (10 + 0.2 * (n_numeric + 4 * n_categories) * self._term_cost)
        if exact_cost < 2e5 + n_points * (10 + 3 * (n_numeric + n_categories)):
            return Stage.EXACT_SCAN
        quantized = n_numeric > FLOAT_AXES and sketch_norm(self.metric)[0] == L2
        numeric_cost = 0.25 + 0.009 * n_numeric if quantized else 0.23 + 0.03 * n_numeric
        scan_cost = n_queries * (2500 + n_points * (numeric_cost + 0.06 * n_categories))
        build_cost = 3e5 + n_points * (7 * math.log2(n_points) + 3 * min(n_numeric + n_categories, 64))
        if n_numeric > FLOAT_AXES:
            projection_cost = 7e4 if quantized else 3e4 + 450 * min(n_numeric, 2048)  # for each column
            build_cost += min(n_numeric, 2048) * projection_cost + n_points * 4 * n_numeric
        elif self._tree_kind == FLAT:
            return Stage.SKETCH_SCAN
        if n_points >= 8192 and 5e6 < build_cost < scan_cost < 8 * build_cost:  # close enough to sample
            if self._pruned_share is None:
                self._pruned_share = _estimate_pruned_share(self.metric, self.rows_and_groups()[0], n_points)
            saved_by_tree = 1 - 1.6 * (1 - self._pruned_share)  # a visited row costs more than a scanned one
            saved_by_projection = 0.4 * (1 - FLOAT_AXES / max(n_numeric, FLOAT_AXES))
            scan_cost *= max(saved_by_tree, saved_by_projection)
        return Stage.FULL if scan_cost > build_cost else Stage.SKETCH_SCAN

    def _count_points(self) -> int:
        rows, groups = self.rows_and_groups()
        return len(rows.numbers) - len(groups.members) + len(groups.sizes)

    def _lock(self) -> threading.RLock:
        """One lock for each process, since a fork may catch another thread holding the parent's."""
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _estimate_pruned_share(metric: KernelMetric, rows: KernelPoints, n_points: int) -> float:
    """The share of rows that a tree would skip, from a sample of 512.

    Whatever the dimension, a traversal visits about as many rows as lie within a fixed multiple of the tenth
    distance. That distance is extrapolated from how fast distances grow in the sample.
    """
    sample = take_rows(rows, np.s_[:: len(rows.numbers) // 512])
    width = len(metric.factors) + len(metric.penalties)
    probes = (take_rows(sample, np.s_[row : row + 1]) for row in range(0, 512, 64 if width < 64 else 256))
    distances = np.sort([distances_between(metric, probe, sample) for probe in probes])
    second, sixteenth = distances[:, 2, None], np.maximum(distances[:, 16, None], 1e-300)
    with np.errstate(invalid="ignore"):
        tenth_of_all = second * (second / sixteenth) ** max(math.log(n_points / 2560, 8), 0)
    return float((distances > (3.2 if sketch_norm(metric)[0] == L1 else 2.5) * tenth_of_all).mean())
