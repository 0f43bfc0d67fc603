"""Stored rows as arrays of ids, points and targets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.features.codebook import Codebook
from pgknn.features.space import Placed, Space
from pgknn.search.points import Floats, Integers, Points

SORTED_IN_PARTS = 4


@dataclass(frozen=True)
class EncodedRows:
    """Rows in id order, so that "the lowest id" and "the first row" agree."""

    _ids: NDArray[Any] | range
    _points: Points
    targets: NDArray[Any]  # class numbers or values, NaN where there is none; float64 unless `packed`
    _missing: NDArray[np.bool_] | None = None  # the missing numbers, if `packed` has filled them

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "EncodedRows":
        if isinstance(rows, slice):
            missing = None if self._missing is None else self._missing[rows]
            return EncodedRows(self._ids[rows], self._points[rows], self.targets[rows], missing)
        positions = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        points = Points(*(block.take(positions, axis=0) for block in vars(self._points).values()))
        missing = None if self._missing is None else self._missing.take(positions, axis=0)
        return EncodedRows(self.ids_at(positions), points, self.targets.take(positions), missing)

    @property
    def points(self) -> Points:
        """A missing number is NaN."""
        if self._missing is None:
            return self._points
        return replace(self._points, numbers=np.where(self._missing, np.nan, self._points.numbers))

    def filled(self, space: Space) -> Points:
        """The points with nothing missing. They are no copy if they were packed with the same fills."""
        if self._missing is None:
            return space.fill(self._points)
        if not self.fills_differ(space.fills):
            return self._points
        return replace(self._points, numbers=np.where(self._missing, space.fills, self._points.numbers))

    def placed(self, space: Space, codebook: Codebook) -> Placed:
        """As `Space.place`, with no needless copy."""
        return (
            space.place(self.points, codebook)
            if space.learned
            else Placed(space.narrowed(self.filled(space)))
        )

    def fills_differ(self, fills: Floats) -> bool:
        """Whether `packed` has filled some missing value with another number."""
        if self._missing is None or not len(self):
            return False
        first = self._missing.argmax(axis=0), np.arange(len(fills))  # a column has one fill value
        return bool((self._points.numbers[first] != fills)[self._missing[first]].any())

    @property
    def ids(self) -> NDArray[Any]:
        """As int64 or str objects, however they are kept."""
        return (
            np.arange(self._ids.start, self._ids.stop)
            if isinstance(self._ids, range)
            else _widened(self._ids)
        )

    def ids_at(self, positions: Integers) -> NDArray[Any]:
        if isinstance(self._ids, range):
            return positions + self._ids.start if self._ids.start else positions
        return _widened(self._ids.take(positions))

    def labelled(self) -> "EncodedRows":
        """The rows that have a target."""
        missing = np.isnan(self.targets)
        return self[~missing] if missing.any() else self

    def count_codes(
        self, positions: Integers | None = None, *, voting: bool, classes: bool
    ) -> list[Integers]:
        """For each category feature, and with `classes` the target, how many rows have each code; then a 0.

        With `voting` only rows that have a target count. The counts of all the rows are kept.
        """
        if positions is None and (voting, classes) in self._code_counts:
            return self._code_counts[voting, classes]
        rows = slice(None) if positions is None else positions
        targets = self.targets[rows]
        counted = ~np.isnan(targets) if voting else slice(None)
        columns = [*self._points.codes[rows].T, *([targets] if classes else [])]
        counts = [np.append(np.bincount(each[counted].astype(np.int64)), 0) for each in columns]
        if positions is None:
            self._code_counts[voting, classes] = counts
        return counts

    @cached_property
    def _code_counts(self) -> dict[tuple[bool, bool], list[Integers]]:
        return {}

    def find(self, ids: NDArray[Any]) -> Integers:
        """The position of each id, or -1."""
        if not len(self):
            return np.full(len(ids), -1)
        if isinstance(self._ids, range):
            places = ids - self._ids.start
        else:  # in the type of those kept, or numpy would convert them all
            places = np.searchsorted(self._ids, ids.astype(self._ids.dtype))
        places = places.clip(0, len(self) - 1)
        return np.where(self.ids_at(places) == ids, places, -1)

    def packed(self, classes: int | None, fills: Floats) -> "EncodedRows":
        """In less memory and ready to search: narrow ids and classes, and missing numbers filled in place."""
        ids, points, targets = self._ids, self.points, self.targets
        if len(self) and isinstance(ids, np.ndarray) and not ids.dtype.hasobject:
            first, last = int(ids[0]), int(ids[-1])
            if max(-first, last) < 2**31:
                ids = range(first, last + 1) if last - first < len(self) else ids.astype(np.int32)
        if classes is not None and not np.isnan(targets).any():
            targets = targets.astype(np.min_scalar_type(classes))
        missing = np.isnan(points.numbers)
        np.copyto(points.numbers, fills, where=missing)
        return EncodedRows(ids, points, targets, missing if missing.any() else None)

    def unpacked(self) -> "EncodedRows":
        return EncodedRows(self.ids, self.points, self.targets.astype(np.float64, copy=False))

    def by_id(self) -> "EncodedRows":
        """Sorted by id. That is done in place, so that no array is held twice."""
        ids = self.ids
        if (ids[:-1] < ids[1:]).all():
            return self
        # Arrow orders text by code point too, and far faster than numpy orders objects.
        order = pc.sort_indices(pa.array(ids)).to_numpy() if ids.dtype.hasobject else ids.argsort()
        ids, targets, *blocks = (np.require(array, requirements="W") for array in self.arrays())
        for block in (ids[:, None], targets[:, None], *blocks):
            for part in np.array_split(block, SORTED_IN_PARTS, axis=1):
                part[:] = part[order]
        return EncodedRows(ids, Points(*blocks), targets)

    def joined(self, other: "EncodedRows") -> "EncodedRows":
        ids, targets, *blocks = map(np.concatenate, zip(self.arrays(), other.arrays(), strict=True))
        return EncodedRows(ids, Points(*blocks), targets).by_id()

    def empty_like(self, rows: int) -> "EncodedRows":
        """Uninitialised arrays for `rows` rows of this shape."""
        ids, targets, *blocks = (
            np.empty((rows, *array.shape[1:]), array.dtype) for array in self[:0].arrays()
        )
        return EncodedRows(ids, Points(*blocks), targets)

    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self.ids, self.targets, *vars(self.points).values()


def _widened(ids: NDArray[Any]) -> NDArray[Any]:
    return ids.astype(np.int64) if ids.dtype == np.int32 else ids
