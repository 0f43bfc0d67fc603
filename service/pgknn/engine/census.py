"""How many rows a dataset has, and how many of each class."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pgknn.engine.codebook import classes_in
from pgknn.search.points import Floats, Integers
from pgknn.store import rows, sizes
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection


@dataclass(frozen=True)
class Census:
    rows: int
    classes: pa.Array | None  # in label order; None unless the task is classification
    counts: Integers  # rows of each class; for regression, the one count of rows with a target
    id_bytes: int  # the size of all ids in UTF-8, if they are text

    @cached_property
    def labelled(self) -> int:
        return int(self.counts.sum())

    def after(self, removed: Floats, added: Floats, id_growth: int) -> "Census":
        """The census once rows with these targets have gone and come."""
        counts = self.counts + self._count(added) - self._count(removed)
        return Census(self.rows + len(added) - len(removed), self.classes, counts, self.id_bytes + id_growth)

    def _count(self, targets: Floats) -> Integers:
        present = targets[~np.isnan(targets)]
        if self.classes is None:
            return np.array([len(present)])
        return np.bincount(present.astype(np.int64), minlength=len(self.classes))


def take_census(connection: Connection, entry: Entry) -> Census:
    schema = entry.schema
    size = sizes.text_bytes(connection, entry, schema.id) if schema.by_name[schema.id].type == "text" else 0
    if schema.task != "classification" or schema.target is None:
        total, labelled = rows.count_labelled(connection, entry)
        return Census(total, None, np.array([labelled]), size)
    return Census(*count_classes(connection, entry, schema.target), size)


def count_classes(
    connection: Connection, entry: Entry, target: str, where: sql.Composable = rows.EVERY_ROW
) -> tuple[int, pa.Array, Integers]:
    """The number of rows that match, their classes in label order, and how many of them each class has."""
    labels, counts = rows.count_by(connection, entry, entry.schema.by_name[target], where)
    classes = classes_in(labels)
    places = pc.index_in(classes, value_set=labels).to_numpy()
    return sum(counts), classes, np.array(counts, np.int64)[places]


def id_bytes(ids: Iterable[object]) -> int:
    """As `Census.id_bytes` counts them."""
    return sum(len(each.encode()) for each in ids if isinstance(each, str))
