"""Building a KD tree or ball tree over sketches.

Binary splits put the sketches in order. The tree is then laid over that order with `BLOCK` children to a
node, so that one SIMD vector bounds all the children at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.distances import CHUNK
from pgknn.search.jit import inline, no_alloc_kernel, nonnegative
from pgknn.search.points import Floats, Integers, Positions
from pgknn.search.sketches import (
    BLOCK,
    L2,
    LINF,
    Float32s,
    SketchLayout,
    empty_blocks,
    fill_blocks,
    float32_error,
)
from pgknn.search.sorting import quickselect

FLAT, KD_TREE, BALL_TREE = range(3)

SPLIT_SAMPLE = 32
"""How many sketches decide the direction of a split."""


class Tree(NamedTuple):
    """Points on level 0, leaves on level 1 and nodes above. Child `i` of node `n` is `n * BLOCK + i`.

    A node of a KD tree has a box for each child (lows, then highs), and one of a ball tree has a ball
    (centre, then radius). The nodes of a FLAT tree bound nothing, so that traversing it is brute force.
    """

    kind: int
    leaves: Float32s  # (leaves, words, BLOCK)
    points: Positions  # the point whose sketch is in each lane of each leaf
    nodes: Float32s  # (nodes, columns, BLOCK), lowest level first
    level_sizes: Integers
    level_starts: Integers  # where each level of nodes starts in `nodes`
    shuffled: bool = False  # whether the first leaves, however many, are a fair sample of the points


def build_tree(kind: int, layout: SketchLayout, leaves: Float32s, n_points: int) -> Tree:
    """Build over the sketches in `leaves`, reordering them in place. `points` has their former positions."""
    sizes, n_floats = [n_points, len(leaves)], layout.n_floats
    while sizes[-1] > 1 or len(sizes) < 3:
        sizes.append(-(-sizes[-1] // BLOCK))
    starts = np.cumsum([0, 0, 0, *sizes[2:]])
    nodes = empty_blocks(starts[-1] * BLOCK, {FLAT: 0, KD_TREE: 2 * n_floats, BALL_TREE: n_floats + 1}[kind])
    if kind == FLAT:
        return Tree(kind, leaves, np.arange(n_points, dtype=np.int32), nodes, np.array(sizes), starts)

    order = spatial_order(layout, leaves, n_points, oblique=kind == BALL_TREE)
    for column in range(layout.n_words):
        _permute_column(leaves.view(np.int32), column, order, np.empty(n_points, np.int32))
    in_last_leaf = (n_points - 1) % BLOCK + 1
    leaves[-1, :, in_last_leaf:] = leaves[-1, :, in_last_leaf - 1, None]
    lows = highs = floats = leaves[:, :n_floats]
    for level in range(2, len(sizes)):
        level_nodes = nodes[starts[level] : starts[level + 1]]
        if kind == KD_TREE:
            fill_blocks(level_nodes[:, :n_floats], lows.min(axis=2))
            fill_blocks(level_nodes[:, n_floats:], highs.max(axis=2))
            lows, highs = level_nodes[:, :n_floats], level_nodes[:, n_floats:]
        else:
            fill_blocks(level_nodes, _bounding_balls(layout, floats, BLOCK ** (level - 2)))
    return Tree(kind, leaves, order, nodes, np.array(sizes), starts)


def spatial_order(
    layout: SketchLayout, blocks: Float32s, count: int, *, oblique: bool = False, leaf_size: int = BLOCK
) -> Positions:
    """Order the first `count` sketches by recursive splits near the median, down to runs of `leaf_size`.

    A split is on the column of most variance, or if `oblique` on the line between two distant sketches.
    """
    order, keys = np.arange(count, dtype=np.int32), np.empty(count, np.float32)
    caps = np.concatenate((np.full(layout.n_numeric, np.inf, np.float32), layout.caps))
    weights = _split_weights(layout, blocks)
    task_size = CHUNK if count > 4 * CHUNK else max(count // threads.count(), CHUNK // 8)

    def split(run: tuple[int, int]) -> list[tuple[int, int]]:
        """Finish a short run, or split a long one once and return its halves."""
        start, stop = run
        recurse, middle, stack = stop - start <= task_size, _split_point(start, stop), np.empty(64, np.int64)
        _split(blocks, caps, weights, oblique, order, keys, start, stop, recurse, leaf_size, stack)
        return [] if recurse else [(start, middle), (middle, stop)]

    runs = [(0, count)] if layout.n_floats else []
    while runs:
        runs = [half for halves in threads.map(split, runs) for half in halves]
    return order


def _split_weights(layout: SketchLayout, blocks: Float32s) -> Floats:
    """A weight on each column's spread, for choosing the column to split.

    A category of many values is as mixed after a split as before, and would be chosen every time. So it is
    judged as a number whose whole range is a few caps.
    """
    weights = np.ones(layout.n_floats)
    if len(layout.caps):
        sample = blocks[:: -(-len(blocks) // 8), layout.n_numeric : layout.n_floats]
        steps = np.diff(np.sort(np.hstack(list(sample))))
        many = np.count_nonzero(steps, axis=1) > steps.shape[1] // 3
        weights[layout.n_numeric :][many] = 4 * layout.caps[many] / steps[many].sum(axis=1)
    return weights


def _bounding_balls(layout: SketchLayout, leaves: Float32s, leaves_per_ball: int) -> Float32s:
    """The centre and radius of each run of leaves. Radii are enlarged to cover their own rounding."""
    starts = np.arange(0, len(leaves), leaves_per_ball)
    sizes, categories = np.diff(starts, append=len(leaves)), slice(layout.n_numeric, None)
    centers = np.add.reduceat(leaves.mean(axis=2), starts) / sizes[:, None].astype(np.float32)
    centers[:, categories] = leaves[starts + sizes // 2, categories, 0]  # a mean of codes is no category
    radii = np.empty(len(leaves), np.float32)
    for span in threads.spans(len(leaves), CHUNK // (BLOCK * max(layout.n_floats, 1))):
        gaps = abs(leaves[span] - centers[np.arange(span.start, span.stop) // leaves_per_ball, :, None])
        gaps[:, categories] = np.minimum(gaps[:, categories], layout.caps[:, None])
        if layout.norm == L2:
            radii[span] = np.sqrt((gaps * gaps).sum(axis=1).max(axis=1))
        else:
            distances = gaps.max(axis=1, initial=0) if layout.norm == LINF else gaps.sum(axis=1)
            radii[span] = distances.max(axis=1)
    margin = 1 + float32_error(layout.n_floats)
    return np.column_stack((centers, np.maximum.reduceat(radii, starts) * margin))


@inline
def _split_point(start: int, stop: int) -> int:
    """The place near the middle of a run that leaves whole subtrees on both sides."""
    subtree = BLOCK
    while subtree * BLOCK < stop - start:
        subtree *= BLOCK
    return start + (stop - start + subtree) // (2 * subtree) * subtree


@inline
def _word(blocks: NDArray[Any], sketch: int, column: int) -> Any:
    return blocks[nonnegative(sketch) // BLOCK, nonnegative(column), nonnegative(sketch) % BLOCK]


@no_alloc_kernel
def _split(
    blocks: Float32s,
    caps: Float32s,
    weights: Floats,
    oblique: bool,
    order: Positions,
    keys: Float32s,
    start: int,
    stop: int,
    recurse: bool,
    leaf_size: int,
    stack: Integers,
) -> None:
    """Split a run of `order` once, or if `recurse` down to `leaf_size`.

    It only permutes the run. Bounds are computed afterwards, so a poor split costs speed and no neighbour.
    """
    depth = 0
    while True:
        if stop - start <= leaf_size:
            if depth == 0:
                return
            depth -= 1
            start, stop = stop, stack[depth]
            continue
        step = (stop - start) // SPLIT_SAMPLE
        if oblique:
            a = _furthest(blocks, caps, order, start, step, order[start])
            b = _furthest(blocks, caps, order, start, step, a)
            for place in range(start, stop):
                to_a = _squared_distance(blocks, caps, a, order[place])
                keys[place] = to_a - _squared_distance(blocks, caps, b, order[place])
        else:
            column = _widest_column(blocks, caps, weights, order, start, step)
            for place in range(start, stop):
                keys[np.uint64(place)] = _word(blocks, order[np.uint64(place)], column)
        middle = _split_point(start, stop)
        quickselect(keys, order, start, stop, middle)
        if not recurse:
            return
        stack[depth], stop = stop, middle
        depth += 1


@inline
def _squared_distance(blocks: Float32s, caps: Float32s, a: int, b: int) -> float:
    total = 0.0
    for column in range(len(caps)):
        gap = min(abs(_word(blocks, a, column) - _word(blocks, b, column)), caps[column])
        total += gap * gap
    return total


@inline
def _furthest(blocks: Float32s, caps: Float32s, order: Positions, start: int, step: int, origin: int) -> int:
    """The sampled sketch that is furthest from sketch `origin`."""
    furthest, greatest = origin, 0.0
    for sample in range(SPLIT_SAMPLE):
        distance = _squared_distance(blocks, caps, origin, order[start + sample * step])
        if distance > greatest:
            furthest, greatest = order[start + sample * step], distance
    return furthest


@inline
def _widest_column(
    blocks: Float32s, caps: Float32s, weights: Floats, order: Positions, start: int, step: int
) -> int:
    """The column in which the sampled sketches vary most."""
    widest, greatest = 0, -1.0
    for column in range(len(caps)):
        mean = spread = 0.0
        for sample in range(SPLIT_SAMPLE):
            mean += _word(blocks, order[start + sample * step], column) / SPLIT_SAMPLE
        for sample in range(SPLIT_SAMPLE):
            deviation = abs(_word(blocks, order[start + sample * step], column) - mean)
            gap = min(deviation * weights[column], caps[column] / 2)
            spread += gap * gap
        if spread > greatest:
            widest, greatest = column, spread
    return widest


@no_alloc_kernel
def _permute_column(blocks: NDArray[np.int32], column: int, order: Positions, buffer: Positions) -> None:
    """Put one column in `order`. It moves words as integers, so packed ones keep their bits."""
    for place in range(len(order)):
        buffer[place] = _word(blocks, order[place], column)
    for place in range(len(order)):
        blocks[place // BLOCK, column, place % BLOCK] = buffer[place]
