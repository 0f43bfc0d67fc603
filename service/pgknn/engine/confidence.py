"""Conformal prediction sets and intervals, calibrated on left-out stored rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.calibration import Sample, measure_sample
from pgknn.engine.paths import PostgresPath
from pgknn.engine.routing import searcher_for
from pgknn.engine.searcher import (
    BlockVotes,
    Searcher,
    require_target,
)
from pgknn.engine.session import Session
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels, as_numbers, as_targets
from pgknn.predict import conformal
from pgknn.predict.conformal import IntervalCalibration, SetCalibration
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, starts_and_stops
from pgknn.predict.voting import REGRESSION, vote
from pgknn.predict.weighted_voting import exponential_vote
from pgknn.search.points import Floats
from pgknn.search.ties import within_lookahead
from pgknn.tables import row_slices

Calibration = TypeVar("Calibration", SetCalibration, IntervalCalibration)

SAMPLED_ROWS = 5_000
ROW_SECURITY_ROWS = 1_000  # nothing is kept under row-level security, so every call pays for them
MOST_CONFIDENCE = 0.9999
EXPECTED_MISSES = 10  # a sample grows until about so many of its rows fall outside the quantile


@dataclass(frozen=True)
class Sets:
    predictions: NDArray[Any]
    sets: list[list[Any]]  # likeliest first; empty where no row voted
    shares: Floats  # as `predict_proba` gives them, if asked for


@dataclass(frozen=True)
class Intervals:
    predictions: Floats
    low: Floats  # NaN where no row voted
    high: Floats


def predict_set(session: Session, queries: pa.Table, confidence: float, *, shares: bool = False) -> Sets:
    every_class = _classes(session)
    if every_class is None:
        raise InputError(
            f"Dataset {session.info.name!r} is a regression and has no labels. Use predict_interval."
        )
    classes, _ = session.matching_classes()
    calibration = _calibrate(
        session, confidence, partial(_calibrate_sets, session, classes), "each set holds every label"
    )
    labels, sets = as_labels(classes), []
    kept = np.empty((len(queries), len(every_class) if shares else 0))
    for block, scores, voted in _score_classes(session, classes, queries):
        if shares:
            kept[block] = voted.renumbered(every_class).shares[0]
        owners, chosen = np.nonzero(calibration.admits(scores, confidence))
        listed = labels[chosen[np.lexsort((-scores[owners, chosen], owners))]].tolist()
        starts, stops = starts_and_stops(np.bincount(owners, minlength=len(scores)))
        sets += [listed[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    predictions = [each[0] if each else None for each in sets]
    return Sets(np.array(predictions, dtype=labels.dtype if all(sets) else object), sets, kept)


def predict_interval(session: Session, queries: pa.Table, confidence: float) -> Intervals:
    if _classes(session) is not None:
        raise InputError(
            f"Dataset {session.info.name!r} predicts labels, which have no interval. Use predict_set."
        )
    calibration = _calibrate(
        session, confidence, partial(_calibrate_intervals, session), "each interval is unbounded"
    )
    predictions, spreads = _predict_with_spread(session, queries)
    margins = calibration.margins(predictions, spreads, confidence)
    return Intervals(predictions, predictions - margins, predictions + margins)


def _classes(session: Session) -> pa.Array | None:
    require_target(session.info)
    return session.counts.classes


def _calibrate(
    session: Session, confidence: float, measure: Callable[[Sample], Calibration], otherwise: str
) -> Calibration:
    if not isinstance(confidence, Real) or not 0 < confidence <= MOST_CONFIDENCE:
        raise InputError(
            f"confidence is a share above 0 and up to {MOST_CONFIDENCE}, such as 0.9, not {confidence!r}."
        )
    needed = conformal.rows_needed(confidence)
    most = max(ROW_SECURITY_ROWS if session.row_security else SAMPLED_ROWS, EXPECTED_MISSES * needed)
    rows, calibration = measure_sample(
        session, "conformal", most, lambda sample: (len(sample.ids), measure(sample))
    )
    if len(calibration) < needed and rows:
        among = "" if session.where is None else " that match the filter"
        warn(
            [
                f"A confidence of {confidence} takes at least {max(needed, 2):,} labelled rows{among}. "
                f"Dataset {session.info.name!r} has fewer, so {otherwise}. Add rows or lower the confidence."
            ]
        )
    return calibration


def _calibrate_sets(session: Session, classes: pa.Array, sample: Sample) -> SetCalibration:
    if len(sample.ids) < 2:  # a lone row has nobody to predict it
        return SetCalibration(np.empty(0))
    truth, own = as_targets(sample.targets, classes).astype(np.int64), np.empty(len(sample.ids))
    for block, scores, _ in _score_classes(session, classes, sample.queries, sample.ids):
        own[block] = scores[np.arange(len(scores)), truth[block]]
    return SetCalibration(own)


def _calibrate_intervals(session: Session, sample: Sample) -> IntervalCalibration:
    if len(sample.ids) < 2:
        return IntervalCalibration(np.empty(0), np.empty(0))
    predictions, spreads = _predict_with_spread(session, sample.queries, sample.ids)
    return IntervalCalibration(abs(as_numbers(sample.targets) - predictions), spreads)


def _score_classes(
    session: Session, classes: pa.Array, queries: pa.Table, leave_out: pa.Array | None = None
) -> Iterator[tuple[slice, Floats, BlockVotes]]:
    """Blocks of queries, each with the conformity of every class (NaN where no row voted) and the vote."""
    searcher = searcher_for(session, len(queries), voting=True)
    ks, search_k = [searcher.k()], conformal.SET_NEIGHBORS
    for block in _blocks(queries, NEIGHBORS_AT_ONCE // max(len(session.counts.by_class), *ks, search_k)):
        left_out = None if leave_out is None else leave_out[block]
        (voted,) = searcher.vote(queries[block], ks, shares=True, leave_out=left_out, search_k=search_k)
        tie_breaker = exponential_vote(
            voted.voters, session.settings.metric, searcher.weights_of(voted.classes)
        )
        scores = conformal.conformity(
            voted.renumbered(classes), replace(voted, votes=tie_breaker).renumbered(classes)
        )
        if _is_approximate(searcher):
            (voted,) = searcher.vote(queries[block], ks, shares=True, leave_out=left_out)
        yield block, conformal.with_predictions(scores, voted.renumbered(classes).answers[0]), voted


def _predict_with_spread(
    session: Session, queries: pa.Table, leave_out: pa.Array | None = None
) -> tuple[Floats, Floats]:
    """Each query's prediction, and the spread of its neighbours' targets around that.

    Voters come in groups that hide their spread, so the rows are listed. The same list gives the prediction,
    unless a tie for the k-th place runs past its end.
    """
    searcher = searcher_for(session, len(queries), voting=True)
    k = searcher.k()
    search_k = max(k + 5, conformal.SPREAD_NEIGHBORS)
    predictions, spreads = np.full(len(queries), np.nan), np.zeros(len(queries))
    for block in _blocks(queries, NEIGHBORS_AT_ONCE // search_k):
        left_out = None if leave_out is None else leave_out[block]
        lists = searcher.nearest(queries[block], search_k, left_out)
        voters = lists.as_voters()
        if not len(voters.distances):
            continue
        distances, targets = (
            each.reshape(len(voters.starts), -1) for each in (voters.distances, voters.targets)
        )
        if session.settings.ties == "share":
            voters = lists.as_sharing_voters(k)
        answers = vote(voters, [k], session.settings, REGRESSION).answers[0]
        cut_short = within_lookahead(distances[:, min(k, distances.shape[1]) - 1], distances[:, -1])
        again = np.flatnonzero(cut_short & (distances.shape[1] == search_k) | _is_approximate(searcher))
        if len(again):
            left_out = None if left_out is None else left_out.take(again)
            (voted,) = searcher.vote(queries[block].take(again), [k], leave_out=left_out)
            answers[again] = voted.votes.answers[0]
        predictions[block], spreads[block] = answers, conformal.spread(targets, answers)
    return predictions, spreads


def _blocks(queries: pa.Table, most: int) -> Iterable[slice]:
    return row_slices(queries, most) if len(queries) else ()


def _is_approximate(searcher: Searcher) -> bool:
    """Whether a wider search might find nearer rows than `predict` does, and so another answer."""
    return isinstance(searcher.path, PostgresPath) and not searcher.path.exact
