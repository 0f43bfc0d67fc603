"""Stored rows, read into arrays."""

import numpy as np
import pyarrow as pa

from pgknn.engine.census import Census
from pgknn.engine.codebook import Codebook, as_labels, as_targets
from pgknn.features.encoded import EncodedRows
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection


def searched_columns(entry: Entry) -> list[Column]:
    """The id, the features and the target."""
    schema = entry.schema
    names = [schema.id, *schema.features, *([schema.target] if schema.target else [])]
    return [schema.by_name[name] for name in dict.fromkeys(names)]


def to_rows(entry: Entry, table: pa.Table, codebook: Codebook, classes: pa.Array | None) -> EncodedRows:
    """The rows of `table` in the order given."""
    target = entry.schema.target
    targets = as_targets(table[target], classes) if target else np.full(len(table), np.nan)
    return EncodedRows(
        as_labels(table[entry.schema.id]), codebook.points(entry.layout, table, learn=True), targets
    )


def load_rows(connection: Connection, entry: Entry, census: Census, codebook: Codebook) -> EncodedRows:
    """Every row. The census, from the same transaction, sizes the arrays so that nothing is held twice."""
    whole, filled = None, 0
    for table in rows.batches(connection, entry, searched_columns(entry)):
        batch = to_rows(entry, table, codebook, census.classes)
        whole = batch.blank(census.rows) if whole is None else whole
        for into, values in zip(whole.arrays(), batch.arrays(), strict=True):
            into[filled : filled + len(batch)] = values
        filled += len(batch)
    assert whole is not None
    assert filled == census.rows
    return whole.by_id()
