"""The fast path of a partitioned dataset, which goes on through writes.

The round trip that looks for writes also brings the written rows. If they are all in other partitions, the
answer that was worked out meanwhile stands.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any, TypeVar
from uuid import UUID

import numpy as np

from pgknn.engine.cache import CachedVersion, DatasetCache
from pgknn.engine.cached_rows import CachedRows
from pgknn.engine.counts import RowCounts
from pgknn.engine.partition_cache import PartitionCache
from pgknn.engine.partition_path import KeyedPoints, Partition, PartitionedPath
from pgknn.engine.paths import Queries
from pgknn.engine.queries import QueryInput
from pgknn.engine.routing import IN_POSTGRES
from pgknn.engine.searcher import Searcher
from pgknn.engine.session import CallOptions
from pgknn.engine.small_queries import BRIEF_QUERIES, BRIEF_VALUES, encode_directly
from pgknn.errors import InputError
from pgknn.features.space import space_key
from pgknn.store.changes import receive_changes_with_rows, request_changes_with_rows
from pgknn.store.partitions import Key, key_column
from pgknn.tables import few_records

T = TypeVar("T")

KEY_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int, np.int64),
    "text": (str,),
    "boolean": (bool,),
    "date": (date,),
}


class _NotKeptError(Exception):
    """The call needs the classes of the whole dataset, which only a session can count."""


def search_partitions(
    cache: DatasetCache,
    version: CachedVersion,
    options: CallOptions,
    given: QueryInput,
    work: Callable[[Searcher, Queries], T],
    voting: bool,
) -> T | None:
    """None if the call needs a session."""
    kept, answer, asked = version.partitions, None, None
    if kept is None or options.where is not None:
        return None
    since = version.checked
    with cache.server.connection() as connection:
        request_changes_with_rows(connection, cache.name, since, kept.written_query)
        with suppress(InputError, _NotKeptError):  # an error that is not the cache's fault comes again below
            points = _encode_directly(kept, given.rows)
            asked = points and _partitions(kept, points.keys)
            if (
                points
                and asked
                and sum(each.counts.rows for each in asked.values()) * points.width <= BRIEF_VALUES
            ):
                searcher = _searcher(version, asked, options, voting, _no_counts)
                answer = work(searcher, points) if searcher else None  # while Postgres looks
        changes, written = receive_changes_with_rows(connection, kept.info.searched_columns)
    if changes.leave_searches_alone(since):
        current = cache.confirm(version, changes)
    elif written and changes.are_only_writes_since(since):
        current = cache.after_writes(version, changes, written)
    else:
        return None
    kept = current.partitions or kept
    if answer is not None and asked and all(kept.get(key) is rows for key, rows in asked.items()):
        return answer

    queries: Queries
    if points := _encode_directly(kept, given.rows):
        queries, keys = points, points.keys
    else:
        queries = given.read(kept.info.schema).table
        keys = queries[key_column(kept.info).name].unique().to_pylist()
    asked = _partitions(kept, keys)
    if asked is None or not (
        searcher := _searcher(current, asked, options, voting, lambda: _counts(current))
    ):
        return None
    options.expect(len(queries))
    with suppress(_NotKeptError):
        return work(searcher, queries)
    return None


def _encode_directly(kept: PartitionCache, rows: Any) -> KeyedPoints | None:
    """A few clean rows as points. A key that stored rows have needs no checking."""
    info, column = kept.info, key_column(kept.info)
    if not (records := few_records(rows, set(info.schema.query_columns), BRIEF_QUERIES)):
        return None
    keys = [str(key) if type(key := record[column.name]) is UUID else key for record in records]
    for key in keys:
        if type(key) not in KEY_TYPES[column.type] or not (found := kept.get(key)) or not found.counts.rows:
            return None
    points = encode_directly(info.layout, kept.empty.codebook, records)
    return None if points is None else KeyedPoints(points.numbers, points.vectors, points.codes, keys)


def _partitions(kept: PartitionCache, keys: list[Key]) -> dict[Key, CachedRows] | None:
    """None unless all are kept."""
    found: dict[Key, CachedRows] = {key: rows for key in keys if key is not None and (rows := kept.get(key))}
    return found if found.keys() | {None} >= set(keys) else None


def _searcher(
    version: CachedVersion,
    asked: dict[Key, CachedRows],
    options: CallOptions,
    voting: bool,
    counts: Callable[[], RowCounts],
) -> Searcher | None:
    """As `routing.searcher_for` would give, if earlier sessions left all that it takes."""
    info = version.info
    settings = info.settings.changed(options.settings)
    space = version.memo.get("space", space_key(settings))
    needs_session = {"class_weight", "memory_limit"} & options.settings.keys()
    if (
        space is None
        or needs_session
        or settings.algorithm in IN_POSTGRES
        or (voting and not info.schema.target)
    ):
        return None
    comparison = options.comparison(info)
    partitions = [
        Partition(key, rows.counts, rows.path(rows.segments, space, settings, comparison, options.advance))
        for key, rows in asked.items()
    ]

    def open(keys: list[Key]) -> list[list[Partition]]:
        wanted = set(keys)
        return [[each for each in partitions if each.key in wanted]]

    path = PartitionedPath(info, settings.ties, open, options.advance)
    return Searcher(info, settings, comparison, path, voting, None, True, None, counts)


def _counts(version: CachedVersion) -> RowCounts:
    if version.counts is None and version.partitions:
        version.counts = version.partitions.counts()
    return version.counts or _no_counts()


def _no_counts() -> RowCounts:
    """An answer that depends on the other partitions cannot be worked out ahead."""
    raise _NotKeptError
