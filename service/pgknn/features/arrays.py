"""Arrow columns of numbers, labels and targets as numpy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.search.points import Floats


def as_numbers(values: pa.Array | pa.ChunkedArray) -> Floats:
    """As float64, with NaN for null."""
    return np.asarray(values.to_numpy(zero_copy_only=False), dtype=np.float64)


def as_labels(values: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Labels or ids in their own type. Text becomes str objects."""
    return np.asarray(values.to_numpy(zero_copy_only=False))


def classes_in(labels: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The distinct labels, sorted."""
    return pc.unique(_without_negative_zero(labels)).drop_null().sort()


def as_targets(values: pa.Array | pa.ChunkedArray, classes: pa.Array | None) -> Floats:
    """Class numbers, or for regression (no `classes`) values. NaN where missing or not among the classes."""
    if classes is None:
        return as_numbers(values)
    return as_numbers(pc.index_in(_without_negative_zero(values), value_set=classes))


def _without_negative_zero(labels: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Arrow's look-ups tell -0 from 0, and Postgres does not. Adding 0 turns the one into the other."""
    return pc.add(labels, 0.0) if pa.types.is_floating(labels.type) else labels
