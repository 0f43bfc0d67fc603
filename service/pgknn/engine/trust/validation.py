"""Stored rows as held-out queries: each left out of its own search, or later rows asked of earlier ones.

Under a learned metric each is also searched for by a cross-fit that has not seen it.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.routing import IN_POSTGRES, searcher_for
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import Session
from pgknn.engine.fitting.cross_fitting import latest_starts
from pgknn.features.cross_fits import CrossFit, for_span
from pgknn.search.points import Integers
from pgknn.store import cross_fits, predicates, rows, samples, times

MOST_LISTED_IDS = 20_000


@dataclass(frozen=True)
class HeldOut:
    """Stored rows that share a searcher. Give it `leave_out` with the queries."""

    session: Session  # its filter matches the rows that may be their neighbours
    searcher: Searcher
    ids: pa.Array
    queries: pa.Table
    targets: pa.ChunkedArray | None
    leave_out: pa.Array | None  # `ids`, or None if the searcher has only earlier rows
    places: Integers  # among all the rows that are held out, in the order in which they were read

    def __len__(self) -> int:
        return len(self.ids)


def held_out(
    session: Session, size: int | None = None, starts: list[float] | None = None, until: float | None = None
) -> Iterator[HeldOut]:
    """Rows that have a target and match the filter: all, or about `size` that are the same for every client.

    With a time order they are the latest rows, in a block for each span of time, and their neighbours come
    from before the span. Otherwise they are as `left_out` gives them. No block is empty, but a query may have
    no neighbour: a lone row, or the first of its partition. A dataset with no target gives any of its rows.
    `starts` takes the place of `span_starts`, and the last span stops before the time `until`.
    """
    voting = session.schema.target is not None
    starts, done = starts or span_starts(session), 0
    for start, stop in pairwise([*starts, until]) if starts else [(None, None)]:
        judged = _during(session, start, stop) if starts else session
        table = _read(judged, size and -(-size // max(len(starts), 1)), voting=voting)
        known = _during(session, None, start) if starts else session
        for judging, own in by_cross_fit(known, table[session.schema.id], start):
            part = table if len(own) == len(table) else table.take(own)
            yield _block(judging, part, done + own, voting=voting, leaves_out=not starts)
        done += len(table)


def left_out(session: Session, size: int | None = None, *, voting: bool = True) -> Iterator[HeldOut]:
    """Leave-one-out whatever the time order and by the metric itself, in one block or none.

    Unless `voting`, rows need no target.
    """
    if len(table := _read(session, size, voting=voting)):
        yield _block(session, table, np.arange(len(table)), voting=voting, leaves_out=True)


def by_cross_fit(
    session: Session, ids: pa.Array | pa.ChunkedArray, start: float | None = None
) -> Iterator[tuple[Session, Integers]]:
    """Sessions that may judge stored rows, each with the positions of some of `ids`, and never of none.

    `start` is the least time of those rows, if they are judged from earlier ones.
    """
    if not len(ids):
        return
    connection, info = session.connection, session.info
    if not (judges := for_span(session.metric.cross_fits(), list(session.time_order.columns), start)):
        yield session, np.arange(len(ids))
        return
    among = predicates.has_id(info, ids.to_pylist()) if len(ids) <= MOST_LISTED_IDS else session.voting
    for each in judges:
        unseen = predicates.both(among, cross_fits.unseen_rows(connection, info, each.unseen))
        found = rows.ids(connection, info, unseen, among=len(ids)).combine_chunks()
        if len(own := np.flatnonzero(pc.is_in(ids, value_set=found))):
            yield _judging_by(session, each), own


def _judging_by(session: Session, cross_fit: CrossFit) -> Session:
    changes: dict[str, Any] = {}
    if session.settings.algorithm in IN_POSTGRES:  # which has no vectors for it, and would map every row anew
        changes["algorithm"] = "auto"
    if cross_fit.metric is None:
        changes |= {"metric": "euclidean", "weights": session.settings.weights}
    return replace(session.with_settings(changes), metric_override=cross_fit.metric)


def span_starts(session: Session) -> list[float]:
    """The first time of each span that is judged. Empty with no time order, or if all rows have one time."""
    if not (order := session.time_order):
        return []

    def find() -> list[float]:
        among = session.voting if session.schema.target else session.matching
        return latest_starts(session.connection, session.info, order, among)

    return session.memo.compute("spans of time", json.dumps(session.where), find)


def _during(session: Session, start: float | None, stop: float | None) -> Session:
    return session.with_filter((session.where or {}) | times.span_filter(session.time_order, start, stop))


def _read(session: Session, size: int | None, *, voting: bool) -> pa.Table:
    info, among = session.info, session.voting if voting else session.matching
    if size is None:
        return pa.concat_tables(rows.batches(session.connection, info, info.searched_columns, among))
    return samples.sample_rows(session.connection, info, info.searched_columns, among, size)


def _block(session: Session, table: pa.Table, places: Integers, *, voting: bool, leaves_out: bool) -> HeldOut:
    schema = session.schema
    ids, targets = table[schema.id].combine_chunks(), table[schema.target] if schema.target else None
    searcher = searcher_for(session, len(table), voting=voting)
    return HeldOut(
        session,
        searcher,
        ids,
        table.select(schema.query_columns),
        targets,
        ids if leaves_out else None,
        places,
    )
