"""One call's view of a dataset: one version of its rows and settings, and the cheapest way to search them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa
from psycopg import sql

from pgknn.engine.census import Census, memory_needed
from pgknn.engine.codebook import Codebook, as_labels
from pgknn.engine.learning import with_learned_weights
from pgknn.engine.loading import searched_columns, to_rows
from pgknn.engine.mirror import Mirror, State
from pgknn.engine.paths import ArrayPath, Path, PostgresPath, Progress
from pgknn.engine.segment import Segment
from pgknn.engine.snapshot import Snapshot
from pgknn.errors import point_out
from pgknn.model.settings import DEFAULT_K, LEARNED, Settings
from pgknn.model.space import Space, fit_space
from pgknn.model.statistics import Statistics, suffice, summarise
from pgknn.store import catalog, indexes, rows
from pgknn.store.server import Connection

T = TypeVar("T")

FEW_QUERIES = 2
"""For so few, a scan in Postgres is quicker than fetching the rows."""

STREAMED_BYTES = 256 << 20
SPACE_SETTINGS = ("metric", "p", "scaling", "feature_weights")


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


def answer(mirror: Mirror, request: Request, work: Callable[["View"], T]) -> T:
    """Run `work`, which may start again once. With a warm snapshot this costs one round trip."""
    mirror.calls += 1
    if mirror.state is not None and mirror.state.snapshot is not None and (state := mirror.current()):
        try:
            return work(View(mirror, state, request, None))
        except _NeedsTransaction:
            pass
    with viewing(mirror, request) as view:
        return work(view)


@contextmanager
def viewing(mirror: Mirror, request: Request) -> Iterator["View"]:
    """A view with a transaction of its own."""
    with mirror.server.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
        yield View(mirror, mirror.catch_up(connection), request, connection)


class View:
    def __init__(self, mirror: Mirror, state: State, request: Request, connection: Connection | None) -> None:
        self._mirror, self._state, self._connection = mirror, state, connection
        self.request = request
        self.entry = state.entry
        self.schema = state.entry.schema
        self.secured = state.secured
        self.settings: Settings = state.entry.settings.changed(request.overrides)
        if self.settings.feature_weights == LEARNED:
            key = [self.settings[name] for name in SPACE_SETTINGS]
            learned = self.remembered(
                LEARNED, key, lambda: with_learned_weights(self.connection, self.entry, self.settings)
            )
            self.settings = replace(self.settings, feature_weights=learned.feature_weights)

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            raise _NeedsTransaction
        return self._connection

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
        if self.fits_in_memory:
            every_row = self.snapshot.rows()
            found = summarise(layout, (every_row.labelled() or every_row).points, scaling)
        else:
            found = catalog.call(self.connection, "_summarise", self.entry.description, scaling)
        return {name: {**summary, **stored.get(name, {})} for name, summary in found.items()}

    @property
    def space(self) -> Space:
        key = [self.settings[name] for name in SPACE_SETTINGS]
        return self.remembered(
            "space", key, lambda: fit_space(self.entry.layout, self.statistics, self.settings)
        )

    @property
    def fits_in_memory(self) -> bool:
        def fits(size: int) -> bool:
            return memory_needed(self.entry, size) <= self.settings.memory_limit

        if not self.secured and fits(self._state.least_rows) and fits(self.census.rows):
            return True
        if "memory_limit" not in self.request.overrides:
            self._mirror.unload(self._state)
        return False

    @property
    def snapshot(self) -> Snapshot:
        return self._state.snapshot or self._mirror.snapshot(self.connection, self._state)

    @property
    def uses_index(self) -> bool:
        """Whether `auto` answers from the pgvector index, and so not exactly."""
        if self.fits_in_memory or any(
            self.settings[each] != self.entry.settings[each] for each in SPACE_SETTINGS
        ):
            return False
        status = indexes.status(self.connection, self.entry.description)
        return bool(status and status["ready"])

    @cached_property
    def _lacks_index(self) -> bool:
        """Whether `hnsw` has to scan, which is pointed out once a call."""
        self.space  # noqa: B018 - bad feature weights are refused first
        reason = indexes.why_unusable(self.connection, self.entry.overridden(self.settings, self.statistics))
        if reason:
            reason = "Row-level security rules an index out." if self.secured else reason
            point_out([f"Dataset {self.schema.name!r} was scanned, though algorithm is 'hnsw'. {reason}"])
        return reason is not None

    def path(self, queries: int) -> Path:
        path = self._choose(queries)
        self.request.expect(queries)
        return path

    def _choose(self, queries: int) -> Path:
        algorithm = self.settings.algorithm
        if algorithm in ("scan", "hnsw"):
            return self.postgres(self.request.where, exact=algorithm == "scan" or self._lacks_index)
        few = algorithm == "auto" and queries <= FEW_QUERIES
        if self.fits_in_memory:
            if not (few and self._mirror.calls == 1):
                return self._in_memory()
        elif algorithm == "auto" and self.uses_index:
            return self.postgres(self.request.where, exact=False)
        elif not (few or self.secured):
            return self._streaming()
        return self.postgres(self.request.where, exact=True)

    def postgres(self, where: dict[str, Any] | None, *, exact: bool) -> Path:
        connection = self.connection
        self.space  # noqa: B018 - so that bad feature weights are refused as on the other paths
        description = self.entry.overridden(self.settings, self.statistics)
        return PostgresPath(self._mirror.server, connection, description, where, exact, self.request.advance)

    def _in_memory(self) -> Path:
        segments = self.snapshot.segments
        if self.request.where is not None:
            segments = [self.remembered("filtered", json.dumps(self.request.where), self._filtered)]
        return self._arrays(lambda: segments, sum(map(len, segments)), self.snapshot.codebook, False)

    def _filtered(self) -> Segment:
        id_column = self.schema.by_name[self.schema.id]
        found = rows.batches(self.connection, self.entry, [id_column], self.matching)
        return self.snapshot.only(as_labels(pa.concat_tables(found).column(0)))

    def _streaming(self) -> Path:
        connection, census, codebook = self.connection, self.census, Codebook()
        room = min(STREAMED_BYTES, self.settings.memory_limit)

        def segment(tables: list[pa.Table]) -> Segment:
            read = to_rows(self.entry, pa.concat_tables(tables), codebook, census.classes)
            return Segment(read.by_id(), census.classes is not None)

        def segments() -> Iterator[Segment]:
            waiting: list[pa.Table] = []
            for table in rows.batches(connection, self.entry, searched_columns(self.entry), self.matching):
                if 2 * memory_needed(self.entry, sum(map(len, waiting))) > room:
                    yield segment(waiting)
                    waiting = []
                waiting.append(table)
            yield segment(waiting)

        return self._arrays(segments, census.rows, codebook, True)

    def _arrays(
        self,
        segments: Callable[[], Iterable[Segment]],
        size: int,
        codebook: Codebook,
        streamed: bool,
    ) -> Path:
        classes, settings = self.census.classes, self.settings
        return ArrayPath(
            segments,
            size,
            codebook,
            streamed,
            classes,
            self.space,
            settings.algorithm,
            settings.ties,
            self.request.advance,
        )
