"""`feature_weights="learned"` turned into the numbers that are stored and searched with."""

import numpy as np
import pyarrow.compute as pc

from pgknn.engine.loading import encode_rows, partition_numbers
from pgknn.errors import InputError
from pgknn.features.arrays import as_labels, as_numbers, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings
from pgknn.store import samples, times
from pgknn.store.predicates import has_target
from pgknn.store.server import Connection


def learn_feature_weights(
    connection: Connection, info: DatasetInfo, settings: Settings
) -> dict[str, float | list[float]]:
    """A weight for each feature, learned from a sample of the rows that have a target."""
    from pgknn.features.learning import MAX_ROWS, learn_weights

    schema = info.schema
    if schema.target is None:
        raise InputError(f"Feature weights are learned from a target, and dataset {schema.name!r} has none.")
    table = samples.sample_rows(connection, info, info.searched_columns, has_target(info), MAX_ROWS)
    classes = classes_in(table[schema.target]) if schema.task == "classification" else None
    table = table.take(pc.sort_indices(table[schema.id]))
    training = encode_rows(info, table, Codebook(), classes)
    partitions = partition_numbers(table[schema.partition_by]) if schema.partition_by else None
    moments = None
    if order := times.time_order(connection, info):
        timed = times.read(connection, info, order, has_target(info), [schema.id_column])
        places, moments = training.find(as_labels(timed.column(0))), np.empty(len(training))
        moments[places[places >= 0]] = as_numbers(timed.column(1))[places >= 0]
    return learn_weights(
        info.layout, training, classes is not None, settings, times=moments, partitions=partitions
    )
