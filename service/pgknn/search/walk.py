"""The one search kernel. Brute force is a walk of a tree whose nodes bound nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.bounds import over_pairs, to_children, to_images
from pgknn.search.census import Census, headcount
from pgknn.search.compiled import bare_kernel, helper
from pgknn.search.distances import COSINE, Rows, Ruler
from pgknn.search.exact import distance
from pgknn.search.lanes import any_within, last_turn, load, next_turn, store, zeros
from pgknn.search.layout import BLOCK, SQUARES, Batch, Form, Tree, Words
from pgknn.search.points import TIE, Floats, Integers
from pgknn.search.settle import Pools, cut, reaches, sort_pairs

SORTED = 256
"""A pool is kept in order up to this size. Past it, points are appended, and sorted when it is full."""


class Trail(NamedTuple):
    """A walk's working memory. The arrays of two or more axes have a row for each level of the tree."""

    active: Integers  # (levels, packet): the queries that entered the node being visited
    bounds: Words  # (levels, packet + 1, BLOCK): from each of them to each child, then the sum over them
    state: Integers  # (levels, 3): the node, how many queries entered it, and the next turn
    cutoffs: Words  # for each query, the bound beyond which nothing can be within its reach
    lost: Floats  # for each query, the nearest point that its pool had no room for
    spilled: Integers  # and how many such points there were


def new_trail(tree: Tree, packet: int, queries: int) -> Trail:
    levels = len(tree.counts)
    return Trail(
        np.empty((levels, packet), np.int64),
        np.empty((levels, packet + 1, BLOCK), np.float32),
        np.empty((levels, 3), np.int64),
        np.empty(queries, np.float32),
        np.empty(queries),
        np.empty(queries, np.int64),
    )


@bare_kernel
def walk(
    ruler: Ruler,
    rows: Rows,
    queries: Rows,
    census: Census,
    form: Form,
    tree: Tree,
    batch: Batch,
    k: int,
    pools: Pools,
    trail: Trail,
    stop: NDArray[np.bool_],
) -> int:
    """Fill `pools`, and return how many were too small. `trail.spilled` says by how much at most.

    Queries descend in packets, nearest child first, so that a leaf fetched once serves all that need it.
    A query skips only what is bounded beyond its cutoff, and its reach never falls below its k-th distance.
    So every point inside or tied is measured exactly, whatever the tree and the order of visits.
    """
    active, bounds, state, cutoffs = trail.active, trail.bounds, trail.state, trail.cutoffs
    packet, top, short = active.shape[1], len(tree.counts) - 1, 0
    for first in range(0, len(batch.which), packet):
        size = min(packet, len(batch.which) - first)
        for slot in range(size):
            query = active[top, slot] = first + slot
            pools.sizes[query], trail.spilled[query], trail.lost[query] = 0, 0, np.inf
            cutoffs[query] = _cutoff(ruler, form, batch, query)

        level, node, entering = top, 0, size
        while level <= top and not stop[0]:
            if entering:
                overall = zeros(np.float32, BLOCK)
                for slot in range(entering):
                    lanes = to_children(
                        form, tree, tree.firsts[level] + node, batch.images, active[level, slot]
                    )
                    store(bounds, (level * (packet + 1) + slot) * BLOCK, lanes)
                    overall = overall + lanes
                store(bounds, (level * (packet + 1) + packet) * BLOCK, overall)
                state[level, 0], state[level, 1], state[level, 2] = node, entering, 0

            turn = next_turn(load(bounds, (level * (packet + 1) + packet) * BLOCK), state[level, 2])
            entering, present, lane = 0, state[level, 1], turn & (BLOCK - 1)
            if turn >= 2**31 or (present == 1 and turn > last_turn(cutoffs[active[level, 0]])):
                level += 1
                continue
            state[level, 2], node = turn + 1, state[level, 0] * BLOCK + lane
            if node >= tree.counts[level - 1]:
                continue
            for slot in range(present):
                query = active[level - 1, entering] = active[level, slot]
                entering += bounds[level, slot, lane] <= cutoffs[query]
            if level > 2:
                level -= entering > 0
                continue

            for slot in range(_screen_leaf(form, tree, node, batch, trail, entering)):
                query, lanes = active[1, slot], load(bounds, slot * BLOCK)
                turn = next_turn(lanes, 0)
                while turn <= last_turn(cutoffs[query]):
                    place = node * BLOCK + (turn & (BLOCK - 1))
                    turn = next_turn(lanes, turn + 1)
                    if place >= len(tree.points):
                        continue
                    point = tree.points[place]
                    heads = headcount(census, point, pools.left_out[query])
                    apart = distance(ruler, queries, batch.which[query], rows, point)
                    if heads and reaches(batch.reaches[query], apart):
                        reach = _admit(pools, query, census, k, trail, point, apart)
                        batch.reaches[query] = min(
                            batch.reaches[query], reach, apart if heads >= k else np.inf
                        )
                        cutoffs[query] = _cutoff(ruler, form, batch, query)
            entering = 0

        for query in range(first, first + size):
            if pools.sizes[query] > SORTED:
                _tidy(pools, query, census, k)
            if not reaches(batch.reaches[query], trail.lost[query]):
                trail.spilled[query] = 0
            short += trail.spilled[query] > 0
    return short


@helper
def _cutoff(ruler: Ruler, form: Form, batch: Batch, query: int) -> float:
    reach = batch.reaches[query] * (1 + 2 * TIE)
    if ruler.kind == COSINE:
        reach = np.sqrt(2 * reach + 1e-27)  # chords shorter than this may count as 0
    apart = reach * form.gain + batch.slacks[query]
    return float(apart * apart if form.norm == SQUARES else apart)


@helper
def _screen_leaf(form: Form, tree: Tree, leaf: int, batch: Batch, trail: Trail, entering: int) -> int:
    """Keep, and count, the queries that may reach a row of `leaf`. Their bounds open `trail.bounds`."""
    active, bounds, kept = trail.active, trail.bounds, 0
    for slot in range(entering):
        query = active[1, kept] = active[1, slot]
        lanes = to_images(form, tree.leaves, leaf, batch.images, query, trail.cutoffs[query])
        store(bounds, kept * BLOCK, lanes)
        kept += any_within(lanes, trail.cutoffs[query])
    if not form.pairs:
        return kept
    entering, kept = kept, 0
    for slot in range(0, entering, 2):
        one, other = active[1, slot], active[1, min(slot + 1, entering - 1)]
        first, second = over_pairs(form, tree.leaves, leaf, batch.images, one, other)
        first, second = first + load(bounds, slot * BLOCK), second + load(bounds, (slot + 1) * BLOCK)
        if any_within(first, trail.cutoffs[one]):
            store(bounds, kept * BLOCK, first)
            active[1, kept], kept = one, kept + 1
        if other != one and any_within(second, trail.cutoffs[other]):
            store(bounds, kept * BLOCK, second)
            active[1, kept], kept = other, kept + 1
    return kept


@helper
def _admit(pools: Pools, query: int, census: Census, k: int, trail: Trail, point: int, apart: float) -> float:
    """Add a point to a pool. Returns a distance that k rows are known to be within, or infinity."""
    distances, points, capacity = pools.distances, pools.points, pools.distances.shape[1]
    place = pools.sizes[query]
    size, reach = place + 1, np.inf
    while place > 0 and size <= SORTED and distances[query, place - 1] > apart:
        distances[query, place], points[query, place] = distances[query, place - 1], points[query, place - 1]
        place -= 1
    distances[query, place], points[query, place] = apart, point
    if k <= size <= SORTED:
        reach = distances[query, k - 1]
        while not reaches(reach, distances[query, size - 1]):
            size -= 1
    pools.sizes[query] = size
    if size == capacity:
        reach = _tidy(pools, query, census, k)
        size, keep = pools.sizes[query], min(k, capacity // 2)
        if size > capacity * 3 // 4:  # too many tie: carry on without them, to learn the reach at least
            trail.lost[query] = min(trail.lost[query], distances[query, keep])
            trail.spilled[query] += size - keep
            pools.sizes[query] = keep
    return float(reach)


@helper
def _tidy(pools: Pools, query: int, census: Census, k: int) -> float:
    sort_pairs(pools.distances[query], pools.points[query], pools.sizes[query])
    pools.sizes[query], _, reach = cut(pools, query, census, k)
    return reach
