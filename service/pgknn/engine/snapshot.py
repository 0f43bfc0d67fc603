"""A dataset's rows in memory at one moment. A small write makes a new one that shares most of the old."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.budget import Budget, most_patched
from pgknn.engine.census import Census, id_bytes
from pgknn.engine.codebook import Codebook, as_labels
from pgknn.engine.loading import load_rows, to_rows
from pgknn.engine.segment import Segment
from pgknn.features.encoded import EncodedRows
from pgknn.features.space import fill_values
from pgknn.search.points import Floats
from pgknn.search.threads import spans
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection

IDS_AT_ONCE = 1 << 15  # as Python objects


@dataclass(frozen=True)
class Snapshot:
    codebook: Codebook
    census: Census
    main: Segment
    tail: Segment  # rows written since `main` was built
    fills: Floats  # what stands in `main` for a missing number

    @classmethod
    def load(cls, connection: Connection, entry: Entry, census: Census) -> "Snapshot":
        codebook = Codebook()
        rows = load_rows(connection, entry, census, codebook)
        pa.default_memory_pool().release_unused()  # what the rows passed through
        return cls._of(entry, codebook, census, rows)

    @classmethod
    def _of(cls, entry: Entry, codebook: Codebook, census: Census, rows: EncodedRows) -> "Snapshot":
        has_classes = census.classes is not None
        fills, share = fill_values(entry.layout, entry.statistics), _budget(entry, census).labelled_share
        main = Segment(_packed(rows, census, fills), has_classes, share)
        return cls(codebook, census, main, Segment(rows.blank(0), has_classes), fills)

    def suits(self, entry: Entry) -> bool:
        """Whether it stays within the limit under `entry`. Other fills would take a copy of the numbers."""
        budget, census = _budget(entry, self.census), self.census
        if 0 < census.labelled < census.rows and self.main.copied_share > budget.labelled_share:
            return False
        if budget.is_ample:
            return True
        fills = fill_values(entry.layout, entry.statistics)
        return np.array_equal(fills, self.fills) or not self.main.rows.fills_differ(fills)

    @property
    def segments(self) -> list[Segment]:
        return [self.main, self.tail] if len(self.tail) else [self.main]

    def rows(self) -> EncodedRows:
        return (self.main.live().joined(self.tail.rows) if len(self.tail) else self.main.live()).unpacked()

    def patched(self, entry: Entry, ids: NDArray[Any], written: pa.Table) -> "Snapshot | None":
        """The snapshot once the rows with `ids` are as in `written`, or gone if they are not in it.

        None when a class came or went, because every class number would change, and when the tail is
        due to be folded in but there is no room for a copy.
        """
        added = to_rows(entry, written, self.codebook, self.census.classes)
        target = entry.schema.target
        if target and np.isnan(added.targets).sum() > written[target].null_count:
            return None
        in_main, in_tail = self.main.find(ids), self.tail.find(ids)
        removed = np.concatenate([self.main.rows.targets[in_main], self.tail.rows.targets[in_tail]])
        freed = id_bytes([*self.main.rows.ids_at(in_main), *self.tail.rows.ids_at(in_tail)])
        census = self.census.after(removed, added.targets, id_bytes(added.ids) - freed)
        if census.classes is not None and not census.counts.all():
            return None
        main = self.main.without(in_main)
        tail = Segment(self.tail.without(in_tail).live().joined(added), main.has_classes)
        patched = replace(self, census=census, main=main, tail=tail)
        if len(main.gone) + len(tail) <= most_patched(len(main)):
            return patched
        if not _budget(entry, census).is_ample:
            return None
        return self._of(entry, self.codebook, census, patched.rows())

    def only(self, ids: pa.ChunkedArray, *, copy: bool) -> list[Segment]:
        """The rows with these ids: a copy, which is quicker to search, or else with the rest hidden."""
        in_main, in_tail = (np.zeros(len(each.rows), np.bool_) for each in (self.main, self.tail))
        for span in spans(len(ids), IDS_AT_ONCE):
            some = as_labels(ids[span])
            in_main[self.main.find(some)] = in_tail[self.tail.find(some)] = True
        tail, has_classes = self.tail.rows[in_tail], self.main.has_classes
        if not copy:
            main = replace(self.main, gone=np.flatnonzero(~in_main))
            return [main, Segment(tail, has_classes)] if len(tail) else [main]
        rows = self.main.rows[in_main]
        if len(tail):
            rows = _packed(rows.joined(tail), self.census, self.fills)
        return [Segment(rows, has_classes, self.main.copied_share)]


def _packed(rows: EncodedRows, census: Census, fills: Floats) -> EncodedRows:
    return rows.packed(None if census.classes is None else len(census.counts), fills)


def _budget(entry: Entry, census: Census) -> Budget:
    return Budget.of(entry, census, entry.settings.memory_limit)
