"""Running the walk: queries in order of locality, in blocks over the threads, with room for large ties."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.census import Positions
from pgknn.search.distances import Rows, Ruler, select
from pgknn.search.layout import FLAT, Batch, Tree, empty_blocks, fill_blocks
from pgknn.search.lens import Lens, blind, focus
from pgknn.search.points import Integers
from pgknn.search.settle import Pools, Question, Settled
from pgknn.search.trees import arrange, grow
from pgknn.search.walk import new_trail, walk

ROUND = 1 << 22
"""Words of query images held at once."""

ROOM = 1 << 19
"""Points that one thread's pools hold at once, unless a single query needs more."""

PACKET = 64


@dataclass(frozen=True)
class Finder:
    rows: Rows
    lens: Lens
    tree: Tree

    @property
    def nbytes(self) -> int:
        return self.tree.leaves.nbytes + self.tree.points.nbytes + self.tree.nodes.nbytes

    def answer(self, question: Question) -> Generator[Settled, None, None]:
        stop = np.zeros(1, np.bool_)
        try:
            for span in threads.spans(len(question.left_out), ROUND // (self.lens.form.words + 8)):
                yield from self._round(question, span, stop)
        finally:
            stop[0] = True  # after Ctrl-C, walks under way give up

    def _round(self, question: Question, span: slice, stop: NDArray[np.bool_]) -> Iterator[Settled]:
        form, count, points = self.lens.form, span.stop - span.start, len(self.tree.points)
        whole = count == len(question.left_out)
        images, slacks = self.lens.images(question.queries if whole else select(question.queries, span))
        batch = Batch(np.arange(span.start, span.stop), images, slacks, np.full(count, question.radius))
        capacity = 2 * question.k + 32 if question.k < points else points + 1
        if question.radius < np.inf:
            capacity = 64
        if count == 1:
            yield from self._settle(question, batch, capacity, stop)
            return
        order = np.arange(count)
        if self.tree.shape != FLAT and count > PACKET:
            blocks = empty_blocks(count, form.plain)
            fill_blocks(blocks, images[:, : form.plain])
            order = arrange(form, blocks, count, False).astype(np.int64)

        def run(block: slice) -> list[Settled]:
            return self._settle(question, _some(batch, order[block]), capacity, stop)

        size = min(ROOM // capacity, 2048, max(-(-count // (4 * threads.count())), PACKET))
        if size > PACKET:
            size -= size % PACKET
        for parts in threads.stream(run, threads.spans(count, size)):
            yield from parts

    def _settle(
        self, question: Question, batch: Batch, capacity: int, stop: NDArray[np.bool_]
    ) -> list[Settled]:
        count, lens = len(batch.which), self.lens
        pools = Pools(
            np.empty((count, capacity)),
            np.empty((count, capacity), np.int32),
            np.empty(count, np.int64),
            question.left_out[batch.which],
        )
        packet = 1 if self.tree.shape != FLAT and lens.form.words <= NARROW else min(PACKET, count)
        trail = new_trail(self.tree, packet, count)
        short = walk(
            lens.ruler,
            self.rows,
            question.queries,
            question.census,
            lens.form,
            self.tree,
            batch,
            question.k,
            pools,
            trail,
            stop,
        )
        if stop[0]:
            return []
        if not short:
            return [question.settle(batch.which, pools)]
        # Walk again for those whose ties overflowed. Their reach is known now, and so is the room they need.
        done, again = np.flatnonzero(trail.spilled == 0), np.flatnonzero(trail.spilled)
        parts = [question.settle(batch.which[done], Pools._make(array[done] for array in pools))]
        capacity += int(trail.spilled.max())
        for block in threads.spans(len(again), ROOM // capacity):
            parts += self._settle(question, _some(batch, again[block]), capacity, stop)
        return parts


NARROW = 24


def _some(batch: Batch, which: Integers) -> Batch:
    return Batch._make(array.take(which, axis=0) for array in batch)


def build(ruler: Ruler, rows: Rows, points: Positions, shape: int | None) -> Finder:
    """A finder with a tree of this shape, or for None one that measures every row. Takes over `points`."""
    lens = blind(ruler) if shape is None else focus(ruler, rows, points, shape != FLAT)
    leaves = empty_blocks(len(points), 0) if shape is None else lens.leaves(rows, points)
    return Finder(rows, lens, grow(shape or FLAT, lens.form, leaves, points))
