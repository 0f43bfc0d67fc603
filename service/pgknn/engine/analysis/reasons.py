"""One query's answer with each feature left out in turn: a batch of partial queries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.calls.routing import FEW_QUERIES, IN_POSTGRES, searcher_for, uses_index
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import Session, open_session
from pgknn.errors import InputError
from pgknn.features.comparison import with_left_out
from pgknn.report.progress import ProgressBar
from pgknn.report.reasons import AnswerWithout
from pgknn.search.ties import TIE
from pgknn.store import partitions, rows
from pgknn.store.predicates import EVERY_ROW

QUICK_VALUES = 500_000
"""If the searches read more values than this, they wait until their result is asked for."""

Answers = dict[str, AnswerWithout]


def answers_without(
    session: Session, query: pa.Table, leave_out: pa.Array | None, features: Sequence[str]
) -> Answers | Callable[[], Answers]:
    """By feature, the farthest moved first; or if that is slow, a function that opens a session for it."""
    if len(features) > 1 and _is_quick(session, query, len(features)):
        return _search(session, query, leave_out, features)
    cache, options, explained = session.cache, session.options, _identity(session)

    def later() -> Answers:
        with (
            ProgressBar(f"Leaving out each feature of {cache.name}") as bar,
            open_session(cache, replace(options, expect=bar.expect, advance=bar.advance)) as now,
        ):
            if _identity(now) != explained:
                raise InputError(
                    f"The features or settings of dataset {cache.name!r} have changed since this "
                    "explanation was made. Call explain again for its reasons."
                )
            return _search(now, query, leave_out, features)

    return later


def _identity(session: Session) -> tuple[object, ...]:
    return session.info.uuid, session.schema.feature_columns, session.info.settings


def _is_in_postgres(session: Session) -> bool:
    return session.settings.algorithm in IN_POSTGRES or session.row_security


def _is_quick(session: Session, query: pa.Table, features: int) -> bool:
    """Postgres reads the rows again for each feature."""
    most = QUICK_VALUES // (session.info.layout.width * (features if _is_in_postgres(session) else 1))
    if (counts := session.version.counts) and (counts.rows <= most or not session.schema.partition_by):
        return counts.rows <= most
    among = EVERY_ROW
    if key := session.schema.partition_by:
        among = partitions.has_key(session.connection, session.info, query[key].to_pylist())
    return rows.count(session.connection, session.info, among, most=most + 1) <= most


def _search(
    session: Session, query: pa.Table, leave_out: pa.Array | None, features: Sequence[str]
) -> Answers:
    """The first query is the whole one, so that all changes are measured on one version of the rows."""
    subsets = [features, *([each for each in features if each != name] for name in features)]
    voting = session.schema.target is not None
    if session.settings.algorithm == "hnsw" or (session.settings.algorithm == "auto" and uses_index(session)):
        # An approximate index would add changes of its own.
        exact = "scan" if session.settings.algorithm == "hnsw" else "brute"
        session = session.with_settings({"algorithm": exact})
    if _is_in_postgres(session) or len(subsets) <= FEW_QUERIES:
        batches = [(session.comparing(each, fills_gaps=True), query) for each in subsets]
    else:
        batches = [(session, with_left_out(query, session.info.layout, subsets))]
    found: list[tuple[Any, Any]] = []
    for asking, queries in batches:
        own = None if leave_out is None else leave_out.take(np.zeros(len(queries), np.int64))
        found += _answers(searcher_for(asking, len(queries), voting=voting), queries, own)
    whole, *others = found
    answers = {
        name: AnswerWithout(other[0], _change(session, whole, other))
        for name, other in zip(features, others, strict=True)
    }

    def rank(name: str) -> tuple[float, bool]:
        return -round(abs(answers[name].change), 12), answers[name].prediction == whole[0]

    return {name: answers[name] for name in sorted(answers, key=rank)}


def _answers(searcher: Searcher, queries: pa.Table, leave_out: pa.Array | None) -> list[tuple[Any, Any]]:
    """Each query's prediction, with its shares by label; or with no target, the ids of its neighbours."""
    if not searcher.voting:
        lists = searcher.nearest(queries, searcher.k(leaving_out=leave_out is not None), leave_out)
        return [(None, set(ids.tolist())) for _, ids in lists.by_query()]
    found = []
    for block in searcher.vote(queries, shares=True, leave_out=leave_out):
        has_voters = ~np.isnan(block.votes.answers[0])
        for at, prediction in enumerate(block.predictions().tolist()):
            found.append((prediction if has_voters[at] else None, block.shares_by_label(at)))
    return found


def _change(session: Session, whole: tuple[Any, Any], other: tuple[Any, Any]) -> float:
    """One that is within rounding error is 0."""
    if session.schema.target is None:
        return len(whole[1] - other[1]) / max(len(whole[1]), 1)
    if whole[0] is None:
        return 0.0
    before, after = whole[0], other[0]
    if session.schema.task == "classification":
        before, after = whole[1][before], other[1].get(before, 0.0)
    return float(after - before) if abs(after - before) > TIE * abs(before) else 0.0
