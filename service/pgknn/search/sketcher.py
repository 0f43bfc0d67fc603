"""Encoding rows as sketches: centre and scale them, project them, and round to float32 and int16.

Why sketches give lower bounds: every step keeps distances or shortens them, be it moving the origin,
clamping, projecting, leaving a column out or hashing a category. Only rounding can lengthen one, and it moves
a sketch by at most `error` times its length. A row within d of a query is no longer than the query plus d, so
their sketches are at most `d * (1 + error) + 2 * error * length of the query` apart. Those two terms are the
gain and the slack of `SketchLayout`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.distances import CHUNK, COSINE, F64_LANES, HAMMING, KernelMetric, KernelPoints
from pgknn.search.jit import inline, no_alloc_kernel, nonnegative
from pgknn.search.points import Floats, Positions
from pgknn.search.projection import FLOAT_AXES, column_groups, decorrelating_rotation, principal_axes
from pgknn.search.simd import item, load_f64, reduce_sum, zeros
from pgknn.search.sketches import (
    BLOCK,
    L1,
    L2,
    LINF,
    Float32s,
    SketchLayout,
    empty_blocks,
    fill_blocks,
    float32_error,
    sketch_norm,
)

MAX_COORDINATE = 1e15
"""Coordinates are clamped to this, in units of a typical row, so that float32 sums of squares stay finite."""

UNDERFLOW_SLACK = 1e-15
"""Covers squares too small for float32."""

QUANTIZED_LENGTH = 32_000
"""The int16 coordinates of a sketch are scaled to this length, so that no dot product overflows an int32."""


@dataclass(frozen=True)
class Sketcher:
    """The fitted transform from rows to sketches."""

    metric: KernelMetric
    layout: SketchLayout
    origin: Floats
    scales: Floats  # for each number and vector component; empty under hamming, where all are categories
    basis: Floats | None = None  # the projection; if it drops axes under L2, its last column is zeros
    error: float = 2.0**-23  # the relative rounding error of a sketch

    @staticmethod
    def fit(
        metric: KernelMetric, rows: KernelPoints, points: Positions, *, project: bool, for_tree: bool = False
    ) -> "Sketcher":
        """Fit to a sample of `points`. A poor sample costs speed, never a neighbour.

        Under L2, wide rows with no useful projection are wholly quantized. That leaves a tree no coordinates
        to split, so `for_tree` keeps a few as floats.
        """
        sketcher = _fit_scaling(metric, rows, points)
        layout, width, basis = sketcher.layout, len(sketcher.scales), None
        if width <= FLOAT_AXES:
            if project and layout.norm == L2:
                basis = decorrelating_rotation(sketcher.scaled(rows, _sample(points, 256)))
        elif layout.norm != LINF:
            if project:
                sample = sketcher.scaled(rows, _sample(points, min(2048, 2**22 // width + 128)))
                with threads.serial_blas():
                    basis = (principal_axes if layout.norm == L2 else column_groups)(sample)
            n_axes = width if basis is None else basis.shape[1]
            n_numeric = n_axes if layout.norm == L1 else FLOAT_AXES if basis is not None or for_tree else 0
            layout = layout._replace(n_numeric=n_numeric, n_pairs=-((n_numeric - n_axes) // 2))
        # The residual length is the root of a difference of float64 squares, and errs more than float32 does.
        error = sketcher.error if basis is None else sketcher.error + 2.0**-24 * width**0.75
        total_error = error + _quantization_error(layout.n_pairs) + float32_error(layout.n_floats)
        layout = layout._replace(gain=layout.gain * (1 + 2 * total_error))
        return replace(sketcher, layout=layout, basis=basis, error=error)

    @staticmethod
    def empty(metric: KernelMetric) -> "Sketcher":
        """A sketcher whose sketches have no words and rule nothing out, so that every point is measured."""
        layout = SketchLayout(L1, 0, np.empty(0, np.float32), 0, 1.0)
        return Sketcher(metric, layout, np.zeros(len(metric.factors)), np.empty(0))

    @property
    def keeps_all_axes(self) -> bool:
        """Whether no dimension is dropped, so that distances between sketches may be nearly exact."""
        return self.layout.n_words > 0 and (self.basis is None or self.basis.shape[1] == len(self.basis))

    def encode_points(self, rows: KernelPoints, points: Positions) -> Float32s:
        """The sketches of `points`, in blocks."""
        blocks = empty_blocks(len(points), self.layout.n_words)

        def fill(span: slice) -> None:
            positions = points[span]
            sketches = np.empty((len(positions), blocks.shape[1]), np.float32)
            self._encode(rows, positions, sketches, np.empty(len(positions)))
            fill_blocks(blocks[span.start // BLOCK : -(-span.stop // BLOCK)], sketches)

        if self.layout.n_words:
            self._in_parallel(fill, len(points))
        return blocks

    def encode_queries(self, queries: KernelPoints, positions: Positions) -> tuple[Float32s, Floats]:
        """The sketch and the slack of the queries at `positions`."""
        count = len(positions)
        sketches, slacks = np.empty((count, self.layout.n_words), np.float32), np.zeros(count)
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
        scaled = self.scaled(rows, positions)
        projected = scaled if self.basis is None else scaled @ self.basis
        kind = self.metric.kind
        _write_sketches(
            kind, self.layout, self.error, rows.codes, positions, scaled, projected, sketches, slacks
        )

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
    sample = Sketcher.empty(metric).scaled(rows, _sample(points, 128))
    origin = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        sizes = abs((sample - origin)[:, : len(factors)] * factors).max(axis=1, initial=caps.max(initial=0))
        sizes = np.sort(sizes[sizes > 0])
        scale = 1 / float(np.clip(sizes[len(sizes) // 2], 1e-300, 1e300)) if len(sizes) else 1.0
        scales, caps = np.minimum(factors * scale, 1e300), np.minimum(caps * scale, MAX_COORDINATE)
    layout = SketchLayout(norm, len(scales), caps.astype(np.float32), 0, scale * norm_ratio)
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
    codes: NDArray[np.int32],
    positions: Positions,
    scaled: Floats,
    projected: Floats,
    sketches: Float32s,
    slacks: Floats,
) -> None:
    """Write each row's sketch, and a slack that covers the rounding of both it and any row near it.

    Where an L2 projection drops axes, its last column gets the length of the residual. Two such lengths
    differ by no more than the residuals do, so the bound still holds. Under hamming every value is a category
    whose code is a hash of its bits, and a collision only lowers the bound.
    """
    n_numeric, n_hashed = nonnegative(layout.n_numeric), nonnegative(len(layout.caps) - codes.shape[1])
    n_floats, n_axes = n_numeric + len(layout.caps), projected.shape[1]
    for i in range(len(positions)):
        sketch, values = sketches[i], projected[i]
        length = 0.0 if kind == HAMMING else _length(layout.norm, scaled[i])
        if layout.norm == L2 and n_axes < scaled.shape[1]:
            values[n_axes - 1] = np.sqrt(max(length**2 - _length(L2, values[: n_axes - 1]) ** 2, 0.0))
        for column in range(n_numeric):
            sketch[column] = values[column]
        for column in range(n_hashed):
            bits = np.float64(values[column] + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
            code = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(42)
            sketch[column] = 2 * layout.caps[column] * code
        for column in range(codes.shape[1]):
            spacing = 2 * layout.caps[n_hashed + column]
            sketch[n_numeric + n_hashed + column] = spacing * codes[positions[i], column]
        slacks[i] = 2 * error * length + UNDERFLOW_SLACK
        if layout.n_pairs:
            slacks[i] += (
                2 * _quantization_error(layout.n_pairs) * _quantize(values[n_numeric:], sketch[n_floats:])
            )


@inline
def _quantization_error(n_pairs: int) -> float:
    """How far quantizing can move a vector, relative to its length: half a unit in each coordinate."""
    return float(0.501 * np.sqrt(2 * n_pairs) / QUANTIZED_LENGTH)


@inline
def _quantize(values: Floats, words: Float32s) -> float:
    """Write the unit, the squared length and the int16 coordinates of `values`. Returns their length.

    The squared length is stored a little short, which `bounds.quantized_bounds` relies on.
    """
    length = _length(L2, values)
    unit = max(length / QUANTIZED_LENGTH, 1e-30)
    words[len(words) - 1], squares, inverse = 0, np.int64(0), 1 / unit
    coordinates = words[2:].view(np.int16)
    for column in range(len(values)):
        rounded = coordinates[column] = np.int32(np.rint(values[column] * inverse))
        squares += np.int64(rounded) * rounded
    words[0], words[1] = unit, squares * unit**2 * (1 - 2e-6)
    return length


@inline
def _length(norm: int, values: Floats) -> float:
    """The length in `norm`. For LINF it gives the L2 length, which is never shorter."""
    vectorized, totals = len(values) - len(values) % F64_LANES, zeros(np.float64, F64_LANES)
    for column in range(0, vectorized, F64_LANES):
        lanes = load_f64(values, column)
        totals = totals + (abs(lanes) if norm == L1 else lanes * lanes)
    total = reduce_sum(totals)
    for column in range(vectorized, len(values)):
        total += abs(item(values, column)) if norm == L1 else item(values, column) ** 2
    return float(total if norm == L1 else np.sqrt(total))
