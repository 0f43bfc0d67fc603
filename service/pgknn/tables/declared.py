"""What a source tells of a column beyond its values: lists, an order, a time zone or narrow floats."""

import json
from dataclasses import replace

import pyarrow as pa

from pgknn.errors import InputError
from pgknn.model.schema import Column, Traits
from pgknn.tables.casting import cast
from pgknn.tables.cells import Cells, Origin, filled, matches
from pgknn.tables.dates import zone_of
from pgknn.tables.natives import jsonable, to_cells
from pgknn.tables.spool import Values, blocks_of
from pgknn.tables.text import NESTED, marks


def declared(column: Column, cells: Cells, values: Values, *, compared: bool) -> Column:
    """`column`, read from `cells` as `values`. Lists stay text if they are `compared` as categories."""
    if column.type == "text" and not compared and _is_nested(cells, values):
        return replace(column, kind="other", base_type="jsonb")
    traits, source = Traits(), cells.source_type
    if (order := order_of(cells, column)) is not None:
        traits["order"] = order
    if column.type == "timestamptz" and (zone := zone_of(cells)):
        traits["zone"] = zone
    if column.type == "float" and source is not None and source in (pa.float16(), pa.float32()):
        traits["bits"] = source.bit_width
    return replace(column, traits=traits)


def order_of(cells: Cells, column: Column) -> list[object] | None:
    """Ordered categories as JSON values. None if they have no order, or only that of their numbers."""
    orders = [
        cast(to_cells(cells.name, categories, "typed", Origin()), column).drop_null().to_pylist()
        for categories in cells.ranked
    ]
    if not orders or (column.type != "text" and all(each == sorted(each) for each in orders)):
        return None
    order: list[object] = []
    for each in orders:
        order = longer_order(column.name, order, json.loads(json.dumps(each, default=jsonable)))
    return order


def longer_order(name: str, known: list[object], given: list[object]) -> list[object]:
    """The one of two orders that includes the other."""
    short, long = sorted((given, known), key=len)
    rest = iter(long)
    if not all(category in rest for category in short):
        raise InputError(
            f"Column {name!r} has its categories in the order {known!r:.200} and in {given!r:.200}. "
            "Give one order that has them all."
        )
    return long


def _is_nested(cells: Cells, text: Values) -> bool:
    source = cells.source_type
    if cells.spelling == "written":
        may_be = cells.values.type == pa.string() and marks(cells.values) is None
    else:
        may_be = source is not None and (pa.types.is_nested(source) or isinstance(source, pa.JsonType))
    if not may_be or not filled(text) or matches(text.slice(0, 100), NESTED).false_count:
        return False
    return all(
        _is_jsonb(cell) for _, block in blocks_of(text) for cell in block.unique().drop_null().to_pylist()
    )


def _is_jsonb(text: str) -> bool:
    """Whether Postgres would take it as a list or an object: it knows no NaN, and no NUL."""
    try:
        return isinstance(json.loads(text, parse_constant=int), list | dict) and "\\u0000" not in text
    except (ValueError, RecursionError):
        return False
