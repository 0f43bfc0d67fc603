"""Stored rows, read into arrays."""

import numpy as np
import pyarrow as pa

from pgknn.engine.memory.counts import RowCounts
from pgknn.features.arrays import as_labels, as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.search.partitions import NO_PARTITION
from pgknn.search.points import Integers
from pgknn.store import rows
from pgknn.store.predicates import EVERY_ROW, Predicate
from pgknn.store.server import Connection


def encode_rows(
    info: DatasetInfo, table: pa.Table, codebook: Codebook, classes: pa.Array | None
) -> EncodedRows:
    """The rows of `table` in the order given."""
    target = info.schema.target
    targets = as_targets(table[target], classes) if target else np.full(len(table), np.nan)
    points = info.layout.encode(table, codebook, learn=True)
    return EncodedRows(as_labels(table[info.schema.id]), points, targets)


def load_rows(
    connection: Connection,
    info: DatasetInfo,
    counts: RowCounts,
    codebook: Codebook,
    where: Predicate = EVERY_ROW,
) -> EncodedRows:
    """The rows that match, in id order. `counts` size the arrays in advance, so nothing is held twice."""
    whole, filled = None, 0
    for table in rows.batches(connection, info, info.searched_columns, where):
        batch = encode_rows(info, table, codebook, counts.classes)
        whole = batch.empty_like(counts.rows) if whole is None else whole
        for into, values in zip(whole.arrays(), batch.arrays(), strict=True):
            into[filled : filled + len(batch)] = values
        filled += len(batch)
    assert whole is not None
    assert filled == counts.rows
    return whole.by_id()


def partition_numbers(keys: pa.ChunkedArray, known: pa.ChunkedArray | None = None) -> Integers:
    """Each key's rank among the distinct `known` ones, by default its own. A null has NO_PARTITION."""
    ranks = as_targets(keys, classes_in(keys if known is None else known))
    return np.nan_to_num(ranks, nan=NO_PARTITION).astype(np.int64)
