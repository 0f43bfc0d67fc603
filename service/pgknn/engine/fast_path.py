"""A search of cached rows in one round trip, with no transaction.

That round trip asks Postgres whether the cache is still current. If it is not, or lacks something that the
call needs, the same search runs in a session, which fills the cache for the next call.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pgknn.engine.budget import memory_needed
from pgknn.engine.cache import CachedVersion, DatasetCache
from pgknn.engine.cached_rows import CachedRows
from pgknn.engine.partition_fast_path import search_partitions
from pgknn.engine.paths import Queries
from pgknn.engine.queries import QueryInput
from pgknn.engine.routing import IN_POSTGRES, searcher_for
from pgknn.engine.searcher import Searcher
from pgknn.engine.session import CallOptions, open_session
from pgknn.engine.small_queries import BRIEF_QUERIES, BRIEF_VALUES, encode_directly
from pgknn.engine.spellings import has_only_known_categories
from pgknn.engine.sql_sources import Query
from pgknn.errors import InputError
from pgknn.features.space import space_key
from pgknn.search.points import Points
from pgknn.store.changes import receive_changes, request_changes

T = TypeVar("T")
Work = Callable[[Searcher, Queries], T]


def search(cache: DatasetCache, options: CallOptions, given: QueryInput, work: Work[T], *, voting: bool) -> T:
    """`work`, such as `Searcher.predict`, on the current rows. With `voting`, on those that have a target."""
    if (answer := search_cache(cache, options, given, work, voting)) is not None:
        return answer
    with open_session(cache, options) as session:
        queries = given.respelled(session).table
        return work(searcher_for(session, len(queries), voting=voting), queries)


def search_cache(
    cache: DatasetCache, options: CallOptions, given: QueryInput, work: Work[T], voting: bool
) -> T | None:
    """None if the call needs a session, which `work` may say too."""
    version = cache.version
    if version is None or isinstance(given.rows, Query):
        return None
    if version.info.schema.partition_by:
        return search_partitions(cache, version, options, given, work, voting)
    if (rows := version.rows) is None:
        return None
    info, searcher, points, answer = version.info, None, None, None
    with cache.server.connection() as connection:
        request_changes(connection, cache.name, version.checked)
        with suppress(InputError):  # the cache may be at fault. If it is not, the error comes again below.
            searcher = _cached_searcher(version, rows, options, voting)
            if options.features is None:
                points = encode_directly(info.layout, rows.codebook, given.rows)
            if searcher and points and _is_brief(searcher, points, rows):
                answer = work(searcher, points)  # while Postgres looks
        changes = receive_changes(connection)
    if not changes.leave_searches_alone(version.checked) or (changes.edited and options.where is not None):
        return None
    cache.confirm(version, changes)
    if searcher is None or answer is not None:
        return answer
    queries = points or given.read(info.schema).table
    if points is None and not has_only_known_categories(queries, info.layout, rows.codebook):
        return None
    options.expect(len(queries))
    return work(searcher, queries)


def _cached_searcher(
    version: CachedVersion, rows: CachedRows, options: CallOptions, voting: bool
) -> Searcher | None:
    """As `routing.searcher_for` would give for rows in memory, if earlier sessions left all that it takes."""
    info, counts, memo = version.info, rows.counts, version.memo
    settings = info.settings.changed(options.settings)
    segments = rows.segments if options.where is None else version.filtered.get(options.where)
    space = memo.get("space", space_key(settings))
    class_weights = memo.get("class weights", settings.class_weight)
    is_weighed = settings.class_weight is not None and (voting or "class_weight" in options.settings)
    if segments is None or space is None or (is_weighed and class_weights is None):
        return None
    fits = memory_needed(info, counts.rows, counts.id_bytes) <= settings.memory_limit
    if not fits or settings.algorithm in IN_POSTGRES or (voting and info.schema.target is None):
        return None
    comparison = options.comparison(info)
    path = rows.path(segments, space, settings, comparison, options.advance)
    usable_rows, is_filtered = counts.labelled if voting else counts.rows, options.where is not None
    return Searcher(
        info, settings, comparison, path, voting, usable_rows, is_filtered, class_weights, lambda: counts
    )


def _is_brief(searcher: Searcher, points: Points, rows: CachedRows) -> bool:
    """Whether a search is cheap and warns of nothing, so that it may run before the cache is confirmed."""
    is_small = len(points) <= BRIEF_QUERIES and rows.counts.rows * points.width <= BRIEF_VALUES
    return is_small and bool(searcher.usable_rows)
