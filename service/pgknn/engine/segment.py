"""A fixed set of rows in memory, with the search structures built on it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.model.rows import Rows
from pgknn.model.space import Space
from pgknn.search.index import Index
from pgknn.search.points import Integers


@dataclass(frozen=True)
class Searchable:
    """An index, and the rows that its results point to."""

    space: Space
    algorithm: str
    rows: Rows
    index: Index


@dataclass(frozen=True)
class Segment:
    rows: Rows
    has_classes: bool
    gone: Integers = field(default_factory=lambda: np.empty(0, np.int64))  # rows since deleted or changed
    # Keyed by whether only rows with a target count. One space is kept at a time, to bound memory.
    _built: dict[bool, Searchable] = field(default_factory=dict, repr=False)  # shared with later versions
    _current: dict[bool, Searchable] = field(default_factory=dict, repr=False)  # less the rows gone

    def __len__(self) -> int:
        return len(self.rows) - len(self.gone)

    def find(self, ids: NDArray[Any]) -> Integers:
        """The ascending positions of those `ids`, all distinct, that are here and live."""
        found = np.sort(self.rows.find(ids))
        return found[(found >= 0) & ~np.isin(found, self.gone)]

    def without(self, positions: Integers) -> "Segment":
        return (
            replace(self, gone=np.concatenate([self.gone, positions]), _current={})
            if len(positions)
            else self
        )

    def live(self) -> Rows:
        return self.rows[np.delete(np.arange(len(self.rows)), self.gone)] if len(self.gone) else self.rows

    def searchable(self, space: Space, algorithm: str, *, voting: bool) -> Searchable:
        current = self._current.get(voting)
        if current is None or current.algorithm != algorithm or current.space != space:
            current = self._whole(space, algorithm, voting)
            if len(self.gone):
                gone = current.rows.find(self.rows.ids_at(self.gone))
                current = replace(current, index=current.index.without(gone[gone >= 0]))
            self._current[voting] = current
        return current

    def _whole(self, space: Space, algorithm: str, voting: bool) -> Searchable:
        built = self._built.get(voting)
        if built is not None and built.algorithm == algorithm and built.space == space:
            return built
        rows = self.rows.labelled() if voting else self.rows
        all_labelled = not np.isnan(rows.targets).any()
        targets = rows.targets if all_labelled else None
        index = Index(
            rows.filled(space),
            space.metric,
            targets=targets,
            classes=self.has_classes,
            algorithm=algorithm,
        )
        self._built[voting] = Searchable(space, algorithm, rows, index)
        if all_labelled and rows is self.rows:  # one index serves both listing and voting
            self._built[not voting] = self._built[voting]
        return self._built[voting]
