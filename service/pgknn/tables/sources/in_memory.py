"""Reads rows that are in memory: frames, Arrow tables, dicts, lists and arrays."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.limits import MAX_COLUMNS
from pgknn.features.schema import Schema
from pgknn.imports import if_imported
from pgknn.tables.arrow.python_values import is_missing, is_pgvector
from pgknn.tables.names import find_name, numbered_names
from pgknn.tables.sources.conversion import to_dense
from pgknn.tables.sources.raw_table import RawTable


def read_in_memory(source: Any, schema: Schema | None) -> RawTable:
    """`schema` is that of the dataset being queried or written, which settles what a flat list means."""
    pandas = if_imported("pandas")  # if it was never imported, this is none of its objects
    if pandas and isinstance(source, pandas.DataFrame):
        return _from_pandas(source)
    if pandas and isinstance(source, pandas.Series):
        if schema and any(
            find_name(key, schema.by_name) for key in source.index[:2_000] if isinstance(key, str)
        ):
            return _from_records([source.to_dict()])
        if schema is None and source.name is not None:
            return _from_pandas(source.to_frame())
        return _from_sequence(source.to_numpy(), schema)
    if isinstance(source, Mapping):
        return _from_mapping(source, schema)
    if _is_polars(source):
        source = source.collect() if hasattr(source, "collect") else source
        if hasattr(source, "columns"):
            return RawTable(source.columns, source.get_columns(), source.height)
        return _from_sequence(source.to_numpy(), schema)
    if isinstance(source, pa.Array | pa.ChunkedArray):
        return _from_sequence(source.to_numpy(zero_copy_only=False), schema)
    if is_pgvector(source):
        return _from_sequence([source], schema)
    if hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        return from_arrow(table.schema, table.columns, table.num_rows)
    if hasattr(source, "toarray"):
        raise InputError("A sparse matrix cannot be stored as it is. Pass matrix.toarray().")
    if isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(np.float64), np.nan)
    if hasattr(source, "__array__"):
        return _from_sequence(np.atleast_1d(np.asarray(source)), schema)
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | set):
        return _from_sequence(list(source), schema)
    if schema and source is not None and not isinstance(source, bytes | set):
        return _from_sequence([source], schema)
    raise InputError(
        f"Rows cannot be read from {type(source).__name__}. "
        "Give a path, an open file, a data frame, an Arrow table, a list of dicts or an array."
    )


def _is_polars(source: object) -> bool:
    return type(source).__module__.startswith("polars")


def few_records(source: Any, names: Set[str], max_rows: int) -> list[dict[str, Any]] | None:
    """The fast path for a small query: its rows as dicts of Python values, with no conversion or check.

    None unless the source is in memory, has at most `max_rows` rows, and gives each of `names` once.
    """
    records = [source] if type(source) is dict else source
    if type(records) is list:
        fits = len(records) <= max_rows and all(type(row) is dict and names <= row.keys() for row in records)
        return records if fits else None
    pandas = if_imported("pandas")
    if pandas and isinstance(source, pandas.DataFrame) and len(source) <= max_rows:
        given = source.columns.tolist()
        if _has_each_once(given, names):
            return [dict(zip(given, row, strict=True)) for row in source.to_numpy(object).tolist()]
    elif pandas and isinstance(source, pandas.Series) and len(source) <= MAX_COLUMNS:
        if _has_each_once(source.index.tolist(), names):
            return [source.to_dict()]
    elif _is_polars(source) and hasattr(source, "to_dicts") and len(source) <= max_rows:
        if _has_each_once(source.columns, names):
            columns = (source.get_column(name).to_list() for name in names)
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    elif isinstance(source, pa.Table) and len(source) <= max_rows:
        return source.select(names).to_pylist() if _has_each_once(source.column_names, names) else None
    return None


def _has_each_once(given: list[Any], names: Set[str]) -> bool:
    return names <= set(given) and len(set(given)) == len(given)


def from_arrow(schema: pa.Schema, columns: Sequence[Any], rows: int) -> RawTable:
    """If pandas saved the table, its metadata tells which column was the frame's index."""
    unnamed_index = "__index_level_0__"
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    index = saved[0] if len(saved) == 1 and saved[0] in schema.names and saved[0] != unnamed_index else None
    return RawTable(schema.names, columns, rows, "typed", index=index).drop(unnamed_index)


def _from_pandas(frame: Any) -> RawTable:
    positional = len(frame.columns) > 0 and list(frame.columns) == list(range(len(frame.columns)))
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    names = [*levels, *frame.columns]
    columns = [frame.index.get_level_values(name).to_series() for name in levels]
    columns += [column for _, column in frame.items()]
    return RawTable(
        [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in names],
        columns,
        len(frame),
        positional=positional and not levels,
        index=str(levels[0]) if len(levels) == 1 else None,
    )


def is_list_like(value: object) -> bool:
    if isinstance(value, str | bytes | Mapping):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _from_mapping(source: Mapping[Any, Any], schema: Schema | None) -> RawTable:
    """Columns if every value is a list, unless one of those lists is a single vector; else one row."""
    if not source or not all(map(is_list_like, source.values())):
        return _from_records([source])
    for key, values in source.items():
        if schema and (name := find_name(str(key), schema.by_name)) and schema.by_name[name].type == "vector":
            component = next(iter(values), None)
            if isinstance(component, int | float | np.number):
                return _from_records([source])
    if schema and all(_is_embedding(str(key), values, schema) for key, values in source.items()):
        return _from_records([source])
    (first, rows), *others = ((key, len(values)) for key, values in source.items())
    for key, length in others:
        if length != rows:
            raise InputError(
                f"Column {key!r} has {length:,} values and {first!r} has {rows:,}. Give columns of one "
                "length, or put the dict in a list if it is one row."
            )
    return RawTable([str(key) for key in source], list(source.values()), rows)


def is_lone_text(schema: Schema | None) -> bool:
    """Whether the only feature is a text."""
    return schema is not None and len(schema.features) == 1 and bool(schema.feature_columns[0].embedding)


def _is_embedding(key: str, values: Any, schema: Schema) -> bool:
    """Whether a text feature is given one vector, of whatever length, and not a text for each row."""
    name = find_name(key, schema.by_name)
    if not (name and schema.by_name[name].embedding) or len(values) < 2:
        return False
    are_numbers = (isinstance(value, int | float | np.number) for value in values)
    return all(are_numbers) and not all(map(is_missing, values))


def _from_records(records: Sequence[Mapping[Any, Any]]) -> RawTable:
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    columns = [[record.get(key) for record in records] for key in keys]
    short = [record for record in records if len(record) < len(keys)]
    lacking = [key for key in keys if any(key not in record for record in short)]
    absent = {str(key): pa.array([key not in record for record in records]) for key in lacking}
    return RawTable([str(key) for key in keys], columns, len(records), absent=absent)


def _from_sequence(items: list[Any] | NDArray[Any], schema: Schema | None) -> RawTable:
    if schema and is_lone_text(schema) and _is_embedding(schema.features[0], items, schema):
        return _from_records([{schema.features[0]: items}])
    if isinstance(items, np.ndarray):
        if items.dtype.names:
            return RawTable(items.dtype.names, [items[name] for name in items.dtype.names], len(items))
        if items.dtype.kind in "fiub":
            return _from_numeric_array(items, schema)
        if items.ndim == 2 and items.dtype != object:
            return RawTable(numbered_names(items.shape[1]), list(items.T), len(items), positional=True)
        if items.ndim == 1 and items.dtype != object and not _is_one_row(schema):
            return _one_column(items)
        items = list(items)
    if not items:
        return RawTable.empty([])
    if hasattr(items[0], "_asdict"):  # named tuples and database rows
        items = [item._asdict() if hasattr(item, "_asdict") else item for item in items]
    if isinstance(items[0], Mapping):
        _check_rows([isinstance(item, Mapping) for item in items], "is not a dict, as the first row is")
        return _from_records(items)
    if all(map(is_pgvector, items)) and not (schema and _vector_features(schema)):
        items = list(map(to_dense, items))  # the rows of a matrix, and not cells of a vector column
    if not is_list_like(items[0]):
        are_vectors = (_is_whole_vector(item, schema) for item in items if not is_missing(item))
        return _from_rows([items]) if _is_one_row(schema) and not all(are_vectors) else _one_column(items)
    width = len(items[0])
    is_valid = [is_list_like(item) and len(item) == width for item in items]
    _check_rows(is_valid, f"does not have {width} values, as the first row does")
    return _from_rows(items)


def _one_column(values: Sized) -> RawTable:
    return RawTable(["1"], [values], len(values), positional=True)


def _check_rows(is_valid: list[bool], problem: str) -> None:
    if not all(is_valid):
        raise InputError(
            f"Row {is_valid.index(False)} (counting from 0) {problem}. Give all rows in one form."
        )


def _is_one_row(schema: Schema | None) -> bool:
    """Whether a flat list is one row's values, as opposed to one value for each row."""
    return schema is not None and sum(column.dims or 1 for column in schema.feature_columns) > 1


def _vector_features(schema: Schema) -> int:
    return sum(column.type == "vector" for column in schema.feature_columns)


def _is_whole_vector(value: object, schema: Schema | None) -> bool:
    """Whether this is a whole value of a lone vector feature: a list, a pgvector object or its text."""
    if schema is None or not _vector_features(schema) == len(schema.features) == 1:
        return False
    pattern = rf"[\[{{].*|[01]{{{schema.feature_columns[0].dims}}}"
    if isinstance(value, str):
        return bool(re.fullmatch(pattern, value))
    return is_list_like(value) or is_pgvector(value)


def _from_rows(rows: list[Any]) -> RawTable:
    """Rows of one length, which are a matrix if they hold only numbers."""
    if all(isinstance(value, int | float | np.number) for value in rows[0][:100]):
        try:
            matrix = np.asarray(rows)
        except ValueError:  # lists within some rows
            matrix = np.empty(0, object)
        if matrix.dtype.kind in "fiub":
            return _from_numeric_array(matrix, None)
    return RawTable(numbered_names(len(rows[0])), list(zip(*rows, strict=True)), len(rows), positional=True)


def check_at_most_2d(shape: tuple[int, ...]) -> None:
    if len(shape) > 2:
        raise InputError(
            f"The array has shape {shape}, but rows are 2-D. Flatten each: X.reshape(len(X), -1)."
        )


def _from_numeric_array(array: NDArray[Any], schema: Schema | None) -> RawTable:
    check_at_most_2d(array.shape)
    if not array.dtype.isnative or array.dtype.itemsize > 8:
        array = array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("="))
    if array.ndim == 1:
        if not len(array) and schema:
            return RawTable.empty([])
        if not _is_one_row(schema):
            return _one_column(array)
        array = array[None, :]
    return RawTable((), (), len(array), positional=True, matrix=array)
