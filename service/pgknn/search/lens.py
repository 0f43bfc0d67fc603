"""Points into images: small float32 stand-ins whose distances bound the true ones from below.

Every step either keeps distances or shortens them: moving the origin, clamping, projecting, leaving a column
out, hashing a category. Only rounding can lengthen one, and it moves an image by at most a share `error`
of its length. A row within d of a query is no longer than the query plus d, so the two images end at
most `d * (1 + error) + 2 * error * length of the query` apart. That gives the gain and the slack of `Form`.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.census import Positions
from pgknn.search.distances import CHEBYSHEV, CHUNK, COSINE, HAMMING, MANHATTAN, Rows, Ruler, scaled, select
from pgknn.search.layout import BLOCK, MAX, SQUARES, SUM, Form, Words, empty_blocks, fill_blocks, rounding
from pgknn.search.points import Floats
from pgknn.search.projection import LEADING, grouping, principal_axes, rotation

CLAMP = 1e15
"""Coordinates stop here, in units of a typical row, so that float32 sums of their squares cannot overflow."""

UNDERFLOW = 1e-15
"""Slack for squares too small for float32."""

PACKED_LENGTH = 32_000
"""The int16 coordinates of an image are scaled to this length, so that no dot product overflows an int32."""


@dataclass(frozen=True)
class Lens:
    ruler: Ruler
    form: Form
    origin: Floats
    zoom: Floats  # for each number and vector component; empty under hamming, where all are categories
    basis: Floats | None = None  # what to project on; where SQUARES loses axes, their length is one more

    def leaves(self, rows: Rows, points: Positions) -> Words:
        leaves = empty_blocks(len(points), self.form.words)
        if not self.form.words:
            return leaves

        def fill(span: slice) -> None:
            images, _ = self._look(select(rows, points[span.start * BLOCK : span.stop * BLOCK]))
            fill_blocks(leaves[span], images)

        self._map(fill, threads.spans(len(leaves), self._step // BLOCK))
        return leaves

    def images(self, queries: Rows) -> tuple[Words, Floats]:
        """The image and the slack of each query."""
        spans = threads.spans(len(queries.numbers), self._step)
        if len(spans) == 1 and (self.basis is None or len(queries.numbers) * self.basis.size < 4 * CHUNK):
            return self._look(queries)
        images, slacks = zip(*self._map(lambda span: self._look(select(queries, span)), spans), strict=True)
        return np.concatenate(images), np.concatenate(slacks)

    @property
    def _step(self) -> int:
        return max(CHUNK // max(len(self.ruler.factors) + len(self.ruler.penalties), 4), 4 * BLOCK)

    def _map(self, function: Any, spans: list[slice]) -> list[Any]:
        with nullcontext() if self.basis is None else threads.serial_blas():
            return threads.map(function, spans)

    def _look(self, rows: Rows) -> tuple[Words, Floats]:
        form = self.form
        images = np.empty((len(rows.numbers), form.words), np.float32)
        values = self.coordinates(rows)
        lengths = _lengths(form.norm, values)
        if self.basis is not None:
            values = values @ self.basis
            if form.norm == SQUARES and values.shape[1] < len(self.basis):
                rest = np.sqrt(np.maximum(lengths**2 - np.einsum("ij,ij->i", values, values), 0))
                values = np.column_stack((values, rest))
        images[:, : form.smooth] = values[:, : form.smooth]
        if len(form.caps):
            images[:, form.smooth : form.plain] = _categories(self.ruler, rows) * (2 * form.caps)
        slacks = lengths * (2 * _float_error(self.basis)) + UNDERFLOW
        if form.pairs:
            slacks += (
                2 * _packing_error(form.pairs) * _pack(values[:, form.smooth :], images[:, form.plain :])
            )
        return images, slacks

    def coordinates(self, rows: Rows) -> Floats:
        if not len(self.zoom):
            return np.empty((len(rows.numbers), 0))
        with np.errstate(over="ignore"):
            values = _raw(self.ruler, rows)
            values -= self.origin
            values *= self.zoom
        return values.clip(-CLAMP, CLAMP, out=values)


def focus(ruler: Ruler, rows: Rows, points: Positions, *, for_tree: bool, insist: bool = False) -> Lens:
    """A lens that suits `points`, judged by a sample. A poor sample costs speed, never a neighbour.

    Wide rows without structure get no plain columns for a tree to divide, unless the caller will `insist`.
    """
    sample = select(rows, points[:: -(-len(points) // (2048 if len(ruler.factors) > LEADING else 256))])
    norm, stretch = _norm(ruler)
    factors = np.ones(len(ruler.factors)) if ruler.kind == COSINE else ruler.factors
    caps = ruler.penalties
    if ruler.kind == COSINE and len(caps):
        caps = caps * rows.shrinks.min()  # where categories differ, the row's own axis adds this at least
    elif ruler.kind == HAMMING:
        factors, caps = factors[:0], np.concatenate((factors, caps))
    with np.errstate(over="ignore"):
        values = _raw(ruler, sample)[:: -(-len(sample.numbers) // 256), : len(factors)]
        origin = np.sort(values, axis=0)[len(values) // 2]
        sizes = np.sort(abs((values - origin) * factors).max(axis=1, initial=caps.max(initial=0)))
        sizes = sizes[sizes > 0]
        scale = 1 / float(np.clip(sizes[len(sizes) // 2], 1e-300, 1e300)) if len(sizes) else 1.0
        zoom, caps = np.minimum(factors * scale, 1e300), np.minimum(caps * scale, CLAMP)
    form = Form(norm, len(zoom), caps.astype(np.float32), 0, 0.0)
    lens = Lens(ruler, form, origin, zoom)

    basis = None
    if len(zoom) > LEADING and norm != MAX:
        with threads.serial_blas():
            values = lens.coordinates(sample)
            basis = (principal_axes if norm == SQUARES else grouping)(values)
        columns = len(zoom) if basis is None else basis.shape[1]
        if norm == SQUARES:
            columns += columns < len(zoom)
            smooth = LEADING if basis is not None or (for_tree and insist) else 0
            form = form._replace(smooth=smooth, pairs=-((smooth - columns) // 2))
        else:
            form = form._replace(smooth=columns)
    elif for_tree and norm == SQUARES:
        basis = rotation(lens.coordinates(sample))
    error = _float_error(basis) + _packing_error(form.pairs) + rounding(form.plain)
    return replace(lens, form=form._replace(gain=scale * stretch * (1 + 2 * error)), basis=basis)


def blind(ruler: Ruler) -> Lens:
    """A lens whose images are empty and rule nothing out: every row is then measured."""
    return Lens(ruler, Form(SUM, 0, np.empty(0, np.float32), 0, 1.0), np.empty(0), np.empty(0))


def _norm(ruler: Ruler) -> tuple[int, float]:
    """The norm nearest the metric, and how many times longer than the metric it can find a gap."""
    if ruler.kind in (MANHATTAN, HAMMING):
        return SUM, 1.0
    if ruler.kind == CHEBYSHEV or ruler.p > 5:
        return MAX, 1.0
    width = int(np.count_nonzero(ruler.factors) + np.count_nonzero(ruler.penalties)) or 1
    if ruler.p < 1.6:
        return SUM, float(width ** (1 - 1 / ruler.p))
    return SQUARES, float(width ** max(1 / 2 - 1 / ruler.p, 0))


def _raw(ruler: Ruler, rows: Rows) -> Floats:
    if ruler.kind == COSINE:
        return scaled(rows, slice(None), ruler.centers, ruler.factors) * rows.shrinks[:, None]
    return np.concatenate((rows.numbers, rows.vectors), axis=1, dtype=np.float64)


def _categories(ruler: Ruler, rows: Rows) -> NDArray[Any]:
    """Whole numbers that are equal wherever values are."""
    if ruler.kind != HAMMING:
        return rows.codes
    bits = (_raw(ruler, rows) + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
    hashes = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(42)
    return np.concatenate((hashes, rows.codes), axis=1, dtype=np.float64)


def _lengths(norm: int, values: Floats) -> Floats:
    """Never too short: under MAX the euclidean length stands in, being quicker to take."""
    if norm == SUM:
        return np.asarray(np.einsum("ij->i", abs(values)))
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", values, values)))


def _float_error(basis: Floats | None) -> float:
    """Rounding to float32. The length off a basis is the root of a float64 difference, and errs more."""
    return 2.0**-23 if basis is None else 2.0**-23 + 2.0**-24 * len(basis) ** 0.75


def _packing_error(pairs: int) -> float:
    """Each of the coordinates moves by half a unit at most."""
    return float(0.501 * np.sqrt(2 * pairs) / PACKED_LENGTH)


def _pack(values: Floats, words: Words) -> Floats:
    """Write the unit, the squared length and the int16 coordinates of `values`. Returns their lengths."""
    lengths = _lengths(SQUARES, values)
    units = np.maximum(lengths / PACKED_LENGTH, 1e-30)
    whole = np.rint(values * (1 / units)[:, None])
    words[:, 0] = units
    words[:, 1] = np.einsum("ij,ij->i", whole, whole) * units**2 * (1 - 2e-6)
    words[:, -1] = 0
    words[:, 2:].view(np.int16)[:, : whole.shape[1]] = whole
    return lengths
