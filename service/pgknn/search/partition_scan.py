"""The kernel that scans every row of a small partition. It needs nothing built."""

import numpy as np
from numpy.typing import NDArray

from pgknn.search.candidates import Candidates, Overflow, add_candidate, sort_and_trim
from pgknn.search.distances import COSINE, EUCLIDEAN, KernelMetric, KernelPoints
from pgknn.search.duplicates import DuplicateGroups
from pgknn.search.jit import inline, no_alloc_kernel
from pgknn.search.pair_distance import pair_distance
from pgknn.search.points import Integers
from pgknn.search.simd import add_square, item, load, reduce_sum, zeros
from pgknn.search.sketches import BLOCK, Float32s
from pgknn.search.ties import within_lookahead

NO_BOUND = np.zeros(0, np.float32)

# Within these, no product of float32 values loses more than its rounding and ABSOLUTE_ERROR.
MIN_FACTOR, MAX_FACTOR, MAX_BOUND = 1e-12, 1e12, 1e30
ABSOLUTE_ERROR = 1e-18
COSINE_ERROR = 1e-6  # of the distance between two unit rows whose components were rounded


def bound_factors(metric: KernelMetric, rows: KernelPoints) -> Float32s:
    """The factors of the vector components that a float32 lower bound can use: whole blocks, or none."""
    first, width = rows.numbers.shape[1], rows.vectors.shape[1]
    factors = metric.factors[first : first + width - width % BLOCK]
    is_summed = metric.kind == EUCLIDEAN or (metric.kind == COSINE and not metric.centers[first:].any())
    if not is_summed or not ((factors == 0) | ((factors > MIN_FACTOR) & (factors < MAX_FACTOR))).all():
        return NO_BOUND
    return factors.astype(np.float32)


@no_alloc_kernel
def scan_partition(
    metric: KernelMetric,
    factors: Float32s,
    rows: KernelPoints,
    deleted: NDArray[np.bool_],
    first_point: int,
    queries: KernelPoints,
    positions: Integers,
    first_list: int,
    k: int,
    groups: DuplicateGroups,
    candidates: Candidates,
    overflow: Overflow,
) -> None:
    """Fill the lists from `first_list` on, one for each of the queries at `positions`.

    The rows are listed as points from `first_point` on, so that the lists of several partitions can be
    finalized together. `groups` has no duplicates and no deleted rows. A list that overflows is left empty.

    A row is skipped only if the float32 sum of some of its terms, less all that rounding can have added, puts
    it beyond the radius. The other terms are never negative.
    """
    is_cosine = metric.kind == COSINE
    for place in range(len(positions)):
        query, own, radius, cutoff = positions[place], first_list + place, np.inf, np.inf
        for row in range(len(rows.numbers)):
            if cutoff < _bound(is_cosine, factors, queries, query, rows, row) < MAX_BOUND:
                continue
            distance = pair_distance(metric, queries, query, rows, row, row)
            if within_lookahead(radius, distance) and not (len(deleted) and deleted[row]):
                point = first_point + row
                radius = add_candidate(candidates, overflow, own, groups, k, radius, point, distance)
                length = np.sqrt(2 * radius) + COSINE_ERROR if is_cosine else radius + ABSOLUTE_ERROR
                cutoff = length * length * (1 + (len(factors) + 32) * 2.0**-22)
        sort_and_trim(candidates, own, groups, k)
        if overflow.counts[own]:
            candidates.sizes[own] = 0


@inline
def _bound(
    is_cosine: bool, factors: Float32s, queries: KernelPoints, query: int, rows: KernelPoints, row: int
) -> float:
    """The float32 sum of the squared gaps that `factors` covers, or 0 if it could be far off."""
    if not len(factors):
        return 0.0
    ours, theirs = query * rows.vectors.shape[1], row * rows.vectors.shape[1]
    total = zeros(np.float32, BLOCK)
    if is_cosine:
        a, b = item(queries.inverse_norms, query), item(rows.inverse_norms, row)
        if not (MIN_FACTOR < a < MAX_FACTOR and MIN_FACTOR < b < MAX_FACTOR):
            return 0.0
        for column in range(0, len(factors), BLOCK):
            gaps = load(queries.vectors, ours + column) * a - load(rows.vectors, theirs + column) * b
            total = add_square(total, gaps * load(factors, column))
    else:
        for column in range(0, len(factors), BLOCK):
            gaps = load(queries.vectors, ours + column) - load(rows.vectors, theirs + column)
            total = add_square(total, gaps * load(factors, column))
    return np.float64(reduce_sum(total))
