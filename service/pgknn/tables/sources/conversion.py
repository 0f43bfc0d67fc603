"""Converts a column of Python, numpy, pandas, polars or Arrow values to a `RawColumn`."""

from dataclasses import replace
from datetime import date, datetime
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.limits import MAX_DIMS
from pgknn.imports import if_imported
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, is_spilled, map_blocks, spill_like
from pgknn.tables.arrow.compute import try_cast
from pgknn.tables.arrow.python_values import PgVector, is_missing, is_pgvector, to_json
from pgknn.tables.arrow.types import (
    TIMESTAMP,
    TIMESTAMPTZ,
    UNITS_PER_SECOND,
    is_list,
    is_number,
    is_pandas_type,
)
from pgknn.tables.parsing.intervals import interval_text
from pgknn.tables.parsing.text import trim_cells
from pgknn.tables.parsing.vectors import matrix_to_lists
from pgknn.tables.raw_column import Origin, RawColumn, TextMode

# What Arrow raises about the values. A failure of its own, such as a lack of memory, must not decide a type.
UNCONVERTIBLE = (pa.ArrowNotImplementedError, OverflowError, TypeError, ValueError)
_SIMPLE_TYPES = (pa.float64(), pa.int64(), pa.string(), pa.bool_(), pa.null())


def to_raw_column(name: str, values: Any, text_mode: TextMode, origin: Origin) -> RawColumn:
    """Values of mixed types become untyped text, to be parsed as a CSV column is."""
    polars = if_imported("polars")
    if polars and isinstance(values, polars.Series) and values.dtype == polars.Object:
        values = values.to_list()  # Arrow would get pointers to them
    try:
        array = values if is_spilled(values) else _with_dense_vectors(values)
    except InputError:
        raise
    except UNCONVERTIBLE:
        array, text_mode = to_untyped_text(name, values), "untyped"
    datetime64 = (text_mode == "untyped" or pa.types.is_temporal(array.type)) and _has_datetime64(values)
    orders: tuple[pa.Array, ...] = ()
    if categorical := pa.types.is_dictionary(array.type):
        if array.type.ordered:
            orders = tuple(chunk.dictionary for chunk in getattr(values, "chunks", None) or [array])
        array, text_mode = map_blocks(pa.DictionaryArray.dictionary_decode, array), "typed"
    raw = RawColumn(name, array, text_mode, origin, categorical, array.type, orders, datetime64, values)
    if array.type not in _SIMPLE_TYPES:
        raw = _simplify(raw.load_if_small())
    return raw.with_values(spill_like(raw.values, values)) if is_spilled(values) else raw


def _has_datetime64(values: object) -> bool:
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return bool(values.dtype.kind == "M")
    return isinstance(values, list | tuple | np.ndarray) and np.datetime64 in map(type, values)


def _with_dense_vectors(values: Any) -> pa.Array:
    """As `to_arrow`, also for pgvector's objects. They are looked for only once Arrow has failed."""
    try:
        return to_arrow(values)
    except InputError:
        raise
    except UNCONVERTIBLE:
        if not is_pgvector(next(filterfalse(is_missing, values), None)):
            raise
    return to_arrow([to_dense(value) if is_pgvector(value) else value for value in values])


def to_dense(vector: PgVector) -> NDArray[np.float32]:
    """The components of a pgvector object. Bits are 0 and 1."""
    from pgvector import SparseVector

    if isinstance(vector, SparseVector) and vector.dimensions() > MAX_DIMS:
        raise InputError(
            f"A SparseVector has {vector.dimensions():,} dimensions, but vectors are stored dense, with at "
            f"most {MAX_DIMS:,}. Reduce its dimensions, or give vector.to_text() for a column of text."
        )
    return np.asarray(vector.to_numpy(), np.float32)


def to_arrow(values: Any) -> pa.Array:
    """One array in memory. Raises one of `UNCONVERTIBLE` unless the values have one type."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return as_array(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype):
        if dtype.kind == "c":
            raise InputError("Complex numbers cannot be stored. Give their two parts as separate columns.")
        if dtype.kind in "fiub":
            numbers = values if isinstance(values, np.ndarray) else values.to_numpy()
            return matrix_to_lists(np.ascontiguousarray(numbers)) if numbers.ndim == 2 else pa.array(numbers)
    elif hasattr(type(values), "to_arrow"):  # polars
        return as_array(values.to_arrow())
    elif str(dtype).startswith("Sparse"):
        return pa.array(np.asarray(values))
    array = as_array(pa.array(values, from_pandas=True))
    if pa.types.is_temporal(array.type) and getattr(dtype, "kind", "O") == "O":
        times = (value for value in values if isinstance(value, date) and value == value)  # NaT is unequal
        if len({(isinstance(time, datetime), str(getattr(time, "tzinfo", None))) for time in times}) > 1:
            raise TypeError("Arrow would give every value the type and zone of the first")
    return array


def to_untyped_text(name: str, values: Any) -> pa.Array:
    """Python values as the cells of a CSV file would have them."""
    try:
        return trim_cells(pa.array([_cell_text(value) for value in values], pa.string()))
    except UnicodeError as error:
        raise InputError(f"Column {name!r} holds text that is not valid Unicode: {error}.") from None


def _cell_text(value: object) -> str | None:
    if is_missing(value):
        return None
    if isinstance(value, dict | list | tuple | np.ndarray):
        return to_json(value)
    return value.to_text() if not isinstance(value, str | int | float) and is_pgvector(value) else str(value)


def to_json_text(raw: RawColumn) -> ArrowColumn:
    """A column of lists or objects as JSON text, and one of pgvector's objects as Postgres prints them."""
    if (objects := raw.python_objects) is None:
        return map_blocks(_arrow_to_json, raw.values)
    # From the objects, since Arrow has given each the keys and number types of all the others.
    texts = (
        None if is_missing(value) else value.to_text() if is_pgvector(value) else to_json(value)
        for value in objects
    )
    return pa.array(texts, pa.string())


def _arrow_to_json(values: pa.Array) -> pa.Array:
    if is_list(values.type) and values.type.value_type == pa.float32():  # 0.3, not 0.30000001192092896
        values = _lists_by_digits(values)
    return pa.array([None if value is None else to_json(value) for value in values.to_pylist()], pa.string())


def _lists_by_digits(lists: pa.Array) -> pa.Array:
    """Lists of the float64 nearest to each number as it prints."""
    return lists.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))


def _simplify(raw: RawColumn) -> RawColumn:
    """Convert to null, bool, int64, float64, string, date32, a microsecond timestamp, or lists of numbers."""
    values, arrow, types = raw.values, raw.values.type, pa.types
    if types.is_integer(arrow) or (types.is_decimal(arrow) and arrow.scale == 0):
        if (integers := try_cast(values, pa.int64())) is not None:
            return raw.with_values(integers)
        return replace(raw, values=values.cast(pa.string()), text_mode="untyped")
    if types.is_floating(arrow):
        return raw.with_values(values.cast(pa.float64()))
    if types.is_decimal(arrow):  # by way of its digits, since the direct cast is not correctly rounded
        return raw.with_values(values.cast(pa.string()).cast(pa.float64()))
    if types.is_date(arrow) or types.is_timestamp(arrow):
        to = pa.date32() if types.is_date(arrow) else TIMESTAMPTZ if arrow.tz else TIMESTAMP
        year = pc.year(values.cast(pa.timestamp(arrow.unit)) if to == TIMESTAMPTZ else values)
        raw.refuse(pc.or_(pc.less(year, 1), pc.greater(year, 9999)), "is outside the years 1 to 9999.")
        return raw.with_values(values.cast(to, safe=False))
    if types.is_duration(arrow):
        per_second = UNITS_PER_SECOND[arrow.unit]
        return raw.with_values(pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), per_second))
    if is_list(arrow) and types.is_decimal(arrow.value_type):
        return raw.with_values(map_blocks(_lists_by_digits, values))
    if is_list(arrow) and (is_number(arrow.value_type) or arrow.value_type in (pa.bool_(), pa.null())):
        return raw
    if isinstance(arrow, pa.FixedShapeTensorType):
        return raw.with_values(map_blocks(lambda block: block.storage, values))
    if is_pandas_type(arrow, "interval"):
        return replace(raw, values=map_blocks(interval_text, values), text_mode="typed")
    if is_pandas_type(arrow, "period"):
        starts = map_blocks(lambda block: pa.array(block.to_pandas().dt.to_timestamp()), values)
        return _simplify(raw.with_values(starts))
    if isinstance(arrow, pa.BaseExtensionType):
        text = map_blocks(lambda block: to_untyped_text(raw.name, block.to_pylist()), values)
        return replace(raw, values=text, text_mode="typed")
    if types.is_nested(arrow):
        return replace(raw, values=to_json_text(raw), text_mode="typed")
    problem = "is not UTF-8 text. Decode it, or drop the column."
    return raw.with_values(raw.cast_or_refuse(values, pa.string(), problem))
