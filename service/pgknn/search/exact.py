"""`distances.measure` for one pair of rows inside a kernel: the same terms, added in the same order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.compiled import helper
from pgknn.search.distances import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    LARGEST,
    MANHATTAN,
    MINKOWSKI,
    SMALLEST,
    STRIPES,
    Rows,
    Ruler,
    category_term,
    power,
    term,
)
from pgknn.search.lanes import greater, item, largest_of, prefetch, stripes, sum_of, zeros
from pgknn.search.points import COSINE_ZERO


@helper
def send_for_row(rows: Rows, row: int) -> None:
    """Start fetching a row, or the head of a wide one, ahead of measuring it."""
    prefetch(rows.numbers, row * rows.numbers.shape[1])
    prefetch(rows.vectors, row * rows.vectors.shape[1])


@helper
def distance(ruler: Ruler, queries: Rows, query: int, rows: Rows, row: int) -> float:
    kind = ruler.kind
    if kind == EUCLIDEAN:  # a constant kind compiles to code free of the other kinds' branches
        total = _combine(EUCLIDEAN, ruler, queries, query, rows, row)
        if SMALLEST <= total <= LARGEST:
            return float(np.sqrt(total))
    if kind == COSINE:
        if queries.shrinks[query] == 0 or rows.shrinks[row] == 0:
            return 1.0
        total = _combine(COSINE, ruler, queries, query, rows, row)
        return total / 2 if total / 2 >= COSINE_ZERO else 0.0
    if kind in (EUCLIDEAN, MINKOWSKI):  # taken in units of the largest gap
        kind = CHEBYSHEV
    total = _combine(kind, ruler, queries, query, rows, row)
    if kind == ruler.kind or not 0 < total < np.inf:
        return total

    largest, numbers = total, rows.numbers.shape[1]
    total = 0.0
    for column in range(numbers + rows.vectors.shape[1]):
        if column < numbers:
            a, b = queries.numbers[query, column], rows.numbers[row, column]
        else:
            a, b = queries.vectors[query, column - numbers], rows.vectors[row, column - numbers]
        total += power(term(MANHATTAN, a, b, 0.0, ruler.factors[column], 0.0, 0.0) / largest, ruler.p)
    for column in range(rows.codes.shape[1]):
        if queries.codes[query, column] != rows.codes[row, column]:
            total += power(ruler.penalties[column] / largest, ruler.p)
    return float(largest * total ** (1 / ruler.p))


@helper
def _combine(kind: int, ruler: Ruler, queries: Rows, query: int, rows: Rows, row: int) -> float:
    """The sum of all terms, or for chebyshev the largest."""
    shrinks = (queries.shrinks[query], rows.shrinks[row]) if kind == COSINE else (0.0, 0.0)
    total = _add_block(kind, ruler, 0, queries.numbers, query, rows.numbers, row, shrinks, 0.0)
    first = rows.numbers.shape[1]
    total = _add_block(kind, ruler, first, queries.vectors, query, rows.vectors, row, shrinks, total)
    for column in range(rows.codes.shape[1]):
        differs = 1.0 if queries.codes[query, column] != rows.codes[row, column] else 0.0
        added = category_term(kind, differs, ruler.penalties[column], shrinks[0], shrinks[1])
        total = max(total, added) if kind == CHEBYSHEV else total + added
    return total


@helper
def _add_block(
    kind: int,
    ruler: Ruler,
    first: int,
    queries: NDArray[Any],
    query: int,
    rows: NDArray[Any],
    row: int,
    shrinks: tuple[float, float],
    total: float,
) -> float:
    width = rows.shape[1]
    striped = width - width % STRIPES
    if striped:
        totals = zeros(np.float64, STRIPES)
        for column in range(0, striped, STRIPES):
            a, b = stripes(queries, query * width + column), stripes(rows, row * width + column)
            centers, factors = stripes(ruler.centers, first + column), stripes(ruler.factors, first + column)
            terms = term(kind, a, b, centers, factors, shrinks[0], shrinks[1])
            totals = greater(totals, terms) if kind == CHEBYSHEV else totals + terms
        total = max(total, largest_of(totals)) if kind == CHEBYSHEV else total + sum_of(totals)
    for column in range(striped, width):
        one, other = (
            np.float64(item(queries, query * width + column)),
            np.float64(item(rows, row * width + column)),
        )
        center, factor = item(ruler.centers, first + column), item(ruler.factors, first + column)
        added = term(kind, one, other, center, factor, shrinks[0], shrinks[1])
        total = max(total, added) if kind == CHEBYSHEV else total + added
    return total
