"""Running the search kernel: sketch the queries, order them by locality, and share them among the threads."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.candidates import Candidates, Overflow, SearchRequest
from pgknn.search.deferred import NO_PENDING, new_pending
from pgknn.search.distances import KernelMetric, KernelPoints
from pgknn.search.duplicates import DuplicateGroups, Targets, distinct_points
from pgknn.search.finalize import finalize
from pgknn.search.points import Positions
from pgknn.search.results import PartialResult
from pgknn.search.shortlists import MAX_SHORTLIST_K, new_shortlists, rerank
from pgknn.search.sketcher import Sketcher
from pgknn.search.sketches import BLOCK, INT16, QueryBatch, empty_blocks, fill_blocks
from pgknn.search.traversal import new_stack, traverse
from pgknn.search.trees import BALL_TREE, FLAT, KD_TREE, build_tree, spatial_order

MAX_SKETCH_WORDS = 1 << 22
"""Words of query sketches held at once."""

MAX_CANDIDATES = 1 << 18
"""Candidates that one thread holds at once, unless a single query needs more."""

MAX_TASK_QUERIES = 2048
"""Queries in one thread's task. Four times as many if they traverse singly, since each is then so quick."""

PACKET = 64
"""Queries that traverse together, in a flat tree of floats or a tree with packed words."""

LARGE_PACKET = 256
"""The same in other trees, whose sketches are narrow or wholly packed, and so fit the cache better."""

MIN_PACKET_WORK = 350
"""Leaves visited times words of a sketch, below which a query is faster alone, in its own order of leaves."""

PILOT_QUERIES = 12
"""Queries run ahead of a large batch, to count the leaves that they visit."""

MIN_DEFERRED_K = 32
"""The k from which measuring last pays, whatever the sketches."""


class Mode(Enum):
    """What a traversal does with the points that it cannot rule out. Only the first never has to retry."""

    MEASURE = "at once"
    SHORTLIST = "see shortlists"
    DEFER = "see deferred"


class SketchIndex:
    """The sketches and tree of a set of rows, and the compiled search over them."""

    def __init__(
        self,
        metric: KernelMetric,
        rows: KernelPoints,
        groups: DuplicateGroups,
        tree_kind: int | None,
        *,
        sketch: bool,
        project: bool,
    ) -> None:
        """With no `tree_kind`, it builds a KD tree if the sketches have any floats to split."""
        points = distinct_points(groups, len(rows.numbers))
        sketcher = (
            Sketcher.fit(metric, rows, points, project=project, for_tree=tree_kind in (KD_TREE, BALL_TREE))
            if sketch
            else Sketcher.empty(metric)
        )
        layout = sketcher.layout
        shuffled = bool(layout.n_packed) and not layout.n_floats  # then no tree puts them in order
        if shuffled:
            points = points[scattered(len(points))]
        leaves, n_points = sketcher.encode_points(rows, points), len(points)
        if not shuffled and not len(groups.members):
            points = points[:0].copy()  # for narrow rows, a good part of the peak memory
        if tree_kind is None:
            tree_kind = KD_TREE if layout.n_floats else FLAT
        self.rows, self.sketcher = rows, sketcher
        self.tree = build_tree(tree_kind, layout, leaves, n_points)._replace(shuffled=shuffled)
        if len(points):
            self.tree.points[:] = points[self.tree.points]
        self._shortlist_credit = 16 if sketcher.is_precise else 0

    def search(self, request: SearchRequest, targets: Targets | None) -> Generator[PartialResult, None, None]:
        """Voters if there are `targets`, and otherwise ranked rows. The parts come in any order."""
        layout = self.sketcher.layout
        packet = PACKET if self.tree.kind == FLAT or layout.n_packed else 1
        packet = LARGE_PACKET if self.tree.shuffled else packet
        capacity = 64 if request.radius < np.inf else 2 * min(request.k, len(self.tree.points)) + 32
        search = _Search(self, request, targets, packet, capacity, np.zeros(1, np.bool_))
        try:
            for span in threads.spans(len(request.left_out), MAX_SKETCH_WORDS // (layout.n_words + 8)):
                yield from search.run(span)
        finally:
            search.cancelled[0] = True  # after Ctrl-C, this ends the kernels that are still running

    def preferred_mode(self, k: int, n_queries: int) -> Mode:
        """The quickest way to find k neighbours, where there are that many points."""
        layout = self.sketcher.layout
        if n_queries > 1 and k <= MAX_SHORTLIST_K and self.shortlists_pay:
            return Mode.SHORTLIST
        is_coarse = layout.packing != INT16
        return Mode.DEFER if layout.n_words and (k >= MIN_DEFERRED_K or is_coarse) else Mode.MEASURE

    @property
    def shortlists_pay(self) -> bool:
        """Whether shortlists have passed re-ranking often enough to go on using them."""
        return self._shortlist_credit > 0

    def record_reranking(self, passed: int, failed: int) -> None:
        """A shortlist that fails wastes about what five others save."""
        self._shortlist_credit = min(self._shortlist_credit + passed - 5 * failed, MAX_TASK_QUERIES)


def scattered(count: int) -> Positions:
    """A permutation in steps of the golden ratio, of which every beginning is spread evenly."""
    step = next(each for each in range(int(count * 0.618034), 2 * count + 1) if math.gcd(each, count) == 1)
    return (np.arange(count) * step % count).astype(np.int32)


@dataclass
class _Search:
    """The state of one call, shared by its threads."""

    index: SketchIndex
    request: SearchRequest
    targets: Targets | None
    packet: int
    capacity: int  # of each query's list of candidates
    cancelled: NDArray[np.bool_]
    leaf_visits: int = 0
    estimates_fail: bool = False  # as they do where thousands of rows tie

    def run(self, span: slice) -> Iterator[PartialResult]:
        """Search for the queries in `span`."""
        sketcher, count = self.index.sketcher, span.stop - span.start
        positions = np.arange(span.start, span.stop, dtype=np.int32)
        sketches, slacks = sketcher.encode_queries(self.request.queries, positions)
        batch = QueryBatch(positions, sketches, slacks, np.full(count, self.request.radius))
        if count == 1:
            yield from self._run_batch(batch, self.capacity, self._mode(1))
            return
        order, pilot_results = np.arange(count, dtype=np.int32), []
        if self.index.tree.kind != FLAT and count > PACKET:
            layout = sketcher.layout
            blocks = empty_blocks(count, layout.n_floats)
            fill_blocks(blocks, sketches[:, : layout.n_floats])
            leaf_size = LARGE_PACKET if self.packet == 1 else BLOCK
            order = spatial_order(layout, blocks, count, leaf_size=leaf_size)
            if self.packet == 1:
                pilots = slice(None, None, count // PILOT_QUERIES)
                self.leaf_visits = 0
                pilot_results = list(self._run_on_threads(batch, order[pilots]))
                if self.leaf_visits * layout.n_words > MIN_PACKET_WORK * PILOT_QUERIES:
                    self.packet = LARGE_PACKET
                order = np.delete(order, pilots)
        yield from self._run_on_threads(batch, order)
        yield from pilot_results  # last, or the threads would idle while the result's pages are first touched

    def _run_on_threads(self, batch: QueryBatch, order: Positions) -> Iterator[PartialResult]:
        def tasks() -> Iterator[tuple[Positions, int]]:
            start, per_thread = 0, -(-len(order) // threads.count())
            max_queries = MAX_TASK_QUERIES * (4 if self.packet == 1 else 1)
            while start < len(order):  # smaller toward the end, so that the threads finish together
                tapered = -(-(len(order) - start) // (2 * threads.count() * PACKET)) * PACKET
                capacity = self.capacity  # read once: other threads raise it when they meet large ties
                size = max(min(tapered, per_thread, MAX_CANDIDATES // capacity, max_queries), 1)
                yield order[start : start + size], capacity
                start += size

        def run_task(task: tuple[Positions, int]) -> list[PartialResult]:
            queries, capacity = task
            return self._run_batch(batch.take(queries), capacity, self._mode(len(batch.positions)))

        for parts in threads.stream(run_task, tasks()):
            yield from parts

    def _mode(self, n_queries: int) -> Mode:
        index, request = self.index, self.request
        has_kth = request.radius == np.inf and request.k <= len(index.tree.points)
        return (
            index.preferred_mode(request.k, n_queries)
            if has_kth and not self.estimates_fail
            else Mode.MEASURE
        )

    def _run_batch(self, batch: QueryBatch, capacity: int, mode: Mode) -> list[PartialResult]:
        """Traverse, re-rank any shortlists and finalize, on this thread."""
        index, request, count = self.index, self.request, len(batch.positions)
        use_shortlists, packet = mode is Mode.SHORTLIST, min(self.packet, count)
        shortlists = new_shortlists(count * use_shortlists, request.k)
        shape = count, shortlists.shape[1] + 1 if use_shortlists else capacity
        left_out = request.left_out.take(batch.positions)
        found = Candidates(np.empty(shape), np.empty(shape, np.int32), np.empty(count, np.int64), left_out)
        overflow = Overflow(np.empty(count, np.int64), np.empty(count))
        rows, tree = index.rows, index.tree
        metric, layout = index.sketcher.metric, index.sketcher.layout
        pending = new_pending(packet, request.k, len(tree.points)) if mode is Mode.DEFER else NO_PENDING
        stack = new_stack(tree, packet, count)
        n_failed, visits = traverse(
            metric,
            rows,
            layout,
            tree,
            request,
            batch,
            found,
            overflow,
            shortlists,
            pending,
            stack,
            self.cancelled,
        )
        self.leaf_visits += visits
        if self.cancelled[0]:
            return []
        if use_shortlists:
            n_failed = rerank(metric, rows, layout, request, batch, shortlists, found, overflow)
            index.record_reranking(count - n_failed, n_failed)
        if not n_failed:
            return [finalize(request, self.targets, batch.positions, found)]

        # Search again for the queries that failed, from the radii found and with the room that they lacked.
        done, failed = np.flatnonzero(overflow.counts == 0), np.flatnonzero(overflow.counts)
        found = Candidates._make(array[done] for array in found)
        parts = [finalize(request, self.targets, batch.positions[done], found)]
        capacity = min(capacity + int(overflow.counts.max()), len(tree.points) + 1)
        if n_failed > count // 4 and not use_shortlists:
            self.capacity = max(self.capacity, capacity)
        self.estimates_fail |= mode is Mode.DEFER and n_failed > max(count // 2, 8)
        for span in threads.spans(len(failed), MAX_CANDIDATES // capacity):
            parts += self._run_batch(batch.take(failed[span]), capacity, Mode.MEASURE)
        return parts
