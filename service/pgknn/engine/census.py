"""How many rows a dataset has, and how many of each class."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.codebook import classes_in
from pgknn.search.points import Floats, Integers
from pgknn.store import rows
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection

MEMORY_PER_BYTE = 2  # the rows, and a search structure of about their size
BOOKKEEPING_BYTES = 32  # a row's id, target and place in that structure


@dataclass(frozen=True)
class Census:
    rows: int
    classes: pa.Array | None  # in label order; None unless the task is classification
    counts: Integers  # rows of each class; for regression, the one count of rows with a target

    @cached_property
    def labelled(self) -> int:
        return int(self.counts.sum())

    def after(self, removed: Floats, added: Floats) -> "Census":
        """The census once rows with these targets have gone and come."""
        counts = self.counts + self._count(added) - self._count(removed)
        return replace(self, rows=self.rows + len(added) - len(removed), counts=counts)

    def _count(self, targets: Floats) -> Integers:
        present = targets[~np.isnan(targets)]
        if self.classes is None:
            return np.array([len(present)])
        return np.bincount(present.astype(np.int64), minlength=len(self.classes))


def take_census(connection: Connection, entry: Entry) -> Census:
    schema = entry.schema
    if schema.task != "classification" or schema.target is None:
        total, labelled = rows.count_labelled(connection, entry)
        return Census(total, None, np.array([labelled]))
    labels, counts = rows.count_by(connection, entry, schema.by_name[schema.target])
    classes = classes_in(labels)
    return Census(
        sum(counts), classes, np.array(counts, np.int64)[pc.index_in(classes, value_set=labels).to_numpy()]
    )


def memory_needed(entry: Entry, rows: int) -> int:
    """The bytes that a client would keep. Every client reckons the same, so all choose the same path."""
    return rows * (MEMORY_PER_BYTE * entry.layout.row_bytes + BOOKKEEPING_BYTES)
