"""Bringing values to the type that a dataset's column already has."""

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import Column
from pgknn.tables.cells import Cells, attempt, filled, matches
from pgknn.tables.dates import NOT_A_DATE, read_dates, zone_of
from pgknn.tables.natives import is_pandas, nested_text
from pgknn.tables.numbers import NOT_A_NUMBER, finite, read_numbers
from pgknn.tables.spool import each
from pgknn.tables.text import BOOLEAN, NO_LABEL, read_booleans, read_text, spelled, unmarked, words_in
from pgknn.tables.types import TIMESTAMP, arrow_type, is_list, is_number
from pgknn.tables.vectors import NOT_A_VECTOR, bracketed, parse_lists, read_vectors


def cast(cells: Cells, column: Column, *, label: bool = False, stored: bool = False) -> pa.Array:
    """The values in the column's type, except that an integer column with fractions comes back as floats."""
    cells = cells.loaded()
    if not filled(cells.values):
        return pa.nulls(len(cells.values), arrow_type(column))
    if column.type == "text":
        return _as_labels(_as_text(cells), column, stored) if label else read_text(_as_text(cells))
    if cells.values.type == pa.string():
        cells = spelled(cells.holding(unmarked(cells.values)))
    elif pa.types.is_floating(cells.values.type):
        cells = cells.holding(finite(cells, cells.values, bounded=False))
    if not filled(cells.values):
        return pa.nulls(len(cells.values), arrow_type(column))
    match column.type:
        case "integer" | "float":
            return _as_number(cells, column)
        case "boolean":
            return cells.values if cells.values.type == pa.bool_() else read_booleans(_as_text(cells))
        case "vector":
            return _as_vector(cells, column.dims, stored)
        case _:
            return _as_date(cells, column)


def exactly(cells: Cells, column: Column, *, label: bool = False) -> pa.Array:
    """As `cast`, where a fraction cannot stand for an integer: ids, labels and categories."""
    if column.type == "integer" and cells.values.type == pa.string():
        problem = "has a leading zero, but this column holds whole numbers. For codes, create it as text."
        cells.refuse(matches(cells.values, r"0\d+"), problem)
    values = cast(cells, column, label=label)
    if values.type == arrow_type(column):
        return values
    advice = (
        " The dataset is a classification: for amounts, create it again with task='regression'."
        if label
        else ""
    )
    return cells.convert(values, pa.int64(), f"is not a whole number, as this column's values are.{advice}")


def _as_labels(cells: Cells, column: Column, stored: bool) -> pa.Array:
    """A file's NA is no label, unless the dataset was created with that class or with a declared target."""
    classes = tuple(column.traits.get("na_labels", ()))
    if (
        classes
        and cells.spelling == "loose"
        and cells.values.null_count
        and not words_in(cells.values, classes)
    ):
        cells.note(
            f"lacks some labels, and the dataset has the class {classes[0]!r}. If pandas read that as "
            "missing, pass it keep_default_na=False."
        )
    missing = () if "verbatim" in column.traits else tuple(word for word in NO_LABEL if word not in classes)
    return read_text(cells, missing=missing, quiet=() if stored else missing)


def _as_text(cells: Cells) -> Cells:
    values = cells.values
    if values.type == pa.string():
        return cells
    if is_list(values.type):
        return cells.holding(nested_text(cells))
    if cells.categorical and is_pandas(cells.source_type, "period"):
        cells.note("holds text, which periods will not match. If 0.1.0 stored it, create the dataset again.")
    if values.type == pa.bool_():
        return cells.holding(pc.if_else(values, "True", "False"))
    values = finite(cells, values, bounded=False)
    if pa.types.is_floating(values.type) and (integers := attempt(values, pa.int64())) is not None:
        values = integers  # pandas makes floats of integers that have gaps
    return cells.holding(values.cast(pa.string()))


def _as_number(cells: Cells, column: Column) -> pa.Array:
    values = cells.values
    if values.type == pa.string():
        if matches(values.slice(0, 100), BOOLEAN).true_count and not matches(values, BOOLEAN).false_count:
            values = read_booleans(cells)
        else:
            values = finite(cells, read_numbers(cells), bounded=False)
    elif not is_number(values.type) and values.type != pa.bool_():
        cells.refuse(values.is_valid(), NOT_A_NUMBER)
    if column.type == "integer" and (integers := attempt(values, pa.int64())) is not None:
        return integers
    return values.cast(pa.float64(), safe=False)


def _as_vector(cells: Cells, dims: int, stored: bool) -> pa.Array:
    if cells.values.type == pa.string():
        cells = cells.holding(parse_lists(cells.holding(each(bracketed, cells.values))))
    elif dims == 1 and is_number(cells.values.type):
        cells = cells.holding(pa.FixedSizeListArray.from_arrays(cells.values, 1))
    elif not is_list(cells.values.type):
        cells.refuse(cells.values.is_valid(), NOT_A_VECTOR)
    return read_vectors(cells, dims, stored=stored)


def _as_date(cells: Cells, column: Column) -> pa.Array:
    values = read_dates(cells) if cells.values.type == pa.string() else cells.values
    if not pa.types.is_temporal(values.type):
        cells.refuse(values.is_valid(), NOT_A_DATE)
    is_zoned = bool(getattr(values.type, "tz", None))
    if column.type == "timestamptz" and not is_zoned:
        values = _in_zone(cells, values.cast(TIMESTAMP), column.traits.get("zone"))
    elif column.type != "timestamptz" and is_zoned and zone_of(cells) != "UTC":
        problem = "has a time zone, and the column has none. Give the time as the column would hold it."
        cells.refuse(values.is_valid(), problem)
    moments = values.cast(TIMESTAMP)
    if column.type == "date":
        timed = pc.not_equal(moments, pc.floor_temporal(moments, unit="day"))
        cells.refuse(timed, "has a time of day, but the column holds dates. Give only the date.")
    return moments.cast(arrow_type(column))


def _in_zone(cells: Cells, clocks: pa.Array, zone: str | None) -> pa.Array:
    """Times with no zone as instants, in the zone that their column came in."""
    advice = "Add its offset, as in 2024-12-31T00:00+09:00, or Z for UTC."
    if zone is None:
        cells.refuse(clocks.is_valid(), f"has no time zone, and the column holds instants. {advice}")
    if cells.datetime64 and zone != "UTC":
        problem = f"is a numpy datetime64, which may be in UTC or in {zone}."
        cells.refuse(clocks.is_valid(), f"{problem} Give times with their zone: a series, not its values.")
    early, late = (
        pc.assume_timezone(clocks, zone, ambiguous=end, nonexistent=end) for end in ("earliest", "latest")
    )
    cells.refuse(pc.not_equal(early, late), f"comes twice or never in {zone}. {advice}")
    return early
