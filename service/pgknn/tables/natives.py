"""Python, numpy, pandas and Arrow values of any type, brought to the few types that are read further."""

from dataclasses import replace
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.cells import Cells, Origin, Spelling, attempt
from pgknn.tables.intervals import interval_text
from pgknn.tables.json_values import is_missing, to_json
from pgknn.tables.spool import Long, Values, blocks_of, each, stowed
from pgknn.tables.text import trimmed
from pgknn.tables.types import TIMESTAMP, TIMESTAMPTZ, contiguous, is_list
from pgknn.tables.vectors import as_lists, holds_numbers

# What Arrow raises about the values. A failure of its own, such as a lack of memory, must not decide a type.
UNCONVERTIBLE = (pa.ArrowNotImplementedError, OverflowError, TypeError, ValueError)
_SIMPLE = (pa.float64(), pa.int64(), pa.string(), pa.bool_(), pa.null())


def to_cells(name: str, values: Any, spelling: Spelling, origin: Origin) -> Cells:
    try:
        array = values if isinstance(values, Long) else to_arrow(values)
    except InputError:
        raise
    except UNCONVERTIBLE:
        array, spelling = spelled_out(name, values), "written"
    datetime64 = (spelling == "written" or pa.types.is_temporal(array.type)) and _has_datetime64(values)
    ranked: tuple[pa.Array, ...] = ()
    if categorical := pa.types.is_dictionary(array.type):
        if array.type.ordered:
            chunks = getattr(values, "chunks", None) or (block for _, block in blocks_of(array))
            ranked = tuple(chunk.dictionary for chunk in chunks)
        array, spelling = each(pa.DictionaryArray.dictionary_decode, array), "typed"
    cells = Cells(name, array, spelling, origin, categorical, array.type, ranked, datetime64, values)
    if array.type not in _SIMPLE:
        cells = _simplified(cells.loaded())
    return cells.holding(stowed(cells.values, values)) if isinstance(values, Long) else cells


def _has_datetime64(values: Any) -> bool:
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return bool(values.dtype.kind == "M")
    return isinstance(values, list | tuple | np.ndarray) and np.datetime64 in map(type, values)


def spelled_out(name: str, values: Any) -> pa.Array:
    """Values of several types as text, to be read as a file's would be."""
    try:
        return trimmed(pa.array([_spell(value) for value in values], pa.string()))
    except UnicodeError as error:
        raise InputError(f"Column {name!r} holds text that is not valid Unicode: {error}.") from None


def to_arrow(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return contiguous(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype):
        if dtype.kind == "c":
            raise InputError("Complex numbers cannot be stored. Give their two parts as separate columns.")
        if dtype.kind in "fiub":
            numbers = values if isinstance(values, np.ndarray) else values.to_numpy()
            return as_lists(np.ascontiguousarray(numbers)) if numbers.ndim == 2 else pa.array(numbers)
    elif hasattr(type(values), "to_arrow"):  # polars
        return contiguous(values.to_arrow())
    elif str(dtype).startswith("Sparse"):
        return pa.array(np.asarray(values))
    array = contiguous(pa.array(values, from_pandas=True))
    if pa.types.is_temporal(array.type) and getattr(dtype, "kind", "O") == "O":
        moments = (value for value in values if isinstance(value, date) and value == value)  # NaT is unequal
        if len({(isinstance(each, datetime), str(getattr(each, "tzinfo", None))) for each in moments}) > 1:
            raise TypeError("Arrow would give every value the type and zone of the first")
    return array


def _spell(value: object) -> str | None:
    if is_missing(value):
        return None
    if isinstance(value, dict | list | tuple | np.ndarray):
        return to_json(value)
    return str(value.to_text() if hasattr(value, "to_text") else value)  # pgvector's own classes


def objects_of(cells: Cells) -> Any:
    """The Python objects that the cells were made of, or None if their source has types of its own."""
    given = cells.given
    is_objects = isinstance(given, list | tuple) or str(getattr(given, "dtype", "")) == "object"
    return given if is_objects else None


def nested_text(cells: Cells) -> Values:
    """Lists and objects as JSON. Arrow would give each object the keys and number types of all the others."""
    if (objects := objects_of(cells)) is None:
        return each(_as_json, cells.values)
    return pa.array([None if is_missing(value) else to_json(value) for value in objects], pa.string())


def _as_json(values: pa.Array) -> pa.Array:
    if is_list(values.type) and values.type.value_type == pa.float32():  # 0.3, not 0.30000001192092896
        values = values.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
    return pa.array([None if value is None else to_json(value) for value in values.to_pylist()], pa.string())


def is_pandas(kind: pa.DataType | None, name: str) -> bool:
    return getattr(kind, "extension_name", "") == f"pandas.{name}"


def _simplified(cells: Cells) -> Cells:
    """To null, bool, int64, float64, string, date32, a microsecond timestamp, or lists of numbers."""
    values, kind, types = cells.values, cells.values.type, pa.types
    if types.is_integer(kind) or (types.is_decimal(kind) and kind.scale == 0):
        if (integers := attempt(values, pa.int64())) is not None:
            return cells.holding(integers)
        return replace(cells, values=values.cast(pa.string()), spelling="written")
    if types.is_floating(kind):
        return cells.holding(values.cast(pa.float64()))
    if types.is_decimal(kind):  # by way of its digits, since the direct cast is not correctly rounded
        return cells.holding(values.cast(pa.string()).cast(pa.float64()))
    if types.is_date(kind) or types.is_timestamp(kind):
        to = pa.date32() if types.is_date(kind) else TIMESTAMPTZ if kind.tz else TIMESTAMP
        year = pc.year(values.cast(pa.timestamp(kind.unit)) if to == TIMESTAMPTZ else values)
        cells.refuse(pc.or_(pc.less(year, 1), pc.greater(year, 9999)), "is outside the years 1 to 9999.")
        return cells.holding(values.cast(to, safe=False))
    if types.is_duration(kind):
        ticks = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return cells.holding(pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), ticks))
    if is_list(kind) and types.is_decimal(kind.value_type):
        return cells.holding(values.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64())))
    if is_list(kind) and holds_numbers(kind):
        return cells
    if isinstance(kind, pa.FixedShapeTensorType):
        return cells.holding(each(lambda block: block.storage, values))
    if is_pandas(kind, "interval"):
        return replace(cells, values=each(interval_text, values), spelling="typed")
    if is_pandas(kind, "period"):
        starts = each(lambda block: pa.array(block.to_pandas().dt.to_timestamp()), values)
        return _simplified(cells.holding(starts))
    if isinstance(kind, pa.BaseExtensionType):
        text = each(lambda block: spelled_out(cells.name, block.to_pylist()), values)
        return replace(cells, values=text, spelling="typed")
    if types.is_nested(kind):
        return replace(cells, values=nested_text(cells), spelling="typed")
    return cells.holding(
        cells.convert(values, pa.string(), "is not UTF-8 text. Decode it, or drop the column.")
    )
