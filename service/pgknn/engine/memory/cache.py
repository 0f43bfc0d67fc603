"""What one client keeps of one dataset between calls, and how that catches up with Postgres."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts, count_rows, id_bytes
from pgknn.engine.memory.filter_cache import FilterCache
from pgknn.engine.memory.partition_cache import PartitionCache
from pgknn.engine.memory.spellings import Spellings
from pgknn.engine.memory.written_rows import Written
from pgknn.errors import Error
from pgknn.features.info import DatasetInfo, Relation
from pgknn.features.settings import LEARNED
from pgknn.features.space import space_key
from pgknn.store import catalog, rows, upkeep
from pgknn.store.calibrations import CalibrationState
from pgknn.store.changes import Changes, SentRows, read_changes, written_rows_query
from pgknn.store.server import Connection, Server

T = TypeVar("T")

log = logging.getLogger(__name__)


class Memo:
    """The latest value of each name, beside the key that it was computed for."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[object, Any]] = {}

    def get(self, name: str, key: object) -> Any:
        """None unless it was last computed for this key."""
        kept = self._values.get(name)
        return kept[1] if kept and kept[0] == key else None

    def compute(self, name: str, key: object, function: Callable[[], T]) -> T:
        kept: tuple[object, T] | None = self._values.get(name)
        if kept is None or kept[0] != key:
            kept = self._values[name] = (key, function())
        return kept[1]

    def only(self, *names: str) -> "Memo":
        kept = Memo()
        kept._values.update({name: self._values[name] for name in names if name in self._values})
        return kept


@dataclass
class CachedVersion:
    """A dataset between two writes. Threads share it: parts are filled in on need, but never change."""

    info: DatasetInfo
    checked: Changes  # the latest reply that showed it to be current
    counts: RowCounts | None = None
    rows: CachedRows | None = None
    partitions: PartitionCache | None = None  # what searches of a partitioned dataset use, in place of `rows`
    written_query: bytes = b""  # asks for written rows, while either of those is kept
    least_size: tuple[int, int] = (0, 0)  # in rows and id bytes: spares counting what is too large to load
    filtered: FilterCache = field(default_factory=FilterCache)
    calibration: CalibrationState | None = None  # None under row-level security
    memo: Memo = field(default_factory=Memo)  # such as the feature space and calibration scores


class DatasetCache:
    """The latest version of a dataset that this client has seen."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.version: CachedVersion | None = None
        self.spellings = Spellings()
        self.memo = Memo()  # of what outlasts a write
        self.has_searched = False
        self.sessions = 0  # opened so far
        self._offered: DatasetInfo | None = None
        self._locks: dict[int, threading.RLock] = {}

    @property
    def relation(self) -> Relation | None:
        """The table's name when this client last looked."""
        version = self.version
        return version.info.relation if version else None

    def catch_up(self, connection: Connection) -> CachedVersion:
        """The version that a REPEATABLE READ transaction sees. This must be its first query."""
        with self.lock():
            old = self.version  # read before the transaction takes its snapshot, so never ahead of it
            changes = read_changes(connection, self.name, old.checked if old else None)
            if old and changes.leave_searches_alone(old.checked):
                return self.confirm(old, changes)
            new = self._next_version(connection, old, changes)
            new.calibration = _next_calibration(old, new)
            _tell_if_dropped(old, new)
            self.version = new
            return new

    def follow(
        self, old: CachedVersion, since: Changes, changes: Changes, written: SentRows | None
    ) -> CachedVersion | None:
        """The version as of `changes`, the reply to `since`. None if it takes a transaction to catch up."""
        if changes.leave_searches_alone(since):
            return self.confirm(old, changes)
        if written is None or not changes.are_only_writes_since(since):
            return None
        new = CachedVersion(old.info, changes)
        new.calibration = _next_calibration(old, new)
        with self.lock():
            _take_over(old, new, written)
            _tell_if_dropped(old, new)
            if self.version is old:
                self.version = new
        return new

    def confirm(self, version: CachedVersion, changes: Changes) -> CachedVersion:
        """`version` as of a reply that leaves searches alone. An edit drops what may rest on a filter."""
        if not changes.edited:
            version.checked = changes
            return version
        memo = version.memo.only("space", "statistics")
        edited = replace(version, checked=changes, filtered=FilterCache(), memo=memo)
        if self.version is version:
            self.version = edited
        return edited

    def offer_fit(self, info: DatasetInfo) -> None:
        """Spare other readers the statistics that this one had to take. Call it outside a transaction."""
        if info.is_fit_outdated and info is not self._offered:
            self._offered = info
            with suppress(Error):  # a reader's call must not fail for this
                upkeep.offer_fit(self.server, info)

    def counts(self, connection: Connection, version: CachedVersion) -> RowCounts:
        if version.counts is None:
            kept = version.partitions and version.partitions.counts()
            version.counts = kept or count_rows(connection, version.info)
            version.least_size = version.counts.rows, version.counts.id_bytes
        return version.counts

    def load_rows(self, connection: Connection, version: CachedVersion) -> CachedRows:
        with self.lock():  # or every thread would load its own copy
            if version.rows is None:
                version.written_query = written_rows_query(connection, version.info)
                began, counts = time.monotonic(), self.counts(connection, version)
                version.rows = CachedRows.load(connection, version.info, counts)
                log.info("Loaded %d rows of %r in %.3f s.", counts.rows, self.name, time.monotonic() - began)
            return version.rows

    def evict_rows(self, version: CachedVersion) -> CachedVersion:
        """`version` without its rows. Calls under way keep them until they end."""
        if version.rows is not None and self.version is version:
            self.version = version = replace(version, rows=None, filtered=FilterCache(), memo=Memo())
        return version

    def clear(self) -> None:
        self.version = None

    def _next_version(
        self, connection: Connection, old: CachedVersion | None, changes: Changes
    ) -> CachedVersion:
        """It takes over the old version's rows, with the logged writes applied, wherever it can."""
        if old is None or not changes.follow(old.checked):
            return CachedVersion(catalog.describe(connection, self.name), changes)
        is_revised = changes.refit or changes.revision != old.checked.revision
        info = catalog.describe(connection, self.name) if is_revised else old.info
        new = CachedVersion(info, changes)
        if info.schema == old.info.schema:
            ids = sorted(set(changes.ids or ())) if old.rows or old.partitions else []
            _take_over(old, new, rows.with_ids(connection, info, info.searched_columns, ids) if ids else None)
        return new

    def lock(self) -> threading.RLock:
        # One for each process: a forked child must not wait for a thread that it does not have.
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _tell_if_dropped(old: CachedVersion | None, new: CachedVersion) -> None:
    if old is None or not (old.rows or old.partitions) or new.rows or new.partitions:
        return
    if new.checked.identity != old.checked.identity:
        why = "the dataset was replaced, or the server restarted or changed"
    elif not new.checked.follow(old.checked):
        why = "the write log cannot list what changed, as after a large write, DDL or a long pause"
    elif new.info.schema != old.info.schema:
        why = "its columns or features changed"
    else:
        why = "its classes, fill values or too many of its rows changed"
    log.info("The rows of %r will be loaded again: %s.", new.info.name, why)


def _next_calibration(old: CachedVersion | None, new: CachedVersion) -> CalibrationState | None:
    """Between two descriptions, the ids in the log stand in for Postgres's count of changes."""
    if old and old.calibration and new.info.calibration is old.info.calibration:
        return replace(old.calibration, changes=old.calibration.changes + len(new.checked.ids or ()))
    state = CalibrationState.of(new.info.calibration)
    return state and state.keeping(old.calibration if old else None)


def _take_over(old: CachedVersion, new: CachedVersion, written: Written | None) -> None:
    """Give `new` what `old` keeps, with the written rows applied. They are None if it needs none."""
    info, ids, key = new.info, new.checked.ids or [], space_key(new.info.settings)
    new.written_query = old.written_query
    if info is old.info:
        new.least_size = old.least_size[0] - len(ids), old.least_size[1] - id_bytes(ids)
        is_fitted_to_rows = info.settings.metric == LEARNED and info.learned_metric is None
        if not is_fitted_to_rows and (space := old.memo.get("space", key)):
            new.memo.compute("space", key, lambda: space)
    if old.partitions and (written is not None or not ids):
        kept = old.partitions if info is old.info else old.partitions.revised(info)
        new.partitions = kept if written is None else kept.after(ids, written)
    if not ids:
        new.counts, new.rows = old.counts, old.rows
    elif old.rows and written is not None:
        old.filtered.clear()  # before folding the tail in takes their room
        new.rows = old.rows.patched(info, np.array(ids, dtype=old.rows.tail.rows.ids.dtype), written)
        new.counts = new.rows.counts if new.rows else None
    if new.rows and not new.rows.fits(info):
        new.rows = None
