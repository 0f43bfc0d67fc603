"""Selection against a threshold: list the points within a cutoff during the traversal, and measure them last.

A search that measures as it goes wastes most of that on points that nearer ones then displace, which matters
where k is large or bounds are loose. Here a point is only appended to its query's *pending* list. Whenever
the list has doubled, the cutoff falls to an estimate of the final one, and the list is cut back to it.

The estimate is checked against the true cutoff at the end. A query that fails is searched again directly.
"""

from typing import NamedTuple

import numpy as np

from pgknn.search.bounds import cutoff
from pgknn.search.candidates import Candidates, Overflow, SearchRequest, add_candidate
from pgknn.search.distances import KernelMetric, KernelPoints
from pgknn.search.jit import inline, nonnegative
from pgknn.search.pair_distance import pair_distance, prefetch_row
from pgknn.search.points import Integers, Positions
from pgknn.search.sketches import BLOCK, Float32s, QueryBatch, SketchLayout
from pgknn.search.sorting import quickselect

MIN_GROWTH = 48
"""Points that a list takes between two estimates, at the least."""

N_PROBES = 4
"""Points that an estimate measures, to learn how far their bounds fall short."""


class Pending(NamedTuple):
    """A list of live points for each query of a packet, in no order. There are none in other searches."""

    bounds: Float32s  # (packet, capacity)
    points: Positions  # (packet, capacity)
    sizes: Integers
    limits: Integers  # the size at which to estimate again


def new_pending(n_queries: int, k: int, n_points: int) -> Pending:
    """With room for the many points that loose bounds or ties leave within a cutoff."""
    shape = n_queries, min(20 * k + 2048, 2 * n_points + 4 * BLOCK) + 16
    sizes = np.empty((2, n_queries), np.int64)
    return Pending(np.empty(shape, np.float32), np.empty(shape, np.int32), sizes[0], sizes[1])


NO_PENDING = new_pending(0, 0, 0)


@inline
def estimate_cutoff(
    metric: KernelMetric,
    rows: KernelPoints,
    layout: SketchLayout,
    request: SearchRequest,
    batch: QueryBatch,
    pending: Pending,
    query: int,
    slot: int,
    seen: float,
    limit: np.float32,
) -> np.float32:
    """Lower the cutoff `limit`, and cut the list back. Returns it, or -1 if the list stays too full to go on.

    If the points so far are a random share `seen` of all, they hold about that share of the neighbours. So
    the bound of that rank, plus four standard deviations, is almost surely past the final k-th.
    """
    bounds, points, size = pending.bounds[slot], pending.points[slot], pending.sizes[slot]
    rank = min(request.k, int(request.k * seen + 4 * np.sqrt(request.k * seen)) + 4)
    if size > rank:
        quickselect(bounds, points, 0, size, rank)
        n_probes = 1 if rank > 4 * request.k * seen else N_PROBES  # early on, the rank leaves a wide margin
        first_probe, ranked, shortfall = max(rank - n_probes, 0), 0.0, 0.0
        for place in range(rank):
            ranked = max(ranked, bounds[place])
        for place in range(first_probe, rank):
            position, point = nonnegative(batch.positions[query]), nonnegative(points[place])
            ahead = nonnegative(points[min(place + 1, rank - 1)])
            distance = pair_distance(metric, request.queries, position, rows, point, ahead)
            shortfall = max(
                shortfall, cutoff(metric.kind, layout, distance, batch.slacks[query]) - bounds[place]
            )
        limit = min(limit, np.float32((ranked + 1.1 * shortfall) * (1 + 1e-6)))
        size = _keep_within(bounds, points, rank, size, limit)
    room = len(bounds) - BLOCK
    if size > room * 7 // 8:
        size, limit = 0, np.float32(-1)
    pending.sizes[slot], pending.limits[slot] = size, min(max(2 * size + MIN_GROWTH, rank + 1), room)
    return limit


@inline
def measure_pending(
    metric: KernelMetric,
    rows: KernelPoints,
    layout: SketchLayout,
    request: SearchRequest,
    batch: QueryBatch,
    candidates: Candidates,
    overflow: Overflow,
    pending: Pending,
    query: int,
    slot: int,
) -> None:
    """Add to `candidates` the k points of least bound, and then the others that can still matter."""
    bounds, points, size = pending.bounds[slot], pending.points[slot], pending.sizes[slot]
    k, position, slack = request.k, nonnegative(batch.positions[query]), batch.slacks[query]
    start, stop, radius, furthest = 0, min(k, size), batch.radii[query], 0.0
    while start < size:
        quickselect(bounds, points, start, size, stop)
        for place in range(start, stop):
            prefetch_row(rows, points[min(place + 12, stop - 1)])
            point, ahead = nonnegative(points[place]), nonnegative(points[min(place + 2, stop - 1)])
            distance = pair_distance(metric, request.queries, position, rows, point, ahead)
            radius = add_candidate(candidates, overflow, query, request.groups, k, radius, point, distance)
            furthest = max(furthest, distance)
        if stop == k:
            radius = min(radius, furthest)
        size = _keep_within(
            bounds, points, stop, size, np.float32(cutoff(metric.kind, layout, radius, slack))
        )
        start, stop = stop, min(stop + max(stop // 2, 16), size)
    batch.radii[query] = radius


@inline
def _keep_within(bounds: Float32s, points: Positions, start: int, stop: int, limit: np.float32) -> int:
    """Drop the entries from `start` on whose bounds exceed `limit`. Returns the new size."""
    size = start
    for place in range(start, stop):
        bound, point = bounds[nonnegative(place)], points[nonnegative(place)]
        bounds[nonnegative(size)], points[nonnegative(size)] = bound, point
        size += bound <= limit
    return size
