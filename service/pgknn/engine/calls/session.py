"""One call on one version of a dataset, in a read-only transaction of its own."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from pgknn.caching import cached_property
from pgknn.engine.calls.searcher import require_classes, require_target
from pgknn.engine.fitting.call_metric import CallMetric
from pgknn.engine.fitting.learning import learn_feature_weights, offer_metric
from pgknn.engine.memory.budget import Budget, memory_allowed, memory_needed
from pgknn.engine.memory.cache import CachedVersion, DatasetCache, Memo
from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts, count_classes
from pgknn.errors import InputError, warn
from pgknn.features.comparison import Comparison
from pgknn.features.cross_fits import CrossFitted
from pgknn.features.info import DatasetInfo, Relation
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.scaling import Statistics
from pgknn.features.schema import Column, Schema
from pgknn.features.settings import LEARNED, Scaling, Settings, k_or_default
from pgknn.features.space import Space, axis_weights, fit_space, space_key
from pgknn.features.time_order import TimeOrder
from pgknn.search.points import Integers
from pgknn.store import catalog, locks, predicates, rows, times
from pgknn.store.predicates import Predicate
from pgknn.store.server import Connection
from pgknn.tables import resolve_names


def ignore(done: float) -> None:
    """Takes the reports of progress that nobody watches."""


@dataclass(frozen=True)
class CallOptions:
    """What a caller gives beside the queries."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # that differ from the stored ones
    where: dict[str, Any] | None = None
    expect: Callable[[float], None] = ignore  # is told of queries to come, for a progress bar
    advance: Callable[[float], None] = ignore  # is told of queries done
    features: Sequence[str] | None = None  # the only ones to compare
    fills_gaps: bool = False  # no null leaves its feature out
    omits_gaps: bool = False  # every null does

    def comparison(self, info: DatasetInfo) -> Comparison:
        """Refuses a name that is no feature's."""
        comparison = info.comparison
        if self.features is not None:
            comparison = comparison.only(
                resolve_names(self.features, info.schema.features, "feature in features=")
            )
        if self.omits_gaps:
            return comparison.omitting_gaps()
        return comparison.filling_gaps() if self.fills_gaps else comparison


@contextmanager
def open_session(cache: DatasetCache, options: CallOptions | None = None) -> Iterator["Session"]:
    """Begin a transaction, bring the cache up to date with it, and resolve the call's settings."""
    options = options or CallOptions()
    cache.sessions += 1
    seen: list[CachedVersion] = []

    def catch_up(connection: Connection, locked: Relation) -> bool:
        version = cache.catch_up(connection)
        if version.info.relation == locked:
            seen.append(version)
        else:
            cache.clear()
        return bool(seen)

    transaction = locks.reading(cache.server, cache.name, cache.relation, catch_up)
    with transaction as connection, ExitStack() as reads:
        afterwards: list[Callable[[], None]] = [partial(cache.offer_fit, seen[0].info)]
        settings = _resolve_settings(connection, seen[0], options)
        # Only the session holds the version, so that evicting its rows frees them.
        yield Session(cache, seen.pop(), connection, options, settings, afterwards, reads)
    for step in afterwards:
        step()


def _resolve_settings(connection: Connection, version: CachedVersion, options: CallOptions) -> Settings:
    """Check the call's class weights against the stored labels, and learn feature weights if it asks."""
    info, memo = version.info, version.memo
    settings = info.settings.changed(options.settings)
    if info.deferred_options is not None:  # it has no features yet to weigh, and no rows to learn from
        return replace(settings, feature_weights=None, metric="euclidean")
    resolved: dict[str, Any] = {}
    if (
        settings.metric == info.settings.metric == LEARNED
        and settings.feature_weights != info.settings.feature_weights
    ):
        raise InputError(
            f"Dataset {info.name!r} has a learned metric, which one call's feature_weights cannot change. "
            "Compare fewer features with features=, or give the call another metric."
        )
    if "class_weight" in options.settings and (given := settings.class_weight) is not None:
        resolved["class_weight"] = memo.compute(
            "checked class_weight", given, lambda: catalog.checked_class_weight(connection, info, given)
        )
    if settings.feature_weights == LEARNED:
        resolved["feature_weights"] = memo.compute(
            "learned weights", space_key(settings), lambda: learn_feature_weights(connection, info, settings)
        )
    return replace(settings, **resolved) if resolved else settings


@dataclass
class Session:
    """Get one from `open_session`. What it reads or computes is kept in the cache until the next write."""

    cache: DatasetCache
    version: CachedVersion
    connection: Connection
    options: CallOptions
    settings: Settings  # the stored ones, with the call's changes
    afterwards: list[Callable[[], None]]  # to run once the transaction has ended, since they write
    _reads: ExitStack  # closes unfinished reads, which an error's traceback would keep open
    _warned: set[str] = field(default_factory=set)
    metric_override: LearnedMetric | None = None  # such as a cross-fit, in place of the learned metric

    @property
    def info(self) -> DatasetInfo:
        return self.version.info

    @property
    def schema(self) -> Schema:
        return self.version.info.schema

    @property
    def where(self) -> dict[str, Any] | None:
        return self.options.where

    @property
    def memo(self) -> Memo:
        return self.version.memo

    @property
    def row_security(self) -> bool:
        """Whether row-level security restricts this role. Nothing is then kept between calls."""
        return self.version.checked.row_security

    @property
    def counts(self) -> RowCounts:
        return self.cache.counts(self.connection, self.version)

    @cached_property
    def matching(self) -> Predicate:
        """The rows that match the call's filter."""
        return predicates.matching(self.connection, self.info, self.where)

    @property
    def voting(self) -> Predicate:
        """Those of them that have a target."""
        return predicates.has_target(self.info, self.matching)

    @property
    def time_order(self) -> TimeOrder:
        return self.memo.compute("time order", None, lambda: times.time_order(self.connection, self.info))

    def with_options(self, **changes: Any) -> "Session":
        """The same call, with these fields of its options changed."""
        return replace(self, options=replace(self.options, **changes))

    def with_settings(self, changes: Mapping[str, Any]) -> "Session":
        """The same call, as if it had named these settings too."""
        session = self.with_options(settings={**self.options.settings, **changes})
        return replace(session, settings=self.settings.changed(changes))

    def with_filter(self, where: dict[str, Any] | None) -> "Session":
        """The same call, with `where` in place of its filter."""
        return self.with_options(where=where)

    @cached_property
    def comparison(self) -> Comparison:
        return self.options.comparison(self.info)

    def comparing(self, features: Sequence[str], *, fills_gaps: bool = False) -> "Session":
        """The same call on just these features, which may be none. Its queries still have every column."""
        return self.with_options(features=features, fills_gaps=fills_gaps)

    def batches(
        self,
        columns: Sequence[Column],
        among: Predicate = predicates.EVERY_ROW,
        *,
        unmeasurable: bool = False,
    ) -> Iterator[pa.Table]:
        """Read the rows that match the call's filter."""
        where = predicates.both(among, self.matching)
        batches = rows.batches(self.connection, self.info, columns, where, unmeasurable=unmeasurable)
        return self._reads.enter_context(closing(batches))

    def stored_count(self) -> int:
        """How many rows there are, with those that cannot be measured."""
        if self.version.counts and catalog.measures_all_rows(self.info):
            return self.version.counts.rows
        return self.memo.compute(
            "stored", None, lambda: rows.count(self.connection, self.info, unmeasurable=True)
        )

    def usable_rows(self, *, voting: bool) -> int:
        """How many rows could be neighbours, filter aside. A count that is not at hand stops just past k."""
        if counts := self.version.counts:
            return counts.usable(voting=voting)
        among = predicates.has_target(self.info) if voting else predicates.EVERY_ROW
        return rows.count(self.connection, self.info, among, most=k_or_default(self.settings) + 1)

    def classes(self) -> pa.Array:
        """The sorted labels. Raises unless the task is classification."""
        return require_classes(self.info, self.counts)

    def matching_classes(self) -> tuple[pa.Array, Integers]:
        """The classes of the rows that match the call's filter, and how many of those rows each has."""
        classes = self.classes()
        if self.where is None:
            return classes, self.counts.by_class

        def count() -> tuple[pa.Array, Integers]:
            return count_classes(self.connection, self.info, require_target(self.info), self.matching)[1:]

        return self.memo.compute("matching classes", json.dumps(self.where), count)

    def space(self) -> Space:
        def fit() -> Space:
            settings, learned = self.settings, self.metric.learned()
            if settings.metric == LEARNED and learned is None:  # only Postgres can search for this role
                settings = replace(settings, metric="euclidean")
            return fit_space(self.info.layout, self.statistics(self.settings.scaling), settings, learned)

        return fit() if self.metric_override else self.memo.compute("space", space_key(self._requested), fit)

    @property
    def metric(self) -> CallMetric:
        def store(fitted: CrossFitted) -> None:
            self.afterwards.append(partial(offer_metric, self.cache.server, self.info, fitted))

        return CallMetric(
            connection=self.connection,
            version=self.version,
            settings=self.settings,
            override=self.metric_override,
            store=store,
            progress=lambda _: self.options.advance(0),
        )

    def info_for_call(self) -> DatasetInfo:
        """The dataset with this call's settings, features and statistics, for a search in Postgres."""
        axis_weights(self.info.layout, self.settings)  # refuses bad ones, as a search in memory would
        comparison, document = self.comparison, dict(self.info.document)
        if self.metric_override:  # it travels whole, as one that was learned for the call
            document.pop("learned_metric", None)
        if comparison.is_narrowed:
            document["compared"] = comparison.columns
        # Under a private fit, only Postgres knows which they are.
        if self.options.fills_gaps or self.options.omits_gaps or not self.info.has_private_fit:
            document["seldom_missing"] = sorted(comparison.seldom_missing)
        is_private = self.info.has_private_fit and self.settings.scaling == self.info.settings.scaling
        return replace(
            self.info,
            document=document,
            settings=self.settings,
            statistics=self.info.statistics if is_private else self.statistics(self.settings.scaling),
            learned_metric=self.metric.learned(),
        )

    def budget(self) -> Budget:
        return Budget.of(self.info, self.counts, memory_allowed(self.settings))

    def fits_in_memory(self) -> bool:
        def fits(rows: int, id_bytes: int) -> bool:
            return memory_needed(self.info, rows, id_bytes) <= memory_allowed(self.settings)

        if self.row_security or not fits(*self.version.least_size):
            return False
        return fits(self.counts.rows, self.counts.id_bytes)

    def load_rows(self) -> CachedRows:
        return self.version.rows or self.cache.load_rows(self.connection, self.version)

    def evict_rows(self) -> None:
        self.version = self.cache.evict_rows(self.version)

    def warn_once(self, note: str) -> None:
        if note not in self._warned:
            self._warned.add(note)
            warn([note])

    @cached_property
    def _requested(self) -> Settings:
        """The settings before they were resolved, which is how the fast path looks results up."""
        return self.info.settings.changed(self.options.settings)

    def statistics(self, scaling: Scaling) -> Statistics:
        """Those stored, and any more that `scaling` needs."""
        stored, layout = self.info.statistics, self.info.layout
        needed = layout.needed_statistics(scaling)
        if all(set(names) <= set(stored.get(feature, ())) for feature, names in needed.items()):
            return stored

        def summarise() -> Statistics:
            if not self.schema.partition_by and self.fits_in_memory() and self.budget().is_ample:
                every_row = self.load_rows().all()
                found = layout.summarise((every_row.labelled() or every_row).points, scaling)
            else:
                found = catalog.summarise(self.connection, self.info, scaling)
            return stored | {name: summary | stored.get(name, {}) for name, summary in found.items()}

        return self.memo.compute("statistics", scaling, summarise)
