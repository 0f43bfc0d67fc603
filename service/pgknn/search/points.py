"""The input of a search: rows as arrays, and the metric that compares them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Positions = NDArray[np.int32]
"""Numbers of rows or queries, in half the memory of `Integers`."""


@dataclass(frozen=True)
class Points:
    """Unscaled feature values with nothing missing, in C-contiguous arrays. An array may have no columns."""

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
    """How two rows are compared.

    A number or vector component differs by `|a - b| * factor`, and a category by its penalty or 0.
    `hamming` adds the factor itself where values differ. `cosine` compares `(value - center) * factor`
    and one-hot categories times their penalty, both brought to unit length.

    Estimators pickled by release 0.1 refer to this class by its module and name.
    """

    name: str
    p: float  # used only by minkowski
    centers: Floats  # one for each number, then each vector component; used only by cosine
    factors: Floats  # laid out as centers; 0 leaves a column out
    penalties: Floats  # one for each category column
