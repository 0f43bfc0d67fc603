"""One call's view of a dataset: one version of its rows and settings, and what follows from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

import pyarrow as pa
from psycopg import sql

from pgknn.engine.budget import Budget, memory_needed
from pgknn.engine.census import Census
from pgknn.engine.learning import with_learned_weights
from pgknn.engine.mirror import Mirror, StaleError, State
from pgknn.engine.paths import Progress
from pgknn.engine.snapshot import Snapshot
from pgknn.errors import warn
from pgknn.features.schema import Column
from pgknn.features.settings import DEFAULT_K, LEARNED, Settings
from pgknn.features.space import Space, axis_weights, fit_space
from pgknn.features.statistics import Statistics, suffice, summarise
from pgknn.store import catalog, indexes, rows
from pgknn.store.server import Connection, Server

T = TypeVar("T")

_shaping = attrgetter("metric", "p", "scaling", "feature_weights")
"""The settings that shape the feature space."""


def _silent(queries: float) -> None:
    pass


@dataclass(frozen=True)
class Request:
    """What a caller asks for beside the queries."""

    overrides: Mapping[str, Any] = field(default_factory=dict)
    where: dict[str, Any] | None = None
    expect: Progress = _silent  # told of queries to come
    advance: Progress = _silent  # told of queries done


class _NeedsTransaction(Exception):
    """A call that began on the snapshot alone turned out to need Postgres."""


def answer(
    mirror: Mirror,
    request: Request,
    work: Callable[["View"], T],
    prepare: Callable[["View"], bool] = lambda view: False,
) -> T:
    """Run `work`, which may start again once. With a warm snapshot this costs one round trip.

    `prepare` runs during that round trip, and tells whether `work` may too: it must then be brief and
    silent, since the reply may void it.
    """
    mirror.calls += 1
    state = mirror.state
    if state is not None and state.snapshot is not None:
        with suppress(StaleError, _NeedsTransaction):
            with mirror.confirming(state):
                view = View(mirror, state, request, None)
                if prepare(view):
                    return work(view)
            return work(view)
    del state  # a reload must not find the old rows still held
    with viewing(mirror, request) as view:
        return work(view)


@contextmanager
def viewing(mirror: Mirror, request: Request) -> Iterator["View"]:
    """A view with a transaction of its own."""
    with mirror.server.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
        view = View(mirror, mirror.catch_up(connection), request, connection)
        with view.reads:
            yield view


class View:
    def __init__(self, mirror: Mirror, state: State, request: Request, connection: Connection | None) -> None:
        self._mirror, self._state, self._connection = mirror, state, connection
        self.reads = ExitStack()  # an error's traceback would keep them open
        self.request = request
        self.entry = state.entry
        self.schema = state.entry.schema
        self.secured = state.secured
        self.settings: Settings = state.entry.settings.changed(request.overrides)
        if "class_weight" in request.overrides and (given := self.settings.class_weight) is not None:
            checked = self.remembered(
                "class_weight", given, lambda: catalog.class_weight(self.connection, self.entry, given)
            )
            self.settings = replace(self.settings, class_weight=checked)
        if self.settings.feature_weights == LEARNED:
            learned = self.remembered(
                LEARNED,
                _shaping(self.settings),
                lambda: with_learned_weights(self.connection, self.entry, self.settings),
            )
            self.settings = replace(self.settings, feature_weights=learned.feature_weights)

    def require_transaction(self) -> Connection:
        """A warm call starts again here, so one that will read from Postgres says so before it searches."""
        if self._connection is None:
            raise _NeedsTransaction
        return self._connection

    @property
    def connection(self) -> Connection:
        return self.require_transaction()

    @property
    def server(self) -> Server:
        return self._mirror.server

    @property
    def is_first_call(self) -> bool:
        """Whether the client has asked nothing of this dataset before, and so may never again."""
        return self._mirror.calls == 1

    @property
    def is_warm(self) -> bool:
        """Whether the call is running on the snapshot alone."""
        return self._connection is None

    @property
    def census(self) -> Census:
        return self._state.census or self._mirror.census(self.connection, self._state)

    @cached_property
    def matching(self) -> sql.Composable:
        """The call's filter as a predicate."""
        return catalog.predicate(self.connection, self.entry, self.request.where)

    def batches(self, columns: Sequence[Column]) -> Iterator[pa.Table]:
        """The rows that match the call's filter."""
        return self.reads.enter_context(
            closing(rows.batches(self.connection, self.entry, columns, self.matching))
        )

    def k(self, *, voting: bool, leaving_out: bool = False) -> int:
        """The k of this call, checked against the dataset's size."""
        if census := self._state.census:
            usable = census.labelled if voting else census.rows
        else:  # a large dataset need not be counted to the end
            among = rows.has_target(self.entry) if voting else rows.EVERY_ROW
            usable = rows.count(self.connection, self.entry, among, most=(self.settings.k or DEFAULT_K) + 1)
        return self.settings.k_among(max(usable - leaving_out, 0), self.schema.name)

    def remembered(self, name: str, key: object, compute: Callable[[], T]) -> T:
        """`compute()`, kept until the next write or until `name` is asked for with another `key`."""
        kept: tuple[object, T] | None = self._state.derived.get(name)
        if kept is None or kept[0] != key:
            kept = self._state.derived[name] = (key, compute())
        return kept[1]

    @property
    def statistics(self) -> Statistics:
        """Those stored, unless this call's scaling needs more."""
        stored, scaling = self.entry.statistics, self.settings.scaling
        if suffice(stored, self.entry.layout, scaling):
            return stored
        return self.remembered("statistics", scaling, lambda: {**stored, **self._missing_statistics(stored)})

    def _missing_statistics(self, stored: Statistics) -> Statistics:
        layout, scaling = self.entry.layout, self.settings.scaling
        if self.fits_in_memory and self.budget.is_ample:
            every_row = self.snapshot.rows()
            found = summarise(layout, (every_row.labelled() or every_row).points, scaling)
        else:
            found = catalog.call(self.connection, "_summarise", self.entry.description, scaling)
        return {name: {**summary, **stored.get(name, {})} for name, summary in found.items()}

    @property
    def space(self) -> Space:
        return self.remembered(
            "space",
            _shaping(self.settings),
            lambda: fit_space(self.entry.layout, self.statistics, self.settings),
        )

    @property
    def description(self) -> dict[str, Any]:
        """The dataset with this call's settings, as the SQL functions take it."""
        axis_weights(self.entry.layout, self.settings)  # refuses bad ones, as a search in memory would
        return self.entry.overridden(self.settings, self.statistics)

    @property
    def budget(self) -> Budget:
        return Budget.of(self.entry, self.census, self.settings.memory_limit)

    @property
    def fits_in_memory(self) -> bool:
        def fits(rows: int, id_bytes: int) -> bool:
            return memory_needed(self.entry, rows, id_bytes) <= self.settings.memory_limit

        if not self.secured and fits(*self._state.least) and fits(self.census.rows, self.census.id_bytes):
            return True
        if "memory_limit" not in self.request.overrides:
            self._state = self._mirror.unload(self._state)
        return False

    @property
    def snapshot(self) -> Snapshot:
        return self._state.snapshot or self._mirror.snapshot(self.connection, self._state)

    @property
    def uses_index(self) -> bool:
        """Whether `auto` answers from the pgvector index, and so not exactly."""
        if self.fits_in_memory or _shaping(self.settings) != _shaping(self.entry.settings):
            return False
        status = indexes.status(self.connection, self.entry.description)
        return bool(status and status["ready"])

    @cached_property
    def lacks_index(self) -> bool:
        """Whether `hnsw` has to scan, which is pointed out once a call."""
        reason = indexes.why_unusable(self.connection, self.description)
        if reason:
            reason = "Row-level security rules an index out." if self.secured else reason
            warn([f"Dataset {self.schema.name!r} was scanned, though algorithm is 'hnsw'. {reason}"])
        return reason is not None
