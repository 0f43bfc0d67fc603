"""One version of a dataset's rows in memory. After a small write, the next version shares most of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.memory.budget import Budget, memory_allowed, most_patched
from pgknn.engine.memory.counts import RowCounts, id_bytes
from pgknn.engine.memory.loading import load_rows
from pgknn.engine.memory.paths import ArrayPath
from pgknn.engine.memory.segment import Segment
from pgknn.engine.memory.written_rows import Written, encode_written
from pgknn.features.arrays import as_labels
from pgknn.features.codebook import Codebook
from pgknn.features.comparison import Comparison
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings
from pgknn.features.space import Space, fill_values
from pgknn.search.index import Progress
from pgknn.search.points import Floats
from pgknn.search.threads import spans
from pgknn.store.predicates import EVERY_ROW, Predicate
from pgknn.store.server import Connection

IDS_AT_ONCE = 1 << 15  # as Python objects


@dataclass(frozen=True)
class CachedRows:
    codebook: Codebook
    counts: RowCounts
    main: Segment
    tail: Segment  # rows written since `main` was built
    fills: Floats  # what stands in `main` for a missing number

    @classmethod
    def load(
        cls,
        connection: Connection,
        info: DatasetInfo,
        counts: RowCounts,
        where: Predicate = EVERY_ROW,
        codebook: Codebook | None = None,
    ) -> "CachedRows":
        codebook = codebook or Codebook()
        rows = load_rows(connection, info, counts, codebook, where)
        pa.default_memory_pool().release_unused()  # what the rows passed through
        return cls._of(info, codebook, counts, rows)

    @classmethod
    def _of(cls, info: DatasetInfo, codebook: Codebook, counts: RowCounts, rows: EncodedRows) -> "CachedRows":
        has_classes = counts.classes is not None
        fills, share = fill_values(info.layout, info.statistics), _budget(info, counts).labelled_share
        main = Segment(_packed(rows, counts, fills), has_classes, share)
        return cls(codebook, counts, main, Segment(rows.empty_like(0), has_classes), fills)

    def fits(self, info: DatasetInfo) -> bool:
        """Whether they stay within the limit under `info`. Other fills would take a copy of the numbers."""
        budget, counts = _budget(info, self.counts), self.counts
        if 0 < counts.labelled < counts.rows and self.main.copied_share > budget.labelled_share:
            return False
        if budget.is_ample:
            return True
        fills = fill_values(info.layout, info.statistics)
        return np.array_equal(fills, self.fills) or not self.main.rows.fills_differ(fills)

    @property
    def segments(self) -> list[Segment]:
        return [self.main, self.tail] if len(self.tail) else [self.main]

    def path(
        self,
        segments: list[Segment],
        space: Space,
        settings: Settings,
        comparison: Comparison,
        progress: Progress,
    ) -> ArrayPath:
        """A search path over `segments`: all of these rows, or those that `only` gave."""
        rows, classes = sum(map(len, segments)), self.counts.classes
        return ArrayPath(segments, rows, self.codebook, classes, space, settings, comparison, progress)

    def all(self) -> EncodedRows:
        """The live rows as one set."""
        return (self.main.live().joined(self.tail.rows) if len(self.tail) else self.main.live()).unpacked()

    def patched(self, info: DatasetInfo, ids: NDArray[Any], written: Written) -> "CachedRows | None":
        """The cached rows once the rows with `ids` are as in `written`, or gone if they are not in it.

        None when a class came or went, because every class number would change, and when the tail is
        due to be folded in but there is no room for a copy.
        """
        if (added := encode_written(info, written, self.codebook, self.counts.classes)) is None:
            return None
        in_main, in_tail = self.main.find(ids), self.tail.find(ids)
        removed = np.concatenate([self.main.rows.targets[in_main], self.tail.rows.targets[in_tail]])
        freed = id_bytes([*self.main.rows.ids_at(in_main), *self.tail.rows.ids_at(in_tail)])
        counts = self.counts.after(removed, added.targets, id_bytes(added.ids) - freed)
        if counts.classes is not None and not counts.by_class.all():
            return None
        main = self.main.without(in_main)
        tail = Segment(self.tail.without(in_tail).live().joined(added), main.has_classes, is_tail=True)
        patched = replace(self, counts=counts, main=main, tail=tail)
        if len(main.hidden) + len(tail) <= most_patched(len(main)):
            return patched
        if not _budget(info, counts).is_ample:
            return None
        return self._of(info, self.codebook, counts, patched.all())

    def only(self, ids: pa.ChunkedArray, *, copy: bool) -> list[Segment]:
        """The rows with these ids: a copy, which is quicker to search, or else with the rest hidden."""
        in_main, in_tail = (np.zeros(len(each.rows), np.bool_) for each in (self.main, self.tail))
        for span in spans(len(ids), IDS_AT_ONCE):
            some = as_labels(ids[span])
            in_main[self.main.find(some)] = in_tail[self.tail.find(some)] = True
        tail, has_classes = self.tail.rows[in_tail], self.main.has_classes
        if not copy:
            main = replace(self.main, hidden=np.flatnonzero(~in_main))
            return [main, Segment(tail, has_classes)] if len(tail) else [main]
        rows = self.main.rows[in_main]
        if len(tail):
            rows = _packed(rows.joined(tail), self.counts, self.fills)
        return [Segment(rows, has_classes, self.main.copied_share)]


def _packed(rows: EncodedRows, counts: RowCounts, fills: Floats) -> EncodedRows:
    return rows.packed(None if counts.classes is None else len(counts.by_class), fills)


def _budget(info: DatasetInfo, counts: RowCounts) -> Budget:
    return Budget.of(info, counts, memory_allowed(info.settings))
