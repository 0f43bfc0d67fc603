"""What a source tells of a column beyond its values: lists, an order, a time zone or narrow floats."""

import json
from dataclasses import replace

import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column, Traits
from pgknn.tables.casting import cast
from pgknn.tables.cells import Cells, Origin, filled, matches
from pgknn.tables.dates import zone_of
from pgknn.tables.json_values import jsonable
from pgknn.tables.natives import to_cells
from pgknn.tables.spool import Values, blocks_of
from pgknn.tables.text import NESTED, marks

_BITS = {"halffloat": 16, "float": 32}  # by Arrow's names for the types


def declared(column: Column, cells: Cells, values: Values, *, compared: bool) -> Column:
    """`column`, read from `cells` as `values`. Lists stay text if they are `compared` as categories."""
    if column.type == "text" and not compared and is_nested(cells, values):
        return replace(column, kind="other", base_type="jsonb")
    traits = newly_declared(column, cells)
    if column.type == "timestamptz" and (zone := zone_of(cells)):
        traits["zone"] = zone
    return replace(column, traits=traits)


def newly_declared(column: Column, cells: Cells) -> Traits:
    """What `cells` add to the traits of a column. Its zone is settled when it is made."""
    traits, source, known = Traits(), cells.source_type, column.traits.get("order", [])
    given = [] if column.base_type == "enum" else _order_of(cells, column)
    if (order := _longer_order(column.name, known, given)) != known:
        traits["order"] = order
    if column.type == "float" and "bits" not in column.traits and (bits := _BITS.get(str(source))):
        traits["bits"] = bits
    return traits


def _order_of(cells: Cells, column: Column) -> list[object]:
    """Ordered categories as JSON values. Empty if they have no order, or only that of their numbers."""
    orders = [
        cast(to_cells(cells.name, categories, "typed", Origin()), column).drop_null().to_pylist()
        for categories in cells.ranked
    ]
    if column.type != "text" and all(each == sorted(each) for each in orders):
        return []
    order: list[object] = []
    for each in orders:
        order = _longer_order(column.name, order, json.loads(json.dumps(each, default=jsonable)))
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


def is_nested(cells: Cells, text: Values) -> bool:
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
