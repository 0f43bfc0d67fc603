"""The search kernel: branch and bound, depth first and nearest child first, on any kind of tree.

Queries descend together in a *packet*, so that a leaf fetched once serves all of them that need it. A *slot*
is a query's place among those that entered a node.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.bounds import EARLY_EXIT_COLUMNS, child_bounds, cutoff, float_bounds, quantized_bounds
from pgknn.search.candidates import (
    MAX_INSERTION_SORT,
    Candidates,
    Overflow,
    SearchRequest,
    add_candidate,
    sort_and_trim,
)
from pgknn.search.distances import KernelMetric, KernelPoints
from pgknn.search.duplicates import count_live
from pgknn.search.jit import inline, no_alloc_kernel, nonnegative
from pgknn.search.pair_distance import pair_distance, prefetch_row
from pgknn.search.points import Floats, Integers
from pgknn.search.shortlists import add_to_shortlist, clear_shortlist, estimated_cutoff
from pgknn.search.simd import (
    any_at_most,
    item,
    load,
    load_f64,
    lowest_bit,
    mask_at_most,
    mask_first,
    mask_with_bit,
    max_sort_key,
    next_sort_key,
    prefetch,
    store,
    zeros,
)
from pgknn.search.sketches import BLOCK, L2, Float32s, QueryBatch, SketchLayout, empty_blocks
from pgknn.search.ties import within_lookahead
from pgknn.search.trees import Tree

NODE, N_ACTIVE, NEXT_KEY = range(3)
"""The columns of a frame: the node, how many queries entered it, and the sort key of its next child."""


class TraversalStack(NamedTuple):
    """The working memory of `traverse`, for each level of the tree.

    At a leaf, `active[1]` has the queries that entered, `bounds[0]` their bounds on its points, and
    `active[0]` the slots that pass the filter.
    """

    active: Integers  # (levels, packet): the query in each slot
    bounds: Float32s  # (levels, packet + 1, BLOCK): from each slot to each child, then the sum over slots
    masks: NDArray[np.int32]  # (levels, packet + padding): each slot's children within its cutoff
    frames: Integers  # (levels, 3)
    cutoffs: Float32s  # for each query of the batch
    points: Integers  # (BLOCK,): the points of a leaf that are being measured
    distances: Floats  # (BLOCK,): their exact distances


def new_stack(tree: Tree, packet: int, n_queries: int) -> TraversalStack:
    levels = len(tree.level_sizes)
    return TraversalStack(
        np.empty((levels, packet), np.int64),
        empty_blocks(levels * BLOCK, packet + 1),
        np.empty((levels, packet + BLOCK), np.int32),
        np.empty((levels, 3), np.int64),
        np.empty(n_queries, np.float32),
        np.empty(BLOCK, np.int64),
        np.empty(BLOCK),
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
    stack: TraversalStack,
    cancelled: NDArray[np.bool_],
) -> tuple[int, int]:
    """Fill `candidates`. Returns the number of queries whose overflow matters, and of visits to leaves.

    A query skips only what is bounded beyond its cutoff, and its radius never falls below its k-th distance.
    So every neighbour and every tied point is measured exactly, whatever the tree and the order of visits.

    If `shortlists` is not empty, it fills those instead, and measures nothing.
    """
    active, bounds, frames, cutoffs = stack.active, stack.bounds, stack.frames, stack.cutoffs
    packet, root_level, n_overflowed, visits = nonnegative(active.shape[1]), len(tree.level_sizes) - 1, 0, 0
    for first in range(0, len(batch.positions), packet):
        size = min(packet, len(batch.positions) - first)
        for slot in range(size):
            query = active[root_level, slot] = nonnegative(first + slot)
            candidates.sizes[query], overflow.counts[query], overflow.min_distances[query] = 0, 0, np.inf
            cutoffs[query] = cutoff(metric.kind, layout, batch.radii[query], batch.slacks[query])
            if len(shortlists):
                clear_shortlist(shortlists, query)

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
            n_entering = _select_queries(stack, level, n_active, lane)
            if child_level > 1:
                level -= n_entering > 0
                continue

            # The child is a leaf.
            visits += n_entering
            if layout.norm == L2:
                n_entering = _filter_leaf(L2, layout, tree, batch, stack, node, n_entering)
            else:
                n_entering = _filter_leaf(layout.norm, layout, tree, batch, stack, node, n_entering)
            for i in range(n_entering):
                slot = nonnegative(item(active, i))
                if len(shortlists):
                    _shortlist_leaf(layout, tree, request, batch, candidates, shortlists, stack, node, slot)
                else:
                    _refine_leaf(
                        metric, rows, layout, tree, request, batch, candidates, overflow, stack, node, slot
                    )
            n_entering = 0

        if cancelled[0]:
            break
        for query in range(first, first + size):
            if candidates.sizes[query] > MAX_INSERTION_SORT:
                sort_and_trim(candidates, query, request.groups, request.k)
            overflow.counts[query] *= within_lookahead(batch.radii[query], overflow.min_distances[query])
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
def _filter_leaf(
    norm: int,
    layout: SketchLayout,
    tree: Tree,
    batch: QueryBatch,
    stack: TraversalStack,
    leaf: int,
    count: int,
) -> int:
    """Bound a leaf's points for the `count` queries that enter it: by the floats, then by the int16 too.

    Lists the slots that have any point within their cutoff, and returns how many.
    """
    queries, passed, bounds, n_passed = stack.active[1], stack.active[0], stack.bounds, 0
    for slot in range(count):
        limit = item(stack.cutoffs, queries[slot])
        lanes = float_bounds(norm, layout, tree.leaves, leaf, batch.sketches, queries[slot], limit)
        store(bounds, slot * BLOCK, lanes)
        passed[nonnegative(n_passed)] = slot
        n_passed += any_at_most(lanes, limit)
    if norm != L2 or not layout.n_pairs:
        return n_passed
    count, n_passed = n_passed, 0
    for i in range(0, count, 2):
        a, b = item(passed, i), item(passed, min(i + 1, count - 1))
        lanes_a, lanes_b = quantized_bounds(
            layout, tree.leaves, leaf, batch.sketches, item(queries, a), item(queries, b)
        )
        lanes_a, lanes_b = lanes_a + load(bounds, a * BLOCK), lanes_b + load(bounds, b * BLOCK)
        if any_at_most(lanes_a, item(stack.cutoffs, item(queries, a))):
            store(bounds, a * BLOCK, lanes_a)
            passed[n_passed], n_passed = a, n_passed + 1
        if b != a and any_at_most(lanes_b, item(stack.cutoffs, item(queries, b))):
            store(bounds, b * BLOCK, lanes_b)
            passed[n_passed], n_passed = b, n_passed + 1
    return n_passed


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
    query, bounds = nonnegative(stack.active[1, slot]), load(stack.bounds, slot * BLOCK)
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
            stack.distances[i] = pair_distance(
                metric, request.queries, position, rows, nonnegative(stack.points[i])
            )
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
    query = nonnegative(stack.active[1, slot])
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
