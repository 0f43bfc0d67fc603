"""Values as short, inert text for people to read."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import islice
from numbers import Integral, Real
from typing import Any

LONGEST = 60
MISSING = "\N{EN DASH}"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that none can steer a terminal or reorder a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shown(value: Any, longest: int = LONGEST) -> str:
    """Long text loses its middle, since names that start alike often differ at the end."""
    text = _spelled(value)
    text = printable(text if len(text) <= 2 * longest else text[:longest] + text[-longest:])
    tail = longest // 4
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def rounded(value: float, digits: int = 4) -> float:
    """A computed number at the figures that are worth reading, or all those before the point."""
    return float(f"{value:.{digits}g}" if abs(value) < 10**digits else f"{value:.0f}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(values: Sequence[Any], most: int = 8) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown(value) for value in values[:most]) + rest


def assignments(settings: Mapping[str, Any]) -> str:
    """Settings as `k=5, metric=euclidean`, without those that are unset or have no effect."""
    idle = {"p"} if settings.get("metric", "minkowski") != "minkowski" else set()
    return ", ".join(
        f"{name}={_size(value) if name == 'memory_limit' else shown(value, 200)}"
        for name, value in settings.items()
        if value is not None and name not in idle
    )


def _size(bytes: int) -> str:
    return f"{bytes / 1e9:g} GB" if bytes >= 1e9 else f"{bytes / 1e6:g} MB"


def _spelled(value: Any) -> str:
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
        first = [f"{shown(key, 20)}: {_component(each)}" for key, each in islice(value.items(), 3)]
        return "{" + ", ".join(first + [f"and {len(value) - 3:,} more"] * (len(value) > 3)) + "}"
    if isinstance(value, list | tuple):
        most = 3 if value and isinstance(value[0], float) else 30  # a vector's numbers say little
        return "[" + ", ".join(map(_component, value[:most])) + (", …]" if len(value) > most else "]")
    return str(value)


def _component(value: Any) -> str:
    return _spelled(rounded(value, 3) if isinstance(value, float) else value)
