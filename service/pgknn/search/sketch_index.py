"""Running the search kernel: sketch the queries, order them by locality, and share them among the threads."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.candidates import Candidates, Overflow, SearchRequest
from pgknn.search.distances import KernelMetric, KernelPoints
from pgknn.search.duplicates import DuplicateGroups, Targets, distinct_points
from pgknn.search.finalize import finalize
from pgknn.search.points import Positions
from pgknn.search.results import PartialResult
from pgknn.search.shortlists import MAX_SHORTLIST_K, new_shortlists, rerank
from pgknn.search.sketcher import Sketcher
from pgknn.search.sketches import BLOCK, QueryBatch, empty_blocks, fill_blocks
from pgknn.search.traversal import new_stack, traverse
from pgknn.search.trees import BALL_TREE, FLAT, KD_TREE, build_tree, spatial_order

MAX_SKETCH_WORDS = 1 << 22
"""Words of query sketches held at once."""

MAX_CANDIDATES = 1 << 18
"""Candidates that one thread holds at once, unless a single query needs more."""

MAX_TASK_QUERIES = 2048
"""Queries in one thread's task. Four times as many if they traverse singly, since each is then so quick."""

PACKET = 64
"""Queries that traverse together, in a flat tree or one of quantized sketches."""

NARROW_PACKET = 256
"""The same in other trees, whose narrow sketches fit the cache better."""

MIN_PACKET_WORK = 350
"""Leaves visited times words of a sketch, below which a query is faster alone, in its own order of leaves."""

PILOT_QUERIES = 12
"""Queries run ahead of a large batch, to count the leaves that they visit."""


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
        leaves, n_points = sketcher.encode_points(rows, points), len(points)
        del points  # for narrow rows, a good part of the peak memory
        if tree_kind is None:
            tree_kind = KD_TREE if sketcher.layout.n_floats else FLAT
        self.rows, self.sketcher = rows, sketcher
        self.tree = build_tree(tree_kind, sketcher.layout, leaves, n_points)
        if len(groups.members):
            self.tree.points[:] = distinct_points(groups, len(rows.numbers))[self.tree.points]
        self._shortlist_credit = 16 if sketcher.keeps_all_axes else 0

    def search(self, request: SearchRequest, targets: Targets | None) -> Generator[PartialResult, None, None]:
        """Voters if there are `targets`, and otherwise ranked rows. The parts come in any order."""
        layout = self.sketcher.layout
        packet = PACKET if self.tree.kind == FLAT or layout.n_pairs else 1
        capacity = 64 if request.radius < np.inf else 2 * min(request.k, len(self.tree.points)) + 32
        search = _Search(self, request, targets, packet, capacity, np.zeros(1, np.bool_))
        try:
            for span in threads.spans(len(request.left_out), MAX_SKETCH_WORDS // (layout.n_words + 8)):
                yield from search.run(span)
        finally:
            search.cancelled[0] = True  # after Ctrl-C, this ends the kernels that are still running

    @property
    def shortlists_pay(self) -> bool:
        """Whether shortlists have passed re-ranking often enough to go on using them."""
        return self._shortlist_credit > 0

    def record_reranking(self, passed: int, failed: int) -> None:
        """A shortlist that fails wastes about what five others save."""
        self._shortlist_credit = min(self._shortlist_credit + passed - 5 * failed, MAX_TASK_QUERIES)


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

    def run(self, span: slice) -> Iterator[PartialResult]:
        """Search for the queries in `span`."""
        sketcher, count = self.index.sketcher, span.stop - span.start
        positions = np.arange(span.start, span.stop, dtype=np.int32)
        sketches, slacks = sketcher.encode_queries(self.request.queries, positions)
        batch = QueryBatch(positions, sketches, slacks, np.full(count, self.request.radius))
        if count == 1:
            yield from self._run_batch(batch, self.capacity, use_shortlists=False)
            return
        order, pilot_results = np.arange(count, dtype=np.int32), []
        if self.index.tree.kind != FLAT and count > PACKET:
            layout = sketcher.layout
            blocks = empty_blocks(count, layout.n_floats)
            fill_blocks(blocks, sketches[:, : layout.n_floats])
            leaf_size = NARROW_PACKET if self.packet == 1 else BLOCK
            order = spatial_order(layout, blocks, count, leaf_size=leaf_size)
            if self.packet == 1:
                pilots = slice(None, None, count // PILOT_QUERIES)
                self.leaf_visits = 0
                pilot_results = list(self._run_on_threads(batch, order[pilots]))
                if self.leaf_visits * layout.n_words > MIN_PACKET_WORK * PILOT_QUERIES:
                    self.packet = NARROW_PACKET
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
            return self._run_batch(batch.take(queries), capacity, use_shortlists=self._may_use_shortlists())

        for parts in threads.stream(run_task, tasks()):
            yield from parts

    def _may_use_shortlists(self) -> bool:
        index, request = self.index, self.request
        small_k = request.k <= min(MAX_SHORTLIST_K, len(index.tree.points))
        return small_k and request.radius == np.inf and index.shortlists_pay

    def _run_batch(self, batch: QueryBatch, capacity: int, *, use_shortlists: bool) -> list[PartialResult]:
        """Traverse, re-rank any shortlists and finalize, on this thread."""
        index, request, count = self.index, self.request, len(batch.positions)
        shortlists = new_shortlists(count * use_shortlists, request.k)
        shape = count, shortlists.shape[1] + 1 if use_shortlists else capacity
        left_out = request.left_out.take(batch.positions)
        found = Candidates(np.empty(shape), np.empty(shape, np.int32), np.empty(count, np.int64), left_out)
        overflow = Overflow(np.empty(count, np.int64), np.empty(count))
        rows, tree = index.rows, index.tree
        metric, layout = index.sketcher.metric, index.sketcher.layout
        stack = new_stack(tree, min(self.packet, count), count)
        n_failed, visits = traverse(
            metric, rows, layout, tree, request, batch, found, overflow, shortlists, stack, self.cancelled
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
        for span in threads.spans(len(failed), MAX_CANDIDATES // capacity):
            parts += self._run_batch(batch.take(failed[span]), capacity, use_shortlists=False)
        return parts
