"""Exact distances, from direct float64 differences.

Terms are added in one fixed order, so that numpy here and the kernel in `exact` agree to the last bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.compiled import helper
from pgknn.search.points import COSINE_ZERO, Floats, Integers, Metric, Points

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, HAMMING = range(6)
_KINDS = ("euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming")

STRIPES = 16
"""Wide rows are summed in this many interleaved running totals, as vector registers do it."""

SMALLEST, LARGEST = 1e-280, 1e280
"""A sum of squares outside this range may have lost terms, and is taken again in units of the largest."""

CHUNK = 1 << 16
"""How many values numpy works on at once: its temporary arrays then stay in cache."""


class Ruler(NamedTuple):
    """A metric as kernels take it."""

    kind: int
    p: float
    centers: Floats
    factors: Floats
    penalties: Floats


class Rows(NamedTuple):
    """Points as kernels take them: always read-only, because numba compiles anew for each mix of flags."""

    numbers: Floats
    vectors: NDArray[np.float32]
    codes: NDArray[np.int32]
    shrinks: Floats  # for cosine, what brings each row to unit length, or 0; otherwise empty


def as_ruler(metric: Metric) -> Ruler:
    kind = _KINDS.index(metric.name)
    if kind == MINKOWSKI:
        kind = {1.0: MANHATTAN, 2.0: EUCLIDEAN, np.inf: CHEBYSHEV}.get(metric.p, kind)
    arrays = (frozen(each, np.float64) for each in (metric.centers, metric.factors, metric.penalties))
    return Ruler(kind, float(metric.p) if kind == MINKOWSKI else 2.0, *arrays)


def as_rows(points: Points, ruler: Ruler) -> Rows:
    shrinks = np.empty(len(points) if ruler.kind == COSINE else 0)
    rows = Rows(
        frozen(points.numbers, np.float64),
        frozen(points.vectors, np.float32),
        frozen(points.codes, np.int32),
        shrinks,
    )
    if len(shrinks):

        def fill(span: slice) -> None:
            values: Floats = np.concatenate((rows.numbers[span], rows.vectors[span]), axis=1)
            values -= ruler.centers
            values *= ruler.factors
            shrinks[span] = _shrinks(values, ruler.penalties)

        threads.map(fill, threads.spans(len(points), CHUNK // max(points.width, 1)))
    return rows


def frozen(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """A read-only view; a copy only if the type or layout is another."""
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def between(points: Points, metric: Metric, queries: Points, rows: Integers) -> Floats:
    """The distance from query `i` to row `rows[i]`."""
    ruler, distances = as_ruler(metric), np.empty(len(rows))
    for span in threads.spans(len(rows), CHUNK // max(points.width, 1)):
        distances[span] = measure(ruler, as_rows(queries[span], ruler), as_rows(points[rows[span]], ruler))
    return distances


def select(rows: Rows, which: Any) -> Rows:
    """Rows by any numpy index, such as one that adds an axis to broadcast along."""
    shrinks = rows.shrinks[which] if len(rows.shrinks) else rows.shrinks
    if isinstance(which, np.ndarray):  # several times quicker than indexing, on narrow rows
        return Rows(
            rows.numbers.take(which, 0), rows.vectors.take(which, 0), rows.codes.take(which, 0), shrinks
        )
    return Rows(rows.numbers[which], rows.vectors[which], rows.codes[which], shrinks)


@helper
def term(kind: int, a: Any, b: Any, center: Any, factor: Any, shrink_a: Any, shrink_b: Any) -> Any:
    """What one number adds to a distance. Serves single values, arrays and vector registers alike."""
    if kind == EUCLIDEAN:
        gap = (a - b) * factor
        return gap * gap
    if kind == COSINE:
        gap = (a - center) * factor * shrink_a - (b - center) * factor * shrink_b
        return gap * gap
    if kind == HAMMING:
        return (a != b) * factor
    return abs(a - b) * factor


@helper
def category_term(kind: int, differs: Any, penalty: Any, shrink_a: Any, shrink_b: Any) -> Any:
    if kind == COSINE:
        a, b = penalty * shrink_a, penalty * shrink_b
        return differs * (a * a + b * b) + (1 - differs) * ((a - b) * (a - b))
    gap = differs * penalty
    return gap * gap if kind == EUCLIDEAN else gap


@helper
def power(base: Any, p: float) -> Any:
    """`base ** p`. Small whole powers are far quicker as products."""
    if p > 16 or p != int(p):
        return np.float_power(base, p)
    product = base
    for _ in range(int(p) - 1):
        product = product * base
    return product


def measure(ruler: Ruler, a: Rows, b: Rows) -> Floats:
    """Distances between rows whose leading axes broadcast together."""
    with np.errstate(all="ignore"):
        if ruler.kind == MINKOWSKI:
            return _in_units_of_largest(ruler, a, b)
        terms = _terms(ruler.kind, ruler, a, b)
        if ruler.kind == CHEBYSHEV:
            return _largest(terms)
        total = _total(terms)
        if ruler.kind == COSINE:
            return np.where((a.shrinks == 0) | (b.shrinks == 0), 1.0, total / 2 * (total / 2 >= COSINE_ZERO))
        if ruler.kind != EUCLIDEAN:
            return total
        distances: Floats = np.sqrt(total)
        if (unsafe := (total < SMALLEST) | (total > LARGEST)).any():
            distances[unsafe] = _in_units_of_largest(ruler, _where(a, unsafe), _where(b, unsafe))
        return distances


def _where(rows: Rows, mask: NDArray[np.bool_]) -> Rows:
    def picked(block: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.broadcast_to(block, mask.shape + block.shape[-1:])[mask])

    return Rows(picked(rows.numbers), picked(rows.vectors), picked(rows.codes), rows.shrinks)


def _terms(kind: int, ruler: Ruler, a: Rows, b: Rows) -> list[Floats]:
    shrinks = a.shrinks[..., None], b.shrinks[..., None]
    first, rest = slice(a.numbers.shape[-1]), slice(a.numbers.shape[-1], None)
    vectors = a.vectors.astype(np.float64), b.vectors.astype(np.float64)
    return [
        term(kind, a.numbers, b.numbers, ruler.centers[first], ruler.factors[first], *shrinks),
        term(kind, *vectors, ruler.centers[rest], ruler.factors[rest], *shrinks),
        category_term(kind, (a.codes != b.codes).astype(np.float64), ruler.penalties, *shrinks),
    ]


def _largest(terms: list[Floats]) -> Floats:
    return np.asarray(np.max([block.max(axis=-1, initial=0.0) for block in terms], axis=0))


def _total(terms: list[Floats], striped: bool = True) -> Floats:
    total = np.zeros(terms[0].shape[:-1])
    for block, may_stripe in zip(terms, (striped, striped, False), strict=True):
        rounds = block.shape[-1] // STRIPES * may_stripe
        if rounds:
            stripes = block[..., : rounds * STRIPES].reshape(*total.shape, rounds, STRIPES).sum(axis=-2)
            while half := stripes.shape[-1] // 2:
                stripes = stripes[..., :half] + stripes[..., half:]
            total += stripes[..., 0]
        for column in range(rounds * STRIPES, block.shape[-1]):
            total += block[..., column]
    return total


def _in_units_of_largest(ruler: Ruler, a: Rows, b: Rows) -> Floats:
    """The p-norm, safe from overflow and underflow whatever p is."""
    gaps = _terms(MANHATTAN, ruler, a, b)
    largest = _largest(gaps)
    total = _total([power(block / largest[..., None], ruler.p) for block in gaps], striped=False)
    return np.where((largest > 0) & (largest < np.inf), largest * np.float_power(total, 1 / ruler.p), largest)


def _shrinks(values: Floats, penalties: Floats) -> Floats:
    with np.errstate(all="ignore"):
        squares = (values * values).sum(axis=1) + (penalties * penalties).sum()
        lengths = np.sqrt(squares)
        if (unsafe := (squares < SMALLEST) | (squares > LARGEST)).any():
            lengths[unsafe] = np.hypot(np.hypot.reduce(values[unsafe], axis=1), np.hypot.reduce(penalties))
        return np.where(lengths > 1e-308, 1 / lengths, 0.0)
