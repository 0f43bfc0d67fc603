"""Values and tables as CSV and strict JSON, for other programs to read."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import date
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

ROWS_AT_ONCE = 10_000


def to_json_value(value: object) -> Any:
    """`value` in the types that `json.dumps` takes. NaN and infinity become None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {to_json_value(key): to_json_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(each) for each in value]
    if isinstance(value, date):
        return value.isoformat()
    return to_json_value(value.tolist()) if hasattr(value, "tolist") else str(value)


def frame_to_table(frame: "pd.DataFrame") -> "pa.Table":
    """Columns of Python objects, such as settings, become text."""
    import pyarrow as pa

    columns = [
        pa.array(
            values.map(_cell_text, na_action="ignore") if values.dtype == object else values, from_pandas=True
        )
        for _, values in frame.items()
    ]
    return pa.table(columns, names=list(frame.columns))


def write_csv(tables: "Iterable[pa.Table]", schema: "pa.Schema", stream: IO[bytes]) -> None:
    """A list, whose labels may hold commas, is written as JSON."""
    from pgknn.tables import write_csv as write

    write(map(_with_lists_as_text, tables), schema, stream)


def write_json(tables: "Iterable[pa.Table]", stream: IO[str]) -> None:
    """One array, with an object on each line."""
    stream.write("[")
    blocks = (
        table[start : start + ROWS_AT_ONCE]
        for table in tables
        for start in range(0, len(table), ROWS_AT_ONCE)
    )
    for number, block in enumerate(blocks):
        objects = map(json.dumps, to_json_value(block.to_pylist()))
        stream.write((",\n" if number else "\n") + ",\n".join(objects))
    stream.write("\n]\n")


def _cell_text(cell: object) -> str:
    value = to_json_value(cell)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _with_lists_as_text(table: "pa.Table") -> "pa.Table":
    import pyarrow as pa

    for position, field in enumerate(table.schema):
        if pa.types.is_list(field.type):
            texts = [_cell_text(cell) for cell in table[position].to_pylist()]
            table = table.set_column(position, field.name, pa.array(texts, pa.string()))
    return table
