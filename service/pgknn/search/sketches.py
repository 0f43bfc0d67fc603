"""What a sketch holds, what its distances guarantee, and how sketches lie in memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.distances import CHEBYSHEV, HAMMING, MANHATTAN, KernelMetric
from pgknn.search.jit import inline
from pgknn.search.points import Floats, Positions

Float32s = NDArray[np.float32]

BLOCK = 32
"""Sketches in a leaf, and children of a node. A block is stored by column: one SIMD vector for each."""

L2, L1, LINF = range(3)
"""The norms in which sketches are compared."""

INT16, INT8, BITS = range(3)
"""What a packed word holds: 2, 4 or 32 coordinates."""

HEADER = 2
"""The floats before the packed words: a unit and an offset."""


class SketchLayout(NamedTuple):
    """What the 32-bit words of a sketch mean. In order, they are:

    - `n_numeric` float coordinates.
    - A float for each category column: its code times twice its cap. A gap there counts only up to the cap,
      so it comes to 0 for equal codes and to the cap for different ones.
    - If `n_packed`, a header and that many words of further coordinates. Two sketches' words give an integer:
      their dot product, or for BITS how many differ. Times both units, plus both offsets, it is what those
      coordinates add to the distance (under L2, to its square).

    All pruning rests on one guarantee. If a row is at distance d from a query (for cosine, if d is the chord
    between them), their sketches are at most `d * gain + slack` apart, with the slack of that query.
    """

    norm: int
    n_numeric: int
    caps: Float32s
    packing: int
    n_packed: int
    gain: float

    @property
    def n_floats(self) -> int:
        """The leading words, which are not packed. Trees split and bound only these."""
        return self.n_numeric + len(self.caps)

    @property
    def n_words(self) -> int:
        return self.n_floats + (HEADER + self.n_packed if self.n_packed else 0)


class Int8Tolerance(NamedTuple):
    """How INT8 words allow for rounding. Any choice gives a lower bound, and a good one gives a tight one.

    Let rounding add u to a row x, and v to a query q at distance d. That adds u·q + v·x + u·v to their dot
    product. For any `cosine` c, u·q is c u·x, which the row alone decides, plus u·(q - cx). For any `share`
    t > 0, twice the latter is at least -|u|²/t - t|q - cx|². The same goes for v·x, and 2 u·v is at least
    -|u|² - |v|². As |q - cx|² + |x - cq|² = 2c d² + (1 - c)² (|x|² + |q|²), it follows that the squared
    distance between the rounded vectors, less the `int8_allowance` of each, is at most (1 + 2ct) d².

    It is tightest where c is the cosine between the two, and t is |u| / |q - cx|.
    """

    share: float
    cosine: float

    @property
    def squared_gain(self) -> float:
        return 1 + 2 * self.cosine * self.share


@inline
def int8_allowance(tolerance: Int8Tolerance, given: Any, rounded: Any, error: Any) -> Any:
    """From the squared lengths of a vector, of its rounded form, and of their difference."""
    share, cosine = tolerance
    return (1 - cosine) * (rounded - given + share * (1 - cosine) * given) + (1 + cosine + 1 / share) * error


class QueryBatch(NamedTuple):
    """Sketched queries."""

    positions: Positions  # among the queries of the request
    sketches: Float32s  # (queries, words)
    slacks: Floats
    radii: Floats  # a search shrinks each toward the query's k-th distance

    def take(self, index: NDArray[np.integer]) -> "QueryBatch":
        return QueryBatch._make(array.take(index, axis=0) for array in self)


@inline
def float32_error(n_columns: int) -> float:
    """The greatest relative error of a float32 distance over this many columns."""
    return (n_columns + 16) * 2.0**-23


def sketch_norm(metric: KernelMetric) -> tuple[int, float]:
    """The norm most like `metric`, and the greatest ratio of a distance in that norm to one in `metric`."""
    if metric.kind in (MANHATTAN, HAMMING):
        return L1, 1.0
    if metric.kind == CHEBYSHEV or metric.p > 5:
        return LINF, 1.0
    width = int(np.count_nonzero(metric.factors) + np.count_nonzero(metric.penalties)) or 1
    if metric.p < 1.6:
        return L1, float(width ** (1 - 1 / metric.p))
    return L2, float(width ** max(1 / 2 - 1 / metric.p, 0))


def empty_blocks(n_rows: int, n_columns: int) -> Float32s:
    """An array of (blocks, columns, BLOCK) with room for `n_rows`, aligned to a cache line."""
    shape = (-(-n_rows // BLOCK), n_columns, BLOCK)
    padded = np.empty(shape[0] * n_columns * BLOCK + 16, np.float32)
    start = -padded.ctypes.data % 64 // 4
    return padded[start : start + len(padded) - 16].reshape(shape)


def fill_blocks(blocks: Float32s, rows: NDArray[Any]) -> None:
    """Transpose `rows` into `blocks`, padding the last block with copies of the last row."""
    if padding := -len(rows) % BLOCK:
        rows = np.concatenate((rows, rows[-1:].repeat(padding, axis=0)))
    blocks[:] = rows.reshape(len(blocks), BLOCK, rows.shape[1]).transpose(0, 2, 1)
