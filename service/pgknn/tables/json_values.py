"""Python values to and from JSON text, with no loss of digits."""

import json
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from pgknn.imports import if_imported


class JsonString(str):
    """A stored JSON value that is a string. Written back, it is not taken for JSON text."""


def from_json(text: str) -> Any:
    """A number is a Decimal only if a float would lose digits."""
    value = json.loads(text, parse_float=_number)
    return JsonString(value) if isinstance(value, str) else value


def _number(digits: str) -> float | Decimal:
    return float(digits) if fits_float(digits) else Decimal(digits)


def fits_float(digits: str) -> bool:
    shortest = repr(float(digits))
    return shortest == digits or Decimal(shortest) == Decimal(digits)


def is_missing(value: object) -> bool:
    pandas = if_imported("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def jsonable(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):  # 0.3, not 0.30000001192092896
        return (value.astype(str).astype(float) if value.dtype == np.float32 else value).tolist()
    if isinstance(value, set | frozenset):
        return list(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def to_json(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):  # the json module cannot write a Decimal as a number
        if isinstance(value, dict):
            pairs = (f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(to_json, value))}]"
        if isinstance(value, Decimal) and value.is_finite():
            return str(value)
        return "null" if is_missing(value) else to_json(jsonable(value))
