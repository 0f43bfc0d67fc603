"""Points into images: small float32 stand-ins whose distances bound the true ones from below.

Every step either keeps distances or shortens them: moving the origin, clamping, projecting, leaving a column
out, hashing a category. Only rounding can lengthen one, and it moves an image by at most a share `error`
of its length. A row within d of a query is no longer than the query plus d, so the two images end at
most `d * (1 + error) + 2 * error * length of the query` apart. That gives the gain and the slack of `Form`.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from pgknn.search import threads
from pgknn.search.census import Positions
from pgknn.search.distances import CHUNK, COSINE, HAMMING, Rows, Ruler
from pgknn.search.imaging import CLAMP, develop, packing_error, place
from pgknn.search.layout import (
    BLOCK,
    MAX,
    SQUARES,
    SUM,
    Form,
    Words,
    empty_blocks,
    fill_blocks,
    nearest_norm,
    rounding,
)
from pgknn.search.points import Floats
from pgknn.search.projection import LEADING, grouping, principal_axes, rotation


@dataclass(frozen=True)
class Lens:
    ruler: Ruler
    form: Form
    origin: Floats
    zoom: Floats  # for each number and vector component; empty under hamming, where all are categories
    basis: Floats | None = None  # what to project on; where SQUARES loses axes, a column of zeros is last
    error: float = 2.0**-23

    @property
    def keeps_axes(self) -> bool:
        """Whether images have something for every column, so that their distances may be nearly true."""
        return self.form.words > 0 and (self.basis is None or self.basis.shape[1] == len(self.basis))

    def leaves(self, rows: Rows, points: Positions) -> Words:
        leaves = empty_blocks(len(points), self.form.words)

        def fill(span: slice) -> None:
            which = points[span]
            images = np.empty((len(which), leaves.shape[1]), np.float32)
            self._look(rows, which, images, np.empty(len(which)))
            fill_blocks(leaves[span.start // BLOCK : -(-span.stop // BLOCK)], images)

        if self.form.words:
            self._in_spans(fill, len(points))
        return leaves

    def images(self, queries: Rows, which: Positions) -> tuple[Words, Floats]:
        """The image and the slack of each query."""
        images, slacks = np.empty((len(which), self.form.words), np.float32), np.zeros(len(which))
        if images.size and len(which) == 1:
            self._look(queries, which, images, slacks)
        elif images.size:
            self._in_spans(
                lambda span: self._look(queries, which[span], images[span], slacks[span]), len(which)
            )
        return images, slacks

    def coordinates(self, rows: Rows, which: Positions) -> Floats:
        placed = np.empty((len(which), len(self.origin)))
        place(self.ruler, rows, which, self.origin, self.zoom, placed)
        return placed

    def _look(self, rows: Rows, which: Positions, images: Words, slacks: Floats) -> None:
        placed = self.coordinates(rows, which)
        turned = placed if self.basis is None else placed @ self.basis
        develop(self.ruler.kind, self.form, self.error, rows.codes, which, placed, turned, images, slacks)

    def _in_spans(self, work: Callable[[slice], None], rows: int) -> None:
        blocks = max(CHUNK // (BLOCK * max(len(self.origin), self.form.words)), 4)
        with nullcontext() if self.basis is None else threads.serial_blas():
            threads.map(work, threads.spans(rows, blocks * BLOCK))


def blind(ruler: Ruler) -> Lens:
    """A lens whose images are empty and rule nothing out: every row is then measured."""
    return Lens(
        ruler, Form(SUM, 0, np.empty(0, np.float32), 0, 1.0), np.zeros(len(ruler.factors)), np.empty(0)
    )


def focus(ruler: Ruler, rows: Rows, points: Positions, *, project: bool, insist: bool = False) -> Lens:
    """A lens that suits `points`, judged by a sample. A poor sample costs speed, never a neighbour.

    Wide rows without structure get no plain columns for a tree to divide, unless the caller will `insist`.
    """
    lens = _centred(ruler, rows, points)
    form, width, basis = lens.form, len(lens.zoom), None
    if width <= LEADING:
        if project and form.norm == SQUARES:
            basis = rotation(lens.coordinates(rows, _sample(points, 256)))
    elif form.norm != MAX:
        if project:
            sample = lens.coordinates(rows, _sample(points, min(2048, 2**22 // width + 128)))
            with threads.serial_blas():
                basis = (principal_axes if form.norm == SQUARES else grouping)(sample)
        columns = width if basis is None else basis.shape[1]
        smooth = columns if form.norm == SUM else LEADING if basis is not None or insist else 0
        form = form._replace(smooth=smooth, pairs=-((smooth - columns) // 2))
    # The length off a basis is the root of a difference of float64 squares, and errs more than float32 does.
    error = lens.error if basis is None else lens.error + 2.0**-24 * width**0.75
    gain = form.gain * (1 + 2 * (error + packing_error(form.pairs) + rounding(form.plain)))
    return replace(lens, form=form._replace(gain=gain), basis=basis, error=error)


def _centred(ruler: Ruler, rows: Rows, points: Positions) -> Lens:
    """A lens that puts the median at the origin and a typical row at 1 from it, where float32 serves best."""
    norm, stretch = nearest_norm(ruler)
    factors, caps = ruler.factors, ruler.penalties
    if ruler.kind == COSINE:
        # Where categories differ, the row's own one-hot axis adds this much at least.
        factors, caps = np.ones(len(factors)), caps * rows.shrinks.min()
    elif ruler.kind == HAMMING:
        factors, caps = factors[:0], np.concatenate((factors, caps))
    values = blind(ruler).coordinates(rows, _sample(points, 128))
    origin = np.sort(values, axis=0)[len(values) // 2].copy()
    with np.errstate(over="ignore"):
        sizes = abs((values - origin)[:, : len(factors)] * factors).max(axis=1, initial=caps.max(initial=0))
        sizes = np.sort(sizes[sizes > 0])
        scale = 1 / float(np.clip(sizes[len(sizes) // 2], 1e-300, 1e300)) if len(sizes) else 1.0
        zoom, caps = np.minimum(factors * scale, 1e300), np.minimum(caps * scale, CLAMP)
    return Lens(ruler, Form(norm, len(zoom), caps.astype(np.float32), 0, scale * stretch), origin, zoom)


def _sample(points: Positions, size: int) -> Positions:
    return points[:: -(-len(points) // size)].copy()
