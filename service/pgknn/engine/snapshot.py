"""A dataset's rows in memory at one moment. A small write makes a new one that shares most of the old."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.census import Census
from pgknn.engine.codebook import Codebook
from pgknn.engine.loading import load_rows, to_rows
from pgknn.engine.segment import Segment
from pgknn.model.rows import Rows
from pgknn.model.space import fill_values
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection

MOST_PATCHED = 20_000


@dataclass(frozen=True)
class Snapshot:
    codebook: Codebook
    census: Census
    main: Segment
    tail: Segment  # rows written since `main` was built

    @classmethod
    def load(cls, connection: Connection, entry: Entry, census: Census) -> "Snapshot":
        codebook = Codebook()
        return cls._of(entry, codebook, census, load_rows(connection, entry, census, codebook))

    @classmethod
    def _of(cls, entry: Entry, codebook: Codebook, census: Census, rows: Rows) -> "Snapshot":
        has_classes = census.classes is not None
        main = rows.packed(
            len(census.counts) if has_classes else None, fill_values(entry.layout, entry.statistics)
        )
        return cls(codebook, census, Segment(main, has_classes), Segment(rows.blank(0), has_classes))

    @property
    def segments(self) -> list[Segment]:
        return [self.main, self.tail] if len(self.tail) else [self.main]

    def rows(self) -> Rows:
        return (self.main.live().joined(self.tail.rows) if len(self.tail) else self.main.live()).unpacked()

    def patched(self, entry: Entry, ids: NDArray[Any], written: pa.Table) -> "Snapshot | None":
        """The snapshot once the rows with `ids` are as in `written`, or gone if they are not in it.

        None when a class came or went, because every class number would change.
        """
        added = to_rows(entry, written, self.codebook, self.census.classes)
        target = entry.schema.target
        if target and np.isnan(added.targets).sum() > written[target].null_count:
            return None
        in_main, in_tail = self.main.find(ids), self.tail.find(ids)
        removed = np.concatenate([self.main.rows.targets[in_main], self.tail.rows.targets[in_tail]])
        census = self.census.after(removed, added.targets)
        if census.classes is not None and not census.counts.all():
            return None
        main = self.main.without(in_main)
        tail = Segment(self.tail.without(in_tail).live().joined(added), main.has_classes)
        patched = Snapshot(self.codebook, census, main, tail)
        if len(main.gone) + len(tail) > min(MOST_PATCHED, len(main) // 16):
            return self._of(entry, self.codebook, census, patched.rows())
        return patched

    def only(self, ids: NDArray[Any]) -> Segment:
        """A copy of the rows with these ids."""
        main, tail = (segment.rows[segment.find(ids)] for segment in (self.main, self.tail))
        return Segment(main.joined(tail) if len(tail) else main, self.main.has_classes)
