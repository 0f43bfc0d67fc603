"""Searching rows in memory for a batch in which some queries leave features out.

Queries that leave out the same features share a *pattern*. A common pattern gets an index, in a space of its
own. For a rare one every row is measured, which needs nothing built.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pgknn.caching import cached_property
from pgknn.engine.memory.segment import IndexedRows, Segment
from pgknn.features import left_out_terms, spheres, term_sums
from pgknn.features.arrays import as_labels
from pgknn.features.codebook import Codebook
from pgknn.features.comparison import Flags, by_pattern
from pgknn.features.space import Placed, Space
from pgknn.imports import load
from pgknn.predict.neighbor_lists import NeighborLists, entry_positions
from pgknn.search.candidates import Candidates, Overflow, SearchRequest
from pgknn.search.distances import kernel_points
from pgknn.search.duplicates import NO_GROUPS
from pgknn.search.finalize import finalize
from pgknn.search.index import Index, Progress
from pgknn.search.partitions import INDEX_CALL_COST, jit_policy
from pgknn.search.points import Integers, Points
from pgknn.search.results import PartialResult, Voters, join_voters
from pgknn.search.threads import spans

FEW_ROWS = 500  # are all scanned sooner than narrowed down


class Request(NamedTuple):
    """What is asked of each query."""

    k: int
    voting: bool  # only rows with a target are found
    leave_out: pa.Array | None = None
    radius: float | None = None  # in place of k
    in_groups: bool = False  # rows come as `Voters`, with all that tie


@dataclass(frozen=True)
class PartialSearch:
    """A segment gives one result, or several if `merges`. Each has a place for every query."""

    space: Space  # of all features
    codebook: Codebook
    algorithm: str
    queries: Points  # as they are encoded
    left_out: Flags
    rows: int  # in the largest segment
    has_segments: bool  # there may be several
    recurs: bool  # the patterns count toward an index; if not, the queries are copies of one

    @cached_property
    def merges(self) -> bool:
        return self.has_segments or self.rows > self._block_rows

    def lists(self, segment: Segment, request: Request, progress: Progress) -> Iterator[NeighborLists]:
        segment = self._narrowed(segment, request)
        for found in self._search(segment, request, progress):
            sizes = found.stops - found.starts
            entries = entry_positions(found.starts, sizes)
            ids = segment.rows.ids_at(found.counts[entries].astype(np.int64))
            targets = found.targets[entries] if request.voting else None
            yield NeighborLists(sizes, found.distances[entries], ids, targets)

    def voters(self, segment: Segment, request: Request, progress: Progress) -> Iterator[Voters]:
        return self._search(self._narrowed(segment, request), request._replace(in_groups=True), progress)

    def _narrowed(self, segment: Segment, request: Request) -> Segment:
        """For copies of one query under a learned metric, only the rows that any of them may find."""
        if self.recurs or not self.space.learned or request.radius is not None or len(segment) < FEW_ROWS:
            return segment
        part = segment.indexed(self.space, self.codebook, self.algorithm, voting=request.voting)
        _, placed, deleted, _ = part.index.scanned
        if not len(live := np.flatnonzero(~deleted) if len(deleted) else np.arange(len(part.rows))):
            return segment
        rows, k = part.rows[live], request.k + (request.leave_out is not None)
        metric_map, query = self.space.metric_map(self.codebook), self.queries[:1]
        kept = left_out_terms.candidates(
            metric_map, rows.points, placed.numbers[live], query, self.left_out, k
        )
        return Segment(rows[kept], segment.has_classes)

    def _search(self, segment: Segment, request: Request, progress: Progress) -> Iterator[Voters]:
        """Unless the rows come in groups, `counts` holds their positions in the segment."""
        common: list[Integers] = []
        rare: list[Integers] = []
        for flags, positions in self._patterns:
            is_common = not flags.any() or (
                self.recurs and segment.is_common(flags.tobytes(), len(positions))
            )
            if self.space.weights is not None or self.space.radius is not None:
                is_common |= self.space.without(flags).radius is not None  # its fills are its own
            (common if is_common else rare).append(positions)
        first, *others = (rare and spans(len(segment.rows), self._block_rows)) or [slice(0)]
        indexed = (self._on_index(segment, positions, request, progress) for positions in common)
        shape = len(self.queries), min(request.k, len(segment))
        yield join_voters(chain(indexed, self._scanned(segment, first, rare, request, progress)), *shape)
        for block in others:
            yield join_voters(self._scanned(segment, block, rare, request, progress), *shape)

    def _on_index(
        self, segment: Segment, positions: Integers, request: Request, progress: Progress
    ) -> PartialResult:
        space = self.space.without(self.left_out[positions[0]])
        part = segment.indexed(space, self.codebook, self.algorithm, voting=request.voting)
        placed = space.place(self.queries[positions], self.codebook)
        own = (
            None
            if request.leave_out is None
            else part.rows.find(as_labels(request.leave_out.take(positions)))
        )
        asked = request if request.radius is None else request._replace(radius=space.searched(request.radius))
        found = _ask_index(part.index, placed.points, own, asked, self.merges, progress)
        if space.radius is not None:
            found.columns[0][:] = spheres.arcs(found.columns[0], space.radius)
        found = _finished(found, positions, part, placed, request)
        if not request.in_groups and part.rows is not segment.rows:
            found.columns[2][:] = segment.rows.find(part.rows.ids_at(found.columns[2]))
        return found

    def _scanned(
        self, segment: Segment, block: slice, patterns: list[Integers], request: Request, progress: Progress
    ) -> Iterator[PartialResult]:
        if not patterns or not len(rows := segment.rows[block]):
            return
        is_deleted = np.isnan(rows.targets) & request.voting
        is_deleted[
            segment.hidden[(segment.hidden >= block.start) & (segment.hidden < block.stop)] - block.start
        ] = True
        deleted, targets = np.flatnonzero(is_deleted), np.nan_to_num(rows.targets)
        own = None if request.leave_out is None else rows.find(as_labels(request.leave_out))
        sums = self.space.learned and term_sums.TermSums(self.space.metric_map(self.codebook), rows.points)
        filled = None if sums else rows.filled(self.space)
        for positions in patterns:
            space, placed = self.space.without(self.left_out[positions[0]]), self._placed.take(positions)
            if sums:
                assert space.features is not None
                stored = sums.place(space.features)
            else:
                assert filled is not None
                stored, placed = Placed(space.narrowed(filled)), Placed(space.narrowed(placed.points))
            residuals = stored.residuals(targets)
            index = Index(stored.points, space.metric, targets=residuals, classes=segment.has_classes)
            part = IndexedRows(rows, index.without(deleted) if len(deleted) else index, residuals)
            asked = part.index, placed.points, None if own is None else own[positions], request, self.merges
            found = _finished(_scan(*asked) or _ask_index(*asked), positions, part, placed, request)
            if not request.in_groups:
                found.columns[2][:] += block.start
            yield found
            progress(len(positions) * len(rows) / len(segment.rows))

    @cached_property
    def _patterns(self) -> list[tuple[Flags, Integers]]:
        return list(by_pattern(self.left_out))

    @cached_property
    def _placed(self) -> Placed:
        """The queries for a scan. Under a learned metric each has only its own features' terms."""
        if self.space.learned:
            return term_sums.place_each(self.space.metric_map(self.codebook), self.queries, self.left_out)
        return self.space.place(self.queries, self.codebook)

    @cached_property
    def _block_rows(self) -> int:
        """How many rows are scanned together."""
        return term_sums.most_rows(self.space.metric_map(self.codebook)) if self.space.learned else 1 << 62


def _finished(
    found: PartialResult, positions: Integers, part: IndexedRows, queries: Placed, request: Request
) -> PartialResult:
    """With the queries' places in the batch, and the columns of `Voters`."""
    if request.in_groups:
        distances, targets, last = found.columns
    else:
        distances, last = found.columns
        targets = part.targets.take(last)
    if queries.g is not None:
        targets = targets + queries.g.repeat(found.lengths)
    return PartialResult(positions.astype(np.int32), found.lengths, (distances, targets, last))


def _ask_index(
    index: Index,
    queries: Points,
    own: Integers | None,
    request: Request,
    mergeable: bool,
    progress: Progress | None = None,
) -> PartialResult:
    """The entries of one query after another."""
    order = np.arange(len(queries), dtype=np.int32)
    if request.in_groups:
        voters = index.voters(queries, request.k, leave_out=own, mergeable=mergeable, progress=progress)
        entries = entry_positions(voters.starts, sizes := voters.stops - voters.starts)
        return PartialResult(
            order, sizes, (voters.distances[entries], voters.targets[entries], voters.counts[entries])
        )
    if request.radius is None:
        found = index.nearest(queries, request.k, leave_out=own, mergeable=mergeable, progress=progress)
    else:
        found = index.within(queries, request.radius, mergeable=mergeable, progress=progress)
    return PartialResult(order, found.stops - found.starts, (found.distances, found.rows))


def _scan(
    index: Index, queries: Points, own: Integers | None, request: Request, mergeable: bool
) -> PartialResult | None:
    """As `_ask_index`, without even looking for equal rows. None if only the index can answer."""
    if request.radius is not None or jit_policy.use_python(INDEX_CALL_COST + 20 * len(index) * queries.width):
        return None
    load("pgknn.search.partition_scan")  # it imports numba
    from pgknn.search.partition_scan import NO_BOUND, scan_partition

    metric, rows, deleted, targets = index.scanned
    count, k, groups = len(queries), min(request.k, len(index)), NO_GROUPS
    shape, order = (count, min(2 * k + 32, len(index) + 1)), np.arange(count)
    own = np.full(count, -1) if own is None else own
    found = Candidates(np.empty(shape), np.empty(shape, np.int32), np.zeros(count, np.int64), own)
    overflow, prepared = Overflow(np.zeros(count, np.int64), np.zeros(count)), kernel_points(queries, metric)
    scan_partition(metric, NO_BOUND, rows, deleted, 0, prepared, order, 0, k, groups, found, overflow)
    if overflow.counts.any():
        return None
    asked = SearchRequest(prepared, own, k, np.inf, groups, mergeable)
    return finalize(asked, targets if request.in_groups else None, order.astype(np.int32), found)
