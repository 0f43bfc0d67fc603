"""Answers as tables, a block of queries at a time, all from one version of the rows."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.client.dataset import Dataset
from pgknn.client.neighbors import beside
from pgknn.engine import series
from pgknn.engine.confidence import predict_interval, predict_set
from pgknn.engine.queries import QueryInput
from pgknn.engine.routing import searcher_for
from pgknn.engine.searcher import require_target
from pgknn.engine.session import Session
from pgknn.engine.stored_rows import stored_rows
from pgknn.features.schema import Schema
from pgknn.features.settings import DEFAULT_K, label_text
from pgknn.search.points import Floats
from pgknn.tables import row_slices

QUERIES_AT_ONCE = 200_000


def predictions(
    dataset: Dataset,
    rows: Any,
    *,
    keep: Sequence[str] = (),
    proba: bool = False,
    confidence: float | None = None,
    header: bool | None = None,
    **options: Any,
) -> Generator[pa.Table, None, None]:
    """The rows' id if they have one, the `keep` columns, `prediction`, and what else was asked for.

    That is `proba_<label>` for each class, and with `confidence` either `set` or `low` and `high`.
    """
    source = QueryInput(rows, {"header": header, "keep": keep})

    with dataset._session(options) as session:
        require_target(session.info)
        given = source.respelled(session)
        for run in row_slices(given.table, QUERIES_AT_ONCE):
            queries = given.table[run]
            found = (
                _voted(session, queries, proba)
                if confidence is None
                else _bounded(session, queries, proba, confidence)
            )
            kept: dict[str, Any] = {}
            for name in given.kept.column_names:
                values = given.kept[name].slice(run.start, len(queries))
                while name in found or name in kept:
                    name = f"input_{name}"
                kept[name] = values
            yield pa.table(kept | found)


def _voted(session: Session, queries: pa.Table, proba: bool) -> dict[str, pa.Array]:
    classes = session.classes() if proba else None
    predicted, shares = [], []
    for block in searcher_for(session, len(queries), voting=True).vote(queries, shares=proba):
        predicted.append(block.predictions())
        shares.append(block.renumbered(classes).shares[0])
    return {"prediction": _column(np.concatenate(predicted)), **_by_label(classes, np.vstack(shares))}


def _bounded(session: Session, queries: pa.Table, proba: bool, level: float) -> dict[str, pa.Array]:
    classes = session.classes() if proba else None
    if session.schema.task == "classification":
        found = predict_set(session, queries, level, shares=proba)
        return {
            "prediction": _column(found.predictions),
            **_by_label(classes, found.shares),
            "set": pa.array(found.sets),
        }
    intervals = predict_interval(session, queries, level)
    columns = {"prediction": intervals.predictions, "low": intervals.low, "high": intervals.high}
    return {name: _column(values) for name, values in columns.items()}


def _by_label(classes: pa.Array | None, shares: Floats) -> dict[str, pa.Array]:
    labels = [] if classes is None else classes.to_pylist()
    return {
        f"proba_{label_text(label)}": _column(column) for label, column in zip(labels, shares.T, strict=True)
    }


def _column(values: Any) -> pa.Array:
    return pa.array(values, from_pandas=True)  # NaN, where no row voted, becomes null


def neighbors(
    dataset: Dataset,
    rows: Any = None,
    *,
    ids: Any = None,
    radius: float | None = None,
    header: bool | None = None,
    **options: Any,
) -> Generator[pa.Table, None, None]:
    """`query`, `rank`, `distance` and the stored columns but vectors, for `rows` or for the stored `ids`.

    A query goes by its id if it has one, and else by its place from 0.
    """
    source = QueryInput(rows, {"header": header})

    with dataset._session(options) as session:
        if ids is None:
            given = source.respelled(session)
            queries, own = given.table, None
            names = given.kept[given.kept.column_names[0]] if given.kept.column_names else None
        else:
            stored = stored_rows(session, ids, session.schema.columns)
            queries = stored.select(session.schema.features)
            own = names = stored[session.schema.id].combine_chunks()
        columns = [column for column in session.schema.columns if column.type != "vector"]
        for run in row_slices(queries, QUERIES_AT_ONCE // (session.settings.k or DEFAULT_K)):
            lists = _lists(session, queries[run], None if own is None else own[run], radius)
            sizes = np.array([len(distances) for distances, _ in lists], np.int64)
            distances, found = (np.concatenate([pair[part] for pair in lists] or [[]]) for part in (0, 1))
            table = beside(sizes, distances, stored_rows(session, found, columns))
            named = (
                pa.array(np.arange(run.start, run.stop))
                if names is None
                else names.slice(run.start, len(lists))
            )
            yield table.set_column(0, table.column_names[0], named.take(table[0]))


def _lists(
    session: Session, queries: pa.Table, own: pa.Array | None, radius: float | None
) -> list[tuple[Any, Any]]:
    """`(distances, ids)` for each query, without the stored row that is its `own`."""
    searcher = searcher_for(session, len(queries), voting=False)
    if radius is None:
        return list(zip(*searcher.neighbors(queries, own), strict=True))
    lists = searcher.neighbors_within(queries, radius)
    if own is None:
        return lists
    return [
        (distances[ids != itself], ids[ids != itself])
        for (distances, ids), itself in zip(lists, own.to_pylist(), strict=True)
    ]


def outline(dataset: Dataset) -> tuple[Schema, int]:
    """The columns and the number of rows, without `describe`'s scan for missing values."""
    with dataset._session() as session:
        return (session.schema, session.counts.rows)


def get(dataset: Dataset, ids: Any) -> pa.Table:
    """As `Dataset.get`, in the stored types."""
    with dataset._session() as session:
        return stored_rows(session, ids)


def smooth(dataset: Dataset, start: Any, stop: Any, step: Any, **options: Any) -> pa.Table:
    """As `Dataset.smooth`, but a date stays a date, where pandas would give it a time of day."""

    with dataset._session(options) as session:
        curve = series.smooth(session, start, stop, step)
        along, predicted = (_column(values) for _, values in curve.items())
        is_date = session.schema.feature_columns[0].type == "date"
        return pa.table([along.cast(pa.date32()) if is_date else along, predicted], names=list(curve))
