"""The exact distance between one query and one row, for use inside kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.distances import (
    CHEBYSHEV,
    COSINE,
    COSINE_ZERO,
    EUCLIDEAN,
    F64_LANES,
    MANHATTAN,
    MAX_SAFE_SUM,
    MIN_SAFE_SUM,
    MINKOWSKI,
    KernelMetric,
    KernelPoints,
    category_term,
    numeric_term,
    power,
)
from pgknn.search.jit import inline
from pgknn.search.simd import item, load_f64, maximum, prefetch, prefetch_range, reduce_max, reduce_sum, zeros


@inline
def prefetch_row(rows: KernelPoints, row: int) -> None:
    """Prefetch a row, or the start of a wide one."""
    prefetch(rows.numbers, row * rows.numbers.shape[1])
    prefetch(rows.vectors, row * rows.vectors.shape[1])


@inline
def prefetch_whole_row(rows: KernelPoints, row: int) -> None:
    prefetch_range(rows.numbers, row * rows.numbers.shape[1], rows.numbers.shape[1])
    prefetch_range(rows.vectors, row * rows.vectors.shape[1], rows.vectors.shape[1])


@inline
def pair_distance(
    metric: KernelMetric, queries: KernelPoints, query: int, rows: KernelPoints, row: int, ahead: int
) -> float:
    """Equals `distances.distances_between` to the last bit: the same terms, added in the same order.

    It prefetches the row `ahead` as it goes, so that waiting for a wide row overlaps with the arithmetic.
    """
    kind = metric.kind
    if kind == EUCLIDEAN:  # a constant kind compiles to code free of the other kinds' branches
        total = _reduce_terms(EUCLIDEAN, metric, queries, query, rows, row, ahead)
        if MIN_SAFE_SUM <= total <= MAX_SAFE_SUM:
            return float(np.sqrt(total))
    if kind == COSINE:
        if queries.inverse_norms[query] == 0 or rows.inverse_norms[row] == 0:
            return 1.0
        total = _reduce_terms(COSINE, metric, queries, query, rows, row, ahead)
        return total / 2 if total / 2 >= COSINE_ZERO else 0.0
    if kind in (EUCLIDEAN, MINKOWSKI):  # find the largest gap, to rescale by it below
        kind = CHEBYSHEV
    total = _reduce_terms(kind, metric, queries, query, rows, row, ahead)
    if kind == metric.kind or not 0 < total < np.inf:
        return total

    largest, n_numbers = total, rows.numbers.shape[1]
    total = 0.0
    for column in range(n_numbers + rows.vectors.shape[1]):
        if column < n_numbers:
            a, b = queries.numbers[query, column], rows.numbers[row, column]
        else:
            a, b = queries.vectors[query, column - n_numbers], rows.vectors[row, column - n_numbers]
        gap = numeric_term(MANHATTAN, a, b, 0.0, metric.factors[column], 0.0, 0.0)
        total += power(gap / largest, metric.p)
    for column in range(rows.codes.shape[1]):
        if queries.codes[query, column] != rows.codes[row, column]:
            total += power(metric.penalties[column] / largest, metric.p)
    return float(largest * total ** (1 / metric.p))


@inline
def _reduce_terms(
    kind: int,
    metric: KernelMetric,
    queries: KernelPoints,
    query: int,
    rows: KernelPoints,
    row: int,
    ahead: int,
) -> float:
    """The sum of all terms, or for chebyshev the largest."""
    inverse_norms = (queries.inverse_norms[query], rows.inverse_norms[row]) if kind == COSINE else (0.0, 0.0)
    total = _add_terms(kind, metric, 0, queries.numbers, query, rows.numbers, row, ahead, inverse_norms, 0.0)
    offset = rows.numbers.shape[1]
    total = _add_terms(
        kind, metric, offset, queries.vectors, query, rows.vectors, row, ahead, inverse_norms, total
    )
    for column in range(rows.codes.shape[1]):
        differs = 1.0 if queries.codes[query, column] != rows.codes[row, column] else 0.0
        term = category_term(kind, differs, metric.penalties[column], inverse_norms[0], inverse_norms[1])
        total = max(total, term) if kind == CHEBYSHEV else total + term
    return total


@inline
def _add_terms(
    kind: int,
    metric: KernelMetric,
    offset: int,
    queries: NDArray[Any],
    query: int,
    rows: NDArray[Any],
    row: int,
    ahead: int,
    inverse_norms: tuple[float, float],
    total: float,
) -> float:
    """Add to `total` the terms of the numbers or of the vectors, whose factors start at `offset`."""
    width = rows.shape[1]
    vectorized = width - width % F64_LANES
    if vectorized:
        totals = zeros(np.float64, F64_LANES)
        for column in range(0, vectorized, F64_LANES):
            prefetch(rows, ahead * width + column)
            a, b = load_f64(queries, query * width + column), load_f64(rows, row * width + column)
            centers = load_f64(metric.centers, offset + column)
            factors = load_f64(metric.factors, offset + column)
            terms = numeric_term(kind, a, b, centers, factors, inverse_norms[0], inverse_norms[1])
            totals = maximum(totals, terms) if kind == CHEBYSHEV else totals + terms
        total = max(total, reduce_max(totals)) if kind == CHEBYSHEV else total + reduce_sum(totals)
    for column in range(vectorized, width):
        x = np.float64(item(queries, query * width + column))
        y = np.float64(item(rows, row * width + column))
        center, factor = item(metric.centers, offset + column), item(metric.factors, offset + column)
        term = numeric_term(kind, x, y, center, factor, inverse_norms[0], inverse_norms[1])
        total = max(total, term) if kind == CHEBYSHEV else total + term
    return total
