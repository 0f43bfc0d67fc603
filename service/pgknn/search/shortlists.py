"""Ranking by sketches alone, then re-ranking the best few by exact distances.

Where sketches keep distances almost unchanged, a traversal need measure nothing. It keeps a shortlist of the
points of least bound, and prunes just past the k-th bound. That cutoff is only an estimate, so `rerank`
checks it against the true one, and a query that fails is searched again without a shortlist.

An entry is a float64 bound with the point in its lowest bits, so that one SIMD comparison sorts both. An
empty entry is infinite.
"""

import numpy as np

from pgknn.search.bounds import cutoff
from pgknn.search.candidates import Candidates, Overflow, SearchRequest, add_candidate
from pgknn.search.distances import EUCLIDEAN, F64_LANES, KernelMetric, KernelPoints
from pgknn.search.jit import inline, no_alloc_kernel, nonnegative
from pgknn.search.pair_distance import pair_distance, prefetch_row
from pgknn.search.points import Floats
from pgknn.search.simd import Simd, insert_sorted, item, load_f64, store, zeros
from pgknn.search.sketches import QueryBatch, SketchLayout
from pgknn.search.sorting import sort_pairs

MAX_SHORTLIST_K = 128
"""The largest k for which shortlists pay."""

_POINT_BITS = 2**31 - 1


def new_shortlists(n_queries: int, k: int) -> Floats:
    """Room for k entries, and a few more for points that nearly tie with the k-th."""
    return np.empty((n_queries, -(-(k + 4) // F64_LANES) * F64_LANES))


@inline
def clear_shortlist(shortlists: Floats, query: int) -> None:
    for place in range(0, shortlists.shape[1], F64_LANES):
        store(shortlists, query * shortlists.shape[1] + place, zeros(np.float64, F64_LANES) + np.inf)


@inline
def add_to_shortlist(shortlists: Floats, query: int, head: Simd, bound: float, point: int) -> Simd:
    """Insert a point. The caller keeps `head`, the first `F64_LANES` entries, in registers. Returns it."""
    normal = np.float64(np.float64(bound) + 1e-300)  # a processor may be set to read subnormals as 0
    head, entry = insert_sorted(head, np.int64(normal.view(np.int64) & ~_POINT_BITS | point).view(np.float64))
    start = query * shortlists.shape[1]
    for place in range(start + F64_LANES, start + shortlists.shape[1], F64_LANES):
        entries, entry = insert_sorted(load_f64(shortlists, place), entry)
        store(shortlists, place, entries)
    return head


@inline
def estimated_cutoff(
    layout: SketchLayout, shortlists: Floats, query: int, k: int, slack: float
) -> np.float32:
    """Far enough past the k-th bound to cover the true cutoff, if rounding is all that sketches lose."""
    kth_bound = item(shortlists, query * shortlists.shape[1] + k - 1)
    return np.float32(kth_bound * 1.003 + cutoff(EUCLIDEAN, layout, 0.0, 64 * slack))


@inline
def _unpack(entry: float) -> tuple[np.float32, int]:
    """The bound and the point of an entry."""
    bits = np.float64(entry).view(np.int64)
    return np.float32(np.int64(bits & ~_POINT_BITS).view(np.float64)), nonnegative(bits)


@no_alloc_kernel
def rerank(
    metric: KernelMetric,
    rows: KernelPoints,
    layout: SketchLayout,
    request: SearchRequest,
    batch: QueryBatch,
    shortlists: Floats,
    candidates: Candidates,
    overflow: Overflow,
) -> int:
    """Fill `candidates` from `shortlists`. Returns how many may lack a neighbour, marked in `overflow`.

    A live point that is not listed has a bound beyond the estimated cutoff, or no less than the last entry's.
    So a shortlist lacks nothing if the true cutoff, from its exact k-th distance, falls short of both.
    """
    count, n_failed = len(batch.positions), 0
    for query in range(count):
        _prefetch_shortlist(rows, request, batch, shortlists, min(query + 2, count - 1))
        if not _rerank_one(
            metric, rows, layout, request, batch, shortlists, candidates, overflow, nonnegative(query)
        ):
            overflow.counts[query] = 1
            n_failed += 1
    return n_failed


@inline
def _prefetch_shortlist(
    rows: KernelPoints, request: SearchRequest, batch: QueryBatch, shortlists: Floats, query: int
) -> None:
    prefetch_row(request.queries, nonnegative(item(batch.positions, query)))
    for place in range(request.k):
        prefetch_row(rows, _unpack(item(shortlists, query * shortlists.shape[1] + place))[1])


@inline
def _rerank_one(
    metric: KernelMetric,
    rows: KernelPoints,
    layout: SketchLayout,
    request: SearchRequest,
    batch: QueryBatch,
    shortlists: Floats,
    candidates: Candidates,
    overflow: Overflow,
    query: int,
) -> bool:
    """Measure the first k entries and any more within the true cutoff. Returns whether nothing is missing."""
    k, position, slack = request.k, nonnegative(batch.positions[query]), batch.slacks[query]
    entries, distances, points = shortlists[query], candidates.distances[query], candidates.points[query]
    size = k
    while size and entries[size - 1] == np.inf:
        size -= 1
    for place in range(size):
        point = points[place] = _unpack(entries[place])[1]
        distances[place] = pair_distance(metric, request.queries, position, rows, point, point)
    sort_pairs(distances, points, size)
    candidates.sizes[query], radius = size, distances[k - 1] if size == k else np.inf

    limit = np.float32(cutoff(metric.kind, layout, radius, slack))
    while size < len(entries) and entries[size] < np.inf and _unpack(entries[size])[0] <= limit:
        point = _unpack(entries[size])[1]
        distance = pair_distance(metric, request.queries, position, rows, point, point)
        radius = add_candidate(candidates, overflow, query, request.groups, k, radius, point, distance)
        size += 1
    batch.radii[query] = radius
    return bool(size < len(entries) and limit <= estimated_cutoff(layout, shortlists, query, k, slack))
