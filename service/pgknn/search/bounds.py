"""Lower bounds on the distance from a query's sketch to a block of sketches, boxes or balls, one to a lane.

A point or subtree is pruned when its bound exceeds the query's `cutoff`. Under L2 both are left squared.
"""

import numpy as np

from pgknn.search.distances import COSINE, COSINE_ZERO
from pgknn.search.jit import inline
from pgknn.search.simd import (
    Simd,
    add_square,
    any_at_most,
    item,
    load,
    maximum,
    minimum,
    sqrt,
    zeros,
)
from pgknn.search.sketches import BLOCK, L1, L2, Float32s, SketchLayout, float32_error
from pgknn.search.ties import LOOKAHEAD, TIE
from pgknn.search.trees import FLAT, KD_TREE, Tree

EARLY_EXIT_COLUMNS = 16
"""After each run of this many columns, check whether every lane is already past the cutoff."""


@inline
def cutoff(kind: int, layout: SketchLayout, radius: float, slack: float) -> float:
    """The greatest bound that a point can have if it is within `radius` or can affect a tie there.

    This is the guarantee of `SketchLayout`, applied to the radius widened by the tie tolerances.
    """
    radius *= 1 + LOOKAHEAD + TIE
    if kind == COSINE:  # to the chord between unit rows
        radius = np.sqrt(2 * (radius + 2 * COSINE_ZERO))
    limit = radius * layout.gain + slack
    return limit * limit if layout.norm == L2 else limit


@inline
def float_bounds(
    norm: int,
    layout: SketchLayout,
    blocks: Float32s,
    block: int,
    sketches: Float32s,
    query: int,
    limit: np.float32,
) -> Simd:
    """Distances to a block over the float columns, stopping early once every lane exceeds `limit`.

    A further column can only add to a distance, so a partial one is still a lower bound.
    """
    total = zeros(np.float32, BLOCK)
    start, query_start = block * blocks.shape[1] * BLOCK, query * sketches.shape[1]
    for category in range(len(layout.caps)):
        column = layout.n_numeric + category
        gap = abs(item(sketches, query_start + column) - load(blocks, start + column * BLOCK))
        total = _accumulate(norm, total, minimum(gap, layout.caps[category]))
    first = 0
    while True:
        for column in range(first, min(first + EARLY_EXIT_COLUMNS, layout.n_numeric)):
            gap = item(sketches, query_start + column) - load(blocks, start + column * BLOCK)
            total = _accumulate(norm, total, gap)
        first += EARLY_EXIT_COLUMNS
        if first >= layout.n_numeric or not any_at_most(total, limit):
            break
    return total


@inline
def child_bounds(
    norm: int, layout: SketchLayout, tree: Tree, node: int, sketches: Float32s, query: int
) -> Simd:
    """A bound for each child of `node`.

    No sketch under a child is nearer than its box, nor by the triangle inequality than its ball's centre less
    the radius.
    """
    total, n_floats = zeros(np.float32, BLOCK), layout.n_numeric + len(layout.caps)
    start, query_start = node * tree.nodes.shape[1] * BLOCK, query * sketches.shape[1]
    if tree.kind == FLAT:
        return total
    if tree.kind == KD_TREE:
        for column in range(layout.n_numeric):
            gap = _gap_to_boxes(tree.nodes, start, n_floats, column, item(sketches, query_start + column))
            total = _accumulate(norm, total, gap)
        for category in range(len(layout.caps)):
            column = layout.n_numeric + category
            gap = _gap_to_boxes(tree.nodes, start, n_floats, column, item(sketches, query_start + column))
            total = _accumulate(norm, total, minimum(abs(gap), layout.caps[category]))
        return total
    total = float_bounds(norm, layout, tree.nodes, node, sketches, query, np.float32(np.inf))
    to_center = (sqrt(total) if norm == L2 else total) * (1 - float32_error(n_floats))
    gap = maximum(to_center - load(tree.nodes, start + n_floats * BLOCK), 0.0)
    return gap * gap if norm == L2 else gap


@inline
def _gap_to_boxes(boxes: Float32s, start: int, n_floats: int, column: int, value: float) -> Simd:
    """The signed gap from `value` to each box in one column, or 0 inside it."""
    lows, highs = load(boxes, start + column * BLOCK), load(boxes, start + (n_floats + column) * BLOCK)
    return maximum(minimum(value, highs), lows) - value


@inline
def _accumulate(norm: int, total: Simd, gap: Simd) -> Simd:
    if norm == L2:
        return add_square(total, gap)
    return total + abs(gap) if norm == L1 else maximum(total, abs(gap))
