"""Predictions and neighbours as Arrow tables, a block of queries at a time."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from pgknn.engine.calls.queries import QueryInput
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import require_target
from pgknn.engine.calls.session import Session, ignore
from pgknn.engine.calls.stored_rows import stored_queries, stored_rows
from pgknn.engine.trust.calibration import DEFAULT_CONFIDENCE
from pgknn.engine.trust.details import (
    DetailOptions,
    detail_table,
    details_in,
    outlier_scores_in,
    share_columns,
    shown_labels,
)
from pgknn.features.settings import k_or_default
from pgknn.results.neighbors import neighbor_table
from pgknn.search.points import Floats
from pgknn.tables import QueryRows, row_slices

if TYPE_CHECKING:
    import pandas as pd

QUERIES_AT_ONCE = 200_000


def predictions(
    session: Session, source: QueryInput, *, proba: bool, confidence: float | None, details: bool
) -> Iterator[pa.Table]:
    """With `details`, the columns of `detail_table`. Otherwise a confidence adds a set or an interval."""
    require_target(session.info)

    def answer(queries: pa.Table) -> pa.Table:
        if details:
            return detail_table(
                session, queries, DEFAULT_CONFIDENCE if confidence is None else confidence, proba=proba
            )
        if confidence is None:
            return pa.table(_vote_columns(session, queries, proba))
        table = details_in(
            session, queries, DetailOptions(confidence, proba, outlier_score=False, every_label=True)
        ).as_table()
        names = [name for name in table.column_names if name != "probability"]
        return table.select(sorted(names, key=lambda name: name == "set"))

    given = source.respelled(session)
    if not (proba and session.schema.partition_by):
        return _beside_kept(given, answer)
    # Every block has the same columns, so the labels are those of all the queries' partitions.
    quiet = session.with_options(expect=ignore, advance=ignore)
    labels = shown_labels(searcher_for(quiet, len(given.table), voting=True), given.table)
    shown = share_columns(labels, np.empty((len(labels), 0)))

    def answer_with_own_labels(queries: pa.Table) -> pa.Table:
        table = answer(queries)
        return table.select(
            [name for name in table.column_names if name in shown or not name.startswith("proba_")]
        )

    return _beside_kept(given, answer_with_own_labels)


def outlier_scores(session: Session, source: QueryInput) -> Iterator[pa.Table]:
    def answer(queries: pa.Table) -> pa.Table:
        return pa.table({"outlier_score": _column(outlier_scores_in(session, queries))})

    return _beside_kept(source.respelled(session), answer)


def _beside_kept(given: QueryRows, answer: Callable[[pa.Table], pa.Table]) -> Iterator[pa.Table]:
    """The columns that are kept, then the answers. A kept column gives way if their names clash."""
    for block in row_slices(given.table, QUERIES_AT_ONCE):
        table = answer(given.table[block])
        answers = dict(zip(table.column_names, table.columns, strict=True))
        kept: dict[str, pa.Array] = {}
        for name in given.kept.column_names:
            values = given.kept[name].slice(block.start, len(table))
            while name in answers or name in kept:
                name = f"input_{name}"
            kept[name] = values
        yield pa.table(kept | answers)


def neighbors(session: Session, source: QueryInput, radius: float | None) -> Iterator[pa.Table]:
    """A query is identified by its id if it has one, and else by its position."""
    given = source.respelled(session)
    query_ids = given.kept[given.kept.column_names[0]] if given.kept.column_names else None
    return _neighbor_tables(session, given.table, query_ids, None, radius)


def neighbors_of(session: Session, ids: object, radius: float | None) -> Iterator[pa.Table]:
    """As `neighbors`, for stored rows. Each is left out of its own list."""
    queries, query_ids = stored_queries(session, ids)
    return _neighbor_tables(session, queries, query_ids, query_ids, radius)


def curve(session: Session, smoothed: "pd.DataFrame") -> pa.Table:
    """The result of `smoothing.smooth`, with a feature of dates as dates again."""
    feature, predicted = (_column(values) for _, values in smoothed.items())
    is_date = session.schema.feature_columns[0].type == "date"
    return pa.table([feature.cast(pa.date32()) if is_date else feature, predicted], names=list(smoothed))


def _vote_columns(session: Session, queries: pa.Table, proba: bool) -> dict[str, pa.Array]:
    classes = session.classes() if proba else None
    predicted, shares = [], []
    for block in searcher_for(session, len(queries), voting=True).vote(queries, shares=proba):
        predicted.append(block.predictions())
        shares.append(block.renumbered(classes).shares[0])
    columns = {"prediction": np.concatenate(predicted)}
    if classes is not None:
        columns |= share_columns(classes, np.vstack(shares).T)
    return {name: _column(values) for name, values in columns.items()}


def _column(values: ArrayLike) -> pa.Array:
    return pa.array(values, from_pandas=True)  # NaN, where no row voted, becomes null


def _neighbor_tables(
    session: Session,
    queries: pa.Table,
    query_ids: pa.Array | None,
    leave_out: pa.Array | None,
    radius: float | None,
) -> Iterator[pa.Table]:
    columns = [column for column in session.schema.table_columns if column.type != "vector"]
    for block in row_slices(queries, QUERIES_AT_ONCE // k_or_default(session.settings)):
        lists = _neighbor_lists(
            session, queries[block], None if leave_out is None else leave_out[block], radius
        )
        sizes = np.array([len(distances) for distances, _ in lists], np.int64)
        distances, ids = (np.concatenate([pair[part] for pair in lists] or [np.empty(0)]) for part in (0, 1))
        table = neighbor_table(sizes, distances, stored_rows(session, ids, columns))
        if query_ids is None:
            names = pa.array(np.arange(block.start, block.stop))
        else:
            names = query_ids.slice(block.start, len(lists))
        yield table.set_column(0, table.column_names[0], names.take(table[0]))


def _neighbor_lists(
    session: Session, queries: pa.Table, leave_out: pa.Array | None, radius: float | None
) -> list[tuple[Floats, NDArray[Any]]]:
    """`(distances, ids)` for each query."""
    searcher = searcher_for(session, len(queries), voting=False)
    if radius is None:
        return searcher.nearest(queries, searcher.k(leaving_out=leave_out is not None), leave_out).by_query()
    lists = searcher.neighbors_within(queries, radius)
    if leave_out is None:
        return lists
    return [
        (distances[ids != own_id], ids[ids != own_id])
        for (distances, ids), own_id in zip(lists, leave_out.to_pylist(), strict=True)
    ]
