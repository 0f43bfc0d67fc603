"""How many rows a dataset has, and how many of each class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.caching import cached_property
from pgknn.features.arrays import as_labels, classes_in
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings
from pgknn.predict.voting import weigh_classes
from pgknn.search.points import Floats, Integers
from pgknn.store import rows
from pgknn.store.predicates import EVERY_ROW, Predicate
from pgknn.store.server import Connection


@dataclass(frozen=True)
class RowCounts:
    rows: int
    classes: pa.Array | None  # sorted; None unless the task is classification
    by_class: Integers  # rows of each class; for regression, the one count of rows with a target
    id_bytes: int  # the size of all ids in UTF-8, if they are text

    @cached_property
    def labelled(self) -> int:
        """The rows that have a target."""
        return int(self.by_class.sum())

    def usable(self, *, voting: bool) -> int:
        """The rows that may be neighbours."""
        return self.labelled if voting else self.rows

    def class_weights(self, settings: Settings) -> Floats:
        """A weight for each of `classes`. The latest are kept."""
        given, weights = self._weighed[0]
        if weights is None or given != settings.class_weight:
            assert self.classes is not None
            weights = weigh_classes(settings, as_labels(self.classes), self.by_class)
            self._weighed[0] = settings.class_weight, weights
        return weights

    @cached_property
    def _weighed(self) -> list[tuple[object, Floats | None]]:
        return [(None, None)]

    def after(self, removed: Floats, added: Floats, id_growth: int) -> "RowCounts":
        """The counts once rows with these targets have gone and come."""
        by_class = self.by_class + self._count(added) - self._count(removed)
        rows = self.rows + len(added) - len(removed)
        return RowCounts(rows, self.classes, by_class, self.id_bytes + id_growth)

    def _count(self, targets: Floats) -> Integers:
        present = targets[~np.isnan(targets)]
        if self.classes is None:
            return np.array([len(present)])
        return np.bincount(present.astype(np.int64), minlength=len(self.classes))


def count_rows(connection: Connection, info: DatasetInfo, where: Predicate = EVERY_ROW) -> RowCounts:
    schema = info.schema
    size = rows.text_bytes(connection, info, schema.id, where) if schema.id_column.type == "text" else 0
    if schema.task != "classification" or schema.target is None:
        total, labelled = rows.count_labelled(connection, info, where)
        return RowCounts(total, None, np.array([labelled]), size)
    return RowCounts(*count_classes(connection, info, schema.target, where), size)


def count_classes(
    connection: Connection, info: DatasetInfo, target: str, where: Predicate = EVERY_ROW
) -> tuple[int, pa.Array, Integers]:
    """The number of rows that match, their sorted classes, and how many of them each class has."""
    labels, counts = rows.count_by(connection, info, info.schema.by_name[target], where)
    classes = classes_in(labels)
    places = pc.index_in(classes, value_set=labels).to_numpy()
    return sum(counts), classes, np.array(counts, np.int64)[places]


def class_places(counts: RowCounts, labels: pa.Array | pa.ChunkedArray) -> list[int]:
    """The place of each of `labels` among all of the dataset's classes."""
    return list(pc.index_in(labels, value_set=counts.classes).to_pylist())


def id_bytes(ids: Iterable[object]) -> int:
    """As `RowCounts.id_bytes` counts them."""
    return sum(len(each.encode()) for each in ids if isinstance(each, str))
