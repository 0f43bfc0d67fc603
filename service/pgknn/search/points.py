"""What a search is given: rows as arrays, and the metric that compares them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

TIE = 1e-9
"""Two values are equal when they differ by no more than this share of the larger."""

COSINE_ZERO = 1e-28
"""A cosine distance below this is rounding left by parallel rows, and counts as 0."""


@dataclass(frozen=True)
class Points:
    """Unscaled feature values with nothing missing, in C-contiguous blocks. A block may have no columns."""

    numbers: Floats
    vectors: NDArray[np.float32]
    codes: NDArray[np.int32]  # categories; -1 in a query is one that no stored row has

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Points":
        return Points(self.numbers[rows], self.vectors[rows], self.codes[rows])

    @property
    def width(self) -> int:
        return int(self.numbers.shape[1] + self.vectors.shape[1] + self.codes.shape[1])


@dataclass(frozen=True)
class Metric:
    """How two points are compared.

    A number or vector component differs by `|a - b| * factor`, and a category by its penalty or 0.
    `hamming` adds the factor itself where values differ. `cosine` compares `(value - center) * factor`
    and one-hot categories times their penalty, both brought to unit length.
    """

    name: str
    p: float  # read by minkowski alone
    centers: Floats  # one for each number, then each vector component; read by cosine alone
    factors: Floats  # laid out as centers; 0 leaves a column out
    penalties: Floats  # one for each category column
