"""A caller's `where` as JSON values, which is how Postgres takes it."""

from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.imports import if_imported
from pgknn.tables import interval_text, is_missing


def plain_filter(where: Any) -> dict[str, Any] | None:
    """`where` with every value as JSON holds it."""
    if where is None:
        return None
    if not isinstance(where, Mapping):
        raise InputError(
            f"where maps columns to values, such as {{'year': 2007}}; a {type(where).__name__} does not."
        )
    return {str(column): _json_value(str(column), condition) for column, condition in where.items()}


def negated(where: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values that a filter in JSON form gives for `!=`, by column."""
    given = {name: each["!="] for name, each in where.items() if isinstance(each, dict) and "!=" in each}
    return {name: each if isinstance(each, list) else [each] for name, each in given.items()}


def _json_value(column: str, value: Any) -> Any:
    """Other objects are refused: compared as they print, they would differ from every row."""
    if is_missing(value):
        return None
    if isinstance(value, np.timedelta64) and value.dtype == "m8[ns]" and not np.isnat(value):
        return _seconds(value / np.timedelta64(1, "s"))
    if isinstance(value, np.datetime64) and not np.isnat(value):
        # Marked, since only the column tells if it is ambiguous: pandas hands out a zoned time as one in UTC.
        microseconds = value.astype("M8[us]")
        return f"{_json_value(column, microseconds.item()) if microseconds == value else value} (datetime64)"
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _json_value(column, value.astype(f"{value.dtype.kind}8[us]").item())
    if (pandas := if_imported("pandas")) and isinstance(value, pandas.Interval):
        return interval_text(pa.array(pandas.IntervalIndex([value])))[0].as_py()
    if (polars := if_imported("polars")) and isinstance(value, polars.Series) and value.dtype.is_temporal():
        return _json_value(column, value.to_arrow())  # its own items drop nanoseconds
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        return _json_value(column, value.item() if isinstance(value, np.generic) else value[()])
    if isinstance(value, pa.Scalar | Enum):
        return _json_value(column, value.value if isinstance(value, Enum) else value.as_py())
    if isinstance(value, Decimal) and str(value).lstrip("-").isdecimal():
        return int(value)
    # As a JSON number, a large float would pass for the whole number that it only comes near.
    if isinstance(value, Decimal | UUID) or (isinstance(value, float) and abs(value) >= 2**53):
        return str(value)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, timedelta):
        return _seconds(value / timedelta(seconds=1))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {str(operator): _json_value(column, each) for operator, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes) and not hasattr(value, "columns"):
        return [_json_value(column, each) for each in value]
    raise InputError(
        f"The filter on column {column!r} holds an object of type {type(value).__name__}. "
        "Give a value, a list or series of values, or bounds such as {'>=': 3}."
    )


def _seconds(count: Any) -> str:
    """A duration, as a column of durations and an interval both take it, and a count of days does not."""
    return f"{np.format_float_positional(count, trim='-')} seconds"
