"""Casts a raw column to the type of an existing dataset's column."""

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.encoders import ENCODERS
from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, distinct, map_blocks
from pgknn.tables.arrow.compute import count_valid, fullmatch, replace_values, try_cast
from pgknn.tables.arrow.types import TIMESTAMP, arrow_type, is_list, is_number, is_pandas_type
from pgknn.tables.parsing.dates import NOT_A_DATE, parse_dates, time_zone_of
from pgknn.tables.parsing.intervals import match_intervals
from pgknn.tables.parsing.numbers import NOT_A_NUMBER, check_finite, parse_numbers
from pgknn.tables.parsing.text import (
    BOOLEAN,
    NA_LABELS,
    parse_booleans,
    prepare_for_parsing,
    to_text,
    unescape,
    words_present,
)
from pgknn.tables.parsing.vectors import NOT_A_VECTOR, expand_postgres_vectors, parse_lists, to_vectors
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.conversion import to_json_text


def cast_to_column(
    raw: RawColumn, column: Column, *, label: bool = False, storing: bool = False
) -> ArrowColumn:
    """The values in the column's type, except that fractions for an integer column come back as floats.

    `label` says that the column is the target, and `storing` that the values are a write and not a query.
    """
    raw = raw.load_if_small()
    if not count_valid(raw.values):
        return pa.nulls(len(raw.values), arrow_type(column))
    if column.type == "text" and column.kind == "ordinal":
        text = to_text(_as_text(raw))
        intervals = match_intervals(distinct(text).to_pylist(), column.parameters["order"])
        return replace_values(text, intervals) if intervals else text
    if column.type == "text":
        return _as_labels(_as_text(raw), column, storing) if label else to_text(_as_text(raw))
    if raw.is_text:
        raw = prepare_for_parsing(raw.with_values(unescape(raw.values)))
    elif pa.types.is_floating(raw.values.type):
        raw = raw.with_values(check_finite(raw, raw.values, bounded=False))
    if not count_valid(raw.values):
        return pa.nulls(len(raw.values), arrow_type(column))
    match column.type:
        case "integer" | "float":
            return _as_number(raw, column)
        case "boolean":
            return raw.values if raw.values.type == pa.bool_() else parse_booleans(_as_text(raw))
        case "vector":
            return _as_vector(raw, column.dims, storing)
        case _:
            return _as_date(raw, column)


def cast_exactly(raw: RawColumn, column: Column, *, label: bool = False) -> ArrowColumn:
    """As `cast_to_column`, for ids, labels and categories, where neither 7.5 nor 007 is an integer."""
    if column.type == "integer" and raw.is_text:
        problem = "has a leading zero, but this column holds whole numbers. For codes, create it as text."
        raw.refuse(fullmatch(raw.values, r"0\d+"), problem)
    values = cast_to_column(raw, column, label=label)
    if values.type == arrow_type(column):
        return values
    problem = "is not a whole number, as this column's values are."
    if label:
        problem += " The dataset is a classification: for amounts, create it again with task='regression'."
    return raw.cast_or_refuse(values, pa.int64(), problem)


def is_categorical(column: Column) -> bool:
    """Whether its values are only equal or unequal, as opposed to measured."""
    encoder = ENCODERS.get(column.kind)
    return encoder is not None and encoder.block == "codes"


def _as_labels(raw: RawColumn, column: Column, storing: bool) -> ArrowColumn:
    """A file's NA is a missing label, unless it is a class or the target is named in categorical=."""
    classes = tuple(column.traits.get("na_labels", ()))
    has_nulls = raw.text_mode == "frame" and raw.values.null_count
    if classes and has_nulls and not words_present(raw.values, classes):
        raw.note(
            f"lacks some labels, and the dataset has the class {classes[0]!r}. If pandas read that as "
            "missing, pass it keep_default_na=False."
        )
    missing = () if "verbatim" in column.traits else tuple(word for word in NA_LABELS if word not in classes)
    return to_text(raw, missing=missing, silent=() if storing else missing)


def _as_text(raw: RawColumn) -> RawColumn:
    values = raw.values
    if raw.is_text:
        return raw
    if is_list(values.type):
        return raw.with_values(to_json_text(raw))
    if raw.categorical and is_pandas_type(raw.source_type, "period"):
        raw.note("holds text, which periods will not match. If 0.1.0 stored it, create the dataset again.")
    if values.type == pa.bool_():
        return raw.with_values(pc.if_else(values, "True", "False"))
    values = check_finite(raw, values, bounded=False)
    if pa.types.is_floating(values.type) and (integers := try_cast(values, pa.int64())) is not None:
        values = integers  # pandas makes floats of integers that have nulls
    return raw.with_values(values.cast(pa.string()))


def _as_number(raw: RawColumn, column: Column) -> pa.Array:
    values = raw.values
    if raw.is_text:
        if fullmatch(values.slice(0, 100), BOOLEAN).true_count and not fullmatch(values, BOOLEAN).false_count:
            values = parse_booleans(raw)
        else:
            values = check_finite(raw, parse_numbers(raw), bounded=False)
    elif not is_number(values.type) and values.type != pa.bool_():
        raw.refuse_any(NOT_A_NUMBER)
    if column.type == "integer" and (integers := try_cast(values, pa.int64())) is not None:
        return integers
    return values.cast(pa.float64(), safe=False)


def _as_vector(raw: RawColumn, dims: int, storing: bool) -> ArrowColumn:
    if raw.is_text:
        raw = raw.with_values(parse_lists(raw.with_values(map_blocks(expand_postgres_vectors, raw.values))))
    elif dims == 1 and is_number(raw.values.type):
        raw = raw.with_values(pa.FixedSizeListArray.from_arrays(raw.values, 1))
    elif not is_list(raw.values.type):
        raw.refuse_any(NOT_A_VECTOR)
    return to_vectors(raw, dims, storing=storing)


def _as_date(raw: RawColumn, column: Column) -> pa.Array:
    values = parse_dates(raw) if raw.is_text else raw.values
    if not pa.types.is_temporal(values.type):
        raw.refuse_any(NOT_A_DATE)
    is_zoned = bool(getattr(values.type, "tz", None))
    if column.type == "timestamptz" and not is_zoned:
        values = _localize(raw, values.cast(TIMESTAMP), column.traits.get("zone"))
    elif column.type != "timestamptz" and is_zoned and time_zone_of(raw) != "UTC":
        raw.refuse_any("has a time zone, and the column has none. Give the time as the column would hold it.")
    timestamps = values.cast(TIMESTAMP)
    if column.type == "date":
        has_time = pc.not_equal(timestamps, pc.floor_temporal(timestamps, unit="day"))
        raw.refuse(has_time, "has a time of day, but the column holds dates. Give only the date.")
    return timestamps.cast(arrow_type(column))


def _localize(raw: RawColumn, naive: pa.Array, zone: str | None) -> pa.Array:
    """Read times that have no zone in the zone that their column was created with."""
    advice = "Add its offset, as in 2024-12-31T00:00+09:00, or Z for UTC."
    if zone is None:
        raw.refuse_any(f"has no time zone, and the column holds instants. {advice}")
    if raw.datetime64 and zone != "UTC":
        problem = f"is a numpy datetime64, which may be in UTC or in {zone}."
        raw.refuse_any(f"{problem} Give times with their zone: a series, not its values.")
    early, late = (
        pc.assume_timezone(naive, zone, ambiguous=end, nonexistent=end) for end in ("earliest", "latest")
    )
    raw.refuse(pc.not_equal(early, late), f"comes twice or never in {zone}. {advice}")
    return early
