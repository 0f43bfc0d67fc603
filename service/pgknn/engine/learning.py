"""`feature_weights="learned"` turned into the numbers that are stored and searched with."""

from pgknn.engine.loading import encode_rows
from pgknn.errors import InputError
from pgknn.features.arrays import classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings
from pgknn.store import samples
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
    training = encode_rows(info, table, Codebook(), classes).by_id()
    return learn_weights(info.layout, training, classes is not None, settings)
