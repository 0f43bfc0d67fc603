"""Reads rows whose gaps are to be filled, and gives them back in the form and types that they came in."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import time
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import Column, Schema
from pgknn.imports import if_imported
from pgknn.tables.alignment import align
from pgknn.tables.arrow.blocks import ArrowColumn, as_array
from pgknn.tables.arrow.types import UNITS_PER_SECOND, is_number
from pgknn.tables.column_types.casting import cast_to_column
from pgknn.tables.column_types.inference import infer_values
from pgknn.tables.export.frames import to_frame
from pgknn.tables.messages import naming_dataset
from pgknn.tables.names import resolve_names
from pgknn.tables.sources.raw_table import Hints, RawTable
from pgknn.tables.sources.reader import read_source
from pgknn.tables.sources.text_table import restore_empty_rows

if TYPE_CHECKING:
    import pandas as pd

Fills = Mapping[str, pa.Array]
"""By the dataset's name for a column: a value for each gap that is filled, and null elsewhere."""

CAST_ERRORS = (pa.ArrowException, TypeError, ValueError)


@dataclass(frozen=True)
class RowsWithGaps:
    source: Any
    schema: Schema
    names: list[str]  # the source's own, if it has any
    aligned: RawTable  # under the dataset's names

    def filled(self, fills: Fills) -> Any:
        """A pandas or polars frame or an Arrow table stays one. Anything else becomes a pandas frame."""
        source, pandas, polars = self.source, if_imported("pandas"), if_imported("polars")
        by_name = {
            own: name for own, name in zip(self.names, self.aligned.names, strict=True) if name in fills
        }
        if pandas and isinstance(source, pandas.DataFrame):
            frame = source.copy()
            for name, values in fills.items():  # the named levels of its index come before its columns
                if (place := self.aligned.names.index(name) - len(self.names) + frame.shape[1]) >= 0:
                    frame.isetitem(
                        place, _filled_series(frame.iloc[:, place], values, self.schema.by_name[name])
                    )
            return frame
        if polars and isinstance(source, polars.DataFrame):
            for own, name in by_name.items():
                array = _filled_array(source[own].to_arrow(), fills[name], self.schema.by_name[name])
                series, given = polars.Series(own, array), source[own]
                as_given = (
                    series.cast(given.dtype, strict=False) if series.dtype == polars.Categorical else series
                )
                source = source.with_columns(
                    as_given if as_given.null_count() == series.null_count() else series
                )
            return source.clone()
        if isinstance(source, pa.Table):
            for own, name in by_name.items():
                array = _filled_array(source[own], fills[name], self.schema.by_name[name])
                source = source.set_column(source.column_names.index(own), own, array)
            return source
        return to_frame(self.as_table(fills))

    def as_table(self, fills: Fills) -> pa.Table:
        """Features have the dataset's types, and other columns those that their values spell."""
        arrays = []
        for name in self.aligned.names:
            raw, column = self.aligned.column(name).without_notes(), self.schema.by_name.get(name)
            if column and name in fills:
                given, values = cast_to_column(raw, column), fills[name]
                is_float = pa.types.is_floating(values.type)
                arrays.append(_filled_array(given.cast(values.type) if is_float else given, values, column))
            else:
                stays = not raw.is_text or (column is not None and column.type == "text")
                arrays.append(raw.values if stays else infer_values(raw, "category"))
        return pa.table(arrays, names=self.names)


def read_with_gaps(
    source: object, schema: Schema, *, header: bool | None = None, features: Collection[str] | None = None
) -> RowsWithGaps:
    """`read_queries` then reads `aligned` as it would the source."""
    with naming_dataset(schema.name):
        named = resolve_names(features or schema.features, schema.features, "feature in features=")
        asked = replace(schema, features=tuple(named))
        table = restore_empty_rows(read_source(source, Hints(header, schema=asked)))
        if not table.num_rows and not table.width:
            table = RawTable.empty(named)
        aligned = align(table, asked if table.width == len(named) else schema, labeled=False)[0]
    names = list((aligned if table.positional else table).names)
    return RowsWithGaps(source, schema, names, replace(aligned, positional=False))


def _filled_array(given: ArrowColumn, fills: pa.Array, column: Column) -> pa.Array:
    """In the type of `given`, if that can hold the fills."""
    given = as_array(given)
    if pa.types.is_dictionary(given.type):
        known = given.dictionary.cast(_plain(given.type.value_type))
        values = _filled_array(known.take(given.indices), fills, column)
        known = pa.concat_arrays([known.cast(values.type), values.drop_null()]).unique()
        encoded = pa.DictionaryArray.from_arrays(
            pc.index_in(values, known), known, ordered=given.type.ordered
        )
        return encoded if (same := _converted(encoded, given.type, column)) is None else same
    to = _plain(given.type)
    is_blank = pa.types.is_null(to) or (pa.types.is_floating(to) and not pc.any(pc.is_finite(given)).as_py())
    if is_blank and not (is_number(to) and is_number(fills.type)):
        return fills
    if (values := _converted(fills, to, column)) is None:
        return pc.coalesce(fills, given.cast(fills.type))
    return pc.coalesce(values, given.cast(to)).cast(given.type)


def _plain(arrow: pa.DataType) -> pa.DataType:
    """A type for which Arrow has every function."""
    return pa.large_string() if pa.types.is_string_view(arrow) else arrow


def _filled_series(given: "pd.Series[Any]", fills: pa.Array, column: Column) -> "pd.Series[Any]":
    """In the dtype of `given`, if that can hold the fills. Floats that are all NaN tell of no type."""
    import pandas as pd

    positions, values = np.flatnonzero(fills.is_valid()), fills.drop_null()
    if isinstance(given.dtype, pd.CategoricalDtype):
        return _filled_categories(given, positions, values, column)
    known = given.iloc[np.flatnonzero(fills.is_null())].dropna()
    is_blank = given.dtype.kind in "fO" and not len(known) and isinstance(given.dtype, np.dtype)
    converted = values if given.dtype == object else None
    if not is_blank or (given.dtype != object and is_number(values.type)):
        try:
            same = _converted(values, pa.array(known, from_pandas=True).type, column)
            converted = converted if same is None else same
        except CAST_ERRORS:  # objects of mixed types
            pass
    if converted is None or given.dtype == object:
        objects = given.to_numpy(object, copy=True)
        objects[positions] = (values if converted is None else converted).to_pylist()
        series = pd.Series(objects, given.index, object)
        return series if given.dtype == object else series.infer_objects()
    series = given.copy()
    series.iloc[positions] = converted.to_pandas(integer_object_nulls=True).astype(given.dtype).array
    return series


def _filled_categories(
    given: "pd.Series[Any]", positions: np.ndarray, values: pa.Array, column: Column
) -> "pd.Series[Any]":
    """A value that is no category yet is added, in its place if the order is declared."""
    import pandas as pd

    categories = given.cat.categories
    spelled = {str(each): each for each in categories} | {each: each for each in categories}
    own = {each: spelled.get(each, spelled.get(str(each), each)) for each in values.unique().to_pylist()}
    if new := [each for each in dict.fromkeys(own.values()) if each not in spelled]:
        given = given.cat.add_categories(new)
        order = [spelled.get(each, each) for each in column.parameters.get("order", ())]
        if given.cat.ordered and set(given.cat.categories) <= set(order):
            given = given.cat.reorder_categories(sorted(given.cat.categories, key=order.index))
    series = given.copy()
    series.iloc[positions] = pd.Series([own[each] for each in values.to_pylist()], dtype=given.dtype).array
    return series


def _converted(values: pa.Array, to: pa.DataType, column: Column) -> pa.Array | None:
    """Fills in a caller's type, rounded as far as it needs. None if it cannot hold them."""
    is_float = pa.types.is_floating(values.type)
    try:
        if pa.types.is_duration(to):  # which is stored in seconds
            return pc.round(pc.multiply(values, UNITS_PER_SECOND[to.unit])).cast(pa.int64()).cast(to)
        if pa.types.is_time(to):
            return pa.array([each and time.fromisoformat(each) for each in values.to_pylist()], to)
        if is_float and (pa.types.is_integer(to) or pa.types.is_decimal(to)):
            values = pc.round(values, getattr(to, "scale", 0))
        if getattr(values.type, "tz", None) and not getattr(to, "tz", None) and "zone" in column.traits:
            values = pc.local_timestamp(values.cast(pa.timestamp("us", column.traits["zone"])))
        return values.cast(to, safe=not (pa.types.is_timestamp(to) or pa.types.is_floating(to)))
    except CAST_ERRORS:
        return None
