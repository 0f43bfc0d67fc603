"""JSON Lines, or a JSON array of objects."""

import json
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from pgknn.errors import InputError
from pgknn.model.schema import Schema
from pgknn.tables.cells import Origin
from pgknn.tables.memory import from_arrow, from_memory
from pgknn.tables.sheet import Sheet


def is_json(data: bytes) -> bool:
    return re.match(rb'\s*((\[\s*)?\{\s*["}]|\[\s*\[)', data) is not None


def read_json(data: bytes, name: str, schema: Schema | None) -> Sheet:
    table = _uniform_table(data)
    # Arrow cannot tell an absent key from a null, and a write must.
    if table is None or (schema and any(column.null_count for column in table.columns)):
        sheet = from_memory(_records(data.decode(), name), schema)
    else:
        sheet = from_arrow(table)
    return replace(sheet, spelling="json", origin=Origin(file=True))


def _uniform_table(data: bytes) -> pa.Table | None:
    """The rows, if each key has values of one type that Arrow holds exactly."""
    try:
        table = arrow_json.read_json(pa.BufferReader(data))
        # Arrow takes dates for timestamps and drops time zones, so those are read again as text.
        if dates := [
            (field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)
        ]:
            options = arrow_json.ParseOptions(explicit_schema=pa.schema(dates))
            table = arrow_json.read_json(pa.BufferReader(data), parse_options=options).select(
                table.column_names
            )
    except pa.ArrowException:
        return None
    floats = (column for column in table.columns if column.type == pa.float64())
    return None if any((pc.max(pc.abs(column)).as_py() or 0) >= 2**63 for column in floats) else table


def _records(text: str, name: str) -> list[object]:
    if not text.lstrip().startswith("["):
        text = "[" + re.sub(r"\}(?=\s*[\r\n]\s*\{)", "},", text) + "]"
    try:
        return list(json.loads(text))
    except json.JSONDecodeError as error:
        problem = f"{error.msg} on line {error.lineno}"
    except RecursionError:
        problem = "it is nested too deeply"
    raise InputError(f"{name} is not valid JSON Lines: {problem}. Give one object a line.")
