"""The two loops that make images: raw rows into coordinates, and coordinates, once projected, into words."""

import numpy as np
from numpy.typing import NDArray

from pgknn.search.census import Positions
from pgknn.search.compiled import bare_kernel, helper, natural
from pgknn.search.distances import COSINE, HAMMING, STRIPES, Rows, Ruler
from pgknn.search.lanes import item, stripes, sum_of, zeros
from pgknn.search.layout import SQUARES, SUM, Form, Words
from pgknn.search.points import Floats

CLAMP = 1e15
"""Coordinates stop here, in units of a typical row, so that float32 sums of their squares cannot overflow."""

UNDERFLOW = 1e-15
"""Slack for squares too small for float32."""

PACKED_LENGTH = 32_000
"""The int16 coordinates of an image are scaled to this length, so that no dot product overflows an int32."""


@helper
def packing_error(pairs: int) -> float:
    """As a share of the packed length: each coordinate moves by half a unit at most."""
    return float(0.501 * np.sqrt(2 * pairs) / PACKED_LENGTH)


@bare_kernel
def place(ruler: Ruler, rows: Rows, which: Positions, origin: Floats, zoom: Floats, out: Floats) -> None:
    """Write `(value - origin) * zoom` where there is a zoom. For cosine, values are those of the unit row."""
    numbers = rows.numbers.shape[1]
    for each in range(len(which)):
        row, values = natural(which[each]), out[each]
        for column in range(numbers):
            values[column] = rows.numbers[row, column]
        for column in range(rows.vectors.shape[1]):
            values[natural(numbers) + column] = rows.vectors[row, column]
        if ruler.kind == COSINE:
            shrink = rows.shrinks[row]
            for column in range(len(values)):
                values[column] = (values[column] - ruler.centers[column]) * ruler.factors[column] * shrink
        for column in range(len(zoom)):
            values[column] = min(max((values[column] - origin[column]) * zoom[column], -CLAMP), CLAMP)


@bare_kernel
def develop(
    kind: int,
    form: Form,
    error: float,
    codes: NDArray[np.int32],
    which: Positions,
    placed: Floats,
    turned: Floats,
    images: Words,
    slacks: Floats,
) -> None:
    """Write images and slacks. `turned` is `placed` projected; where that lost axes, it has a spare column.

    Under hamming every value is a category, and a hash of its bits is its code.
    """
    smooth, hashed = natural(form.smooth), natural(len(form.caps) - codes.shape[1])
    plain, axes = smooth + len(form.caps), turned.shape[1]
    for each in range(len(which)):
        image, values = images[each], turned[each]
        length = 0.0 if kind == HAMMING else _length(form.norm, placed[each])
        if form.norm == SQUARES and axes < placed.shape[1]:  # the length that lies off the axes kept
            values[axes - 1] = np.sqrt(max(length**2 - _length(SQUARES, values[: axes - 1]) ** 2, 0.0))
        for column in range(smooth):
            image[column] = values[column]
        for column in range(hashed):
            bits = np.float64(values[column] + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
            code = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(42)
            image[column] = 2 * form.caps[column] * code
        for column in range(codes.shape[1]):
            image[smooth + hashed + column] = 2 * form.caps[hashed + column] * codes[which[each], column]
        slacks[each] = 2 * error * length + UNDERFLOW
        if form.pairs:
            slacks[each] += 2 * packing_error(form.pairs) * _pack(values[smooth:], image[plain:])


@helper
def _pack(values: Floats, words: Words) -> float:
    """Write the unit, the squared length and the int16 coordinates of `values`. Returns their length."""
    length = _length(SQUARES, values)
    unit = max(length / PACKED_LENGTH, 1e-30)
    words[len(words) - 1], squares, inverse = 0, np.int64(0), 1 / unit
    halves = words[2:].view(np.int16)
    for column in range(len(values)):
        whole = halves[column] = np.int32(np.rint(values[column] * inverse))
        squares += np.int64(whole) * whole
    words[0], words[1] = unit, squares * unit**2 * (1 - 2e-6)
    return length


@helper
def _length(norm: int, values: Floats) -> float:
    """Under MAX the euclidean length stands in: it is never shorter."""
    striped, totals = len(values) - len(values) % STRIPES, zeros(np.float64, STRIPES)
    for column in range(0, striped, STRIPES):
        lanes = stripes(values, column)
        totals = totals + (abs(lanes) if norm == SUM else lanes * lanes)
    total = sum_of(totals)
    for column in range(striped, len(values)):
        total += abs(item(values, column)) if norm == SUM else item(values, column) ** 2
    return float(total if norm == SUM else np.sqrt(total))
