"""Writes to Postgres columns that hold more than Arrow's types do: JSON, arrays and `numeric`."""

import json
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, map_blocks
from pgknn.tables.arrow.compute import fullmatch, set_null
from pgknn.tables.arrow.python_values import JsonString, fits_float, is_missing, to_json
from pgknn.tables.column_types.casting import cast_to_column
from pgknn.tables.parsing.text import prepare_for_parsing, to_text, unescape
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.conversion import to_arrow

_PLAIN_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def to_json_column(raw: RawColumn, column: Column) -> ArrowColumn:
    """JSON text. A string is passed on as it is if it is JSON already, or if the column is an array."""
    objects = raw.python_objects
    is_array = column.base_type[0] == "_"

    def encode(value: object) -> str | None:
        if is_missing(value):
            return None
        # Damaged JSON text goes on to be refused, and is not stored as a string.
        is_text = isinstance(value, str) and not isinstance(value, JsonString)
        if is_text and (is_array or re.match(r"\s*[\[{]", str(value)) or _is_json(str(value))):
            return str(value)
        return to_json(value)

    def encode_all(values: Iterable[object]) -> pa.Array:
        return pa.array(map(encode, values), pa.string())

    if objects is None:
        text = map_blocks(lambda block: encode_all(block.to_pylist()), cast_to_column(raw, column))
    else:
        text = encode_all(objects)
    return to_text(RawColumn(raw.name, text, origin=raw.origin))


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)
    except ValueError:
        return False
    return True


def to_numeric_column(raw: RawColumn, floats: ArrowColumn) -> ArrowColumn:
    """The digits that were given, as text; or `floats`, the same values, if they came as floats."""
    source = raw.source_type
    if source is not None and (pa.types.is_integer(source) or pa.types.is_decimal(source)):
        return to_arrow(raw.original).cast(pa.string())
    if not raw.is_text:
        return floats
    text = as_array(prepare_for_parsing(raw.with_values(unescape(raw.values))).values)
    is_long = pc.greater(pc.count_substring_regex(text, r"\d"), 15)
    is_plain = fullmatch(text, _PLAIN_NUMBER)
    raw.refuse(
        pc.and_not(is_long, is_plain), "would lose digits. Write it with only digits and a decimal point."
    )
    # A file may be an export, which prints floats.
    if raw.python_objects is None and all(map(fits_float, text.filter(is_long).to_pylist())):
        return floats
    floats = as_array(floats)
    return set_null(pc.if_else(is_plain, text, floats.cast(pa.string())), floats.is_null())
