"""Loading partitions into the cache: all of a small dataset's at once, and otherwise those asked for."""

import json
import logging
from collections.abc import Iterator

import pyarrow as pa

from pgknn.engine.calls.session import Session
from pgknn.engine.memory.budget import USUAL_ID_BYTES, memory_allowed
from pgknn.engine.memory.cached_rows import CachedRows
from pgknn.engine.memory.counts import count_rows
from pgknn.engine.memory.partition_cache import COPIED_SHARE, PartitionCache, bytes_held
from pgknn.engine.memory.partition_rows import empty_partition, positions_by_key, split_rows
from pgknn.engine.memory.segment import Segment
from pgknn.features.info import DatasetInfo
from pgknn.features.space import fill_values
from pgknn.store import changes, partitions, rows
from pgknn.store.partitions import Key

MOST_LOADED_UNASKED = 10_000  # partitions

log = logging.getLogger(__name__)

Loaded = dict[Key, CachedRows | None]
"""None for a partition that is over `memory_limit` by itself."""


def load_partitions(session: Session, keys: list[Key]) -> Iterator[Loaded]:
    """The partitions with these keys, as many at a time as fit. Asking for more may drop the earlier ones."""
    kept, info, limit = _cache_of(session), session.info, memory_allowed(session.settings)
    found = {key: each for key in keys if (each := kept.get(key))}
    missing = [key for key in keys if key not in found]
    if found:
        yield {key: each if kept.size(each) <= limit else None for key, each in found.items()}
    if not missing:
        return
    del found
    log.info("Reading %d partitions of %r that are not in memory.", len(missing), info.name)
    among = partitions.has_key(session.connection, info, missing)
    sizes = partitions.sizes(session.connection, info, among, unmeasurable=True)
    run: dict[Key, int] = {}
    run_bytes = 0.0
    for key in missing:
        size = _estimate(info, sizes.get(key, 0))
        if size > limit:
            yield {key: None}
            continue
        if run and run_bytes + size > COPIED_SHARE * limit:
            yield _load(session, kept, run, run_bytes)
            run, run_bytes = {}, 0
        run[key] = sizes.get(key, 0)
        run_bytes += size
    if run:
        yield _load(session, kept, run, run_bytes)


def matching_segments(session: Session, loaded: dict[Key, CachedRows]) -> dict[Key, list[Segment]]:
    """Each partition's rows, with those hidden that the call's filter does not match."""
    if session.where is None:
        return {key: each.segments for key, each in loaded.items()}
    connection, info = session.connection, session.info
    # Only the ids are kept, since segments would keep dropped partitions alive.
    ids: dict[Key, pa.ChunkedArray] = session.memo.compute("matching ids", json.dumps(session.where), dict)
    if missing := [key for key in loaded if key not in ids]:
        columns = [info.schema.id_column, partitions.key_column(info)]
        among = partitions.has_key(connection, info, missing, session.matching)
        most = sum(loaded[key].counts.rows for key in missing)
        found, keys = partitions.read(connection, info, columns, among, most).combine_chunks().columns
        positions = positions_by_key(keys)
        ids |= {key: found.take(positions[key]) if key in positions else found[:0] for key in missing}
    return {key: each.only(ids[key], copy=False) for key, each in loaded.items()}


def _cache_of(session: Session) -> PartitionCache:
    connection, info, version = session.connection, session.info, session.version
    with session.cache.lock():
        if version.partitions is None:
            no_rows = rows.with_ids(connection, info, info.searched_columns, [])
            empty = empty_partition(info, no_rows, fill_values(info.layout, info.statistics))
            kept = PartitionCache(info, empty, session.cache.lock)
            version.written_query = changes.written_rows_query(connection, info)
            if _is_small(session):
                kept.add(dict(split_rows(info, _read_all(session), empty)))
                kept.is_complete = True
                pa.default_memory_pool().release_unused()
            version.partitions = kept
        return version.partitions


def _read_all(session: Session) -> pa.Table:
    return pa.concat_tables(rows.batches(session.connection, session.info, session.info.searched_columns))


def _is_small(session: Session) -> bool:
    """Whether to load every partition at once, which is far quicker than one at a time."""
    info, room = session.info, COPIED_SHARE * memory_allowed(session.settings)
    if _estimate(info, info.fitted_rows) > room:
        return False
    sizes = partitions.sizes(session.connection, info, unmeasurable=True).values()
    return len(sizes) <= MOST_LOADED_UNASKED and sum(_estimate(info, size) for size in sizes) <= room


def _load(session: Session, kept: PartitionCache, keys: dict[Key, int], size: float) -> Loaded:
    """`keys` give the most rows that each has, which take `size` bytes in all."""
    connection, info, limit = session.connection, session.info, memory_allowed(session.settings)
    among, is_large = partitions.has_key(connection, info, keys), size > COPIED_SHARE * limit
    with session.cache.lock():
        # Rows that are loaded together are held twice until they are split.
        kept.shrink_to(max(limit, memory_allowed(info.settings)) - size * (1 if is_large else 2))
        if is_large:
            counts = count_rows(connection, info, among)
            loaded = {next(iter(keys)): CachedRows.load(connection, info, counts, among, kept.empty.codebook)}
        else:
            split = split_rows(
                info,
                partitions.read(connection, info, info.searched_columns, among, sum(keys.values())),
                kept.empty,
            )
            loaded = dict.fromkeys(keys, kept.empty) | dict(split)
        kept.add(loaded)
    return {**loaded}


def _estimate(info: DatasetInfo, rows: int) -> float:
    return bytes_held(info, rows, USUAL_ID_BYTES * rows)
