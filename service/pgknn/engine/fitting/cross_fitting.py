"""Which cross-fits a dataset's learned metric gets, and the rows that each is learned without."""

import numpy as np
from numpy.typing import NDArray

from pgknn.features.arrays import as_labels, as_numbers
from pgknn.features.cross_fits import Unseen, hash_folds
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.time_order import TimeOrder
from pgknn.store import cross_fits, rows, times
from pgknn.store.predicates import Predicate, both, has_target
from pgknn.store.server import Connection
from pgknn.tuning import splits


def plan_cross_fits(
    connection: Connection, info: DatasetInfo, training: EncodedRows, among: Predicate
) -> list[tuple[Unseen, NDArray[np.bool_]]]:
    """Each cross-fit, with a mask of the `training` rows that it leaves out. All those are `among`.

    In time order one more sees no row as late as those that are judged, or its curves would know their trend.
    """
    planned = hash_folds(len(training))
    if order := times.time_order(connection, info):
        starts = latest_starts(connection, info, order, has_target(info))
        planned += [{"columns": list(order.columns), "from": start} for start in starts[:1]]

    def mask(unseen: Unseen) -> NDArray[np.bool_]:
        where = has_target(info, both(among, cross_fits.unseen_rows(connection, info, unseen)))
        marked = np.zeros(len(training) + 1, np.bool_)  # the last is for the rows that are not found
        for ids in rows.ids(connection, info, where, among=len(training)).chunks:
            marked[training.find(as_labels(ids))] = True
        return marked[:-1]

    return [(unseen, mask(unseen)) for unseen in planned]


def latest_starts(
    connection: Connection, info: DatasetInfo, order: TimeOrder, among: Predicate
) -> list[float]:
    """The first time of each span that is judged from earlier rows. Empty if all rows have one time."""
    moments = np.require(as_numbers(times.read(connection, info, order, among).column(0)), requirements="W")
    return splits.latest_starts(moments, is_partitioned=info.schema.partition_by is not None)
