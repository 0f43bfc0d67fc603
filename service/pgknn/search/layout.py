"""How float32 *images* of points lie in memory, for kernels to rule rows out with."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.census import Positions
from pgknn.search.compiled import helper
from pgknn.search.distances import CHEBYSHEV, HAMMING, MANHATTAN, Ruler
from pgknn.search.points import Floats, Integers

Words = NDArray[np.float32]

BLOCK = 32
"""Rows in a leaf, and children of a node. A block lies column by column, so one instruction serves many."""

SQUARES, SUM, MAX = range(3)
FLAT, BOXES, BALLS = range(3)


class Form(NamedTuple):
    """What the words of an image mean, and how far the distance between two images can be trusted.

    An image has `smooth` coordinates, then a column for each of `caps`, whose gap counts up to its cap.
    With `pairs`, more coordinates follow as int16: their unit, their squared length, then two to a word.

    Points at distance d (for cosine, a chord of d) have images at most `d * gain + slack` apart, where
    the slack is the query's. Every search prunes by this rule alone.
    """

    norm: int  # how gaps combine: SQUARES, SUM or MAX
    smooth: int
    caps: Words
    pairs: int
    gain: float

    @property
    def plain(self) -> int:
        """The leading columns that hold plain floats. Trees divide and bound these."""
        return self.smooth + len(self.caps)

    @property
    def words(self) -> int:
        return self.plain + (2 + self.pairs if self.pairs else 0)


class Tree(NamedTuple):
    """Leaves under levels of nodes. Child `i` of node `n` is number `n * BLOCK + i` on the level below.

    A node bounds each child by a box (lows, then highs), by a ball (centre, then radius), or not at all.
    """

    shape: int  # FLAT, BOXES or BALLS
    leaves: Words  # (leaves, words, BLOCK)
    points: Positions  # whose image is in each place of each leaf
    nodes: Words  # (nodes, columns, BLOCK), lowest level first
    counts: Integers  # of points, of leaves, then of nodes on each level up to the root
    firsts: Integers  # laid out as counts: where each level of nodes starts


class Batch(NamedTuple):
    """Queries as a walk takes them."""

    which: Positions  # their positions among all the queries
    images: Words
    slacks: Floats
    reaches: Floats  # no row further than this is wanted; the walk brings it down to the k-th distance


@helper
def rounding(columns: int) -> float:
    """The most that float32 can err, as a share, in a distance over this many plain columns."""
    return (columns + 16) * 2.0**-23


def nearest_norm(ruler: Ruler) -> tuple[int, float]:
    """The norm nearest the metric, and how many times longer than the metric it can find a gap."""
    if ruler.kind in (MANHATTAN, HAMMING):
        return SUM, 1.0
    if ruler.kind == CHEBYSHEV or ruler.p > 5:
        return MAX, 1.0
    width = int(np.count_nonzero(ruler.factors) + np.count_nonzero(ruler.penalties)) or 1
    if ruler.p < 1.6:
        return SUM, float(width ** (1 - 1 / ruler.p))
    return SQUARES, float(width ** max(1 / 2 - 1 / ruler.p, 0))


def empty_blocks(rows: int, columns: int) -> Words:
    """Room for `rows` in blocks, starting on a cache line."""
    shape = (-(-rows // BLOCK), columns, BLOCK)
    spare = np.empty(shape[0] * columns * BLOCK + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + len(spare) - 16].reshape(shape)


def fill_blocks(blocks: Words, rows: NDArray[Any]) -> None:
    """Lay `rows` into `blocks`. The last row fills any places left over."""
    if spare := -len(rows) % BLOCK:
        rows = np.concatenate((rows, rows[-1:].repeat(spare, axis=0)))
    blocks[:] = rows.reshape(len(blocks), BLOCK, rows.shape[1]).transpose(0, 2, 1)
