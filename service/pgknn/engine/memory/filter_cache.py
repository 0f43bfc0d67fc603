"""The cached rows that match the most recently used filters."""

import json
from collections.abc import Mapping
from typing import Any

from pgknn.engine.memory.segment import Segment


class FilterCache:
    """Least recently used first out. Sizes are in rows. Threads share it without a lock."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[list[Segment], float]] = {}

    def get(self, where: Mapping[str, Any]) -> list[Segment] | None:
        key = json.dumps(where)
        if (entry := self._entries.pop(key, None)) is None:
            return None
        self._entries[key] = entry
        return entry[0]

    def add(self, where: Mapping[str, Any], segments: list[Segment], size: float) -> None:
        self._entries[json.dumps(where)] = segments, size

    def shrink_to(self, room: float) -> None:
        for key, (_, size) in reversed(self._entries.copy().items()):
            room -= size
            if room < 0:
                self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()
