"""Stored rows as held-out queries: each left out of its own search, or later rows asked of earlier ones."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pgknn.engine.routing import searcher_for
from pgknn.engine.searcher import Searcher
from pgknn.engine.session import Session
from pgknn.features.arrays import as_numbers
from pgknn.store import rows, samples, times
from pgknn.tuning import splits


@dataclass(frozen=True)
class HeldOut:
    """Stored rows that share a searcher. Give it `leave_out` with the queries."""

    session: Session  # its filter matches the rows that may be their neighbours
    searcher: Searcher
    ids: pa.Array
    queries: pa.Table
    targets: pa.ChunkedArray | None
    leave_out: pa.Array | None  # `ids`, or None if the searcher has only earlier rows

    def __len__(self) -> int:
        return len(self.ids)


def held_out(session: Session, size: int | None = None) -> Iterator[HeldOut]:
    """Rows that have a target and match the filter: all, or about `size` that are the same for every client.

    With a time order they are the latest rows, in a block for each span of time, and their neighbours come
    from before the span. Otherwise they are as `left_out` gives them. No block is empty, but a query may have
    no neighbour: a lone row, or the first of its partition. A dataset with no target gives any of its rows.
    """
    voting = session.schema.target is not None
    if not (starts := span_starts(session)):
        yield from left_out(session, size, voting=voting)
        return
    for start, stop in pairwise([*starts, None]):
        table = _read(_during(session, start, stop), size and -(-size // len(starts)), voting=voting)
        yield _block(_during(session, None, start), table, voting=voting, leaves_out=False)


def left_out(session: Session, size: int | None = None, *, voting: bool = True) -> Iterator[HeldOut]:
    """Leave-one-out whatever the time order, in one block or none. Unless `voting`, rows need no target."""
    if len(table := _read(session, size, voting=voting)):
        yield _block(session, table, voting=voting, leaves_out=True)


def span_starts(session: Session) -> list[float]:
    """The first time of each span that is judged. Empty with no time order, or if all rows have one time."""
    if not (order := session.time_order):
        return []

    def find() -> list[float]:
        among = session.voting if session.schema.target else session.matching
        found = as_numbers(times.read(session.connection, session.info, order, among).column(0))
        moments, ranks = np.unique(found[~np.isnan(found)], return_inverse=True)
        if len(moments) < 2:
            return []
        folds = splits.latest(ranks, is_partitioned=session.schema.partition_by is not None)
        return [float(moments[ranks[folds == fold].min()]) for fold in range(folds.max() + 1)]

    return session.memo.compute("spans of time", json.dumps(session.where), find)


def _during(session: Session, start: float | None, stop: float | None) -> Session:
    return session.with_filter((session.where or {}) | times.span_filter(session.time_order, start, stop))


def _read(session: Session, size: int | None, *, voting: bool) -> pa.Table:
    info, among = session.info, session.voting if voting else session.matching
    if size is None:
        return pa.concat_tables(rows.batches(session.connection, info, info.searched_columns, among))
    return samples.sample_rows(session.connection, info, info.searched_columns, among, size)


def _block(session: Session, table: pa.Table, *, voting: bool, leaves_out: bool) -> HeldOut:
    schema = session.schema
    ids, targets = table[schema.id].combine_chunks(), table[schema.target] if schema.target else None
    searcher = searcher_for(session, len(table), voting=voting)
    return HeldOut(
        session, searcher, ids, table.select(schema.query_columns), targets, ids if leaves_out else None
    )
