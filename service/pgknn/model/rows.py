"""Stored rows as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats, Integers, Points


@dataclass(frozen=True)
class Rows:
    """Rows in id order, so that "the lowest id" and "the first row" agree."""

    ids: NDArray[Any]  # int64, or str objects
    points: Points  # a missing number is NaN
    targets: Floats  # class numbers or values; NaN where there is none

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Rows":
        return Rows(self.ids[rows], self.points[rows], self.targets[rows])

    def labelled(self) -> "Rows":
        missing = np.isnan(self.targets)
        return self[~missing] if missing.any() else self

    def find(self, ids: NDArray[Any]) -> Integers:
        """The position of each id, or -1."""
        if not len(self):
            return np.full(len(ids), -1)
        places = np.minimum(np.searchsorted(self.ids, ids), len(self) - 1)
        return np.where(self.ids[places] == ids, places, -1)

    def by_id(self) -> "Rows":
        in_order = (self.ids[:-1] < self.ids[1:]).all()
        return self if in_order else self[np.argsort(self.ids, kind="stable")]

    def joined(self, other: "Rows") -> "Rows":
        ids, targets, *blocks = map(np.concatenate, zip(self.arrays(), other.arrays(), strict=True))
        return Rows(ids, Points(*blocks), targets).by_id()

    def blank(self, rows: int) -> "Rows":
        """Room for `rows` rows of this shape."""
        ids, targets, *blocks = (np.empty((rows, *array.shape[1:]), array.dtype) for array in self.arrays())
        return Rows(ids, Points(*blocks), targets)

    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self.ids, self.targets, self.points.numbers, self.points.vectors, self.points.codes
