"""Lower bounds on the distance from a query's image to a whole block of images, boxes or balls.

Under SQUARES a bound is left squared.
"""

from typing import Any

import numpy as np

from pgknn.search.compiled import helper
from pgknn.search.lanes import (
    any_within,
    as_floats,
    greater,
    lesser,
    load,
    plus_pair_products,
    plus_square,
    root,
    zeros,
)
from pgknn.search.layout import BLOCK, BOXES, FLAT, SQUARES, SUM, Form, Tree, Words, rounding

GLANCE = 16
"""After this many columns, see whether the rest can be skipped."""


@helper
def _combine(norm: int, total: Any, gap: Any) -> Any:
    if norm == SQUARES:
        return plus_square(total, gap)
    return total + abs(gap) if norm == SUM else greater(total, abs(gap))


@helper
def to_images(form: Form, blocks: Words, block: int, images: Words, query: int, cutoff: Any) -> Any:
    """Over the plain columns, or over enough of them to put every lane beyond `cutoff`."""
    total, start = zeros(np.float32, BLOCK), block * blocks.shape[1] * BLOCK
    for category in range(len(form.caps)):
        column = form.smooth + category
        gap = abs(load(blocks, start + column * BLOCK) - images[query, column])
        total = _combine(form.norm, total, lesser(gap, form.caps[category]))
    for first in range(0, form.smooth, GLANCE):
        if first and not any_within(total, cutoff):
            break
        for column in range(first, min(first + GLANCE, form.smooth)):
            total = _combine(form.norm, total, images[query, column] - load(blocks, start + column * BLOCK))
    return total


@helper
def to_children(form: Form, tree: Tree, node: int, images: Words, query: int) -> Any:
    """No image under a child is nearer than its box, nor than its ball's centre less the radius."""
    total, plain = zeros(np.float32, BLOCK), form.smooth + len(form.caps)
    start = node * tree.nodes.shape[1] * BLOCK
    if tree.shape == FLAT:
        return total
    if tree.shape == BOXES:
        for column in range(plain):
            lows, highs = (
                load(tree.nodes, start + column * BLOCK),
                load(tree.nodes, start + (plain + column) * BLOCK),
            )
            value = images[query, column]
            gap = greater(lows, lesser(highs, value)) - value
            if column >= form.smooth:
                gap = lesser(abs(gap), form.caps[column - form.smooth])
            total = _combine(form.norm, total, gap)
        return total
    total = to_images(form, tree.nodes, node, images, query, np.float32(np.inf))
    to_centre = (root(total) if form.norm == SQUARES else total) * (1 - rounding(plain))
    gap = greater(to_centre - load(tree.nodes, start + plain * BLOCK), 0.0)
    return gap * gap if form.norm == SQUARES else gap


@helper
def over_pairs(form: Form, leaves: Words, leaf: int, images: Words, one: int, other: int) -> tuple[Any, Any]:
    """Squared distances over the int16 coordinates, for two queries at once so that each load serves both.

    The integer products are exact, and the stored squared lengths are short by more than float32 can err.
    """
    unit, start = form.smooth + len(form.caps), leaf * leaves.shape[1] * BLOCK
    first, second = zeros(np.int32, BLOCK), zeros(np.int32, BLOCK)
    for column in range(unit + 2, unit + 2 + form.pairs):
        words = load(leaves, start + column * BLOCK)
        first = plus_pair_products(first, words, images[one, column])
        second = plus_pair_products(second, words, images[other, column])
    units, squares = load(leaves, start + unit * BLOCK) * 2.0, load(leaves, start + (unit + 1) * BLOCK)
    return (
        greater(squares + images[one, unit + 1] - as_floats(first) * units * images[one, unit], 0.0),
        greater(squares + images[other, unit + 1] - as_floats(second) * units * images[other, unit], 0.0),
    )
