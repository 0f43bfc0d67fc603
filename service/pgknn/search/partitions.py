"""Search within partitions: each query finds only the rows of its own.

Each partition is an `Index`. Asking a thousand small ones in turn would cost far more than measuring their
rows, so those are scanned and then finalized together. The answers have the same bits either way.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.imports import load
from pgknn.search import threads
from pgknn.search.candidates import Candidates, Overflow, SearchRequest
from pgknn.search.distances import KernelPoints, kernel_points
from pgknn.search.duplicates import NO_GROUPS, Targets
from pgknn.search.finalize import finalize
from pgknn.search.index import Index, Progress
from pgknn.search.jit_policy import JitPolicy
from pgknn.search.points import Integers, Metric, Points
from pgknn.search.results import PartialResult, Ranking, Voters, join_rankings, join_voters

NO_PARTITION = -1
"""The partition number of a row whose key is null. It is nobody's neighbour, and has none."""

# In rough nanoseconds, as the planner counts.
MAX_SCAN_COST = 1e6  # of one partition's queries, past which its index would soon pay
MAX_QUERY_COST = 1.5e5
TASK_COST = 3e6
INDEX_CALL_COST = 1e6  # in Python


jit_policy = JitPolicy(__name__, budget=1e8)


class Asked(NamedTuple):
    """A partition, and the positions of its queries."""

    rows: Index
    queries: Integers


def positions_by_partition(partitions: NDArray[Any]) -> Iterator[tuple[int, Integers]]:
    """Each partition number but NO_PARTITION, in order, with the ascending positions that have it."""
    order = np.argsort(partitions, kind="stable")
    ascending = partitions[order]
    starts = np.flatnonzero(np.diff(ascending, prepend=NO_PARTITION))
    stops = [*starts[1:].tolist(), len(order)]
    for number, start, stop in zip(ascending[starts].tolist(), starts.tolist(), stops, strict=False):
        yield number, order[start:stop]


def nearest_in(
    asked: Sequence[Asked],
    queries: Points,
    k: int,
    leave_out: Integers | None,
    progress: Progress | None,
    *,
    mergeable: bool = False,
) -> Ranking:
    """As `Index.nearest`. Rows, in `leave_out` too, are numbered within their partition."""
    return join_rankings(_search(asked, queries, k, leave_out, False, mergeable, progress), len(queries))


def voters_in(
    asked: Sequence[Asked],
    queries: Points,
    k: int,
    leave_out: Integers | None,
    progress: Progress | None,
    *,
    mergeable: bool = False,
) -> Voters:
    """As `Index.voters` with shared ties."""
    most = max((len(each.rows) for each in asked), default=0)
    parts = _search(asked, queries, k, leave_out, True, mergeable, progress)
    return join_voters(parts, len(queries), min(k, most))


class PartitionedIndex:
    """An `Index` of rows that each have a partition number. With None, all rows are one partition."""

    def __init__(
        self,
        points: Points,
        metric: Metric,
        partitions: NDArray[Any] | None,
        *,
        targets: NDArray[Any] | None = None,
        classes: bool = False,
    ) -> None:
        self._points, self._metric, self._targets, self._classes = points, metric, targets, classes
        self._whole = Index(points, metric, targets=targets, classes=classes) if partitions is None else None
        self._rows = {} if partitions is None else dict(positions_by_partition(partitions))
        self._indexes: dict[int, Index] = {}

    def nearest(
        self,
        queries: Points,
        partitions: NDArray[Any] | None,
        k: int,
        *,
        leave_out: Integers | None = None,
        progress: Progress | None = None,
    ) -> Ranking:
        """As `Index.nearest`, given the queries' `partitions`. A row to leave out is in its query's."""
        if partitions is None:
            assert self._whole is not None, "queries need partitions"
            return self._whole.nearest(queries, k, leave_out=leave_out, progress=progress)
        asked, rows, left_out = self._ask(partitions, leave_out)
        found = nearest_in(asked, queries, k, left_out, progress)
        firsts, first = np.zeros(len(queries), np.int64), 0
        for each, own in zip(asked, rows, strict=True):
            firsts[each.queries], first = first, first + len(own)
        places = found.rows + firsts.repeat(found.stops - found.starts)
        return Ranking(
            found.starts, found.stops, found.distances, np.concatenate([np.zeros(0, np.int64), *rows])[places]
        )

    def voters(
        self,
        queries: Points,
        partitions: NDArray[Any] | None,
        k: int,
        *,
        ties: Literal["share", "first"] = "share",
        leave_out: Integers | None = None,
        progress: Progress | None = None,
    ) -> Voters:
        """As `Index.voters`."""
        assert self._targets is not None, "voters need targets"
        if ties == "first":
            found = self.nearest(queries, partitions, k, leave_out=leave_out, progress=progress)
            return found.as_voters(self._targets)
        if partitions is None:
            assert self._whole is not None, "queries need partitions"
            return self._whole.voters(queries, k, leave_out=leave_out, progress=progress)
        asked, _, left_out = self._ask(partitions, leave_out)
        return voters_in(asked, queries, k, left_out, progress)

    def _ask(
        self, partitions: NDArray[Any], leave_out: Integers | None
    ) -> tuple[list[Asked], list[Integers], Integers]:
        """The partitions that have both queries and rows, those rows, and `leave_out` numbered among them."""
        asked, rows, left_out = [], [], np.full(len(partitions), -1)
        for number, positions in positions_by_partition(partitions):
            if (own := self._rows.get(number)) is None:
                continue
            if number not in self._indexes:
                targets = None if self._targets is None else self._targets[own]
                self._indexes[number] = Index(
                    self._points[own], self._metric, targets=targets, classes=self._classes
                )
            if leave_out is not None:
                left_out[positions] = np.where(
                    leave_out[positions] < 0, -1, own.searchsorted(leave_out[positions])
                )
            asked.append(Asked(self._indexes[number], positions))
            rows.append(own)
        return asked, rows, left_out


def warm() -> None:
    """Compile the kernels now, or load them from the cache."""
    jit_policy.budget = 0
    points = Points(np.arange(2.0)[:, None], np.empty((2, 0), np.float32), np.empty((2, 0), np.int32))
    metric = Metric("euclidean", 2, np.zeros(1), np.ones(1), np.empty(0))
    asked = [Asked(Index(points, metric, targets=np.zeros(2)), np.arange(2))]
    nearest_in(asked, points, 1, None, None)
    voters_in(asked, points, 1, None, None)


def _search(
    asked: Sequence[Asked],
    queries: Points,
    k: int,
    leave_out: Integers | None,
    voting: bool,
    mergeable: bool,
    progress: Progress | None,
) -> Iterator[PartialResult]:
    left_out = np.full(len(queries), -1) if leave_out is None else leave_out.astype(np.int64, copy=False)
    tasks, indexed = _plan_scans(asked, 10 + queries.width / 4)
    prepared = kernel_points(queries, asked[0].rows.scanned.metric) if tasks else None

    def scan(task: list[Asked]) -> tuple[PartialResult, list[Asked]]:
        assert prepared is not None
        return _scan(task, prepared, k, left_out, voting, mergeable)

    for part, overflowed in map(scan, tasks) if len(tasks) == 1 else threads.stream(scan, tasks):
        indexed += overflowed
        yield part
        if progress:
            progress(len(part.queries))
    for index, positions in indexed:
        own, own_left_out = queries[positions], left_out[positions]
        for part in index.parts(own, k, own_left_out, voting=voting, mergeable=mergeable, progress=progress):
            yield part._replace(queries=positions[part.queries].astype(np.int32))


def _plan_scans(asked: Sequence[Asked], row_cost: float) -> tuple[list[list[Asked]], list[Asked]]:
    """The partitions to scan, in runs for one thread each, and those to leave to their indexes."""
    tasks: list[list[Asked]] = []
    indexed, room, python_cost = [], 0.0, 0.0
    for each in asked:
        query_cost = len(each.rows) * row_cost
        cost = (query_cost + 1000) * len(each.queries)
        if query_cost > MAX_QUERY_COST or cost > MAX_SCAN_COST:
            indexed.append(each)
        elif query_cost:
            if room <= 0:
                tasks.append([])
                room = TASK_COST
            tasks[-1].append(each)
            room, python_cost = room - cost, python_cost + INDEX_CALL_COST + 20 * cost
    return ([], list(asked)) if tasks and jit_policy.use_python(python_cost) else (tasks, indexed)


def _scan(
    task: list[Asked], queries: KernelPoints, k: int, left_out: Integers, voting: bool, mergeable: bool
) -> tuple[PartialResult, list[Asked]]:
    """The results of some small partitions, and the queries for which more rows tie than a list holds."""
    load("pgknn.search.partition_scan")  # it imports numba
    from pgknn.search.partition_scan import NO_BOUND, bound_factors, scan_partition

    sizes, counts = [len(each.rows) for each in task], [len(each.queries) for each in task]
    positions = np.concatenate([each.queries for each in task]) if len(task) > 1 else task[0].queries
    first_points = np.repeat(np.cumsum([0, *sizes[:-1]]), counts) if len(task) > 1 else 0
    own = left_out[positions]
    k = int(min(k, max(sizes)))
    shape = len(positions), min(2 * k + 32, max(sizes) + 1)
    found = Candidates(
        np.empty(shape),
        np.empty(shape, np.int32),
        np.zeros(len(positions), np.int64),
        np.where(own < 0, -1, own + first_points) if len(task) > 1 else own,
    )
    overflow = Overflow(np.zeros(len(positions), np.int64), np.zeros(len(positions)))
    metric = task[0].rows.scanned.metric
    factors = bound_factors(metric, queries) if len(positions) > 1 else NO_BOUND
    lists, first_point, first_list = (NO_GROUPS, found, overflow), 0, 0
    for (index, asking), size in zip(task, sizes, strict=True):
        _, rows, deleted, _ = index.scanned
        scan_partition(metric, factors, rows, deleted, first_point, queries, asking, first_list, k, *lists)
        first_point, first_list = first_point + size, first_list + len(asking)

    request = SearchRequest(queries, found.left_out, k, np.inf, NO_GROUPS, mergeable)
    part = finalize(request, _joined_targets(task) if voting else None, positions.astype(np.int32), found)
    if not voting and len(task) > 1:
        part.columns[1][:] -= np.repeat(first_points, part.lengths)
    if not np.count_nonzero(overflow.counts):
        return part, []
    failed = np.split(overflow.counts > 0, np.cumsum(counts[:-1]))
    again = [
        Asked(each.rows, each.queries[mask]) for each, mask in zip(task, failed, strict=True) if mask.any()
    ]
    kept = overflow.counts == 0
    return PartialResult(part.queries[kept], part.lengths[kept], part.columns), again


def _joined_targets(task: list[Asked]) -> Targets:
    parts = [targets for each in task if (targets := each.rows.scanned.targets)]
    assert len(parts) == len(task), "voters need targets"
    if len(parts) == 1:
        return parts[0]
    return Targets(np.concatenate([each.values for each in parts]), max(each.n_classes for each in parts))
