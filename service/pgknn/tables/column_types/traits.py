"""What a source declares of a column beyond its type: JSON values, a category order, a zone, float32."""

import json
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column, Traits
from pgknn.tables.arrow.blocks import ArrowColumn, iter_blocks
from pgknn.tables.arrow.compute import count_valid, fullmatch
from pgknn.tables.arrow.python_values import json_default
from pgknn.tables.column_types.casting import cast_to_column
from pgknn.tables.parsing.dates import time_zone_of
from pgknn.tables.parsing.text import BRACKETED, find_escaped
from pgknn.tables.raw_column import Origin, RawColumn
from pgknn.tables.sources.conversion import to_raw_column

_BITS = {"halffloat": 16, "float": 32}  # by Arrow's names for the types


def with_traits(column: Column, raw: RawColumn, values: ArrowColumn, *, compared: bool) -> Column:
    """Complete a new column's description. Lists and objects become jsonb, unless they are `compared`."""
    if column.type == "text" and not compared and holds_json(raw, values):
        return replace(column, kind="other", base_type="jsonb")
    traits = new_traits(column, raw)
    if column.type == "timestamptz" and (zone := time_zone_of(raw)):
        traits["zone"] = zone
    return replace(column, traits=traits)


def new_traits(column: Column, raw: RawColumn) -> Traits:
    """The traits that `raw` adds to a column. Not the zone, which is fixed when the column is made."""
    traits, source, known = Traits(), raw.source_type, column.traits.get("order", [])
    given: list[Any] = [] if column.base_type == "enum" else category_order(raw, column)
    if column.type != "text" and column.kind != "ordinal" and given == sorted(given):
        given = []  # the order of their numbers needs no record
    if (order := _longer_order(column.name, known, given)) != known:
        traits["order"] = order
    if column.type == "float" and "bits" not in column.traits and (bits := _BITS.get(str(source))):
        traits["bits"] = bits
    return traits


def category_order(raw: RawColumn, column: Column) -> list[Any]:
    """Ordered categories as JSON values. Empty if they have no order."""
    orders = [
        cast_to_column(to_raw_column(raw.name, categories, "typed", Origin()), column).drop_null().to_pylist()
        for categories in raw.ordered_categories
    ]
    if column.type != "text" and all(given == sorted(given) for given in orders):
        orders = [sorted({category for given in orders for category in given})]
    order: list[object] = []
    for given in orders:
        order = _longer_order(column.name, order, json.loads(json.dumps(given, default=json_default)))
    return order


def _longer_order(name: str, known: list[object], given: list[object]) -> list[object]:
    """The one of two orders that includes the other."""
    short, long = sorted((given, known), key=len)
    rest = iter(long)
    if not all(category in rest for category in short):
        raise InputError(
            f"Column {name!r} has its categories in the order {known!r:.200} and in {given!r:.200}. "
            "Give one order that has them all."
        )
    return long


def holds_json(raw: RawColumn, text: ArrowColumn) -> bool:
    """Whether `text`, which was read from `raw`, is JSON lists or objects throughout."""
    source = raw.source_type
    if raw.is_untyped:
        may_be = raw.is_text and find_escaped(raw.values) is None
    else:
        may_be = source is not None and (pa.types.is_nested(source) or isinstance(source, pa.JsonType))
    if not may_be or not count_valid(text) or fullmatch(text.slice(0, 100), BRACKETED).false_count:
        return False
    return all(
        _is_jsonb(cell) for _, block in iter_blocks(text) for cell in block.unique().drop_null().to_pylist()
    )


def _is_jsonb(text: str) -> bool:
    """Whether Postgres would take it as a list or an object: it knows no NaN, and no NUL."""
    try:
        return isinstance(json.loads(text, parse_constant=int), list | dict) and "\\u0000" not in text
    except (ValueError, RecursionError):
        return False
