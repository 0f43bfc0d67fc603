"""The one search kernel. Brute force is a walk of a tree whose nodes bound nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.bounds import GLANCE, cutoff, over_pairs, to_children, to_images
from pgknn.search.census import headcount
from pgknn.search.compiled import bare_kernel, helper, natural
from pgknn.search.distances import Rows, Ruler
from pgknn.search.exact import distance, send_for_row
from pgknn.search.lanes import (
    having,
    item,
    last_turn,
    load,
    lowest_bit,
    next_turn,
    prefetch,
    store,
    stripes,
    within,
    zeros,
)
from pgknn.search.layout import BLOCK, SQUARES, Batch, Form, Tree, Words, empty_blocks
from pgknn.search.points import Floats, Integers
from pgknn.search.pools import SORTED, Pools, Spills, offer, reaches, tidy
from pgknn.search.settle import Question
from pgknn.search.shortlists import clear, enlist, guessed_cutoff


class Trail(NamedTuple):
    """A walk's working memory. Level 0 is that of rows, level 1 of leaves, and the rest of nodes."""

    active: Integers  # (levels, packet): the queries that entered what is being visited on each level
    bounds: Words  # (levels, packet + 1, BLOCK): from each of them to each child, then the sum over them
    marks: NDArray[np.int32]  # (levels, packet and more): for each of them, a bit for each child within reach
    state: Integers  # (levels, 3): the node, how many queries entered it, and whose turn is next
    cutoffs: Words  # for each query, the bound beyond which nothing can be within its reach
    points: Integers  # those of a leaf that are being measured
    distances: Floats  # and how far they are


def new_trail(tree: Tree, packet: int, queries: int) -> Trail:
    levels = len(tree.counts)
    return Trail(
        np.empty((levels, packet), np.int64),
        empty_blocks(levels * BLOCK, packet + 1),
        np.empty((levels, packet + BLOCK), np.int32),
        np.empty((levels, 3), np.int64),
        np.empty(queries, np.float32),
        np.empty(BLOCK, np.int64),
        np.empty(BLOCK),
    )


@bare_kernel
def walk(
    ruler: Ruler,
    rows: Rows,
    form: Form,
    tree: Tree,
    question: Question,
    batch: Batch,
    pools: Pools,
    spills: Spills,
    shortlists: Floats,
    trail: Trail,
    stop: NDArray[np.bool_],
) -> tuple[int, int]:
    """Fill `pools`. Returns how many spilled a point that counts, and how often a query met a leaf.

    Given any `shortlists`, it fills those instead, and measures nothing.

    Queries descend in packets, nearest child first, so that a leaf fetched once serves all that need it.
    A query skips only what is bounded beyond its cutoff, and its reach never falls below its k-th distance.
    So every point inside or tied is measured exactly, whatever the tree and the order of visits.
    """
    active, bounds, state, cutoffs = trail.active, trail.bounds, trail.state, trail.cutoffs
    packet, top, spilled, visits = natural(active.shape[1]), len(tree.counts) - 1, 0, 0
    for first in range(0, len(batch.which), packet):
        size = min(packet, len(batch.which) - first)
        for slot in range(size):
            query = active[top, slot] = natural(first + slot)
            pools.sizes[query], spills.counts[query], spills.nearest[query] = 0, 0, np.inf
            cutoffs[query] = cutoff(ruler.kind, form, batch.reaches[query], batch.slacks[query])
            if len(shortlists):
                clear(shortlists, query)

        level, node, entering = top, 0, size
        while level <= top and not stop[0]:
            level = natural(level)
            if entering and form.norm == SQUARES:  # a constant norm compiles to loops without branches
                _enter(SQUARES, form, tree, batch, trail, level, node, entering)
            elif entering:
                _enter(form.norm, form, tree, batch, trail, level, node, entering)

            entering, present, turn = 0, state[level, 1], state[level, 2]
            last = last_turn(item(cutoffs, active[level, 0])) if present == 1 else 2**31 - 1
            if turn > last:
                level += 1
                continue
            lane, below = turn & (BLOCK - 1), natural(level - 1)
            node = state[level, 0] * BLOCK + lane
            turn = state[level, 2] = next_turn(
                load(bounds, (level * (packet + 1) + packet) * BLOCK), turn + 1
            )
            if below == 1 and turn <= last:
                _send_for(tree, node - lane + (turn & (BLOCK - 1)))
            if node >= tree.counts[below]:
                continue
            entering = _follow(trail, level, present, lane)
            if below > 1:
                level -= entering > 0
                continue

            visits += entering
            if form.norm == SQUARES:
                entering = _screen(SQUARES, form, tree, batch, trail, node, entering)
            else:
                entering = _screen(form.norm, form, tree, batch, trail, node, entering)
            for each in range(entering):
                slot = natural(item(active, each))
                if len(shortlists):
                    _list(form, tree, question, batch, pools, shortlists, trail, node, slot)
                else:
                    _measure(ruler, rows, form, tree, question, batch, pools, spills, trail, node, slot)
            entering = 0

        for query in range(first, first + size):
            if pools.sizes[query] > SORTED:
                tidy(pools, query, question.census, question.k)
            spills.counts[query] *= reaches(batch.reaches[query], spills.nearest[query])
            spilled += spills.counts[query] > 0
    return spilled, visits


@helper
def _enter(
    norm: int, form: Form, tree: Tree, batch: Batch, trail: Trail, level: int, node: int, count: int
) -> None:
    """Bound the children of a node for the queries that enter it."""
    overall, packet = zeros(np.float32, BLOCK), trail.active.shape[1]
    for slot in range(count):
        query = item(trail.active, level * packet + slot)
        lanes = to_children(norm, form, tree, tree.firsts[level] + node, batch.images, query)
        trail.marks[level, natural(slot)] = within(lanes, item(trail.cutoffs, query))
        store(trail.bounds, (level * (packet + 1) + slot) * BLOCK, lanes)
        overall = overall + lanes
    store(trail.bounds, (level * (packet + 1) + packet) * BLOCK, overall)
    trail.state[level, 0], trail.state[level, 1], trail.state[level, 2] = node, count, next_turn(overall, 0)


@helper
def _follow(trail: Trail, level: int, present: int, lane: int) -> int:
    """List on the level below those of the queries present that still reach a child. Returns how many."""
    packet, below, count = trail.active.shape[1], natural(level - 1), 0
    for first in range(0, present, BLOCK):
        marked = 1
        if present > 1:
            marked = having(load(trail.marks, level * trail.marks.shape[1] + first), lane)
            marked &= _first_lanes(present - first)
        while marked:
            slot, marked = first + lowest_bit(marked), marked & (marked - 1)
            query = trail.active[below, natural(count)] = item(trail.active, level * packet + slot)
            bound = item(trail.bounds, (level * (packet + 1) + slot) * BLOCK + lane)
            count += bound <= item(trail.cutoffs, query)
    return count


@helper
def _first_lanes(count: int) -> int:
    return (1 << min(count, BLOCK)) - 1


@helper
def _send_for(tree: Tree, leaf: int) -> None:
    """Start fetching the next leaf, or the head of a wide one, while this one is screened."""
    words = tree.leaves.shape[1]
    prefetch(tree.points, leaf * BLOCK)
    prefetch(tree.points, leaf * BLOCK + BLOCK // 2)
    for column in range(min(words, GLANCE)):
        prefetch(tree.leaves, (leaf * words + column) * BLOCK)
        prefetch(tree.leaves, (leaf * words + column) * BLOCK + BLOCK // 2)


@helper
def _screen(norm: int, form: Form, tree: Tree, batch: Batch, trail: Trail, leaf: int, count: int) -> int:
    """Bound the rows of a leaf for the queries in `active[1]`. Lists in `active[0]` the slots that pass."""
    entered, passed, bounds, kept = trail.active[1], trail.active[0], trail.bounds, 0
    for slot in range(count):
        limit = item(trail.cutoffs, entered[slot])
        lanes = to_images(norm, form, tree.leaves, leaf, batch.images, entered[slot], limit)
        store(bounds, slot * BLOCK, lanes)
        passed[natural(kept)] = slot
        kept += within(lanes, limit) != 0
    if norm != SQUARES or not form.pairs:
        return kept
    count, kept = kept, 0
    for each in range(0, count, 2):
        one, other = item(passed, each), item(passed, min(each + 1, count - 1))
        first, second = over_pairs(
            form, tree.leaves, leaf, batch.images, item(entered, one), item(entered, other)
        )
        first, second = first + load(bounds, one * BLOCK), second + load(bounds, other * BLOCK)
        if within(first, item(trail.cutoffs, item(entered, one))):
            store(bounds, one * BLOCK, first)
            passed[kept], kept = one, kept + 1
        if other != one and within(second, item(trail.cutoffs, item(entered, other))):
            store(bounds, other * BLOCK, second)
            passed[kept], kept = other, kept + 1
    return kept


@helper
def _list(
    form: Form,
    tree: Tree,
    question: Question,
    batch: Batch,
    pools: Pools,
    shortlists: Floats,
    trail: Trail,
    leaf: int,
    slot: int,
) -> None:
    """Put on one query's shortlist the live points of a leaf that its bounds leave open."""
    query = natural(trail.active[1, slot])
    wanted = within(load(trail.bounds, slot * BLOCK), trail.cutoffs[query])
    wanted &= _first_lanes(len(tree.points) - leaf * BLOCK)
    head, left_out = stripes(shortlists, query * shortlists.shape[1]), pools.left_out[query]
    all_count = left_out < 0 and not len(question.census.dead)
    while wanted:
        lane, wanted = lowest_bit(wanted), wanted & (wanted - 1)
        point = natural(item(tree.points, leaf * BLOCK + lane))
        if all_count or headcount(question.census, point, left_out):
            head = enlist(shortlists, query, head, item(trail.bounds, slot * BLOCK + lane), point)
    store(shortlists, query * shortlists.shape[1], head)
    trail.cutoffs[query] = guessed_cutoff(form, shortlists, query, question.k, batch.slacks[query])


@helper
def _measure(
    ruler: Ruler,
    rows: Rows,
    form: Form,
    tree: Tree,
    question: Question,
    batch: Batch,
    pools: Pools,
    spills: Spills,
    trail: Trail,
    leaf: int,
    slot: int,
) -> None:
    """Measure from one query to the rows of a leaf that its bounds leave open.

    Each step is a loop of its own, so that the processor overlaps the fetches and the roots of several rows.
    """
    query, lanes = natural(trail.active[1, slot]), load(trail.bounds, slot * BLOCK)
    unseen = _first_lanes(len(tree.points) - leaf * BLOCK)
    census, k, turn, reach = question.census, question.k, 0, batch.reaches[query]
    while unseen & within(lanes, trail.cutoffs[query]):
        wanted, count = unseen & within(lanes, trail.cutoffs[query]), 0
        while wanted:
            if reach < np.inf:
                lane = lowest_bit(wanted)
            else:  # nothing is ruled out yet, so take just enough of the most promising to set a reach
                turn = next_turn(lanes, turn) + 1
                lane = (turn - 1) & (BLOCK - 1)
                if pools.sizes[query] + count + 1 >= k:
                    wanted &= 1 << lane
            if unseen >> lane & 1:
                point = trail.points[natural(count)] = item(tree.points, leaf * BLOCK + lane)
                send_for_row(rows, point)
                count += 1
            unseen, wanted = unseen & ~(1 << lane), wanted & ~(1 << lane)
        asked = natural(batch.which[query])
        for each in range(count):
            trail.distances[each] = distance(
                ruler, question.queries, asked, rows, natural(trail.points[each])
            )
        for each in range(count):
            point, apart = natural(trail.points[each]), trail.distances[each]
            reach = offer(pools, spills, query, census, k, reach, point, apart)
        batch.reaches[query] = reach
        trail.cutoffs[query] = cutoff(ruler.kind, form, reach, batch.slacks[query])
