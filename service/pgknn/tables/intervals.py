"""pandas intervals as text, such as (0, 9]."""

import re
from collections.abc import Collection, Iterable

import pyarrow as pa

AS_JSON = r'\{"left": "?([^",]+)"?, "right": "?([^",]+)"?\}'  # as 0.1.0 stored them
_AS_TEXT = r"([(\[])([^,]+), ([^,]+)([)\]])"


def interval_text(intervals: pa.Array) -> pa.Array:
    closed = intervals.type.closed
    start, end = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    bounds = intervals.storage.to_pylist()
    return pa.array([each and f"{start}{each['left']}, {each['right']}{end}" for each in bounds], pa.string())


def stored_intervals(given: Iterable[str | None], stored: Iterable[str | None]) -> dict[str, str]:
    """The stored spelling of each new interval that has one. pandas makes (0.0, 9.0] of (0, 9] at a gap."""
    wanted = {new: key for new in given if new and (key := _parts(new))}
    known: Collection[str | None] = set(stored) if wanted else ()
    spellings = {_parts(old): old for old in sorted(filter(None, known))}
    found = {new: spellings.get(key) or spellings.get(key[:2]) for new, key in wanted.items()}
    return {new: old for new, old in found.items() if old and new not in known}


def _parts(text: str) -> tuple[str, ...]:
    """The bounds, then the brackets if there are any."""
    if found := re.fullmatch(_AS_TEXT, text):
        parts = found.group(2, 3, 1, 4)
    elif found := re.fullmatch(AS_JSON, text):
        parts = found.groups()
    else:
        return ()
    return tuple(re.sub(r"(?<=\d)T", " ", part).removesuffix(".0") for part in parts)
