"""Encoding rows as sketches: centre and scale them, project them, and round to floats or integers.

Why sketches give lower bounds: every step keeps distances or shortens them, be it moving the origin,
clamping, projecting, leaving a column out or hashing a category. Only rounding can lengthen one, and it moves
a sketch by at most `error` times its length. A row within d of a query is no longer than the query plus d, so
their sketches are at most `d * (1 + error) + 2 * error * length of the query` apart. Those two terms are the
gain and the slack of `SketchLayout`. `Int8Tolerance` and `bits` tell why packed words keep that guarantee.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.bits import BitPacker
from pgknn.search.distances import CHUNK, COSINE, HAMMING, KernelMetric, KernelPoints
from pgknn.search.jit import no_alloc_kernel, nonnegative
from pgknn.search.packed_bounds import HAS_INT8
from pgknn.search.pair_distance import prefetch_whole_row
from pgknn.search.points import Floats, Positions
from pgknn.search.projection import (
    FLOAT_AXES,
    column_groups,
    decorrelating_rotation,
    int8_tolerance,
    principal_axes,
)
from pgknn.search.quantization import (
    count_runs,
    int16_error,
    quantize_int8,
    quantize_int16,
    typical_int8_error,
    vector_length,
)
from pgknn.search.sketches import (
    BLOCK,
    INT8,
    INT16,
    L1,
    L2,
    LINF,
    Float32s,
    Int8Tolerance,
    SketchLayout,
    empty_blocks,
    fill_blocks,
    float32_error,
    sketch_norm,
)

MAX_COORDINATE = 1e15
"""Coordinates are clamped to this, in units of a typical row, so that float32 sums of squares stay finite."""

UNDERFLOW_SLACK = 1e-14
"""Covers squares, and products of two units, too small for float32."""

MIN_INT8_POINTS = 8192
"""With fewer, a faster scan saves less than measuring the points that int8 cannot rule out."""

NO_TOLERANCE = Int8Tolerance(1.0, 1.0)
"""For the other packings, since a kernel's arguments always have the same types."""


@dataclass(frozen=True)
class Sketcher:
    """The fitted transform from rows to sketches."""

    metric: KernelMetric
    layout: SketchLayout
    origin: Floats
    scales: Floats  # for each number and vector component; empty under hamming, where all are categories
    basis: Floats | None = None  # the projection; if it drops axes under L2, its last column is zeros
    error: float = 2.0**-23  # the relative rounding error of a sketch
    tolerance: Int8Tolerance = NO_TOLERANCE  # of INT8 words
    bits: BitPacker | None = None  # if set, it alone encodes

    @staticmethod
    def fit(
        metric: KernelMetric, rows: KernelPoints, points: Positions, *, project: bool, for_tree: bool = False
    ) -> "Sketcher":
        """Fit to a sample of `points`. A poor sample costs speed, never a neighbour.

        Under L2, wide rows with no useful projection are wholly packed, and so are flags. That leaves a tree
        no coordinates to split, so `for_tree` keeps some as floats.
        """
        if not for_tree and (bits := BitPacker.fit(metric, rows, _sample(points, 128))):
            return replace(Sketcher.empty(metric), layout=bits.layout, bits=bits)
        sketcher = _fit_scaling(metric, rows, points)
        layout, width, basis = sketcher.layout, len(sketcher.scales), None
        if width <= FLOAT_AXES:
            if project and layout.norm == L2:
                basis = decorrelating_rotation(sketcher.scaled(rows, _sample(points, 256)))
        elif layout.norm != LINF:
            int8 = sketcher._as_int8(rows, points) if layout.norm == L2 and not for_tree else None
            if project:
                sample = sketcher.scaled(rows, _sample(points, min(2048, 2**22 // width + 128)))
                with threads.serial_blas():
                    if layout.norm == L2:
                        basis = principal_axes(sample, len(points), or_int8=int8 is not None)
                    else:
                        basis = column_groups(sample)
            if int8 and basis is None:
                return int8
            n_axes = width if basis is None else basis.shape[1]
            n_numeric = n_axes if layout.norm == L1 else FLOAT_AXES if basis is not None or for_tree else 0
            layout = layout._replace(n_numeric=n_numeric, n_packed=-((n_numeric - n_axes) // 2))
        # The residual length is the root of a difference of float64 squares, and errs more than float32 does.
        error = sketcher.error if basis is None else sketcher.error + 2.0**-24 * width**0.75
        total_error = error + int16_error(layout.n_packed) + float32_error(layout.n_floats)
        layout = layout._replace(gain=layout.gain * (1 + 2 * total_error))
        return replace(sketcher, layout=layout, basis=basis, error=error)

    def _as_int8(self, rows: KernelPoints, points: Positions) -> "Sketcher | None":
        """This sketcher with every axis packed as int8, if that is faster and fine enough."""
        if not HAS_INT8 or len(points) < MIN_INT8_POINTS:
            return None
        width = len(self.scales)
        with threads.serial_blas():
            tolerance = int8_tolerance(self.scaled(rows, _sample(points, 512)), typical_int8_error(width))
        if tolerance is None:
            return None
        error = self.error + float32_error(self.layout.n_floats - width)
        gain = self.layout.gain * (1 + 2 * error) * np.sqrt(tolerance.squared_gain)
        layout = self.layout._replace(n_numeric=0, packing=INT8, n_packed=-(-width // 4), gain=float(gain))
        signs = (-1) ** (np.arange(width) ** 2 * 0.618).astype(np.int64)  # or mixing would gather smooth rows
        return replace(self, layout=layout, scales=self.scales * signs, tolerance=tolerance)

    @staticmethod
    def empty(metric: KernelMetric) -> "Sketcher":
        """A sketcher whose sketches have no words and rule nothing out, so that every point is measured."""
        layout = SketchLayout(L1, 0, np.empty(0, np.float32), INT16, 0, 1.0)
        return Sketcher(metric, layout, np.zeros(len(metric.factors)), np.empty(0))

    @property
    def is_precise(self) -> bool:
        """Whether distances between sketches may be nearly exact, and seldom tie."""
        keeps_all_axes = self.basis is None or self.basis.shape[1] == len(self.basis)
        return self.layout.n_words > 0 and self.layout.packing == INT16 and keeps_all_axes

    def encode_points(self, rows: KernelPoints, points: Positions) -> Float32s:
        """The sketches of `points`, in blocks."""
        blocks = empty_blocks(len(points), self.layout.n_words)

        def fill(span: slice) -> None:
            positions = points[span]
            sketches = np.empty((len(positions), blocks.shape[1]), np.float32)
            self._encode(rows, positions, sketches, np.empty(0))
            fill_blocks(blocks[span.start // BLOCK : -(-span.stop // BLOCK)], sketches)

        if self.layout.n_words:
            self._in_parallel(fill, len(points))
        return blocks

    def encode_queries(self, queries: KernelPoints, positions: Positions) -> tuple[Float32s, Floats]:
        """The sketch and the slack of the queries at `positions`."""
        count = len(positions)
        n_words = self.layout.n_words + count_runs(self.layout)
        sketches, slacks = np.empty((count, n_words), np.float32), np.zeros(count)
        if sketches.size and count == 1:
            self._encode(queries, positions, sketches, slacks)
        elif sketches.size:
            self._in_parallel(
                lambda span: self._encode(queries, positions[span], sketches[span], slacks[span]), count
            )
        return sketches, slacks

    def scaled(self, rows: KernelPoints, positions: Positions) -> Floats:
        """The numbers and vectors of some rows, centred and scaled but not projected."""
        scaled = np.empty((len(positions), len(self.origin)))
        _center_and_scale(self.metric, rows, positions, self.origin, self.scales, scaled)
        return scaled

    def _encode(self, rows: KernelPoints, positions: Positions, sketches: Float32s, slacks: Floats) -> None:
        """Stored rows take no `slacks`."""
        if self.bits:
            self.bits.encode(rows, positions, sketches)
            return
        scaled = self.scaled(rows, positions)
        projected = scaled if self.basis is None else scaled @ self.basis
        constants = self.metric.kind, self.layout, self.error, self.tolerance
        _write_sketches(*constants, rows.codes, positions, scaled, projected, sketches, slacks)

    def _in_parallel(self, encode: Callable[[slice], None], n_rows: int) -> None:
        n_blocks = max(CHUNK // (BLOCK * max(len(self.origin), self.layout.n_words)), 4)
        with nullcontext() if self.basis is None else threads.serial_blas():
            threads.map(encode, threads.spans(n_rows, n_blocks * BLOCK))


def _fit_scaling(metric: KernelMetric, rows: KernelPoints, points: Positions) -> Sketcher:
    """Put the median at the origin and a typical row at 1 from it, where float32 is most precise."""
    norm, norm_ratio = sketch_norm(metric)
    factors, caps = metric.factors, metric.penalties
    if metric.kind == COSINE:
        # Where categories differ, the row's own one-hot axis adds this much at least.
        factors, caps = np.ones(len(factors)), caps * rows.inverse_norms.min()
    elif metric.kind == HAMMING:
        factors, caps = factors[:0], np.concatenate((factors, caps))
    sample = Sketcher.empty(metric).scaled(rows, _sample(points, min(16 + len(points) // 32, 128)))
    origin = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        sizes = abs((sample - origin)[:, : len(factors)] * factors).max(axis=1, initial=caps.max(initial=0))
        sizes = np.sort(sizes[sizes > 0])
        scale = 1 / float(np.clip(sizes[len(sizes) // 2], 1e-300, 1e300)) if len(sizes) else 1.0
        scales, caps = np.minimum(factors * scale, 1e300), np.minimum(caps * scale, MAX_COORDINATE)
    layout = SketchLayout(norm, len(scales), caps.astype(np.float32), INT16, 0, scale * norm_ratio)
    return Sketcher(metric, layout, origin, scales)


def _sample(points: Positions, size: int) -> Positions:
    return points[:: -(-len(points) // size)].copy()


@no_alloc_kernel
def _center_and_scale(
    metric: KernelMetric,
    rows: KernelPoints,
    positions: Positions,
    origin: Floats,
    scales: Floats,
    out: Floats,
) -> None:
    """Write `(value - origin) * scale`, or the value where there is no scale. Cosine uses the unit row.

    Clamping the result moves no two values further apart.
    """
    n_numbers = rows.numbers.shape[1]
    for i in range(len(positions)):
        row, values = nonnegative(positions[i]), out[i]
        prefetch_whole_row(rows, positions[min(i + 4, len(positions) - 1)])
        for column in range(n_numbers):
            values[column] = rows.numbers[row, column]
        for column in range(rows.vectors.shape[1]):
            values[nonnegative(n_numbers) + column] = rows.vectors[row, column]
        if metric.kind == COSINE:
            inverse_norm = rows.inverse_norms[row]
            for column in range(len(values)):
                centered = values[column] - metric.centers[column]
                values[column] = centered * metric.factors[column] * inverse_norm
        for column in range(len(scales)):
            scaled = (values[column] - origin[column]) * scales[column]
            values[column] = min(max(scaled, -MAX_COORDINATE), MAX_COORDINATE)


@no_alloc_kernel
def _write_sketches(
    kind: int,
    layout: SketchLayout,
    error: float,
    tolerance: Int8Tolerance,
    codes: NDArray[np.int32],
    positions: Positions,
    scaled: Floats,
    projected: Floats,
    sketches: Float32s,
    slacks: Floats,
) -> None:
    """Write each row's sketch, and a query's slack, which covers the rounding of both it and any row near it.

    Where an L2 projection drops axes, its last column gets the length of the residual. Two such lengths
    differ by no more than the residuals do, so the bound still holds. Under hamming every value is a category
    whose code is a hash of its bits, and a collision only lowers the bound.
    """
    n_numeric, n_hashed = nonnegative(layout.n_numeric), nonnegative(len(layout.caps) - codes.shape[1])
    n_floats, n_axes = n_numeric + len(layout.caps), projected.shape[1]
    for i in range(len(positions)):
        sketch, values = sketches[i], projected[i]
        length = 0.0 if kind == HAMMING else vector_length(layout.norm, scaled[i])
        if layout.norm == L2 and n_axes < scaled.shape[1]:
            values[n_axes - 1] = np.sqrt(max(length**2 - vector_length(L2, values[: n_axes - 1]) ** 2, 0.0))
        for column in range(n_numeric):
            sketch[column] = values[column]
        for column in range(n_hashed):
            bits = np.float64(values[column] + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
            code = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(42)
            sketch[column] = 2 * layout.caps[column] * code
        for column in range(codes.shape[1]):
            spacing = 2 * layout.caps[n_hashed + column]
            sketch[n_numeric + n_hashed + column] = spacing * codes[positions[i], column]
        slack, is_query = 2 * error * length + UNDERFLOW_SLACK, len(slacks) > 0
        if layout.packing == INT8:
            quantize_int8(values, sketch[n_floats:], is_query, tolerance)
        elif layout.n_packed:
            slack += 2 * quantize_int16(values[n_numeric:], sketch[n_floats:], is_query)
        if is_query:
            slacks[i] = slack
