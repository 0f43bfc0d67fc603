"""Arrow columns as the arrays that search and voting take."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.features.layout import Layout
from pgknn.features.schema import NA_WORDS, Column
from pgknn.search.points import Floats, Points

UNSEEN = -1


class Codebook:
    """A number for each category met so far. It only grows, so successive snapshots share one."""

    def __init__(self) -> None:
        self._codes: defaultdict[str, dict[object, int]] = defaultdict(dict)

    def points(self, layout: Layout, table: pa.Table, *, learn: bool = False) -> Points:
        """A missing number becomes NaN, and a missing category is a category like any other."""
        numbers = np.empty((len(table), len(layout.numbers)))
        for axis, column in enumerate(layout.numbers):
            numbers[:, axis] = as_numbers(table[column.name])
        codes = np.empty((len(table), len(layout.categories)), np.int32)
        for axis, column in enumerate(layout.categories):
            codes[:, axis] = self._encode(column, table[column.name], learn)
        blocks = [as_matrix(column, table[column.name]) for column in layout.vectors]
        vectors = (
            blocks[0] if len(blocks) == 1 else np.hstack([np.empty((len(table), 0), np.float32), *blocks])
        )
        return Points(numbers, vectors, codes)

    def known(self, feature: str, value: object) -> int | None:
        """The code of a category, or of the missing value, that some row has had."""
        return self._codes[feature].get(value)

    def _encode(self, column: Column, values: pa.ChunkedArray, learn: bool) -> Any:
        if len(values) <= 16:  # too few to be worth finding the distinct ones
            distinct, places = values.to_pylist(), slice(None)
        else:
            encoded = pc.dictionary_encode(values.combine_chunks(), null_encoding="encode")
            distinct, places = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if "na_is_missing" in column.traits:
            distinct = [None if each in NA_WORDS else each for each in distinct]
        codes = self._codes[column.name]
        found = [
            codes.setdefault(each, len(codes)) if learn else codes.get(each, UNSEEN) for each in distinct
        ]
        return np.array(found, np.int32)[places]


def as_numbers(values: pa.ChunkedArray) -> Floats:
    """Dates count days, and timestamps seconds, since 1970."""
    if pa.types.is_timestamp(values.type):
        return np.asarray(values.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6)
    if pa.types.is_date32(values.type):
        values = values.cast(pa.int32())
    return np.asarray(values.to_numpy(zero_copy_only=False), dtype=np.float64)


def as_value(column: Column, number: float) -> Any:
    """The value that `as_numbers` would turn into `number`."""
    if column.type == "date":
        return date(1970, 1, 1) + timedelta(days=number)
    if column.kind == "date":
        return datetime(1970, 1, 1, tzinfo=UTC if column.type == "timestamptz" else None) + timedelta(
            seconds=number
        )
    return number


def as_matrix(column: Column, values: pa.ChunkedArray) -> NDArray[np.float32]:
    whole = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return np.asarray(whole.flatten().to_numpy()).reshape(-1, column.dims)


def as_labels(values: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Labels or ids in their own type. Text becomes str objects."""
    return np.asarray(values.to_numpy(zero_copy_only=False))


def classes_in(labels: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The distinct labels, in label order."""
    return pc.unique(_one_zero(labels)).drop_null().sort()


def as_targets(values: pa.ChunkedArray, classes: pa.Array | None) -> Floats:
    """Class numbers, or for regression (no `classes`) values. NaN where missing or not among the classes."""
    return as_numbers(values if classes is None else pc.index_in(_one_zero(values), value_set=classes))


def _one_zero(labels: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Arrow's look-ups tell -0 from 0, as Postgres does not. Adding 0 turns the one into the other."""
    return pc.add(labels, 0.0) if pa.types.is_floating(labels.type) else labels
