"""Sketches of one bit a column, for wide rows of flags.

A bit tells whether a value differs from its column's usual one. Where two rows' bits differ, so do their
values, and that adds at least the least weight to a distance that counts differences. So the count of
differing bits is a lower bound for any rows at all, and is exact for flags of equal weight.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.distances import COSINE, HAMMING, KernelMetric, KernelPoints, take_rows
from pgknn.search.points import Positions
from pgknn.search.projection import FLOAT_AXES
from pgknn.search.sketches import BITS, HEADER, LINF, Float32s, SketchLayout, float32_error, sketch_norm

MIN_TIGHTNESS = 0.9
"""The share of a typical distance that the bits must account for."""


class BitPacker(NamedTuple):
    """The fitted transform from rows to bits."""

    layout: SketchLayout
    usual: KernelPoints  # one row
    weighted: NDArray[np.bool_]  # the columns that count

    @staticmethod
    def fit(metric: KernelMetric, rows: KernelPoints, sample: Positions) -> "BitPacker | None":
        """None unless `metric` only counts differences, and bits would catch nearly all of them."""
        (norm, norm_ratio), weights = sketch_norm(metric), np.concatenate((metric.factors, metric.penalties))
        counts = metric.kind == HAMMING or not (metric.factors.any() or metric.kind == COSINE or norm == LINF)
        if not counts or np.count_nonzero(weights) <= FLOAT_AXES or weights[weights > 0].min() < 1e-300:
            return None
        least, some = weights[weights > 0].min(), take_rows(rows, sample)
        medians: list[Any] = [np.sort(each, axis=0)[len(sample) // 2].copy() for each in some[:3]]
        gain = norm_ratio / least * (1 + float32_error(0))
        layout = SketchLayout(norm, 0, np.empty(0, np.float32), BITS, -(-len(weights) // 32), gain)
        packer = BitPacker(layout, KernelPoints._make((*medians, np.empty(0))), weights > 0)
        bits, others = packer._bits(some), take_rows(rows, np.roll(sample, 1))
        caught = least * np.count_nonzero(bits != np.roll(bits, 1, axis=0))
        distances = _differences(some, others).sum(axis=0) @ weights
        return packer if caught > MIN_TIGHTNESS * distances else None

    def encode(self, rows: KernelPoints, positions: Positions, sketches: Float32s) -> None:
        packed = np.packbits(self._bits(take_rows(rows, positions)), axis=1)
        sketches[:] = 0
        sketches[:, 0] = 1
        sketches.view(np.uint8)[:, 4 * HEADER : 4 * HEADER + packed.shape[1]] = packed

    def _bits(self, rows: KernelPoints) -> NDArray[np.bool_]:
        return _differences(rows, self.usual) & self.weighted


def _differences(a: KernelPoints, b: KernelPoints) -> NDArray[np.bool_]:
    return np.concatenate((a.numbers != b.numbers, a.vectors != b.vectors, a.codes != b.codes), axis=1)
