"""The rows of a write, which the cache applies to what it keeps."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pgknn.engine.memory.loading import encode_rows
from pgknn.engine.memory.small_queries import encode_directly, takes_records
from pgknn.features.arrays import as_targets
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store.changes import SentRows

Written: TypeAlias = pa.Table | SentRows
"""Their `searched_columns`: read in a session, or sent along with the changes."""


def values_of(written: Written, column: Column) -> list[Any]:
    return written.values(column) if isinstance(written, SentRows) else written[column.name].to_pylist()


def as_table(written: Written) -> pa.Table:
    return written.as_table() if isinstance(written, SentRows) else written


def concatenate(info: DatasetInfo, parts: Sequence[Written]) -> Written:
    if all(isinstance(each, SentRows) for each in parts):
        return SentRows(info.searched_columns, [row for each in parts for row in each.rows])
    return pa.concat_tables(map(as_table, parts))


def encode_written(
    info: DatasetInfo, written: Written, codebook: Codebook, classes: pa.Array | None
) -> EncodedRows | None:
    """As `encode_rows`, or None if a label is not among `classes`."""
    if isinstance(written, SentRows) and (rows := _encode_few(info, written, codebook, classes)):
        return rows
    table, target = as_table(written), info.schema.target
    rows = encode_rows(info, table, codebook, classes)
    has_new_label = classes is not None and np.isnan(rows.targets).sum() > table[target].null_count
    return None if has_new_label else rows


def _encode_few(
    info: DatasetInfo, sent: SentRows, codebook: Codebook, classes: pa.Array | None
) -> EncodedRows | None:
    """With no Arrow table, which for a few rows costs more than the rest. None if they need one."""
    layout, schema = info.layout, info.schema
    if not takes_records(layout, len(sent)):
        return None
    names = [column.name for column in layout.columns]
    records = [
        dict(zip(names, row, strict=True)) for row in zip(*map(sent.values, layout.columns), strict=True)
    ]
    if (points := encode_directly(layout, codebook, records)) is None:
        return None
    targets = np.full(len(sent), np.nan)
    if schema.target and classes is None:
        targets[:] = sent.values(schema.by_name[schema.target])
    elif schema.target:
        labels = sent.array(schema.by_name[schema.target])
        targets = as_targets(labels, classes)
        if np.count_nonzero(np.isnan(targets)) > labels.null_count:
            return None
    ids = np.array(sent.values(schema.id_column), np.int64 if schema.id_column.type == "integer" else object)
    return EncodedRows(ids, points, targets)
