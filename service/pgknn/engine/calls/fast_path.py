"""A search of cached rows in one round trip, with no transaction.

That round trip asks Postgres what has changed, and brings any few rows that were written. A small search runs
meanwhile, and its answer stands unless a write touched the rows that it searched. If more than rows have
changed, or the cache lacks something that the call needs, the same search runs in a session, which fills the
cache for the next call.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

import numpy as np
import pyarrow as pa

from pgknn.engine.calls.partition_path import KeyedPoints, path_over
from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.routing import IN_POSTGRES, searcher_for
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import CallOptions, open_session
from pgknn.engine.calls.sql_sources import Query
from pgknn.engine.memory.budget import memory_allowed, memory_needed
from pgknn.engine.memory.cache import CachedVersion, DatasetCache
from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import RowCounts
from pgknn.engine.memory.partition_cache import PartitionCache
from pgknn.engine.memory.paths import ArrayPath, Queries
from pgknn.engine.memory.small_queries import encode_directly
from pgknn.engine.memory.spellings import has_only_known_categories
from pgknn.errors import InputError
from pgknn.features.space import space_key
from pgknn.search.points import Points
from pgknn.store.changes import ChangesRequest
from pgknn.store.partitions import Key, key_column
from pgknn.tables import few_records

# A search within both runs while Postgres looks for writes.
BRIEF_QUERIES = 8
BRIEF_VALUES = 10_000_000  # in the rows searched

KEY_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int, np.int64),
    "text": (str,),
    "boolean": (bool,),
    "date": (date,),
}

T = TypeVar("T")
Work = Callable[[Searcher, Queries], T]
Parts = dict[Key, CachedRows]
"""The rows that a call searches: each partition's by its key, or else all of them under None."""


def search(cache: DatasetCache, options: CallOptions, given: QueryInput, work: Work[T], *, voting: bool) -> T:
    """`work`, such as `Searcher.predict`, on the current rows. With `voting`, on those that have a target."""
    if (answer := search_cache(cache, options, given, work, voting)) is not None:
        return answer
    with open_session(cache, options) as session:
        queries = given.respelled(session).table
        searcher = searcher_for(session, len(queries), voting=voting)
        is_in_arrays = isinstance(searcher.path, ArrayPath) and not session.schema.partition_by
        if not (is_in_arrays and session.fits_in_memory()):
            return work(searcher, queries)
    return work(searcher, queries)  # with every row at hand, it need hold no transaction open


def search_cache(
    cache: DatasetCache, options: CallOptions, given: QueryInput, work: Work[T], voting: bool
) -> T | None:
    """None if the call needs a session, which `work` may say too."""
    old = cache.version
    if old is None or not (old.rows or old.partitions) or isinstance(given.rows, Query):
        return None
    if old.partitions and options.where is not None:
        return None
    since, points, answer = old.checked, None, None
    early: Parts = {}
    with cache.server.connection() as connection:
        request = ChangesRequest(connection, old.info, since, old.written_query)
        with suppress(InputError, _NotCachedError):  # unless the cache is at fault, it comes again below
            points = _points(old, options, given.rows)
            is_in_vain = old.rows and since.ids  # where the last call met a write, this one likely will
            if points and not is_in_vain and _is_brief(points, early := _searched_rows(old, points), voting):
                answer = work(_searcher(old, early, options, voting, is_confirmed=False), points)
        reply = request.reply()
    if reply is None or (version := cache.follow(old, since, *reply)) is None:
        return None
    with suppress(_NotCachedError):
        queries = points or _table(version, given)
        parts = _searched_rows(version, queries)
        is_untouched = all(parts[key] is rows for key, rows in early.items())
        if answer is not None and is_untouched and (version is old or options.where is None):
            return answer
        searcher = _searcher(version, parts, options, voting, is_confirmed=True)
        options.expect(len(queries))
        return work(searcher, queries)
    return None


class _NotCachedError(Exception):
    """The call needs something that only a session can give."""


def _points(version: CachedVersion, options: CallOptions, rows: Any) -> Points | None:
    """Clean rows as points; None if they need the full reader."""
    if options.features is not None:
        return None
    if version.partitions:
        return _keyed_points(version.partitions, rows)
    return encode_directly(version.info.layout, version.rows.codebook, rows) if version.rows else None


def _keyed_points(kept: PartitionCache, rows: Any) -> KeyedPoints | None:
    """A key that stored rows have needs no checking."""
    info, column = kept.info, key_column(kept.info)
    if not (records := few_records(rows, set(info.schema.query_columns), BRIEF_QUERIES)):
        return None
    keys = [str(key) if type(key := record[column.name]) is UUID else key for record in records]
    for key in keys:
        if type(key) not in KEY_TYPES[column.type] or not (found := kept.get(key)) or not found.counts.rows:
            return None
    points = encode_directly(info.layout, kept.empty.codebook, records)
    return None if points is None else KeyedPoints(points.numbers, points.vectors, points.codes, keys)


def _table(version: CachedVersion, given: QueryInput) -> pa.Table:
    """The queries, if none needs respelling. A partitioned dataset's never do."""
    table = given.read(version.info.schema).table
    if version.rows and not has_only_known_categories(table, version.info.layout, version.rows.codebook):
        raise _NotCachedError
    return table


def _searched_rows(version: CachedVersion, queries: Queries) -> Parts:
    if version.partitions is None:
        if version.rows is None:
            raise _NotCachedError
        return {None: version.rows}
    if isinstance(queries, KeyedPoints):
        keys = queries.keys
    else:
        assert isinstance(queries, pa.Table)
        keys = queries[key_column(version.info).name].unique().to_pylist()
    parts: Parts = {key: rows for key in keys if key is not None and (rows := version.partitions.get(key))}
    if not parts.keys() | {None} >= set(keys):
        raise _NotCachedError
    return parts


def _is_brief(points: Points, parts: Parts, voting: bool) -> bool:
    """Whether a search is cheap and warns of nothing, so that it may run before the cache is confirmed."""
    values = sum(each.counts.rows for each in parts.values()) * points.width
    has_neighbors = all(each.counts.usable(voting=voting) for each in parts.values())
    return len(points) <= BRIEF_QUERIES and values <= BRIEF_VALUES and has_neighbors


def _searcher(
    version: CachedVersion, parts: Parts, options: CallOptions, voting: bool, *, is_confirmed: bool
) -> Searcher:
    """As `routing.searcher_for` would give, if earlier sessions left all that it takes."""
    info, memo = version.info, version.memo
    settings = info.settings.changed(options.settings)
    space = memo.get("space", space_key(settings))
    if space is None or settings.algorithm in IN_POSTGRES or (voting and info.schema.target is None):
        raise _NotCachedError
    if "class_weight" in options.settings and settings.class_weight is not None:
        if (checked := memo.get("checked class_weight", settings.class_weight)) is None:
            raise _NotCachedError
        settings = replace(settings, class_weight=checked)
    if rows := parts.get(None):
        if memory_needed(info, rows.counts.rows, rows.counts.id_bytes) > memory_allowed(settings):
            raise _NotCachedError
    elif "memory_limit" in options.settings:
        raise _NotCachedError
    comparison = options.comparison(info)
    if options.where is None:
        path = path_over(info, parts, space, settings, comparison, options.advance)
    elif rows and (segments := version.filtered.get(options.where)):
        path = rows.path(segments, space, settings, comparison, options.advance)
    else:
        raise _NotCachedError
    return Searcher(
        info=info,
        settings=settings,
        comparison=comparison,
        path=path,
        voting=voting,
        counts=partial(_counts, version, is_confirmed),
        is_filtered=options.where is not None,
    )


def _counts(version: CachedVersion, is_confirmed: bool) -> RowCounts:
    """An early answer may not rest on other partitions, since it stands whatever is written to those."""
    if version.rows:
        return version.rows.counts
    if is_confirmed and version.counts is None and version.partitions:
        version.counts = version.partitions.counts()
    if not is_confirmed or version.counts is None:
        raise _NotCachedError
    return version.counts
