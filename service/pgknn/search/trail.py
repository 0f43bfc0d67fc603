"""A walk's working memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.layout import BLOCK, Tree, Words, empty_blocks
from pgknn.search.points import Floats, Integers


class Trail(NamedTuple):
    """Level 0 is that of rows, level 1 of leaves, and the rest of nodes."""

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
