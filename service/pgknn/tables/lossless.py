"""Values for Postgres columns that hold more than Arrow's types do: JSON, arrays and `numeric`."""

import json
import re

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import Column
from pgknn.tables.casting import cast
from pgknn.tables.cells import Cells, blanked, matches
from pgknn.tables.json_values import JsonString, fits_float, is_missing, to_json
from pgknn.tables.natives import objects_of, to_arrow
from pgknn.tables.spool import Long, Values, each, whole
from pgknn.tables.text import read_text, spelled, unmarked

_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def as_nested(cells: Cells, column: Column) -> Values:
    """JSON text. A string is taken to be that already if it parses, or for an array, a Postgres literal."""
    objects = objects_of(cells)
    is_array = column.base_type[0] == "_"

    def spell(value: object) -> str | None:
        if is_missing(value):
            return None
        # Damaged JSON text goes on to be refused, and is not stored as a string.
        is_text = isinstance(value, str) and not isinstance(value, JsonString)
        if is_text and (is_array or re.match(r"\s*[\[{]", str(value)) or _is_json(str(value))):
            return str(value)
        return to_json(value)

    def spell_all(values: Values) -> pa.Array:
        listed = values.to_pylist() if isinstance(values, pa.Array) else values
        return pa.array(map(spell, listed), pa.string())

    text = each(spell_all, cast(cells, column) if objects is None else objects)
    return read_text(Cells(cells.name, text, origin=cells.origin))


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)
    except ValueError:
        return False
    return True


def as_numeric(cells: Cells, floats: Values) -> Values:
    """The digits that were given, as text; or `floats`, which is the same cells, if they may be rounded."""
    source = cells.source_type
    if source is not None and (pa.types.is_integer(source) or pa.types.is_decimal(source)):
        return (cells.given if isinstance(cells.given, Long) else to_arrow(cells.given)).cast(pa.string())
    if cells.values.type != pa.string():
        return floats
    text = whole(spelled(cells.holding(unmarked(cells.values))).values)
    is_long = pc.greater(pc.count_substring_regex(text, r"\d"), 15)
    is_plain = matches(text, _PLAIN)
    cells.refuse(
        pc.and_not(is_long, is_plain), "would lose digits. Write it with only digits and a decimal point."
    )
    # A file may be an export, which spells a float.
    if objects_of(cells) is None and all(map(fits_float, text.filter(is_long).to_pylist())):
        return floats
    return blanked(pc.if_else(is_plain, text, whole(floats).cast(pa.string())), floats.is_null())
