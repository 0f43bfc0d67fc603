"""What a walk does at a leaf: screen its rows, then measure or shortlist those that pass."""

import numpy as np

from pgknn.search.bounds import GLANCE, cutoff, over_pairs, to_images
from pgknn.search.census import headcount
from pgknn.search.compiled import helper, natural
from pgknn.search.distances import Rows, Ruler
from pgknn.search.exact import distance, send_for_row
from pgknn.search.lanes import item, load, prefetch, store, stripes
from pgknn.search.layout import BLOCK, SQUARES, Batch, Form, Tree
from pgknn.search.picking import any_within, first_lanes, lowest_bit, next_turn, within
from pgknn.search.points import Floats
from pgknn.search.pools import Pools, Spills, offer
from pgknn.search.settle import Question
from pgknn.search.shortlists import enlist, guessed_cutoff
from pgknn.search.trail import Trail


@helper
def send_for(tree: Tree, leaf: int) -> None:
    """Start fetching the next leaf, or the head of a wide one, while this one is screened."""
    words = tree.leaves.shape[1]
    prefetch(tree.points, leaf * BLOCK)
    prefetch(tree.points, leaf * BLOCK + BLOCK // 2)
    for column in range(min(words, GLANCE)):
        prefetch(tree.leaves, (leaf * words + column) * BLOCK)
        prefetch(tree.leaves, (leaf * words + column) * BLOCK + BLOCK // 2)


@helper
def screen(norm: int, form: Form, tree: Tree, batch: Batch, trail: Trail, leaf: int, count: int) -> int:
    """Bound the rows of a leaf for the queries in `active[1]`. Lists in `active[0]` the slots that pass."""
    entered, passed, bounds, kept = trail.active[1], trail.active[0], trail.bounds, 0
    for slot in range(count):
        limit = item(trail.cutoffs, entered[slot])
        lanes = to_images(norm, form, tree.leaves, leaf, batch.images, entered[slot], limit)
        store(bounds, slot * BLOCK, lanes)
        passed[natural(kept)] = slot
        kept += any_within(lanes, limit)
    if norm != SQUARES or not form.pairs:
        return kept
    count, kept = kept, 0
    for each in range(0, count, 2):
        one, other = item(passed, each), item(passed, min(each + 1, count - 1))
        first, second = over_pairs(
            form, tree.leaves, leaf, batch.images, item(entered, one), item(entered, other)
        )
        first, second = first + load(bounds, one * BLOCK), second + load(bounds, other * BLOCK)
        if any_within(first, item(trail.cutoffs, item(entered, one))):
            store(bounds, one * BLOCK, first)
            passed[kept], kept = one, kept + 1
        if other != one and any_within(second, item(trail.cutoffs, item(entered, other))):
            store(bounds, other * BLOCK, second)
            passed[kept], kept = other, kept + 1
    return kept


@helper
def shortlist(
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
    wanted &= first_lanes(len(tree.points) - leaf * BLOCK)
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
def measure(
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
    unseen = first_lanes(len(tree.points) - leaf * BLOCK)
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
