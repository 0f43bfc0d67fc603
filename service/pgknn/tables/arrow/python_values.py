"""Single Python values: which are missing or pgvector's, and JSON text with no loss of digits."""

import json
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from pgknn.imports import if_imported

if TYPE_CHECKING:
    from pgvector import Bit, HalfVector, SparseVector, Vector

PgVector: TypeAlias = "Vector | HalfVector | Bit | SparseVector"


def is_missing(value: object) -> bool:
    """Whether it is None, NaN, or pandas' NA or NaT."""
    pandas = if_imported("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def is_pgvector(value: object) -> TypeGuard[PgVector]:
    pgvector = if_imported("pgvector")  # if it was never imported, this is none of its objects
    return pgvector is not None and isinstance(
        value, (pgvector.Vector, pgvector.HalfVector, pgvector.Bit, pgvector.SparseVector)
    )


class JsonString(str):
    """A stored JSON value that is a string. Written back, it is not mistaken for JSON text."""


def from_json(text: str) -> Any:
    """Parse JSON. A number becomes a Decimal only if a float would lose digits."""
    value = json.loads(text, parse_float=lambda digits: (float if fits_float(digits) else Decimal)(digits))
    return JsonString(value) if isinstance(value, str) else value


def fits_float(digits: str) -> bool:
    """Whether a decimal number survives a round trip through a float."""
    shortest = repr(float(digits))
    return shortest == digits or Decimal(shortest) == Decimal(digits)


def json_default(value: object) -> object:
    """The `default` of `json.dumps`: a stand-in for a value that JSON has no type for."""
    if isinstance(value, np.ndarray | np.generic):  # 0.3, not 0.30000001192092896
        return (value.astype(str).astype(float) if value.dtype == np.float32 else value).tolist()
    if isinstance(value, set | frozenset):
        return list(value)
    if is_pgvector(value):
        return value.to_numpy()
    return value.isoformat() if isinstance(value, date) else str(value)


def to_json(value: object) -> str:
    """JSON text, with a Decimal as a number and NaN as null, neither of which `json.dumps` can write."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        if isinstance(value, dict):
            pairs = (f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(to_json, value))}]"
        if isinstance(value, Decimal) and value.is_finite():
            return str(value)
        return "null" if is_missing(value) else to_json(json_default(value))
