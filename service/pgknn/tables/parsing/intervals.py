"""pandas intervals, which are stored as their text: (0, 9]."""

import re
from collections.abc import Collection, Iterable

import pyarrow as pa

JSON_INTERVAL = r'\{"left": "?([^",]+)"?, "right": "?([^",]+)"?\}'  # as 0.1.0 stored them
_TEXT_INTERVAL = r"([(\[])([^,]+), ([^,]+)([)\]])"


def interval_text(intervals: pa.Array) -> pa.Array:
    closed = intervals.type.closed
    start, end = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    bounds = intervals.storage.to_pylist()
    return pa.array([pair and f"{start}{pair['left']}, {pair['right']}{end}" for pair in bounds], pa.string())


def match_intervals(given: Iterable[str | None], stored: Iterable[str | None]) -> dict[str, str]:
    """Map each new interval to an equal stored one. Beside a NaN, pandas makes (0.0, 9.0] of (0, 9]."""
    keys = {new: key for new in given if new and (key := _interval_key(new))}
    known: Collection[str | None] = set(stored) if keys else ()
    by_key = {_interval_key(old): old for old in sorted(filter(None, known))}
    found = {new: by_key.get(key) or by_key.get(key[:2]) for new, key in keys.items()}
    return {new: old for new, old in found.items() if old and new not in known}


def _interval_key(text: str) -> tuple[str, ...]:
    """The bounds, then the brackets if there are any. Empty if the text is no interval."""
    if found := re.fullmatch(_TEXT_INTERVAL, text):
        parts = found.group(2, 3, 1, 4)
    elif found := re.fullmatch(JSON_INTERVAL, text):
        parts = found.groups()
    else:
        return ()
    return tuple(re.sub(r"(?<=\d)T", " ", part).removesuffix(".0") for part in parts)
