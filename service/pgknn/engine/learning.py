"""`feature_weights="learned"` turned into the numbers that are stored and searched with."""

from dataclasses import replace

from pgknn.engine.codebook import Codebook, classes_in
from pgknn.engine.loading import searched_columns, to_rows
from pgknn.errors import InputError
from pgknn.features.settings import Settings
from pgknn.store import rows, samples
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection


def with_learned_weights(connection: Connection, entry: Entry, settings: Settings) -> Settings:
    from pgknn.features.learning import MOST_ROWS, learn_weights

    schema = entry.schema
    if schema.target is None:
        raise InputError(f"Feature weights are learned from a target, and dataset {schema.name!r} has none.")
    table = samples.draw(connection, entry, searched_columns(entry), rows.has_target(entry), MOST_ROWS)
    classes = classes_in(table[schema.target]) if schema.task == "classification" else None
    training = to_rows(entry, table, Codebook(), classes).by_id()
    return replace(
        settings, feature_weights=learn_weights(entry.layout, training, classes is not None, settings)
    )
