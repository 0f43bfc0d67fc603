"""Rounding coordinates to int16 or int8, with the error allowed for so that bounds stay below distances.

The error of int16 is so small that its worst case goes into the gain and the slack. That of int8 is measured
for each row, and taken off the squared length that it stores, as `Int8Tolerance` tells.
"""

import numpy as np

from pgknn.search.distances import F64_LANES
from pgknn.search.jit import inline
from pgknn.search.packed_bounds import INT8_RUN, WIDE_INT8_SUMS
from pgknn.search.points import Floats
from pgknn.search.simd import item, load_f64, maximum, reduce_max, reduce_sum, store, zeros
from pgknn.search.sketches import HEADER, INT8, L1, L2, Float32s, Int8Tolerance, SketchLayout, int8_allowance

MAX_LENGTH = 32_000
"""Rounded coordinates are scaled to at most this length, so that no dot product overflows an int32."""

INT8_LIMIT = 127 if WIDE_INT8_SUMS else 90
"""The largest int8 coordinate. The instructions take one side unsigned, so a stored row has this added to
each, and a query starts its sums at minus what that adds. Two products of 180 and 90 fit an int16."""

MAX_HALF_RUN_LENGTH = 178
"""An int16 sum takes the first or the last two bytes of each word in a run. Those 32 coordinates are at most
this long, and 181 once rounded, so the dot product of two such fits."""

_FIRST_HALVES = np.tile([1.0, 1.0, 0.0, 0.0], F64_LANES // 4)


@inline
def int16_error(n_words: int) -> float:
    """How far rounding can move a vector, relative to its length: half a unit in each coordinate."""
    return float(0.501 * np.sqrt(2 * n_words) / MAX_LENGTH)


def typical_int8_error(width: int) -> float:
    """How far rounding tends to move a vector that has been mixed, relative to its length."""
    return float(np.sqrt(np.log(width) / 6) / INT8_LIMIT)


def count_runs(layout: SketchLayout) -> int:
    """The words that a query's sketch has beyond a row's."""
    return -(-layout.n_packed // INT8_RUN) if layout.packing == INT8 else 0


@inline
def quantize_int16(values: Floats, words: Float32s, is_query: bool) -> float:
    """Write the header and the coordinates of `values`. Returns how far rounding can have moved them."""
    length = vector_length(L2, values)
    unit = max(length / MAX_LENGTH, 1e-30)
    words[len(words) - 1], squares, inverse = 0, np.int64(0), 1 / unit
    coordinates = words[HEADER:].view(np.int16)
    for column in range(len(values)):
        rounded = coordinates[column] = np.int32(np.rint(values[column] * inverse))
        squares += np.int64(rounded) * rounded
    _write_header(words, is_query, unit, int(squares), 0.0)
    return int16_error(len(words) - HEADER) * length


@inline
def quantize_int8(values: Floats, words: Float32s, is_query: bool, tolerance: Int8Tolerance) -> None:
    """Write the header and the coordinates of `values`, and a query's starting sums. It spoils `values`."""
    _mix(values)
    length, n_words = vector_length(L2, values), (len(values) + 3) // 4
    unit = max(_int8_unit(values), length / MAX_LENGTH)
    words[HEADER + n_words - 1], squares, inverse = 0, np.int32(0), 1 / unit
    coordinates, shift = words[HEADER:].view(np.int8), 0 if is_query else INT8_LIMIT
    for column in range(len(values)):
        rounded = np.rint(values[column] * inverse)
        values[column] -= rounded * unit
        coordinates[column] = np.int32(rounded) + shift
        squares = np.int32(squares + np.int32(rounded) * np.int32(rounded))
    allowance = int8_allowance(tolerance, length**2, squares * unit**2, vector_length(L2, values) ** 2)
    _write_header(words, is_query, unit, int(squares), allowance)
    starts = words[HEADER + n_words :].view(np.int32)
    for run in range(len(starts)):
        first = last = 0
        for column in range(4 * run * INT8_RUN, 4 * min((run + 1) * INT8_RUN, n_words), 4):
            first -= INT8_LIMIT * (item(coordinates, column) + item(coordinates, column + 1))
            last -= INT8_LIMIT * (item(coordinates, column + 2) + item(coordinates, column + 3))
        starts[run] = first + last if WIDE_INT8_SUMS else (first & 0xFFFF) + (last << 16)


@inline
def _write_header(words: Float32s, is_query: bool, unit: float, squares: int, allowance: float) -> None:
    """For |x|² + |q|² - 2 x·q. The offset is short by more than float32 can err in that."""
    words[0] = -2 * unit if is_query else unit
    words[1] = squares * unit**2 * (1 - 2e-6) - allowance - abs(allowance) * 2e-6


@inline
def _mix(values: Floats) -> None:
    """Spread large coordinates over the rest, by the butterflies of a Walsh-Hadamard transform.

    Each butterfly is a rotation, so distances are kept. The unit can then be finer.
    """
    gap = F64_LANES
    while gap < len(values):
        for column in range(0, len(values) - gap - F64_LANES + 1, F64_LANES):
            if not column & gap:
                a, b = load_f64(values, column), load_f64(values, column + gap)
                store(values, column, (a + b) * 0.5**0.5)
                store(values, column + gap, (a - b) * 0.5**0.5)
        gap *= 2


@inline
def _int8_unit(values: Floats) -> float:
    """The finest unit at which no coordinate and no int16 sum overflows."""
    unit = 1e-30
    for start in range(0, len(values), 4 * INT8_RUN):
        stop = min(start + 4 * INT8_RUN, len(values))
        vectorized = stop - stop % F64_LANES
        sizes = squares = zeros(np.float64, F64_LANES)
        for column in range(start, vectorized, F64_LANES):
            lanes = load_f64(values, column)
            sizes, squares = maximum(sizes, abs(lanes)), squares + lanes * lanes
        largest, total = reduce_max(sizes), reduce_sum(squares)
        first = reduce_sum(squares * load_f64(_FIRST_HALVES, 0))
        for column in range(vectorized, stop):
            value = item(values, column)
            largest, total = max(largest, abs(value)), total + value * value
            first += 0.0 if column & 2 else value * value
        unit = max(unit, largest / INT8_LIMIT)
        if not WIDE_INT8_SUMS:
            unit = max(unit, np.sqrt(max(first, total - first)) / MAX_HALF_RUN_LENGTH)
    return unit


@inline
def vector_length(norm: int, values: Floats) -> float:
    """The length in `norm`. For LINF it gives the L2 length, which is never shorter."""
    vectorized, totals = len(values) - len(values) % F64_LANES, zeros(np.float64, F64_LANES)
    for column in range(0, vectorized, F64_LANES):
        lanes = load_f64(values, column)
        totals = totals + (abs(lanes) if norm == L1 else lanes * lanes)
    total = reduce_sum(totals)
    for column in range(vectorized, len(values)):
        total += abs(item(values, column)) if norm == L1 else item(values, column) ** 2
    return float(total if norm == L1 else np.sqrt(total))
