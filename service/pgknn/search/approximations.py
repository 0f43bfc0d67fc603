"""Quick approximate distances in numpy, with a bound on their error. `numpy_search` filters by them.

An approximation is of a *total*, which rises with the distance, such as its square. Each keeps
|approximation - total| <= slack + relative_error * total, where a query has a slack of its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.imports import load
from pgknn.search.distances import (
    CHEBYSHEV,
    CHUNK,
    COSINE,
    COSINE_ZERO,
    EUCLIDEAN,
    HAMMING,
    MINKOWSKI,
    KernelMetric,
    KernelPoints,
    distances_between,
    power,
    take_rows,
)
from pgknn.search.points import Floats, Integers
from pgknn.search.threads import spans
from pgknn.search.ties import LOOKAHEAD

Tiles = Callable[[slice], NDArray[Any]]
"""Gives the approximations between some rows and a span of the queries, as (rows, queries)."""


class OutOfRangeError(ArithmeticError):
    """A value is so large that an approximation might overflow."""


class Exact:
    """The distances themselves, which suit any values."""

    relative_error = 0.0

    def __init__(self, metric: KernelMetric, queries: KernelPoints) -> None:
        self._metric, self._queries = metric, queries
        self.slacks = np.zeros(len(queries.numbers))

    def total(self, distance: float) -> float:
        return distance

    def radius_limits(self, radius: float) -> Floats:
        """For each query, the most that a row within lookahead of `radius` is approximated as."""
        return self._widened(self.total(radius), self.slacks)

    def kth_limits(self, queries: Any, kth: NDArray[Any]) -> Floats:
        """The same for the k-th distance of some queries, if k rows are approximated as at most `kth`."""
        slacks = self.slacks[queries]
        return self._widened((kth + slacks) / (1 - self.relative_error), slacks)

    def _widened(self, total: float | Floats, slacks: Floats) -> Floats:
        return total * (1 + self.relative_error) * (1 + 3 * LOOKAHEAD) + slacks

    def tiles(self, rows: KernelPoints) -> Tiles:
        width = len(self._metric.factors) + len(self._metric.penalties)

        def tile(span: slice) -> Floats:
            queries = take_rows(self._queries, span)
            distances = np.empty((len(rows.numbers), len(queries.numbers)))
            for some in spans(len(distances), CHUNK // max(distances.shape[1] * width, 1)):
                distances[some] = distances_between(self._metric, queries, take_rows(rows, np.s_[some, None]))
            return distances

        return tile


class _Rounded(Exact):
    """Works in `dtype` on scaled values, moved near the origin so that little is lost to rounding."""

    def __init__(self, metric: KernelMetric, queries: KernelPoints, dtype: type, p: float) -> None:
        super().__init__(metric, queries)
        width, limits = len(metric.factors) + len(metric.penalties) + 8, np.finfo(dtype)
        self._dtype, self.relative_error = dtype, 4 * width * float(limits.eps)
        self._largest = (float(limits.max) / width) ** (1 / p) / 16
        self._underflow = width * float(limits.tiny)
        self._factors, self._centers = metric.factors, metric.centers
        if metric.kind != COSINE:  # near the median, which no wild query can move
            sample = _numeric(take_rows(queries, np.s_[:: len(queries.numbers) // 8 + 1]))
            self._centers = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
        if self.relative_error > 0.1 or (metric.kind != COSINE and metric.penalties.sum() > self._largest):
            raise OutOfRangeError

    def scaled(self, points: KernelPoints) -> Floats:
        """The numbers and vectors, as the approximation compares them."""
        values: Floats = _numeric(points) - self._centers
        values *= self._factors
        if self._metric.kind == COSINE:
            values *= points.inverse_norms[:, None]
        if not (-self._largest < values.min(initial=0) and values.max(initial=0) < self._largest):
            raise OutOfRangeError
        return values


class Products(_Rounded):
    """Sums of squares, as |row|^2 + |query|^2 - 2 row . query in one matrix product.

    That errs by under half of `relative_error` times |row|^2 + |query|^2, and by the triangle inequality
    |row|^2 <= 2 |query|^2 + 2 total.
    """

    def __init__(self, metric: KernelMetric, queries: KernelPoints, dtype: type) -> None:
        super().__init__(metric, queries, dtype, 2)
        self._weights = metric.penalties**2
        if metric.kind == HAMMING:  # of 0s and 1s
            self._factors, self._weights = np.sqrt(metric.factors), metric.penalties
        if metric.kind == COSINE:
            self._category_norm = float(np.hypot.reduce(metric.penalties, initial=0.0))
            self._weights = 2 * (metric.penalties / (self._category_norm or 1)) ** 2
            self._underflow += 4 * COSINE_ZERO
        self._right = right = self._extended(queries, is_query=True)
        self.slacks = 1.5 * self.relative_error * right[:, -2].astype(np.float64) + self._underflow
        right[:, :-2] *= -2

    def total(self, distance: float) -> float:
        kind = self._metric.kind
        return distance * distance if kind == EUCLIDEAN else 2 * distance if kind == COSINE else distance

    def tiles(self, rows: KernelPoints) -> Tiles:
        left = self._extended(rows, is_query=False)

        def tile(span: slice) -> NDArray[Any]:
            totals: NDArray[Any] = left @ self._right[span].T
            if len(self._weights):
                differing = _mismatches(rows.codes, self._queries.codes[span], self._weights, self._dtype)
                if self._metric.kind == COSINE:
                    differing *= left[:, -3, None]
                    differing *= self._right[span, -3] / -2
                totals += differing
            return totals

        return tile

    def _extended(self, points: KernelPoints, *, is_query: bool) -> NDArray[Any]:
        """The values, then their sum of squares and a 1, which a query has in one order and a row the other.

        Cosine has three more values: two that put a zero row at 1 from any, and the categories' length.
        """
        width, is_cosine = len(self._factors), self._metric.kind == COSINE
        if self._metric.kind == HAMMING and not are_bits(points):
            raise OutOfRangeError
        values: NDArray[Any] = np.zeros((len(points.numbers), width + 3 * is_cosine + 2), self._dtype)
        values[:, :width] = self.scaled(points)
        if is_cosine:
            values[:, width + is_query] = points.inverse_norms == 0
            values[:, -3] = self._category_norm * points.inverse_norms
        values[:, -1 - is_query] = np.einsum("ij,ij->i", values, values)
        values[:, -2 + is_query] = 1
        return values


class Differences(_Rounded):
    """Minkowski distances of any power, a column at a time.

    Rounding moves a row and a query by a share of their lengths, and |row| <= |query| + distance.
    """

    def __init__(self, metric: KernelMetric, queries: KernelPoints, dtype: type) -> None:
        self._p = metric.p if metric.kind in (EUCLIDEAN, MINKOWSKI) else 1
        super().__init__(metric, queries, dtype, self._p)
        values = self.scaled(queries)
        self._columns: NDArray[Any] = np.ascontiguousarray(values.T, dtype)
        self.slacks = 4 * float(np.finfo(dtype).eps) * abs(values).sum(axis=1)
        self.slacks += self._underflow ** (1 / self._p)
        if self._p > 1:  # the exponents are rounded too
            self.relative_error += 1000 * float(np.finfo(dtype).eps)

    def tiles(self, rows: KernelPoints) -> Tiles:
        columns: NDArray[Any] = np.ascontiguousarray(self.scaled(rows).T, self._dtype)
        combine = np.maximum if self._metric.kind == CHEBYSHEV else np.add
        p, penalties = self._p, self._metric.penalties

        def tile(span: slice) -> NDArray[Any]:
            codes = self._queries.codes[span]
            totals = _mismatches(codes, rows.codes, penalties**p, self._dtype, combine)
            gaps = np.empty_like(totals)
            for of_rows, of_queries in zip(columns, self._columns[:, span], strict=True):
                np.abs(np.subtract(of_queries[:, None], of_rows, out=gaps), out=gaps)
                combine(totals, power(gaps, p) if p == int(p) else gaps**p, out=totals)
            return (totals if p == 1 else totals ** (1 / p)).T

        return tile


class Mismatches(_Rounded):
    """Hamming distances, a column at a time. Values are compared as they are, and only the sum is rounded."""

    def __init__(self, metric: KernelMetric, queries: KernelPoints, dtype: type) -> None:
        super().__init__(metric, queries, dtype, 1)
        self.slacks += self._underflow
        if metric.factors.sum() > self._largest:
            raise OutOfRangeError

    def tiles(self, rows: KernelPoints) -> Tiles:
        metric, values = self._metric, np.asfortranarray(_numeric(rows))

        def tile(span: slice) -> NDArray[Any]:
            queries = take_rows(self._queries, span)
            totals = _mismatches(_numeric(queries), values, metric.factors, self._dtype)
            totals += _mismatches(queries.codes, rows.codes, metric.penalties, self._dtype)
            return totals.T

        return tile


class Tree(Differences):
    """SciPy's KD tree, whose distances are those of `Differences` in float64. It ignores categories."""

    def __init__(self, metric: KernelMetric, queries: KernelPoints, rows: KernelPoints) -> None:
        super().__init__(metric, queries, np.float64)
        self._tree = load("scipy.spatial").KDTree(self.scaled(rows), balanced_tree=False)

    def nearest(self, queries: slice, k: int) -> tuple[Floats, Integers]:
        """The distances and positions of the nearest rows, as (queries, k)."""
        p = np.inf if self._metric.kind == CHEBYSHEV else self._p
        distances, rows = self._tree.query(self._columns[:, queries].T, k, p=p)
        return distances.reshape(-1, k), rows.reshape(-1, k)


def kinds_for(metric: KernelMetric, queries: KernelPoints) -> list[type[Products | Differences | Mismatches]]:
    """The approximations that may suit, the quickest first."""
    if metric.kind == HAMMING:
        return [Products, Mismatches] if are_bits(queries) else [Mismatches]
    return [Products if metric.kind in (EUCLIDEAN, COSINE) else Differences]


def are_bits(points: KernelPoints) -> bool:
    return all(((values == 0) | (values == 1)).all() for values in (points.numbers, points.vectors))


def _numeric(points: KernelPoints) -> NDArray[Any]:
    """The numbers, then the vectors."""
    if points.numbers.shape[1] and points.vectors.shape[1]:
        return np.hstack((points.numbers, points.vectors))
    return points.vectors if points.vectors.shape[1] else points.numbers


def _mismatches(
    a: NDArray[Any], b: NDArray[Any], weights: Floats, dtype: type, combine: np.ufunc = np.add
) -> NDArray[Any]:
    """For each row of `a` with each of `b`, the weights of the columns in which they differ, combined."""
    totals: NDArray[Any] = np.zeros((len(a), len(b)), dtype)
    for of_a, of_b, weight in zip(a.T, np.ascontiguousarray(b.T), weights.astype(dtype), strict=True):
        combine(totals, (of_a[:, None] != of_b) * weight, out=totals)
    return totals
