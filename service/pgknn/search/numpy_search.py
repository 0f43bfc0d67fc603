"""Brute force in numpy, for small calls, and for any call while the kernels are still being compiled.

`approximations` rule most pairs of a query and a point out, and the rest are measured exactly.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.approximations import Exact, OutOfRangeError, Products, Tree, kinds_for
from pgknn.search.candidates import Candidates, SearchRequest
from pgknn.search.distances import (
    CHUNK,
    COSINE,
    HAMMING,
    MANHATTAN,
    MINKOWSKI,
    KernelMetric,
    KernelPoints,
    distances_between,
    take_rows,
)
from pgknn.search.duplicates import NO_GROUPS, DuplicateGroups, Targets, live_points
from pgknn.search.finalize import finalize
from pgknn.search.points import Integers, Positions
from pgknn.search.results import PartialResult
from pgknn.search.threads import spans
from pgknn.search.ties import within_lookahead, within_tie

TILE = 1 << 18  # approximations at once, which stay in cache
SLAB_POINTS = 2048  # points that are scaled at once
MAX_PAIRS = 1 << 17  # that a thread keeps, unless one query needs more
TASK_QUERIES = 1024
TASK_TERMS = 1 << 32  # in one task, so that Ctrl-C soon ends a search
MAX_EXACT_TERMS = 20_000  # up to which measuring every pair is quicker than preparing to approximate
TREE_COST = 3e8  # in nanoseconds, to import SciPy
MAX_UNGROUPED = 64  # equal rows that a ranking would rather meet one by one


class Pairs(NamedTuple):
    """Pairs of a query, numbered within its task, and a point."""

    queries: NDArray[np.int16]  # which numpy sorts in one pass
    points: Positions
    values: NDArray[Any]  # distances or their approximations

    def take(self, index: NDArray[Any]) -> "Pairs":
        return Pairs(self.queries[index], self.points[index], self.values[index])

    def sorted(self) -> "Pairs":
        """By query and then by value."""
        order = self.values.argsort()
        return self.take(order[self.queries[order].argsort(kind="stable")])

    def places(self) -> Integers:
        """Of sorted pairs, how many of the same query come before each."""
        counts = np.bincount(self.queries)
        firsts: Integers = (counts.cumsum() - counts).repeat(counts)
        return np.arange(len(self.queries)) - firsts


def numpy_cost(metric: KernelMetric, n_points: int, request: SearchRequest, *, voting: bool) -> float:
    """Rough nanoseconds that `numpy_search` takes."""
    width, slowness = len(metric.factors) + len(metric.penalties), 10 if metric.kind == MINKOWSKI else 1
    n_results = request.k if request.radius == np.inf else request.k / 1000
    result_cost = (1500 if voting else 200) + 6 * width * slowness  # voters often tie
    filter_cost = min(_filter_costs(metric, n_points, request))
    return 2e5 + filter_cost + len(request.left_out) * n_results * result_cost


def _filter_costs(metric: KernelMetric, n_points: int, request: SearchRequest) -> tuple[float, float]:
    """By a scan, and by a KD tree."""
    n_queries, n_numeric, n_categories = len(request.left_out), len(metric.factors), len(metric.penalties)
    slowness = 10 if metric.kind == MINKOWSKI else 1
    term_cost = 0.025 if Products in kinds_for(metric, request.queries) else 0.4 * slowness
    pair_cost = 0.5 + n_numeric * term_cost + n_categories / 2
    scan_cost = n_points * (20 + 4 * (n_numeric + n_categories) + n_queries * pair_cost)
    if n_categories or metric.kind in (COSINE, HAMMING) or not 0 < n_numeric <= 12:
        return scan_cost, math.inf
    query_cost = (1000 + 200 * 2**n_numeric) * slowness * (1 + min(request.k, 1000) / 10) ** 0.5
    query_cost *= 2 if metric.kind == MANHATTAN else 1
    return scan_cost, TREE_COST + 400 * n_points + n_queries * query_cost


def numpy_search(
    metric: KernelMetric, rows: KernelPoints, request: SearchRequest, targets: Targets | None
) -> Generator[PartialResult, None, None]:
    """Gives the same bits as `SketchIndex.search`."""
    groups, n_queries = request.groups, len(request.left_out)
    if not targets and len(groups.sizes) > 0 and groups.sizes.max() <= MAX_UNGROUPED:
        request = request._replace(groups=NO_GROUPS._replace(deleted=groups.deleted))
    points = live_points(request.groups, len(rows.numbers))
    terms = max(len(points) * (len(metric.factors) + len(metric.penalties) + 16), 1)
    if not len(points):
        return
    tree, (scan_cost, tree_cost) = None, _filter_costs(metric, len(points), request)
    if tree_cost < scan_cost:
        with suppress(OutOfRangeError), np.errstate(all="ignore"):
            tree = Tree(metric, request.queries, take_rows(rows, points))
    size = TASK_QUERIES if tree else min(TASK_QUERIES, max(TASK_TERMS // terms, 64))
    if request.radius == np.inf:
        size = min(size, MAX_PAIRS // (2 * request.k))
    if n_queries * terms > TASK_TERMS // 32:
        size = min(size, -(-n_queries // threads.count()))
    tasks, search = spans(n_queries, size), partial(_search, metric, rows, points, tree, request, targets)
    with threads.serial_blas() if len(tasks) > 1 else nullcontext():
        while tasks:  # a task that meets too many pairs is left for the next pass, in pieces
            results = map(search, tasks) if len(tasks) == 1 else threads.stream(search, tasks)
            pieces = []
            for task, parts in zip(tasks, results, strict=True):
                if parts is None:
                    step = -(-(task.stop - task.start) // 4)
                    pieces += [
                        slice(at, min(at + step, task.stop)) for at in range(task.start, task.stop, step)
                    ]
                yield from parts or ()
            tasks, search = pieces, partial(search, precise=True)


def _search(
    metric: KernelMetric,
    rows: KernelPoints,
    points: Positions,
    tree: Tree | None,
    request: SearchRequest,
    targets: Targets | None,
    task: slice,
    precise: bool = False,
) -> list[PartialResult] | None:
    """The results of some queries, or None if more pairs are near than memory should hold."""
    queries, left_out = take_rows(request.queries, task), request.left_out[task]
    width, k = len(metric.factors) + len(metric.penalties), request.k + bool(left_out.max() >= 0)
    is_tiny = len(left_out) < 3 or len(left_out) * len(points) * width <= MAX_EXACT_TERMS
    with np.errstate(all="ignore"):
        if tree:
            pairs, is_measured = _filter_by_tree(tree, task, points, k, request.radius), False
        else:
            dtypes = () if is_tiny else (np.float64,) if precise else (np.float32, np.float64)
            for kind, dtype in product(kinds_for(metric, queries), dtypes):
                with suppress(OutOfRangeError):
                    pairs = _filter(kind(metric, queries, dtype), rows, points, k, request.radius)
                    is_measured = False
                    break
            else:
                pairs, is_measured = _filter(Exact(metric, queries), rows, points, k, request.radius), True
    if pairs is None:
        return None
    if not is_measured:
        pairs = pairs._replace(values=np.empty(len(pairs.values)))
        for span in spans(len(pairs.values), CHUNK // 2 // max(width, 1)):
            both = take_rows(queries, pairs.queries[span]), take_rows(rows, pairs.points[span])
            pairs.values[span] = distances_between(metric, *both)
    if k > request.k:
        pairs = pairs.take(pairs.points != _emptied_points(request.groups, left_out)[pairs.queries])
    if request.radius < np.inf:
        pairs = pairs.take(within_tie(request.radius, pairs.values))
    return list(_results(request, targets, task, pairs.sorted()))


def _filter(
    approximation: Exact, rows: KernelPoints, points: Positions, k: int, radius: float
) -> Pairs | None:
    """Pairs that include all within lookahead of each query's k-th point and of `radius`.

    Invariant: no such pair's approximation is above its query's limit, which falls as slabs of points go by.
    """
    limits = approximation.radius_limits(radius)

    def lower_limits(queries: Any, kth: NDArray[Any]) -> None:
        limits[queries] = np.minimum(limits[queries], approximation.kth_limits(queries, kth))

    def pruned() -> Pairs:
        pairs = _joined(found).sorted()
        kth = pairs.take(np.flatnonzero(pairs.places() == k - 1))
        lower_limits(kth.queries, kth.values)
        return pairs.take(np.flatnonzero(pairs.values <= limits[pairs.queries]))

    width = rows.numbers.shape[1] + rows.vectors.shape[1] + rows.codes.shape[1]
    size = max(min(SLAB_POINTS * max(128 // len(limits), 1), TILE // max(width, 1)), 1)
    n_slabs = math.ceil(len(points) / max(size, 4 * k * (radius == np.inf)))
    found: list[Pairs] = []
    held = 0
    for number in range(n_slabs):
        slab = points[number::n_slabs]  # each is a fair sample, in whatever order the rows lie
        tiles = approximation.tiles(rows if len(slab) == len(rows.numbers) else take_rows(rows, slab))
        for span in spans(len(limits), TILE // len(slab)):
            tile = tiles(span)
            if not number and k < len(slab):
                lower_limits(span, _kth_bound(tile, k))
            # Rounding to the nearest keeps order, so it lets through all that the limit itself would.
            near = tile <= limits[span].astype(tile.dtype)
            if near.flags.c_contiguous:
                places, queries = np.divmod(np.flatnonzero(near), near.shape[1])
            else:
                queries, places = np.divmod(np.flatnonzero(near.T), near.shape[0])
            found.append(Pairs((queries + span.start).astype(np.int16), slab[places], tile[places, queries]))
            held += len(places)
            is_doubled = span.stop == len(limits) and number and (number + 1).bit_count() == 1
            if is_doubled or (held > 2 * MAX_PAIRS and len(limits) > 1):
                found = [pruned()]
                if (held := len(found[0].values)) > MAX_PAIRS and len(limits) > 1:
                    return None
    return _joined(found) if n_slabs == 1 else pruned()


def _kth_bound(tile: NDArray[Any], k: int) -> NDArray[Any]:
    """For each column, a value that k rows are within: the k-th of some groups' least values."""
    n_groups = min(8 * k, len(tile))
    size = len(tile) // n_groups
    least = np.ascontiguousarray(tile[: size * n_groups].reshape(size, n_groups, -1).min(axis=0).T)
    least.partition(k - 1)
    return least[:, k - 1]


def _joined(found: list[Pairs]) -> Pairs:
    return found[0] if len(found) == 1 else Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _filter_by_tree(tree: Tree, task: slice, points: Positions, k: int, radius: float) -> Pairs | None:
    """As `_filter`. It asks the tree for more and more points, until the last of them is past the limit."""
    count, limits = k + 2 if radius == np.inf else 16, tree.radius_limits(radius)[task]
    while True:
        distances, places = tree.nearest(task, min(count, len(points)))
        if k <= distances.shape[1]:
            limits = np.minimum(limits, tree.kth_limits(task, distances[:, k - 1]))
        near = distances <= limits[:, None]
        if count >= len(points) or not near[:, -1].any():
            return Pairs(near.nonzero()[0].astype(np.int16), points[places[near]], distances[near])
        count *= 4
        if count * len(limits) > 2 * MAX_PAIRS and len(limits) > 1:
            return None


def _emptied_points(groups: DuplicateGroups, left_out: Integers) -> Integers:
    """For each query, the point whose only live row it leaves out, or -1."""
    if not len(groups.members):
        return left_out
    buckets = groups.bucket_of_row[left_out]
    group = groups.group_of_bucket[buckets]
    first = np.where(groups.sizes[group] == 1, groups.members[groups.member_starts[group]], -1)
    return np.where((left_out < 0) | (buckets < 0), left_out, first)


def _results(
    request: SearchRequest, targets: Targets | None, task: slice, pairs: Pairs
) -> Iterator[PartialResult]:
    """As `finalize`, which is slow in Python, and so gets only the queries whose ties or groups need it."""
    positions, places = np.arange(task.start, task.stop, dtype=np.int32), pairs.places()
    radii, kth = np.full(len(positions), np.inf), np.flatnonzero(places == request.k - 1)
    radii[pairs.queries[kth]] = pairs.values[kth]
    kept = np.flatnonzero(within_lookahead(radii[pairs.queries], pairs.values))
    pairs, places = pairs.take(kept), places[kept]

    is_hard = places > 0  # so far: whether a pair ties with the one before
    is_hard[1:] &= within_tie(pairs.values[:-1], pairs.values[1:])
    ordered = pairs
    if not targets and not request.mergeable and is_hard.any():  # rank each tie by row, unless it is a chain
        ties = (~is_hard).cumsum() - 1
        is_hard = ~within_tie(pairs.values[~is_hard][ties], pairs.values)
        ordered = pairs.take((ties << 32 | pairs.points).argsort())
    if len(request.groups.members):
        is_hard |= request.groups.bucket_of_row[pairs.points] >= 0
    is_easy = np.ones(len(positions), np.bool_)
    is_easy[pairs.queries[is_hard]] = False

    easy = ordered.take(np.flatnonzero(is_easy[pairs.queries] & ((places < request.k) | request.mergeable)))
    columns: tuple[NDArray[Any], ...] = (easy.values, easy.points.astype(np.int64))
    if targets:
        values = targets.values[easy.points].astype(np.float64) + 0.0  # as a sum, which is never -0
        columns = (easy.values, values, np.ones(len(values)))
    if is_easy.any():
        lengths = np.bincount(easy.queries, minlength=len(positions))
        yield PartialResult(positions[is_easy], lengths[is_easy], columns)
    if not is_easy.all():
        hard = pairs.take(~is_easy[pairs.queries])
        sizes, queries = np.bincount(hard.queries, minlength=len(positions))[~is_easy], positions[~is_easy]
        starts = sizes.cumsum() - sizes
        for span in spans(len(sizes), MAX_PAIRS // sizes.max()):
            entries = np.minimum(starts[span, None] + np.arange(sizes[span].max()), len(hard.values) - 1)
            lists = hard.values[entries], hard.points[entries], sizes[span], request.left_out[queries[span]]
            yield finalize(request, targets, queries[span], Candidates(*lists), compiled=False)
