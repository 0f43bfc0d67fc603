"""A fixed set of rows in memory, with the search structures built on it."""

from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from pgknn.engine.memory.budget import SMALL_SHARE
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.space import Space
from pgknn.search.index import Index, Progress
from pgknn.search.partitions import Asked, nearest_in, voters_in
from pgknn.search.points import Integers, Points
from pgknn.search.results import Ranking, Voters

KEPT_PARTIAL_SPACES = 2  # beside that of all features, where memory is ample
COMMON_QUERIES = 16  # so many that leave out the same features are worth an index
COUNTED_PATTERNS = 256


@dataclass(frozen=True)
class IndexedRows:
    """An index, and the rows that its results point to."""

    rows: EncodedRows
    index: Index
    targets: NDArray[Any]  # as they are indexed: see `Placed.residuals`
    is_tail: bool = False  # the next write replaces it, so a scan is quicker than building anything

    def nearest(
        self, points: Points, k: int, leave_out: Integers | None, mergeable: bool, progress: Progress
    ) -> Ranking:
        if self.is_tail:
            return nearest_in(self._asked(points), points, k, leave_out, progress, mergeable=mergeable)
        return self.index.nearest(points, k, leave_out=leave_out, mergeable=mergeable, progress=progress)

    def voters(
        self, points: Points, k: int, leave_out: Integers | None, mergeable: bool, progress: Progress
    ) -> Voters:
        if self.is_tail:
            return voters_in(self._asked(points), points, k, leave_out, progress, mergeable=mergeable)
        return self.index.voters(points, k, leave_out=leave_out, mergeable=mergeable, progress=progress)

    def _asked(self, points: Points) -> list[Asked]:
        return [Asked(self.index, np.arange(len(points)))]


@dataclass
class _Structures:
    """All that is built on some rows, for one space. Keys say whether only rows with a target count."""

    space: Space
    algorithm: str
    whole: dict[bool, IndexedRows] = field(default_factory=dict)  # with no row hidden
    by_segment: WeakKeyDictionary["Segment", dict[bool, IndexedRows]] = field(
        default_factory=WeakKeyDictionary
    )


@dataclass(frozen=True, eq=False)
class Segment:
    """Rows that never change. A write hides some of them, and puts their new values in another segment."""

    rows: EncodedRows
    has_classes: bool
    copied_share: float = SMALL_SHARE  # rows with a target get a copy of their own if they are this few
    is_tail: bool = False  # it holds the rows written since another was built
    # The positions of rows that were deleted, changed or filtered out.
    hidden: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    # Shared with all that `without` derives, so that they keep one space between them.
    _latest: list[_Structures] = field(default_factory=list, repr=False)
    _partial: list[_Structures] = field(default_factory=list, repr=False)  # of spaces of some features
    _asked: dict[bytes, int] = field(default_factory=dict, repr=False)  # queries so far, by their pattern

    def __len__(self) -> int:
        return len(self.rows) - len(self.hidden)

    def find(self, ids: NDArray[Any]) -> Integers:
        """The ascending positions of those `ids`, all distinct, that are here and live."""
        found = self.rows.find(ids)
        found = np.sort(found[found >= 0])
        return found[~np.isin(found, self.hidden)] if len(found) and len(self.hidden) else found

    def without(self, positions: Integers) -> "Segment":
        return replace(self, hidden=np.concatenate([self.hidden, positions])) if len(positions) else self

    def live(self) -> EncodedRows:
        return self.rows[np.delete(np.arange(len(self.rows)), self.hidden)] if len(self.hidden) else self.rows

    def indexed(self, space: Space, codebook: Codebook, algorithm: str, *, voting: bool) -> IndexedRows:
        """The search index of the live rows; with `voting`, of those that have a target. Built once."""
        kept, room = (self._latest, 1) if space.features is None else (self._partial, self._partial_room)
        built = next((each for each in kept[:] if each.algorithm == algorithm and each.space == space), None)
        built = built or _Structures(space, algorithm)
        if not kept or kept[0] is not built:
            kept[:] = [built, *(each for each in kept if each is not built)][:room]
        if voting not in built.whole:
            built.whole |= self._build(space, codebook, algorithm, voting)
        whole = built.whole[voting]
        if not len(self.hidden):
            return whole
        by_segment = built.by_segment.setdefault(self, {})
        if voting not in by_segment:
            hidden = (
                self.hidden if whole.rows is self.rows else whole.rows.find(self.rows.ids_at(self.hidden))
            )
            by_segment[voting] = replace(whole, index=whole.index.without(hidden[hidden >= 0]))
        return by_segment[voting]

    def is_common(self, pattern: bytes, queries: int) -> bool:
        """Whether so many more queries that leave out the same features should have an index."""
        if self._partial_room:
            if len(self._asked) >= COUNTED_PATTERNS:
                self._asked.clear()
            queries = self._asked[pattern] = self._asked.get(pattern, 0) + queries
        return queries >= COMMON_QUERIES

    @property
    def _partial_room(self) -> int:
        return KEPT_PARTIAL_SPACES if self.copied_share > 1 / 2 else 0

    def _build(
        self, space: Space, codebook: Codebook, algorithm: str, voting: bool
    ) -> dict[bool, IndexedRows]:
        """One index serves both listing and voting, unless there is room to spare a vote the other rows."""

        def indexed(rows: EncodedRows, targets: NDArray[Any] | None) -> IndexedRows:
            placed, classes = rows.placed(space, codebook), self.has_classes
            targets = None if targets is None else placed.residuals(targets)
            index = Index(placed.points, space.metric, targets=targets, classes=classes, algorithm=algorithm)
            return IndexedRows(rows, index, rows.targets if targets is None else targets, self.is_tail)

        targets = self.rows.targets
        unlabelled = np.flatnonzero(np.isnan(targets))
        if not len(unlabelled):
            return dict.fromkeys((False, True), indexed(self.rows, targets))
        if len(targets) - len(unlabelled) <= self.copied_share * len(targets):
            rows = self.rows.labelled() if voting else self.rows
            return {voting: indexed(rows, rows.targets if voting else None)}
        every = indexed(self.rows, np.nan_to_num(targets))
        return {False: every, True: replace(every, index=every.index.without(unlabelled))}
