"""The partitions that a client keeps of one version of a dataset.

A write only leaves a note on the partitions that it touches, which each applies when it is next asked for.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.engine.memory.budget import memory_allowed, memory_needed
from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts
from pgknn.engine.memory.partition_rows import patch, total_counts
from pgknn.engine.memory.written_rows import Written, concatenate, values_of
from pgknn.features.info import DatasetInfo
from pgknn.search.points import Integers
from pgknn.store.partitions import Key, key_column

PARTITION_BYTES = 6_000  # the Python objects of one partition
DIRECTORY_BYTES = 24  # for each row
COPIED_SHARE = 1 / 4
"""Rows that take up to this share of `memory_limit` may be loaded together, or copied to apply a write."""

MIN_NOTED_ROWS = 20_000  # before all notes are applied and the directory is sorted again
NOTE_ROWS = 4  # each catch-up's notes take the memory of so many more

_clock = itertools.count()


def bytes_held(info: DatasetInfo, rows: int, id_bytes: int) -> float:
    """The memory that a partition of so many rows takes."""
    return memory_needed(info, rows, id_bytes) + DIRECTORY_BYTES * rows + PARTITION_BYTES


class _Note(NamedTuple):
    """What one catch-up learned of one partition."""

    written: Written
    places: dict[Any, int | None]  # by id, the row's place in `written`; None if it is not in the partition


@dataclass
class _Entry:
    """Versions and threads share it. `state` is replaced whole, by one that stands for the same rows."""

    state: tuple[CachedRows | None, tuple[_Note, ...]]  # None if the rows must be loaded again
    size: float
    used: int = field(default_factory=lambda: next(_clock))


class _Directory:
    """The partitions that may hold an id: the log does not say which one a row has left. It only grows."""

    def __init__(self, ids: Mapping[Key, NDArray[Any]]) -> None:
        self._keys = list(ids)
        hashes = np.concatenate([np.empty(0, np.int64), *map(_hashes, ids.values())])
        order = hashes.argsort()
        numbers = np.arange(len(ids), dtype=np.int32).repeat([len(each) for each in ids.values()])
        self._hashes, self._numbers = hashes[order], numbers[order]
        self._added: dict[Any, tuple[Key, ...]] = {}
        self.room = max(MIN_NOTED_ROWS, len(hashes) // 16)  # in rows, until a new one is due

    def add(self, ids: Iterable[Any], key: Key) -> None:
        for id in ids:
            if key not in (keys := self._added.get(id, ())):
                self._added[id] = (*keys, key)

    def look_up(self, ids: NDArray[Any]) -> Iterator[tuple[Any, Key]]:
        hashes = _hashes(ids)
        starts, stops = self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right")
        for id, start, stop in zip(ids.tolist(), starts.tolist(), stops.tolist(), strict=True):
            yield from ((id, self._keys[self._numbers[place]]) for place in range(start, stop))
            yield from ((id, key) for key in self._added.get(id, ()))


def _hashes(ids: NDArray[Any]) -> Integers:
    return np.fromiter(map(hash, ids), np.int64, len(ids)) if ids.dtype.hasobject else ids


@dataclass
class PartitionCache:
    """Threads share it. `get` and `counts` take `lock` if they need it; for the rest, the caller holds it."""

    info: DatasetInfo
    empty: CachedRows  # a partition with no rows, whose codebook all share
    lock: Callable[[], AbstractContextManager[object]]
    is_complete: bool = False  # a partition with no entry has no rows; cleared before any entry is dropped
    _entries: dict[Key, _Entry] = field(default_factory=dict)
    _directory: _Directory = field(default_factory=lambda: _Directory({}))

    def get(self, key: Key) -> CachedRows | None:
        """A partition's rows, or None if they are not kept."""
        if (entry := self._entries.get(key)) is None:
            return self.empty if self.is_complete else None
        entry.used = next(_clock)
        return self._rows(entry)

    def counts(self) -> RowCounts | None:
        """Of the whole dataset, if all of it is kept."""
        entries = self._entries.copy()
        if not self.is_complete:
            return None
        kept = [rows.counts for entry in entries.values() if (rows := self._rows(entry))]
        return total_counts([self.empty.counts, *kept]) if len(kept) == len(entries) else None

    def add(self, partitions: Mapping[Key, CachedRows]) -> None:
        self._entries |= {key: _Entry((rows, ()), self.size(rows)) for key, rows in partitions.items()}
        self._directory.room -= sum(rows.counts.rows for rows in partitions.values())
        if self._directory.room < 0:
            self._settle()
            return
        for key, rows in partitions.items():
            self._directory.add(rows.main.rows.ids.tolist(), key)

    def shrink_to(self, room: float) -> None:
        """Drop the partitions that were asked for longest ago."""
        excess = sum(entry.size for entry in self._entries.values()) - room
        for key, entry in sorted(self._entries.items(), key=lambda pair: pair[1].used) if excess > 0 else ():
            self.is_complete = False
            del self._entries[key]
            if (excess := excess - entry.size) <= 0:
                break

    def revised(self, info: DatasetInfo) -> "PartitionCache":
        """The same rows under other settings or statistics."""
        new = replace(self, info=info, _entries=self._entries.copy())
        new.shrink_to(memory_allowed(info.settings))
        return new

    def after(self, ids: list[str], written: Written) -> "PartitionCache":
        """The version in which the rows with `ids` are as in `written`, or gone if they are not in it."""
        schema, directory = self.info.schema, self._directory
        places: defaultdict[Key, dict[Any, int | None]] = defaultdict(dict)
        for id, key in directory.look_up(np.array(ids, self.empty.main.rows.ids.dtype)):
            places[key][id] = None
        columns = values_of(written, schema.id_column), values_of(written, key_column(self.info))
        for place, (id, key) in enumerate(zip(*columns, strict=True)):
            places[key][id] = place
        entries = self._entries.copy()
        for key, own in places.items():
            if (entry := entries.get(key)) or self.is_complete:
                entry = entry or _Entry((self.empty, ()), PARTITION_BYTES)
                rows, notes = entry.state
                entries[key] = _Entry((rows, (*notes, _Note(written, own))), entry.size, entry.used)
                directory.add((id for id, place in own.items() if place is not None), key)
        new = replace(self, _entries=entries)
        directory.room -= len(ids) + NOTE_ROWS
        if directory.room < 0:
            new._settle()
            new.shrink_to(memory_allowed(self.info.settings))
        return new

    def _rows(self, entry: _Entry) -> CachedRows | None:
        rows, notes = entry.state
        if notes:
            with self.lock():  # the codebook may grow
                return self._apply_notes(entry)
        return rows

    def _apply_notes(self, entry: _Entry) -> CachedRows | None:
        rows, notes = entry.state
        if rows is None or not notes:
            return rows
        latest = {
            id: (number, place) for number, note in enumerate(notes) for id, place in note.places.items()
        }
        kept = defaultdict(list)
        for number, place in latest.values():
            if place is not None:
                kept[number].append(place)
        written = concatenate(
            self.info, [notes[number].written.take(places) for number, places in kept.items()]
        )
        ids = np.array(list(latest), self.empty.main.rows.ids.dtype)
        may_copy = entry.size <= COPIED_SHARE * memory_allowed(self.info.settings)
        rows = patch(self.info, rows, ids, written, self.empty, may_copy)
        entry.state, entry.size = (rows, ()), self.size(rows) if rows else 0
        return rows

    def _settle(self) -> None:
        """Apply every note, which frees the written rows, and list the ids afresh."""
        kept = {key: rows for key, entry in self._entries.items() if (rows := self._rows(entry))}
        self._directory = _Directory(
            {key: np.concatenate([each.rows.ids for each in rows.segments]) for key, rows in kept.items()}
        )

    def size(self, rows: CachedRows) -> float:
        return bytes_held(self.info, rows.counts.rows, rows.counts.id_bytes)
