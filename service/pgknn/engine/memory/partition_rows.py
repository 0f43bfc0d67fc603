"""Each partition's rows as `CachedRows` of its own, with its own class numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts, id_bytes
from pgknn.engine.memory.loading import encode_rows
from pgknn.engine.memory.segment import Segment
from pgknn.engine.memory.written_rows import Written, as_table, encode_written
from pgknn.features.arrays import as_targets, classes_in
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.info import DatasetInfo
from pgknn.search.partitions import positions_by_partition
from pgknn.search.points import Floats, Integers
from pgknn.store.partitions import Key, key_column

FEW_KEYS = 16  # too few to be worth Arrow's hashing
COPIED_BYTES = 1 << 20  # up to which copying a partition is quicker than searching a tail beside it


def positions_by_key(keys: pa.ChunkedArray | list[Key]) -> dict[Key, Integers]:
    """The ascending positions of each distinct key."""
    if isinstance(keys, list) or len(keys) <= FEW_KEYS:
        found: dict[Key, list[int]] = {}
        for position, key in enumerate(keys if isinstance(keys, list) else keys.to_pylist()):
            found.setdefault(key, []).append(position)
        return {key: np.array(positions) for key, positions in found.items()}
    encoded = pc.dictionary_encode(keys.combine_chunks(), null_encoding="encode")
    distinct = encoded.dictionary.to_pylist()
    return {distinct[number]: own for number, own in positions_by_partition(encoded.indices.to_numpy())}


def split_rows(info: DatasetInfo, table: pa.Table, empty: CachedRows) -> Iterator[tuple[Key, CachedRows]]:
    """The partitions in a table of `searched_columns`. They share the codebook of `empty`."""
    classes = _classes_of(info, table)
    rows, keys = encode_rows(info, table, empty.codebook, classes), table[key_column(info).name]
    del table
    for key, positions in positions_by_key(keys).items():
        yield key, _partition(rows[positions].by_id(), classes, empty)


def empty_partition(info: DatasetInfo, no_rows: pa.Table, fills: Floats) -> CachedRows:
    """A partition with no rows, and a new codebook."""
    codebook, classes = Codebook(), _classes_of(info, no_rows)
    segment = Segment(encode_rows(info, no_rows, codebook, classes), classes is not None)
    counts = RowCounts(0, classes, np.zeros(1 if classes is None else 0, np.int64), 0)
    return CachedRows(codebook, counts, segment, segment, fills)


def patch(
    info: DatasetInfo,
    old: CachedRows,
    ids: NDArray[Any],
    written: Written,
    empty: CachedRows,
    may_copy: bool,
) -> CachedRows | None:
    """As `CachedRows.patched`, but classes may come and go. None if it needs a copy, and may not make it."""
    is_large = old.counts.rows * info.layout.row_bytes > COPIED_BYTES
    if is_large and (patched := old.patched(info, ids, written)):
        return patched
    if is_large and not may_copy:
        return None
    rows, classes = old.all(), old.counts.classes
    if len(gone := (places := rows.find(ids))[places >= 0]):
        rows = rows[np.delete(np.arange(len(rows)), gone)]
    if (added := encode_written(info, written, old.codebook, classes)) is None:
        table = as_table(written)
        more = classes_in(pa.chunked_array([classes, *table[info.schema.target].chunks]))
        rows, classes = _renumbered(rows, as_targets(classes, more)), more
        added = encode_rows(info, table, old.codebook, classes)
    return _partition(rows.joined(added), classes, empty)


def total_counts(partitions: list[RowCounts]) -> RowCounts:
    """The counts of a dataset, from those of one or more partitions."""
    rows, size = sum(each.rows for each in partitions), sum(each.id_bytes for each in partitions)
    by_class = np.concatenate([each.by_class for each in partitions])
    if partitions[0].classes is None:
        return RowCounts(rows, None, by_class.sum(keepdims=True), size)
    labels = pa.concat_arrays([each.classes for each in partitions])
    classes = classes_in(labels)
    numbers = as_targets(labels, classes).astype(np.int64)
    return RowCounts(rows, classes, np.bincount(numbers, by_class, len(classes)).astype(np.int64), size)


def _classes_of(info: DatasetInfo, table: pa.Table) -> pa.Array | None:
    return classes_in(table[info.schema.target]) if info.schema.task == "classification" else None


def _partition(rows: EncodedRows, classes: pa.Array | None, empty: CachedRows) -> CachedRows:
    """It keeps only those of `classes` that its rows have. `rows` are in id order, and are changed."""
    labelled = rows.targets[~np.isnan(rows.targets)]
    by_class = np.array([len(labelled)])
    if classes is not None:
        by_class = np.bincount(labelled.astype(np.int64), minlength=len(classes))
        if len(present := np.flatnonzero(by_class)) < len(classes):
            numbers = np.where(np.isnan(rows.targets), np.nan, present.searchsorted(rows.targets))
            rows = EncodedRows(rows.ids, rows.points, numbers)
            classes, by_class = classes.take(present), by_class[present]
    counts = RowCounts(len(rows), classes, by_class, id_bytes(rows.ids) if rows.ids.dtype.hasobject else 0)
    main = Segment(rows.packed(None if classes is None else len(classes), empty.fills), classes is not None)
    return CachedRows(empty.codebook, counts, main, empty.tail, empty.fills)


def _renumbered(rows: EncodedRows, numbers: Floats) -> EncodedRows:
    old = np.nan_to_num(rows.targets, nan=-1).astype(np.int64)
    return EncodedRows(rows.ids, rows.points, np.append(numbers, np.nan)[old])
