"""Images into trees: split in halves down to leaves, then bounded `BLOCK` children to a node."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search import threads
from pgknn.search.census import Positions
from pgknn.search.compiled import bare_kernel, helper, natural
from pgknn.search.distances import CHUNK
from pgknn.search.layout import (
    BALLS,
    BLOCK,
    BOXES,
    FLAT,
    MAX,
    SQUARES,
    Form,
    Tree,
    Words,
    empty_blocks,
    fill_blocks,
    rounding,
)
from pgknn.search.points import Floats, Integers

SAMPLE = 32
"""How many of its rows decide where a node is split."""


def grow(shape: int, form: Form, leaves: Words, images: int) -> Tree:
    """A tree over the images in `leaves`, which it rearranges. Its `points` say where each one came from."""
    counts = [images, len(leaves)]
    while counts[-1] > 1 or len(counts) < 3:
        counts.append(-(-counts[-1] // BLOCK))
    firsts = np.cumsum([0, 0, 0, *counts[2:]])
    nodes = empty_blocks(firsts[-1] * BLOCK, {FLAT: 0, BOXES: 2 * form.plain, BALLS: form.plain + 1}[shape])
    order = (
        np.arange(images, dtype=np.int32) if shape == FLAT else arrange(form, leaves, images, shape == BALLS)
    )
    if shape != FLAT:
        for column in range(form.words):
            _permute(leaves.view(np.int32), column, order, np.empty(images, np.int32))
        filled = (images - 1) % BLOCK + 1
        leaves[-1, :, filled:] = leaves[-1, :, filled - 1, None]
        lows = highs = plain = leaves[:, : form.plain]
        for level in range(2, len(counts)):
            own = nodes[firsts[level] : firsts[level + 1]]
            if shape == BOXES:
                fill_blocks(own[:, : form.plain], lows.min(axis=2))
                fill_blocks(own[:, form.plain :], highs.max(axis=2))
                lows, highs = own[:, : form.plain], own[:, form.plain :]
            else:
                fill_blocks(own, _balls(form, plain, BLOCK ** (level - 2)))
    return Tree(shape, leaves, order, nodes, np.array(counts), firsts)


def arrange(form: Form, blocks: Words, rows: int, oblique: bool, finest: int = BLOCK) -> Positions:
    """An order of the first `rows` images that keeps close together each node, down to `finest` rows."""
    order, keys = np.arange(rows, dtype=np.int32), np.empty(rows, np.float32)
    caps = np.concatenate((np.full(form.smooth, np.inf, np.float32), form.caps))
    scales = _scales(form, blocks)
    task = CHUNK if rows > 4 * CHUNK else max(rows // threads.count(), CHUNK // 8)

    def split(run: tuple[int, int]) -> list[tuple[int, int]]:
        start, stop = run
        whole, middle = stop - start <= task, _middle(start, stop)
        _divide(
            blocks, caps, scales, oblique, order, keys, start, stop, whole, finest, np.empty(64, np.int64)
        )
        return [] if whole else [(start, middle), (middle, stop)]

    runs = [(0, rows)] if form.plain else []
    while runs:
        runs = [half for halves in threads.map(split, runs) for half in halves]
    return order


def _scales(form: Form, blocks: Words) -> Floats:
    """What each column's spread counts for in choosing splits.

    A category of many values is as mixed after a split as before, and would win every one. So it is
    judged as a number whose whole range is a few caps.
    """
    scales = np.ones(form.plain)
    if len(form.caps):
        sample = blocks[:: -(-len(blocks) // 8), form.smooth : form.plain]
        steps = np.diff(np.sort(np.hstack(list(sample))))
        many = np.count_nonzero(steps, axis=1) > steps.shape[1] // 3
        scales[form.smooth :][many] = 4 * form.caps[many] / steps[many].sum(axis=1)
    return scales


def _balls(form: Form, leaves: Words, each: int) -> Words:
    """The centre and radius of every run of `each` leaves."""
    starts = np.arange(0, len(leaves), each)
    sizes = np.diff(starts, append=len(leaves))
    centres = np.add.reduceat(leaves.mean(axis=2), starts) / sizes[:, None].astype(np.float32)
    centres[:, form.smooth :] = leaves[starts + sizes // 2, form.smooth :, 0]  # a mean is no category
    radii = np.empty(len(leaves), np.float32)
    for span in threads.spans(len(leaves), CHUNK // (BLOCK * max(form.plain, 1))):
        gaps = abs(leaves[span] - centres[np.arange(span.start, span.stop) // each, :, None])
        gaps[:, form.smooth :] = np.minimum(gaps[:, form.smooth :], form.caps[:, None])
        if form.norm == SQUARES:
            radii[span] = np.sqrt((gaps * gaps).sum(axis=1).max(axis=1))
        else:
            radii[span] = (gaps.max(axis=1, initial=0) if form.norm == MAX else gaps.sum(axis=1)).max(axis=1)
    return np.column_stack((centres, np.maximum.reduceat(radii, starts) * (1 + rounding(form.plain))))


@helper
def _middle(start: int, stop: int) -> int:
    """Where to split a run so that both halves are made of whole subtrees."""
    unit = BLOCK
    while unit * BLOCK < stop - start:
        unit *= BLOCK
    return start + (stop - start + unit) // (2 * unit) * unit


@helper
def _at(blocks: NDArray[Any], row: int, column: int) -> Any:
    return blocks[natural(row) // BLOCK, natural(column), natural(row) % BLOCK]


@bare_kernel
def _divide(
    blocks: Words,
    caps: Words,
    scales: Floats,
    oblique: bool,
    order: Positions,
    keys: Words,
    start: int,
    stop: int,
    whole: bool,
    finest: int,
    stops: Integers,
) -> None:
    """Split a run of `order` once, or if `whole` down to `finest`: on a column, or between two far rows."""
    depth = 0
    while True:
        if stop - start <= finest:
            if depth == 0:
                return
            depth -= 1
            start, stop = stop, stops[depth]
            continue
        step = (stop - start) // SAMPLE
        if oblique:
            one = _furthest(blocks, caps, order, start, step, order[start])
            other = _furthest(blocks, caps, order, start, step, one)
            for place in range(start, stop):
                keys[place] = _apart(blocks, caps, one, order[place]) - _apart(
                    blocks, caps, other, order[place]
                )
        else:
            column = _widest(blocks, caps, scales, order, start, step)
            for place in range(start, stop):
                keys[np.uint64(place)] = _at(blocks, order[np.uint64(place)], column)
        middle = _middle(start, stop)
        _select(keys, order, start, stop, middle)
        if not whole:
            return
        stops[depth], stop = stop, middle
        depth += 1


@helper
def _apart(blocks: Words, caps: Words, one: int, other: int) -> float:
    total = 0.0
    for column in range(len(caps)):
        gap = min(abs(_at(blocks, one, column) - _at(blocks, other, column)), caps[column])
        total += gap * gap
    return total


@helper
def _furthest(blocks: Words, caps: Words, order: Positions, start: int, step: int, origin: int) -> int:
    furthest, most = origin, 0.0
    for sample in range(SAMPLE):
        apart = _apart(blocks, caps, origin, order[start + sample * step])
        if apart > most:
            furthest, most = order[start + sample * step], apart
    return furthest


@helper
def _widest(blocks: Words, caps: Words, scales: Floats, order: Positions, start: int, step: int) -> int:
    widest, most = 0, -1.0
    for column in range(len(caps)):
        mean = spread = 0.0
        for sample in range(SAMPLE):
            mean += _at(blocks, order[start + sample * step], column) / SAMPLE
        for sample in range(SAMPLE):
            gap = min(
                abs(_at(blocks, order[start + sample * step], column) - mean) * scales[column],
                caps[column] / 2,
            )
            spread += gap * gap
        if spread > most:
            widest, most = column, spread
    return widest


@helper
def _select(keys: Words, order: Positions, start: int, stop: int, middle: int) -> None:
    """Quickselect, without a branch on the data: no key before `middle` exceeds one from it on."""
    luck = start
    while start < middle < stop:
        luck = (luck * 1103515245 + 12345) & 0x7FFFFFFF
        third = (stop - start) // 3
        first = start + (luck * third >> 31)
        a, b, c = keys[first], keys[first + third], keys[first + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        edge = start
        for equal_too in range(2):  # the second round only when the pivot is the least key
            for place in range(start, stop):
                here, there = np.uint64(place), np.uint64(edge)
                key, row = keys[here], order[here]
                keys[here], order[here] = keys[there], order[there]
                keys[there], order[there] = key, row
                edge += not key > pivot if equal_too else key < pivot
            if edge > start:
                start, stop = (edge, stop) if edge <= middle or equal_too else (start, edge)
                break


@bare_kernel
def _permute(blocks: NDArray[np.int32], column: int, order: Positions, spare: Positions) -> None:
    for place in range(len(order)):
        spare[place] = _at(blocks, order[place], column)
    for place in range(len(order)):
        blocks[place // BLOCK, column, place % BLOCK] = spare[place]
