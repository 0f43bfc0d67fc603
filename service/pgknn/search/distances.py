"""Exact distances in numpy, from direct float64 differences.

Terms are added in one fixed order, so that this module and `pair_distance` agree to the last bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.jit import inline
from pgknn.search.points import Floats, Metric, Points

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, HAMMING = range(6)
_NAMES = ("euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming")

F64_LANES = 16
"""Lanes in a SIMD vector of float64. numpy too sums a wide row in this many interleaved totals."""

MIN_SAFE_SUM, MAX_SAFE_SUM = 1e-280, 1e280
"""A sum of squares outside this range may have underflowed or overflowed, and is redone with rescaling."""

COSINE_ZERO = 1e-28
"""A cosine distance below this is rounding error between parallel rows, and counts as 0."""

CHUNK = 1 << 16
"""How many values numpy works on at once, so that its temporary arrays stay in cache."""


class KernelMetric(NamedTuple):
    """A `Metric` in the form that kernels take."""

    kind: int  # EUCLIDEAN, MANHATTAN, ...
    p: float
    centers: Floats
    factors: Floats
    penalties: Floats


class KernelPoints(NamedTuple):
    """`Points` in the form that kernels take: read-only, since numba compiles anew for each mix of flags."""

    numbers: Floats
    vectors: NDArray[np.float32]
    codes: NDArray[np.int32]
    inverse_norms: Floats  # for cosine, 1 / length of each row, or 0 for a zero row; otherwise empty


def kernel_metric(metric: Metric) -> KernelMetric:
    kind = _NAMES.index(metric.name)
    if kind == MINKOWSKI:
        kind = {1.0: MANHATTAN, 2.0: EUCLIDEAN, np.inf: CHEBYSHEV}.get(metric.p, kind)
    arrays = (_read_only(each, np.float64) for each in (metric.centers, metric.factors, metric.penalties))
    return KernelMetric(kind, float(metric.p) if kind == MINKOWSKI else 2.0, *arrays)


def kernel_points(points: Points, metric: KernelMetric) -> KernelPoints:
    inverse_norms = np.empty(len(points) if metric.kind == COSINE else 0)
    rows = KernelPoints(
        _read_only(points.numbers, np.float64),
        _read_only(points.vectors, np.float32),
        _read_only(points.codes, np.int32),
        inverse_norms,
    )
    if len(inverse_norms):

        def fill(span: slice) -> None:
            values: Floats = np.concatenate((rows.numbers[span], rows.vectors[span]), axis=1)
            values -= metric.centers
            values *= metric.factors
            inverse_norms[span] = _inverse_norms(values, metric.penalties)

        threads.map(fill, threads.spans(len(points), CHUNK // max(points.width, 1)))
    return rows


def take_rows(rows: KernelPoints, index: Any) -> KernelPoints:
    """Select by any numpy index, such as one that adds an axis to broadcast along."""
    inverse_norms = rows.inverse_norms[index] if len(rows.inverse_norms) else rows.inverse_norms
    if isinstance(index, np.ndarray):  # `take` is several times faster than indexing, on narrow rows
        return KernelPoints(
            rows.numbers.take(index, 0), rows.vectors.take(index, 0), rows.codes.take(index, 0), inverse_norms
        )
    return KernelPoints(rows.numbers[index], rows.vectors[index], rows.codes[index], inverse_norms)


def distances_between(metric: KernelMetric, a: KernelPoints, b: KernelPoints) -> Floats:
    """Distances between rows whose leading axes broadcast together."""
    with np.errstate(all="ignore"):
        if metric.kind == MINKOWSKI:
            return _rescaled_p_norm(metric, a, b)
        terms = _terms(metric.kind, metric, a, b)
        if metric.kind == CHEBYSHEV:
            return _max_terms(terms)
        total = _sum_terms(terms)
        if metric.kind == COSINE:
            has_zero_row = (a.inverse_norms == 0) | (b.inverse_norms == 0)
            return np.where(has_zero_row, 1.0, total / 2 * (total / 2 >= COSINE_ZERO))
        if metric.kind != EUCLIDEAN:
            return total
        distances: Floats = np.sqrt(total)
        if (unsafe := (total < MIN_SAFE_SUM) | (total > MAX_SAFE_SUM)).any():
            distances[unsafe] = _rescaled_p_norm(metric, _masked(a, unsafe), _masked(b, unsafe))
        return distances


@inline
def numeric_term(
    kind: int, a: Any, b: Any, center: Any, factor: Any, inverse_norm_a: Any, inverse_norm_b: Any
) -> Any:
    """What one number or vector component adds to a distance. Takes floats, arrays or SIMD vectors."""
    if kind == EUCLIDEAN:
        gap = (a - b) * factor
        return gap * gap
    if kind == COSINE:  # 1 - cos is half the squared distance between the unit rows
        gap = (a - center) * factor * inverse_norm_a - (b - center) * factor * inverse_norm_b
        return gap * gap
    if kind == HAMMING:
        return (a != b) * factor
    return abs(a - b) * factor


@inline
def category_term(kind: int, differs: Any, penalty: Any, inverse_norm_a: Any, inverse_norm_b: Any) -> Any:
    """What one category column adds to a distance. `differs` is 1.0 or 0.0."""
    if kind == COSINE:
        a, b = penalty * inverse_norm_a, penalty * inverse_norm_b
        return differs * (a * a + b * b) + (1 - differs) * ((a - b) * (a - b))
    gap = differs * penalty
    return gap * gap if kind == EUCLIDEAN else gap


@inline
def power(base: Any, p: float) -> Any:
    """`base ** p`. Small whole powers are far faster as products."""
    if p > 16 or p != int(p):
        return np.float_power(base, p)
    product = base
    for _ in range(int(p) - 1):
        product = product * base
    return product


def _read_only(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """A contiguous read-only view. It copies only to change the type or layout."""
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def _masked(rows: KernelPoints, mask: NDArray[np.bool_]) -> KernelPoints:
    """Broadcast `rows` to the shape of `mask`, and keep those where it is true."""

    def select(array: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.broadcast_to(array, mask.shape + array.shape[-1:])[mask])

    return KernelPoints(select(rows.numbers), select(rows.vectors), select(rows.codes), rows.inverse_norms)


def _terms(kind: int, metric: KernelMetric, a: KernelPoints, b: KernelPoints) -> list[Floats]:
    """The terms of the numbers, of the vectors and of the categories."""
    inverse_norms = a.inverse_norms[..., None], b.inverse_norms[..., None]
    head, tail = slice(a.numbers.shape[-1]), slice(a.numbers.shape[-1], None)
    vectors = a.vectors.astype(np.float64), b.vectors.astype(np.float64)
    return [
        numeric_term(kind, a.numbers, b.numbers, metric.centers[head], metric.factors[head], *inverse_norms),
        numeric_term(kind, *vectors, metric.centers[tail], metric.factors[tail], *inverse_norms),
        category_term(kind, (a.codes != b.codes).astype(np.float64), metric.penalties, *inverse_norms),
    ]


def _max_terms(terms: list[Floats]) -> Floats:
    return np.asarray(np.max([array.max(axis=-1, initial=0.0) for array in terms], axis=0))


def _sum_terms(terms: list[Floats], in_lanes: bool = True) -> Floats:
    """Sum as `pair_distance` does: whole SIMD vectors lane by lane, the lanes in halves, then the rest."""
    total = np.zeros(terms[0].shape[:-1])
    for array, vectorized in zip(terms, (in_lanes, in_lanes, False), strict=True):
        steps = array.shape[-1] // F64_LANES * vectorized
        if steps:
            lanes = array[..., : steps * F64_LANES].reshape(*total.shape, steps, F64_LANES).sum(axis=-2)
            while half := lanes.shape[-1] // 2:
                lanes = lanes[..., :half] + lanes[..., half:]
            total += lanes[..., 0]
        for column in range(steps * F64_LANES, array.shape[-1]):
            total += array[..., column]
    return total


def _rescaled_p_norm(metric: KernelMetric, a: KernelPoints, b: KernelPoints) -> Floats:
    """The p-norm in units of the largest gap, so that no p can make it overflow or underflow."""
    gaps = _terms(MANHATTAN, metric, a, b)
    largest = _max_terms(gaps)
    total = _sum_terms([power(array / largest[..., None], metric.p) for array in gaps], in_lanes=False)
    norms = largest * np.float_power(total, 1 / metric.p)
    return np.where((largest > 0) & (largest < np.inf), norms, largest)


def _inverse_norms(values: Floats, penalties: Floats) -> Floats:
    with np.errstate(all="ignore"):
        squares = (values * values).sum(axis=1) + (penalties * penalties).sum()
        norms = np.sqrt(squares)
        if (unsafe := (squares < MIN_SAFE_SUM) | (squares > MAX_SAFE_SUM)).any():
            norms[unsafe] = np.hypot(np.hypot.reduce(values[unsafe], axis=1), np.hypot.reduce(penalties))
        return np.where(norms > 1e-308, 1 / norms, 0.0)
