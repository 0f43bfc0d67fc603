"""Lower bounds on the distance from a query's image to a whole block of images, boxes or balls.

Under SQUARES a bound is left squared.
"""

from typing import Any

import numpy as np

from pgknn.search.compiled import helper
from pgknn.search.distances import COSINE
from pgknn.search.lanes import (
    as_floats,
    greater,
    item,
    lesser,
    load,
    plus_pair_products,
    plus_square,
    root,
    zeros,
)
from pgknn.search.layout import BLOCK, BOXES, FLAT, SQUARES, SUM, Form, Tree, Words, rounding
from pgknn.search.picking import any_within
from pgknn.search.points import COSINE_ZERO, TIE
from pgknn.search.ties import LOOKAHEAD

GLANCE = 16
"""After this many columns, see whether the rest can be skipped."""


@helper
def cutoff(kind: int, form: Form, reach: float, slack: float) -> float:
    """The greatest bound that a point can have if it matters to the rows within `reach`."""
    reach *= 1 + LOOKAHEAD + TIE
    if kind == COSINE:
        reach = np.sqrt(2 * (reach + 2 * COSINE_ZERO))
    apart = reach * form.gain + slack
    return apart * apart if form.norm == SQUARES else apart


@helper
def _combine(norm: int, total: Any, gap: Any) -> Any:
    if norm == SQUARES:
        return plus_square(total, gap)
    return total + abs(gap) if norm == SUM else greater(total, abs(gap))


@helper
def to_images(norm: int, form: Form, blocks: Words, block: int, images: Words, query: int, limit: Any) -> Any:
    """Over the plain columns, or over enough of them to put every lane beyond `limit`."""
    total, start, own = zeros(np.float32, BLOCK), block * blocks.shape[1] * BLOCK, query * images.shape[1]
    for category in range(len(form.caps)):
        column = form.smooth + category
        gap = abs(item(images, own + column) - load(blocks, start + column * BLOCK))
        total = _combine(norm, total, lesser(gap, form.caps[category]))
    first = 0
    while True:
        for column in range(first, min(first + GLANCE, form.smooth)):
            total = _combine(norm, total, item(images, own + column) - load(blocks, start + column * BLOCK))
        first += GLANCE
        if first >= form.smooth or not any_within(total, limit):
            break
    return total


@helper
def to_children(norm: int, form: Form, tree: Tree, node: int, images: Words, query: int) -> Any:
    """No image under a child is nearer than its box, nor than its ball's centre less the radius."""
    total, plain = zeros(np.float32, BLOCK), form.smooth + len(form.caps)
    start, own = node * tree.nodes.shape[1] * BLOCK, query * images.shape[1]
    if tree.shape == FLAT:
        return total
    if tree.shape == BOXES:
        for column in range(form.smooth):
            total = _combine(
                norm, total, _outside(tree.nodes, start, plain, column, item(images, own + column))
            )
        for category in range(len(form.caps)):
            column = form.smooth + category
            gap = abs(_outside(tree.nodes, start, plain, column, item(images, own + column)))
            total = _combine(norm, total, lesser(gap, form.caps[category]))
        return total
    total = to_images(norm, form, tree.nodes, node, images, query, np.float32(np.inf))
    to_centre = (root(total) if norm == SQUARES else total) * (1 - rounding(plain))
    gap = greater(to_centre - load(tree.nodes, start + plain * BLOCK), 0.0)
    return gap * gap if norm == SQUARES else gap


@helper
def _outside(boxes: Words, start: int, plain: int, column: int, value: float) -> Any:
    lows, highs = load(boxes, start + column * BLOCK), load(boxes, start + (plain + column) * BLOCK)
    return greater(lesser(value, highs), lows) - value


@helper
def over_pairs(form: Form, leaves: Words, leaf: int, images: Words, one: int, other: int) -> tuple[Any, Any]:
    """Squared distances over the int16 coordinates, for two queries at once so that each load serves both.

    The integer products are exact, and the stored squared lengths are short by more than float32 can err.
    """
    unit, start = form.smooth + len(form.caps), leaf * leaves.shape[1] * BLOCK
    one, other = one * images.shape[1] + unit, other * images.shape[1] + unit
    start += unit * BLOCK
    first, second = zeros(np.int32, BLOCK), zeros(np.int32, BLOCK)
    for column in range(2, 2 + form.pairs):
        words = load(leaves, start + column * BLOCK)
        first = plus_pair_products(first, words, item(images, one + column))
        second = plus_pair_products(second, words, item(images, other + column))
    units, squares = load(leaves, start) * 2.0, load(leaves, start + BLOCK)
    return (
        greater(squares + item(images, one + 1) - as_floats(first) * units * item(images, one), 0.0),
        greater(squares + item(images, other + 1) - as_floats(second) * units * item(images, other), 0.0),
    )
