"""The search kernel: branch and bound, depth first and nearest child first, on any kind of tree.

Queries descend together in a *packet*, so that a leaf fetched once serves all of them that need it. A *slot*
is a query's place among those that entered a node.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.bounds import EARLY_EXIT_COLUMNS, child_bounds, cutoff, float_bounds
from pgknn.search.candidates import (
    Candidates,
    Overflow,
    SearchRequest,
    add_candidate,
    is_kept_sorted,
    sort_and_trim,
)
from pgknn.search.deferred import MIN_GROWTH, Pending, estimate_cutoff, measure_pending
from pgknn.search.distances import KernelMetric, KernelPoints
from pgknn.search.duplicates import DuplicateGroups, count_live
from pgknn.search.jit import inline, no_alloc_kernel, nonnegative
from pgknn.search.packed_bounds import tile_bounds
from pgknn.search.pair_distance import pair_distance, prefetch_row
from pgknn.search.points import Floats, Integers
from pgknn.search.shortlists import add_to_shortlist, clear_shortlist, estimated_cutoff
from pgknn.search.simd import (
    Simd,
    any_at_most,
    item,
    load,
    load_f64,
    lowest_bit,
    mask_at_most,
    mask_first,
    mask_with_bit,
    max_sort_key,
    maximum,
    next_sort_key,
    prefetch,
    prefetch_range,
    store,
    zeros,
)
from pgknn.search.sketches import BLOCK, L2, Float32s, QueryBatch, SketchLayout, empty_blocks
from pgknn.search.sorting import presort
from pgknn.search.ties import within_lookahead
from pgknn.search.trees import FLAT, Tree

NODE, N_ACTIVE, NEXT_KEY = range(3)
"""The columns of a frame: the node, how many queries entered it, and the sort key of its next child."""


class TraversalStack(NamedTuple):
    """The working memory of `traverse`, for each level of the tree.

    At a leaf, `active[1]` has the queries that entered, `active[0]` those that pass the filter, and
    `bounds[0]` their bounds on its points.
    """

    active: Integers  # (levels, packet): the query in each slot
    bounds: Float32s  # (levels, packet + 1, BLOCK): from each slot to each child, then the sum over slots
    masks: NDArray[np.int32]  # (levels, packet + padding): each slot's children within its cutoff
    frames: Integers  # (levels, 3)
    cutoffs: Float32s  # for each query of the batch
    points: Integers  # (BLOCK,): the points of a leaf that are being measured
    distances: Floats  # (BLOCK,): their exact distances
    tile: Float32s  # the bounds from a tile of queries to the packed words of a leaf


def new_stack(tree: Tree, packet: int, n_queries: int) -> TraversalStack:
    levels = len(tree.level_sizes)
    bounds = empty_blocks((levels + 1) * BLOCK, packet + 1)
    return TraversalStack(
        np.empty((levels, packet), np.int64),
        bounds[:levels],
        np.empty((levels, packet + BLOCK), np.int32),
        np.empty((levels, 3), np.int64),
        np.empty(n_queries, np.float32),
        np.empty(BLOCK, np.int64),
        np.empty(BLOCK),
        bounds[levels],
    )


@no_alloc_kernel
def traverse(
    metric: KernelMetric,
    rows: KernelPoints,
    layout: SketchLayout,
    tree: Tree,
    request: SearchRequest,
    batch: QueryBatch,
    candidates: Candidates,
    overflow: Overflow,
    shortlists: Floats,
    pending: Pending,
    stack: TraversalStack,
    cancelled: NDArray[np.bool_],
) -> tuple[int, int]:
    """Fill `candidates`. Returns the number of queries whose overflow matters, and of visits to leaves.

    A query skips only what is bounded beyond its cutoff, and its radius never falls below its k-th distance.
    So every neighbour and every tied point is measured exactly, whatever the tree and the order of visits.

    If `shortlists` is not empty, it fills those instead, and measures nothing. If `pending` is not, it
    measures last, and counts a query whose estimated cutoff proves too low as having overflowed.
    """
    active, bounds, frames, cutoffs = stack.active, stack.bounds, stack.frames, stack.cutoffs
    packet, root_level, n_overflowed, visits = nonnegative(active.shape[1]), len(tree.level_sizes) - 1, 0, 0
    n_floats, defers = layout.n_numeric + len(layout.caps), len(pending.sizes) > 0
    for first in range(0, len(batch.positions), packet):
        size = min(packet, len(batch.positions) - first)
        for slot in range(size):
            query = active[root_level, slot] = active[1, slot] = nonnegative(first + slot)
            candidates.sizes[query], overflow.counts[query], overflow.min_distances[query] = 0, 0, np.inf
            cutoffs[query] = cutoff(metric.kind, layout, batch.radii[query], batch.slacks[query])
            if len(shortlists):
                clear_shortlist(shortlists, query)
            if defers:
                pending.sizes[slot], pending.limits[slot] = 0, MIN_GROWTH

        level, node, n_entering = root_level, 0, size
        while level <= root_level and not cancelled[0]:
            level = nonnegative(level)
            if n_entering and layout.norm == L2:  # a constant norm compiles to loops without branches
                _push_node(L2, layout, tree, batch, stack, level, node, n_entering)
            elif n_entering:
                _push_node(layout.norm, layout, tree, batch, stack, level, node, n_entering)

            # Take the next child. A single query is done with the node at the first one past its cutoff.
            n_entering, n_active, key = 0, frames[level, N_ACTIVE], frames[level, NEXT_KEY]
            last_key = max_sort_key(item(cutoffs, active[level, 0])) if n_active == 1 else 2**31 - 1
            if key > last_key:
                level += 1
                continue
            lane, child_level = key & (BLOCK - 1), nonnegative(level - 1)
            node = frames[level, NODE] * BLOCK + lane
            summed_bounds = load(bounds, (level * (packet + 1) + packet) * BLOCK)
            key = frames[level, NEXT_KEY] = next_sort_key(summed_bounds, key + 1)
            if child_level == 1 and key <= last_key:
                _prefetch_leaf(tree, node - lane + (key & (BLOCK - 1)))
            if node >= tree.level_sizes[child_level]:  # padding
                continue
            if tree.kind == FLAT and child_level == 1:  # all enter, and are listed already
                n_entering = size
            else:
                n_entering = _select_queries(stack, level, n_active, lane)
            if child_level > 1:
                level -= n_entering > 0
                continue

            # The child is a leaf.
            visits += n_entering
            if layout.n_packed and not n_floats:
                pass
            elif layout.norm == L2:
                n_entering = _filter_by_floats(L2, layout, tree, batch, stack, node, n_entering)
            else:
                n_entering = _filter_by_floats(layout.norm, layout, tree, batch, stack, node, n_entering)
            if layout.n_packed:
                n_entering = _filter_by_packed(layout, tree, batch, stack, node, n_entering)
            for slot in range(n_entering):
                if len(shortlists):
                    _shortlist_leaf(layout, tree, request, batch, candidates, shortlists, stack, node, slot)
                elif defers:
                    query = nonnegative(item(active, slot))
                    own, left_out = nonnegative(query - first), candidates.left_out[query]
                    if _defer_leaf(tree, request.groups, left_out, pending, own, stack, node, slot):
                        seen = (node + 1) / len(tree.leaves) if tree.shuffled else 1.0
                        cutoffs[query] = estimate_cutoff(
                            metric, rows, layout, request, batch, pending, query, own, seen, cutoffs[query]
                        )
                else:
                    _refine_leaf(
                        metric, rows, layout, tree, request, batch, candidates, overflow, stack, node, slot
                    )
            n_entering = 0

        if cancelled[0]:
            break
        for query in range(first, first + size):
            if defers:
                measure_pending(
                    metric, rows, layout, request, batch, candidates, overflow, pending, query, query - first
                )
            if not is_kept_sorted(request.k, candidates.sizes[query]):
                presort(candidates.distances[query], candidates.points[query], candidates.sizes[query])
                kth_distance = sort_and_trim(candidates, query, request.groups, request.k)
                batch.radii[query] = min(batch.radii[query], kth_distance)
            overflow.counts[query] *= within_lookahead(batch.radii[query], overflow.min_distances[query])
            if defers:
                needed = cutoff(metric.kind, layout, batch.radii[query], batch.slacks[query])
                overflow.counts[query] += np.float32(needed) > cutoffs[query]
            n_overflowed += overflow.counts[query] > 0
    return n_overflowed, visits


@inline
def _push_node(
    norm: int,
    layout: SketchLayout,
    tree: Tree,
    batch: QueryBatch,
    stack: TraversalStack,
    level: int,
    node: int,
    count: int,
) -> None:
    """Bound a node's children for the `count` queries that enter it. The summed bounds order the visits."""
    summed, packet = zeros(np.float32, BLOCK), stack.active.shape[1]
    for slot in range(count):
        query = item(stack.active, level * packet + slot)
        bounds = child_bounds(norm, layout, tree, tree.level_starts[level] + node, batch.sketches, query)
        if count > 1:
            stack.masks[level, nonnegative(slot)] = mask_at_most(bounds, item(stack.cutoffs, query))
        store(stack.bounds, (level * (packet + 1) + slot) * BLOCK, bounds)
        summed = summed + bounds
    store(stack.bounds, (level * (packet + 1) + packet) * BLOCK, summed)
    frames, first_key = stack.frames, next_sort_key(summed, 0)
    frames[level, NODE], frames[level, N_ACTIVE], frames[level, NEXT_KEY] = node, count, first_key


@inline
def _select_queries(stack: TraversalStack, level: int, n_active: int, lane: int) -> int:
    """List on the level below the queries that must enter the child in `lane`. Returns how many.

    Cutoffs only fall, so the masks made on entering the node include every query that still qualifies.
    """
    packet, child_level, count = stack.active.shape[1], nonnegative(level - 1), 0
    for first in range(0, n_active, BLOCK):
        slots = 1
        if n_active > 1:
            slots = mask_with_bit(load(stack.masks, level * stack.masks.shape[1] + first), lane)
            slots &= mask_first(n_active - first)
        while slots:
            slot, slots = first + lowest_bit(slots), slots & (slots - 1)
            query = stack.active[child_level, nonnegative(count)] = item(stack.active, level * packet + slot)
            bound = item(stack.bounds, (level * (packet + 1) + slot) * BLOCK + lane)
            count += bound <= item(stack.cutoffs, query)
    return count


@inline
def _prefetch_leaf(tree: Tree, leaf: int) -> None:
    """Prefetch a leaf, or the first columns of a wide one."""
    n_words = tree.leaves.shape[1]
    prefetch(tree.points, leaf * BLOCK)
    prefetch(tree.points, leaf * BLOCK + BLOCK // 2)
    for column in range(min(n_words, EARLY_EXIT_COLUMNS)):
        prefetch(tree.leaves, (leaf * n_words + column) * BLOCK)
        prefetch(tree.leaves, (leaf * n_words + column) * BLOCK + BLOCK // 2)


@inline
def _filter_by_floats(
    norm: int,
    layout: SketchLayout,
    tree: Tree,
    batch: QueryBatch,
    stack: TraversalStack,
    leaf: int,
    count: int,
) -> int:
    """Bound a leaf's points for the `count` queries that enter it.

    Lists those that have any point within their cutoff, and returns how many.
    """
    n_passed = 0
    for slot in range(count):
        query = item(stack.active[1], slot)
        limit = item(stack.cutoffs, query)
        lanes = float_bounds(norm, layout, tree.leaves, leaf, batch.sketches, query, limit)
        n_passed = _list_if_within(stack, n_passed, query, lanes, limit)
    return n_passed


@inline
def _filter_by_packed(
    layout: SketchLayout, tree: Tree, batch: QueryBatch, stack: TraversalStack, leaf: int, count: int
) -> int:
    """The same for the packed words. After floats, it adds to their bounds and shortens their list."""
    words, column = tree.leaves[nonnegative(leaf)], layout.n_numeric + len(layout.caps)
    queries, slot, n_passed = stack.active[0 if column else 1], 0, 0
    # A flat tree's next leaf is fetched meanwhile, a share with each query.
    share = words.size // count + 1 if tree.kind == FLAT and count > 1 else 0
    while slot < count:
        tile = queries[nonnegative(slot) : nonnegative(count)]
        size, within = tile_bounds(
            layout.packing, layout.n_packed, column, words, batch.sketches, stack.cutoffs, tile, stack.tile
        )
        prefetch_range(words, words.size + slot * share, size * share)
        while within:
            place, within = lowest_bit(within), within & (within - 1)
            query, lanes = item(tile, place), maximum(load(stack.tile, place * BLOCK), 0.0)
            if column:
                lanes = lanes + load(stack.bounds, (slot + place) * BLOCK)
            n_passed = _list_if_within(stack, n_passed, query, lanes, item(stack.cutoffs, query))
        slot += size
    return n_passed


@inline
def _list_if_within(stack: TraversalStack, count: int, query: int, bounds: Simd, limit: np.float32) -> int:
    """Append to the `count` queries that passed, with no branch. Returns the new count."""
    store(stack.bounds, count * BLOCK, bounds)
    stack.active[0, nonnegative(count)] = query
    return int(count + any_at_most(bounds, limit))


@inline
def _refine_leaf(
    metric: KernelMetric,
    rows: KernelPoints,
    layout: SketchLayout,
    tree: Tree,
    request: SearchRequest,
    batch: QueryBatch,
    candidates: Candidates,
    overflow: Overflow,
    stack: TraversalStack,
    leaf: int,
    slot: int,
) -> None:
    """Measure from one query to the points of a leaf within its cutoff, and shrink its radius and cutoff.

    Each step is a loop of its own, so that the processor overlaps the fetches and the roots of several rows.
    """
    query, bounds = nonnegative(stack.active[0, slot]), load(stack.bounds, slot * BLOCK)
    unmeasured = mask_first(len(tree.points) - leaf * BLOCK)
    groups, k, key, radius = request.groups, request.k, 0, batch.radii[query]
    while unmeasured & mask_at_most(bounds, stack.cutoffs[query]):
        wanted, count = unmeasured & mask_at_most(bounds, stack.cutoffs[query]), 0
        while wanted:
            if radius < np.inf:
                lane = lowest_bit(wanted)
            else:  # nothing is pruned yet, so take just enough of the least bounds to get a radius
                key = next_sort_key(bounds, key) + 1
                lane = (key - 1) & (BLOCK - 1)
                if candidates.sizes[query] + count + 1 >= k:
                    wanted &= 1 << lane
            if unmeasured >> lane & 1:
                point = stack.points[nonnegative(count)] = item(tree.points, leaf * BLOCK + lane)
                prefetch_row(rows, point)
                count += 1
            unmeasured, wanted = unmeasured & ~(1 << lane), wanted & ~(1 << lane)
        position = nonnegative(batch.positions[query])
        for i in range(count):
            point, ahead = nonnegative(stack.points[i]), nonnegative(stack.points[min(i + 1, count - 1)])
            stack.distances[i] = pair_distance(metric, request.queries, position, rows, point, ahead)
        for i in range(count):
            point, distance = nonnegative(stack.points[i]), stack.distances[i]
            radius = add_candidate(candidates, overflow, query, groups, k, radius, point, distance)
        batch.radii[query] = radius
        stack.cutoffs[query] = cutoff(metric.kind, layout, radius, batch.slacks[query])


@inline
def _shortlist_leaf(
    layout: SketchLayout,
    tree: Tree,
    request: SearchRequest,
    batch: QueryBatch,
    candidates: Candidates,
    shortlists: Floats,
    stack: TraversalStack,
    leaf: int,
    slot: int,
) -> None:
    """Add to one query's shortlist the live points of a leaf within its cutoff, and lower that cutoff."""
    query = nonnegative(stack.active[0, slot])
    wanted = mask_at_most(load(stack.bounds, slot * BLOCK), stack.cutoffs[query])
    wanted &= mask_first(len(tree.points) - leaf * BLOCK)
    head, left_out = load_f64(shortlists, query * shortlists.shape[1]), candidates.left_out[query]
    all_live = left_out < 0 and not len(request.groups.deleted)
    while wanted:
        lane, wanted = lowest_bit(wanted), wanted & (wanted - 1)
        point = nonnegative(item(tree.points, leaf * BLOCK + lane))
        if all_live or count_live(request.groups, point, left_out):
            head = add_to_shortlist(shortlists, query, head, item(stack.bounds, slot * BLOCK + lane), point)
    store(shortlists, query * shortlists.shape[1], head)
    stack.cutoffs[query] = estimated_cutoff(layout, shortlists, query, request.k, batch.slacks[query])


@inline
def _defer_leaf(
    tree: Tree,
    groups: DuplicateGroups,
    left_out: int,
    pending: Pending,
    own: int,
    stack: TraversalStack,
    leaf: int,
    slot: int,
) -> bool:
    """Add to list `own` the live points of a leaf within the cutoff. Returns whether an estimate is due."""
    limit, size = item(stack.cutoffs, stack.active[0, slot]), pending.sizes[own]
    wanted = mask_at_most(load(stack.bounds, slot * BLOCK), limit)
    wanted &= mask_first(len(tree.points) - leaf * BLOCK)
    all_live = left_out < 0 and not len(groups.deleted)
    while wanted:
        lane, wanted = lowest_bit(wanted), wanted & (wanted - 1)
        point = pending.points[own, nonnegative(size)] = nonnegative(item(tree.points, leaf * BLOCK + lane))
        pending.bounds[own, nonnegative(size)] = item(stack.bounds, slot * BLOCK + lane)
        size += all_live or count_live(groups, point, left_out) > 0
    pending.sizes[own] = size
    return bool(size >= pending.limits[own])
