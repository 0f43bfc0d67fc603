"""What one client knows of one dataset, kept in step with Postgres."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pgknn.engine.census import Census, id_bytes, take_census
from pgknn.engine.loading import searched_columns
from pgknn.engine.snapshot import Snapshot
from pgknn.store import catalog, rows
from pgknn.store.catalog import Changes, Entry
from pgknn.store.server import Connection, Server


class StaleError(Exception):
    """A write has overtaken the state that a call began on."""


@dataclass
class State:
    """A dataset between two writes. Its rows never change, so threads share it; a write makes a new one."""

    entry: Entry
    version: str
    moment: str  # a Postgres snapshot at which all this was true
    secured: bool
    census: Census | None = None
    snapshot: Snapshot | None = None
    least: tuple[int, int] = (0, 0)  # of rows and id bytes: enough to know that it is still too large to load
    derived: dict[str, Any] = field(default_factory=dict)  # results that hold until the next write

    def holds_after(self, changes: Changes) -> bool:
        return not self.secured and changes.are_none_since(self.version)

    def confirm(self, changes: Changes) -> None:
        if not self.holds_after(changes):
            raise StaleError
        self.moment = changes.moment


class Mirror:
    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.state: State | None = None
        self.calls = 0
        self._locks: dict[int, threading.RLock] = {}

    @contextmanager
    def confirming(self, state: State) -> Iterator[None]:
        """Postgres is asked whether `state` still holds while the block runs. If not, its outcome is void."""
        with self.server.connection() as connection:
            catalog.ask_for_changes(connection, self.name, state.moment)
            try:
                yield
            except Exception:  # Ctrl-C waits for no reply
                state.confirm(catalog.receive_changes(connection))
                raise
            state.confirm(catalog.receive_changes(connection))

    def catch_up(self, connection: Connection) -> State:
        """The state as `connection` sees it. Call this first in a REPEATABLE READ transaction."""
        catalog.lock(connection, self.name)
        with self._lock():
            old = self.state  # read before the transaction's first query, so never ahead of it
            since = old.moment if old else None
            changes = catalog.changes(connection, self.name, since)
            self.state = old if old and old.holds_after(changes) else self._renew(connection, old, changes)
            return self.state

    def census(self, connection: Connection, state: State) -> Census:
        if state.census is None:
            state.census = take_census(connection, state.entry)
            state.least = state.census.rows, state.census.id_bytes
        return state.census

    def snapshot(self, connection: Connection, state: State) -> Snapshot:
        with self._lock():  # or every thread would load its own copy
            if state.snapshot is None:
                state.snapshot = Snapshot.load(connection, state.entry, self.census(connection, state))
            return state.snapshot

    def unload(self, state: State) -> State:
        """Let go of rows that have outgrown the limit. Calls under way keep their own hold on `state`."""
        if state.snapshot is not None and self.state is state:
            self.state = state = replace(state, snapshot=None, derived={})
        return state

    def _renew(self, connection: Connection, old: State | None, changes: Changes) -> State:
        same = old is not None and old.version == changes.version and not (changes.reload or old.secured)
        entry = old.entry if old and same else catalog.describe(connection, self.name)
        state = State(entry, changes.version, changes.moment, changes.secured)
        if old is None or changes.reload or changes.secured or not _same_rows(old, state):
            return state
        if same:
            state.least = old.least[0] - len(changes.ids or ()), old.least[1] - id_bytes(changes.ids or ())
        state.census, state.snapshot = (old.census, old.snapshot) if not changes.ids else (None, None)
        if old.snapshot and changes.ids:
            old.derived.clear()  # its filtered copies, before a fold takes their room
            ids = np.array(changes.ids, dtype=old.snapshot.tail.rows.ids.dtype)
            written = rows.with_ids(connection, entry, searched_columns(entry), sorted(set(changes.ids)))
            state.snapshot = old.snapshot.patched(entry, ids, written)
            state.census = state.snapshot.census if state.snapshot else None
        if state.snapshot and not state.snapshot.suits(entry):
            state.snapshot = None
        return state

    def _lock(self) -> threading.RLock:
        # One for each process: a forked child must not wait for a thread that it does not have.
        return self._locks.setdefault(os.getpid(), threading.RLock())


def _same_rows(old: State, new: State) -> bool:
    """Whether rows read under the old description still mean the same under the new."""
    return (
        not old.secured
        and old.version.rpartition(":")[0] == new.version.rpartition(":")[0]  # all but the revision
        and old.entry.schema == new.entry.schema
    )
