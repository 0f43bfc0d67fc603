"""Running the walk: queries in order of locality, in blocks over the threads, with room for large ties."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.census import Ballot, Census, Positions, distinct_points
from pgknn.search.distances import Rows, Ruler
from pgknn.search.layout import BALLS, BLOCK, BOXES, FLAT, Batch, empty_blocks, fill_blocks
from pgknn.search.lens import blind, focus
from pgknn.search.pools import Pools, Spills
from pgknn.search.settle import Question, Settled, settle
from pgknn.search.shortlists import MOST_PLACES, confirm, new_shortlists
from pgknn.search.trail import new_trail
from pgknn.search.trees import arrange, grow
from pgknn.search.walk import walk

ROUND = 1 << 22
"""Words of query images held at once."""

ROOM = 1 << 18
"""Points that one thread's pools hold at once, unless a single query needs more."""

MOST_QUERIES = 2048
"""In one thread's block. Four times as many if they walk alone, since each is then over so soon."""

PACKET = 64
"""Queries that walk together, unless each visits so few leaves that its own order of them matters more."""

NARROW_PACKET = 256
"""The same in a tree of narrow images, more of which fit in the cache."""

FEW_WORDS = 350
"""The leaves that a query visits, times the words of an image, below which it walks alone."""

SCOUTS = 12
"""Queries sent ahead of a large batch, to learn what its walks are like."""


class Finder:
    def __init__(
        self, ruler: Ruler, rows: Rows, census: Census, shape: int | None, *, imaged: bool, projected: bool
    ) -> None:
        """With no `shape`, it has boxes if its images give them anything to bound."""
        points = distinct_points(census, len(rows.numbers))
        insist = shape in (BOXES, BALLS)
        lens = focus(ruler, rows, points, project=projected, insist=insist) if imaged else blind(ruler)
        leaves, count = lens.leaves(rows, points), len(points)
        del points  # for narrow rows, a good part of the peak memory
        if shape is None:
            shape = BOXES if lens.form.plain else FLAT
        self.rows, self.lens, self.tree = rows, lens, grow(shape, lens.form, leaves, count)
        if len(census.members):
            self.tree.points[:] = distinct_points(census, len(rows.numbers))[self.tree.points]
        self._credit = 16 if lens.keeps_axes else 0

    @property
    def trusts_images(self) -> bool:
        """Whether to walk for shortlists. One that cannot be confirmed wastes about what five others save."""
        return self._credit > 0

    def record_shortlists(self, confirmed: int, failed: int) -> None:
        self._credit = min(self._credit + confirmed - 5 * failed, MOST_QUERIES)

    def answer(self, question: Question, ballot: Ballot | None) -> Generator[Settled, None, None]:
        alone = self.tree.shape != FLAT and not self.lens.form.pairs
        capacity = 64 if question.radius < np.inf else 2 * min(question.k, len(self.tree.points)) + 32
        run = _Run(self, question, ballot, 1 if alone else PACKET, capacity, np.zeros(1, np.bool_))
        try:
            for span in threads.spans(len(question.left_out), ROUND // (self.lens.form.words + 8)):
                yield from run.round(span)
        finally:
            run.stop[0] = True  # after Ctrl-C, walks under way give up


@dataclass
class _Run:
    finder: Finder
    question: Question
    ballot: Ballot | None
    packet: int
    capacity: int
    stop: NDArray[np.bool_]
    visits: int = 0

    def round(self, span: slice) -> Iterator[Settled]:
        lens, count = self.finder.lens, span.stop - span.start
        which = np.arange(span.start, span.stop, dtype=np.int32)
        images, slacks = lens.images(self.question.queries, which)
        batch = Batch(which, images, slacks, np.full(count, self.question.radius))
        if count == 1:
            yield from self._settle(batch, self.capacity, guessing=False)
            return
        order, scouted = np.arange(count, dtype=np.int32), []
        if self.finder.tree.shape != FLAT and count > PACKET:
            blocks = empty_blocks(count, lens.form.plain)
            fill_blocks(blocks, images[:, : lens.form.plain])
            order = arrange(lens.form, blocks, count, False, NARROW_PACKET if self.packet == 1 else BLOCK)
            if self.packet == 1:
                scouting = slice(None, None, count // SCOUTS)
                self.visits = 0
                scouted = list(self._spread(batch, order[scouting]))
                if self.visits * lens.form.words > FEW_WORDS * SCOUTS:
                    self.packet = NARROW_PACKET
                order = np.delete(order, scouting)
        yield from self._spread(batch, order)
        yield from scouted  # last, or the threads would idle while the result's pages are first touched

    def _spread(self, batch: Batch, order: Positions) -> Iterator[Settled]:
        def blocks() -> Iterator[tuple[Positions, int]]:
            start, fair = 0, -(-len(order) // threads.count())
            most = MOST_QUERIES * (4 if self.packet == 1 else 1)
            while start < len(order):  # smaller toward the end, so that the threads finish together
                share = -(-(len(order) - start) // (2 * threads.count() * PACKET)) * PACKET
                capacity = self.capacity  # read once: other threads raise it when they meet large ties
                size = max(min(share, fair, ROOM // capacity, most), 1)
                yield order[start : start + size], capacity
                start += size

        def answer(block: tuple[Positions, int]) -> list[Settled]:
            return self._settle(_some(batch, block[0]), block[1], guessing=self._may_guess())

        for parts in threads.stream(answer, blocks()):
            yield from parts

    def _may_guess(self) -> bool:
        finder, question = self.finder, self.question
        few = question.k <= min(MOST_PLACES, len(finder.tree.points))
        return few and question.radius == np.inf and finder.trusts_images

    def _settle(self, batch: Batch, capacity: int, *, guessing: bool) -> list[Settled]:
        finder, question, count = self.finder, self.question, len(batch.which)
        shortlists = new_shortlists(count * guessing, question.k)
        shape = count, shortlists.shape[1] + 1 if guessing else capacity
        room = np.empty(shape), np.empty(shape, np.int32)
        pools = Pools(*room, np.empty(count, np.int64), question.left_out.take(batch.which))
        spills = Spills(np.empty(count, np.int64), np.empty(count))
        trail = new_trail(finder.tree, min(self.packet, count), count)
        lens, rows, tree = finder.lens, finder.rows, finder.tree
        spilled, visits = walk(
            lens.ruler, rows, lens.form, tree, question, batch, pools, spills, shortlists, trail, self.stop
        )
        self.visits += visits
        if self.stop[0]:
            return []
        if guessing:
            spilled = confirm(lens.ruler, rows, lens.form, question, batch, shortlists, pools, spills)
            finder.record_shortlists(count - spilled, spilled)
        if not spilled:
            return [settle(question, self.ballot, batch.which, pools)]

        # Walk again for those that spilled. Their reach is known now, and so is the room that they need.
        done, again = np.flatnonzero(spills.counts == 0), np.flatnonzero(spills.counts)
        parts = [
            settle(question, self.ballot, batch.which[done], Pools._make(array[done] for array in pools))
        ]
        capacity = min(capacity + int(spills.counts.max()), len(tree.points) + 1)
        if spilled > count // 4 and not guessing:
            self.capacity = max(self.capacity, capacity)
        for block in threads.spans(len(again), ROOM // capacity):
            parts += self._settle(_some(batch, again[block]), capacity, guessing=False)
        return parts


def _some(batch: Batch, which: NDArray[np.integer]) -> Batch:
    return Batch._make(array.take(which, axis=0) for array in batch)
