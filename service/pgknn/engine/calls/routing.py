"""The choice of search path: rows in memory, rows streamed through memory, or Postgres."""

import logging
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from pgknn.engine.calls.partition_loading import load_partitions, matching_segments
from pgknn.engine.calls.partition_path import Partition, PartitionedPath
from pgknn.engine.calls.searcher import Searcher, require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.calls.sparse_batches import is_sparse
from pgknn.engine.memory.budget import memory_allowed, memory_needed
from pgknn.engine.memory.counts import RowCounts, count_rows
from pgknn.engine.memory.loading import encode_rows
from pgknn.engine.memory.paths import ArrayPath, PostgresPath, Queries, SearchPath
from pgknn.engine.memory.segment import Segment
from pgknn.features.codebook import Codebook
from pgknn.features.space import space_key
from pgknn.store import indexes, partitions, rows
from pgknn.store.partitions import Key
from pgknn.store.predicates import EVERY_ROW, Predicate

IN_POSTGRES = ("scan", "hnsw")
FEW_QUERIES = 2
"""For so few, a scan in Postgres is quicker than fetching the rows."""

STREAMED_BYTES = 256 << 20
FILTER_OVERHEAD_ROWS = 100  # a cached filter takes the memory of so many rows, however few match it

log = logging.getLogger(__name__)


def searcher_for(session: Session, queries: int, *, voting: bool) -> Searcher:
    """A searcher on the cheapest path for so many queries; with `voting`, among rows that have a target."""
    if voting:
        require_target(session.info)
    is_first_search, session.cache.has_searched = not session.cache.has_searched, True
    session.options.expect(queries)
    is_partitioned = session.schema.partition_by is not None
    return Searcher(
        info=session.info,
        settings=session.settings,
        comparison=session.comparison,
        path=(_choose_for_partitions if is_partitioned else _choose)(session, queries, is_first_search),
        voting=voting,
        counts=lambda: session.counts,
        usable_rows=None if is_partitioned else session.usable_rows(voting=voting),
        is_filtered=session.where is not None,
    )


def in_postgres(session: Session, where: dict[str, Any] | None, *, exact: bool) -> PostgresPath:
    info, progress = session.info_for_call(), session.options.advance
    return PostgresPath(session.cache.server, session.connection, info, where, exact, progress)


def uses_index(session: Session) -> bool:
    """Whether `algorithm="auto"` answers from the pgvector index, and so not exactly."""
    if session.schema.partition_by or session.comparison.is_narrowed or session.fits_in_memory():
        return False
    if session.metric_override or space_key(session.settings) != space_key(session.info.settings):
        return False
    status = indexes.status(session.connection, session.info.name)
    return bool(status and status["ready"])


def _choose(session: Session, queries: int, is_first_search: bool) -> SearchPath:
    algorithm, where = session.settings.algorithm, session.where
    if algorithm in IN_POSTGRES:
        return in_postgres(session, where, exact=algorithm == "scan" or _lacks_index(session))
    few = algorithm == "auto" and queries <= FEW_QUERIES
    if session.fits_in_memory():
        # The first search may be the only one, as on the command line, and then loading would not pay.
        if not (few and is_first_search):
            return _in_memory(session)
        log.debug("Searching %r in Postgres, since this is a first, small call.", session.info.name)
        return in_postgres(session, where, exact=True)
    if "memory_limit" not in session.options.settings:
        session.evict_rows()
    if algorithm == "auto" and uses_index(session):
        return in_postgres(session, where, exact=False)
    why = "row-level security applies" if session.row_security else "its rows are over memory_limit"
    log.info("Scanning %r, since %s and no index serves this call.", session.info.name, why)
    return (
        in_postgres(session, where, exact=True)
        if few or session.row_security
        else _streamed(session, session.counts)
    )


def _choose_for_partitions(session: Session, queries: int, is_first_search: bool) -> SearchPath:
    """Each partition is searched in memory, unless it is over `memory_limit` by itself."""
    connection, info, settings, advance = (
        session.connection,
        session.info,
        session.settings,
        session.options.advance,
    )
    few = settings.algorithm == "auto" and queries <= FEW_QUERIES
    is_in_postgres = settings.algorithm in IN_POSTGRES or session.row_security or (few and is_first_search)
    exact = settings.algorithm != "hnsw" or _lacks_index(session)
    if is_in_postgres and settings.class_weight != "balanced":  # which takes each partition's counts
        return in_postgres(session, session.where, exact=exact)

    def not_kept(key: Key) -> Partition:
        among = partitions.has_key(connection, info, [key])
        counts = count_rows(connection, info, among)
        if is_in_postgres or few:
            return Partition(key, counts, in_postgres(session, session.where, exact=exact))
        return Partition(key, counts, _streamed(session, counts, among))

    def open(keys: list[Key]) -> Iterator[list[Partition]]:
        space = session.space()
        for loaded in [dict.fromkeys(keys)] if is_in_postgres else load_partitions(session, keys):
            kept = {key: each for key, each in loaded.items() if each}
            yield [
                Partition(
                    key,
                    kept[key].counts,
                    kept[key].path(segments, space, settings, session.comparison, advance),
                )
                for key, segments in matching_segments(session, kept).items()
            ]
            yield from ([not_kept(key)] for key in loaded if key not in kept)

    def bypass(queries: Queries) -> SearchPath | None:
        return in_postgres(session, None, exact=True) if is_sparse(session, queries) else None

    return PartitionedPath(info, settings.ties, open, advance, bypass)


def _lacks_index(session: Session) -> bool:
    """Whether `algorithm="hnsw"` has to scan. A warning says why."""
    reason = indexes.why_unusable(session.connection, session.info_for_call())
    if reason:
        reason = "Row-level security rules an index out." if session.row_security else reason
        session.warn_once(f"Dataset {session.info.name!r} was scanned, though algorithm is 'hnsw'. {reason}")
    return reason is not None


def _in_memory(session: Session) -> ArrayPath:
    cached = session.load_rows()
    segments = cached.segments if session.where is None else _filtered(session, session.where)
    return cached.path(
        segments, session.space(), session.settings, session.comparison, session.options.advance
    )


def _filtered(session: Session, where: dict[str, Any]) -> list[Segment]:
    """The cached rows that match. Postgres says which, and the latest are kept as far as the budget goes."""
    kept = session.version.filtered
    if (segments := kept.get(where)) is None:
        budget = session.budget()
        ids = rows.ids(session.connection, session.info, session.matching, among=budget.rows)
        copy = len(ids) <= budget.filtered_rows
        size = FILTER_OVERHEAD_ROWS + (len(ids) if copy else budget.mask_rows)
        kept.shrink_to(budget.filtered_rows - size)
        segments = session.load_rows().only(ids, copy=copy)
        kept.add(where, segments, size)
    return segments


def _streamed(session: Session, counts: RowCounts, among: Predicate = EVERY_ROW) -> ArrayPath:
    """A path over the rows `among`, which have these `counts`."""
    info, settings, codebook = session.info, session.settings, Codebook()

    def segments() -> Iterator[Segment]:
        for table in streamed_tables(session, counts, among):
            encoded = encode_rows(info, table, codebook, counts.classes)
            del table
            yield Segment(encoded.by_id(), counts.classes is not None)

    space, comparison, progress = session.space(), session.comparison, session.options.advance
    return ArrayPath(segments, counts.rows, codebook, counts.classes, space, settings, comparison, progress)


def streamed_tables(session: Session, counts: RowCounts, among: Predicate = EVERY_ROW) -> Iterator[pa.Table]:
    """The searched columns of the rows that match, as many at a time as `memory_limit` lets one search."""
    info = session.info
    # The segment before is still held, and so are the tables that this one is made from.
    room = min(STREAMED_BYTES, memory_allowed(session.settings)) / 3
    most_rows = counts.rows * room / max(memory_needed(info, counts.rows, counts.id_bytes), 1)
    waiting: list[pa.Table] = []
    for table in session.batches(info.searched_columns, among):
        if sum(map(len, waiting)) > most_rows:
            yield pa.concat_tables(waiting)
            waiting = []
        waiting.append(table)
    yield pa.concat_tables(waiting)
