"""Values as short text that is safe to print."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import islice
from numbers import Integral, Real
from typing import Any

MAX_LENGTH = 60
MISSING = "\N{EN DASH}"


def printable(text: str) -> str:
    """`text` with control characters escaped, so that none can steer a terminal or reorder a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_value(value: object, max_length: int = MAX_LENGTH) -> str:
    """Long text loses its middle, since names that start alike often differ at the end."""
    text = _to_text(value)
    text = printable(text if len(text) <= 2 * max_length else text[:max_length] + text[-max_length:])
    tail = max_length // 4
    return text if len(text) <= max_length else f"{text[: max_length - tail - 1]}…{text[-tail:]}"


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def rounded(value: float, digits: int = 4) -> float:
    """To `digits` significant figures, or to a whole number if that keeps more."""
    return float(f"{value:.{digits}g}" if abs(value) < 10**digits else f"{value:.0f}")


def format_number(value: float, spec: str) -> str:
    """As `format`, but a number that rounds to zero has no sign."""
    text = format(value, spec)
    return text if text.strip("+-0.,%") else text.lstrip("+-")


def amount_format(largest: float, digits: int) -> str:
    """The format in which numbers up to `largest` have the same decimals, and it has `digits` figures."""
    return f",.{decimals(largest, digits)}f"


def decimals(largest: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(largest or 1)), 0)


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(values: Sequence[object], limit: int = 8) -> str:
    rest = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(format_value(value) for value in values[:limit]) + rest


def format_settings(settings: Mapping[str, Any]) -> str:
    """As `k=5, metric=euclidean`, without those that are unset or have no effect."""
    unused = {"p"} if settings.get("metric", "minkowski") != "minkowski" else set()
    return ", ".join(
        f"{name}={_format_bytes(value) if name == 'memory_limit' else format_value(value, 200)}"
        for name, value in settings.items()
        if value is not None and name not in unused
    )


def dataset_summary(name: str, task: str, target: str | None, features: Sequence[str], rows: int) -> str:
    """As "birds: 344 rows, classification of species by 6 features"."""
    if not features:
        return f"{name}: empty, so its first rows will decide its columns"
    column = "column " * str(target).isdecimal() + format_value(target)
    purpose = "similarity search" if target is None else f"{task} of {column}"
    return f"{name}: {pluralize(rows, 'row')}, {purpose} by {pluralize(len(features), 'feature')}"


def _format_bytes(count: int) -> str:
    return f"{count / 1e9:g} GB" if count >= 1e9 else f"{count / 1e6:g} MB"


def _to_text(value: object) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return MISSING
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:.15g}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, Mapping):
        first = [f"{format_value(key, 20)}: {_item_text(each)}" for key, each in islice(value.items(), 3)]
        return "{" + ", ".join(first + [f"and {len(value) - 3:,} more"] * (len(value) > 3)) + "}"
    if isinstance(value, list | tuple):
        limit = 3 if value and isinstance(value[0], float) else 30  # a vector's numbers say little
        return "[" + ", ".join(map(_item_text, value[:limit])) + (", …]" if len(value) > limit else "]")
    return str(value)


def _item_text(value: object) -> str:
    return _to_text(rounded(value, 3) if isinstance(value, float) else value)
