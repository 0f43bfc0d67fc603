"""The one search kernel. Brute force is a walk of a tree whose nodes bound nothing."""

import numpy as np
from numpy.typing import NDArray

from pgknn.search.bounds import cutoff, to_children
from pgknn.search.compiled import bare_kernel, helper, natural
from pgknn.search.distances import Rows, Ruler
from pgknn.search.lanes import item, load, store, zeros
from pgknn.search.layout import BLOCK, SQUARES, Batch, Form, Tree
from pgknn.search.leaves import measure, screen, send_for, shortlist
from pgknn.search.picking import first_lanes, having, last_turn, lowest_bit, next_turn, within
from pgknn.search.points import Floats
from pgknn.search.pools import SORTED, Pools, Spills, tidy
from pgknn.search.settle import Question
from pgknn.search.shortlists import clear
from pgknn.search.ties import reaches
from pgknn.search.trail import Trail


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
                send_for(tree, node - lane + (turn & (BLOCK - 1)))
            if node >= tree.counts[below]:
                continue
            entering = _follow(trail, level, present, lane)
            if below > 1:
                level -= entering > 0
                continue

            visits += entering
            if form.norm == SQUARES:
                entering = screen(SQUARES, form, tree, batch, trail, node, entering)
            else:
                entering = screen(form.norm, form, tree, batch, trail, node, entering)
            for each in range(entering):
                slot = natural(item(active, each))
                if len(shortlists):
                    shortlist(form, tree, question, batch, pools, shortlists, trail, node, slot)
                else:
                    measure(ruler, rows, form, tree, question, batch, pools, spills, trail, node, slot)
            entering = 0

        if stop[0]:
            break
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
        if count > 1:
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
            marked &= first_lanes(present - first)
        while marked:
            slot, marked = first + lowest_bit(marked), marked & (marked - 1)
            query = trail.active[below, natural(count)] = item(trail.active, level * packet + slot)
            bound = item(trail.bounds, (level * (packet + 1) + slot) * BLOCK + lane)
            count += bound <= item(trail.cutoffs, query)
    return count
