"""Sets of labels and intervals that hold the truth as often as the caller asks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.answers import Poll, class_weights, matching_classes, polls, require_target
from pgknn.engine.calibration import Sample, calibrated
from pgknn.engine.codebook import as_labels, as_numbers, as_targets
from pgknn.engine.routes import path_for
from pgknn.engine.view import View
from pgknn.errors import InputError, warn
from pgknn.predict import conformal
from pgknn.predict.conformal import IntervalCalibration, SetCalibration
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, bounds
from pgknn.predict.voting import REGRESSION, vote
from pgknn.predict.weighted_voting import soft_votes
from pgknn.search.points import Floats
from pgknn.search.ties import reaches
from pgknn.tables.long_table import runs

Calibration = TypeVar("Calibration", SetCalibration, IntervalCalibration)

SAMPLED_ROWS = 5_000
SECURED_ROWS = 1_000  # nothing is kept under row-level security, so every call pays for them
MOST_CONFIDENCE = 0.9999
MISSES = 10  # a sample grows until about so many of its rows fall outside the cutoff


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


def predict_set(view: View, queries: pa.Table, confidence: float, *, shares: bool = False) -> Sets:
    every_class = _classes(view)
    if every_class is None:
        raise InputError(
            f"Dataset {view.schema.name!r} is a regression and has no labels. Use predict_interval."
        )
    classes, _ = matching_classes(view)
    calibration = _calibrate(
        view, confidence, partial(_calibrate_sets, view, classes), "each set holds every label"
    )
    labels, sets = as_labels(classes), []
    kept = np.empty((len(queries), len(every_class) if shares else 0))
    for block, ratings, poll in _rate(view, classes, queries):
        if shares:
            kept[block] = poll.among(every_class).shares[0]
        owners, chosen = np.nonzero(calibration.admits(ratings, confidence))
        listed = labels[chosen[np.lexsort((-ratings[owners, chosen], owners))]].tolist()
        starts, stops = bounds(np.bincount(owners, minlength=len(ratings)))
        sets += [listed[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    predictions = [each[0] if each else None for each in sets]
    return Sets(np.array(predictions, dtype=labels.dtype if all(sets) else object), sets, kept)


def predict_interval(view: View, queries: pa.Table, confidence: float) -> Intervals:
    if _classes(view) is not None:
        raise InputError(
            f"Dataset {view.schema.name!r} predicts labels, which have no interval. Use predict_set."
        )
    calibration = _calibrate(
        view, confidence, partial(_calibrate_intervals, view), "each interval is unbounded"
    )
    predictions, spreads = _estimate(view, queries)
    margins = calibration.margins(predictions, spreads, confidence)
    return Intervals(predictions, predictions - margins, predictions + margins)


def _classes(view: View) -> pa.Array | None:
    require_target(view)
    return view.census.classes


def _calibrate(
    view: View, confidence: float, measure: Callable[[Sample], Calibration], otherwise: str
) -> Calibration:
    if not isinstance(confidence, Real) or not 0 < confidence <= MOST_CONFIDENCE:
        raise InputError(
            f"confidence is a share above 0 and up to {MOST_CONFIDENCE}, such as 0.9, not {confidence!r}."
        )
    needed = conformal.rows_needed(confidence)
    most = max(SECURED_ROWS if view.secured else SAMPLED_ROWS, MISSES * needed)
    rows, calibration = calibrated(view, "conformal", most, lambda sample: (len(sample.ids), measure(sample)))
    if len(calibration) < needed and rows:
        among = "" if view.request.where is None else " that match the filter"
        warn(
            [
                f"A confidence of {confidence} takes at least {max(needed, 2):,} labelled rows{among}. "
                f"Dataset {view.schema.name!r} has fewer, so {otherwise}. Add rows or lower the confidence."
            ]
        )
    return calibration


def _calibrate_sets(view: View, classes: pa.Array, sample: Sample) -> SetCalibration:
    if len(sample.ids) < 2:  # a lone row has nobody to predict it
        return SetCalibration(np.empty(0))
    truth, own = as_targets(sample.targets, classes).astype(np.int64), np.empty(len(sample.ids))
    for block, ratings, _ in _rate(view, classes, sample.queries, sample.ids):
        own[block] = ratings[np.arange(len(ratings)), truth[block]]
    return SetCalibration(own)


def _calibrate_intervals(view: View, sample: Sample) -> IntervalCalibration:
    if len(sample.ids) < 2:
        return IntervalCalibration(np.empty(0), np.empty(0))
    predictions, spreads = _estimate(view, sample.queries, sample.ids)
    return IntervalCalibration(abs(as_numbers(sample.targets) - predictions), spreads)


def _rate(
    view: View, classes: pa.Array, queries: pa.Table, leave_out: pa.Array | None = None
) -> Iterator[tuple[slice, Floats, Poll]]:
    """Blocks of queries, each with the plausibility of every class (NaN where no row voted) and the vote."""
    k = view.k(voting=True)
    for block in _runs(queries, NEIGHBORS_AT_ONCE // max(len(view.census.counts), k, conformal.SET_REACH)):
        left_out = None if leave_out is None else leave_out[block]
        (poll,) = polls(view, queries[block], shares=True, leave_out=left_out, k=k, reach=conformal.SET_REACH)
        soft = soft_votes(poll.voters, view.settings.metric, class_weights(view, poll.classes))
        ratings = conformal.plausibility(poll.among(classes), replace(poll, votes=soft).among(classes))
        if _approximate(view):
            (poll,) = polls(view, queries[block], shares=True, leave_out=left_out, k=k)
        yield block, conformal.with_predictions(ratings, poll.among(classes).answers[0]), poll


def _estimate(view: View, queries: pa.Table, leave_out: pa.Array | None = None) -> tuple[Floats, Floats]:
    """Each query's prediction, and the spread of its neighbours' targets around that.

    Voters come in groups that hide their spread, so the rows are listed. The same list gives the prediction,
    unless a tie for the k-th place runs past its end.
    """
    k = view.k(voting=True)
    reach = max(k + 5, conformal.SPREAD_REACH)
    predictions, spreads = np.full(len(queries), np.nan), np.zeros(len(queries))
    path = path_for(view, len(queries))
    for block in _runs(queries, NEIGHBORS_AT_ONCE // reach):
        left_out = None if leave_out is None else leave_out[block]
        listing = path.nearest(queries[block], reach, left_out, voting=True)
        voters = listing.as_voters()
        if not len(voters.distances):
            continue
        distances, targets = (
            each.reshape(len(voters.starts), -1) for each in (voters.distances, voters.targets)
        )
        if view.settings.ties == "share":
            voters = listing.as_sharing_voters(k)
        answers = vote(voters, [k], view.settings, REGRESSION).answers[0]
        cut_short = reaches(distances[:, min(k, distances.shape[1]) - 1], distances[:, -1])
        again = np.flatnonzero(cut_short & (distances.shape[1] == reach) | _approximate(view))
        if len(again):
            left_out = None if left_out is None else left_out.take(again)
            (poll,) = polls(view, queries[block].take(again), leave_out=left_out, k=k)
            answers[again] = poll.votes.answers[0]
        predictions[block], spreads[block] = answers, conformal.spread(targets, answers)
    return predictions, spreads


def _runs(queries: pa.Table, most: int) -> Iterable[slice]:
    return runs(queries, most) if len(queries) else ()


def _approximate(view: View) -> bool:
    """Whether a wider search might find nearer rows than `predict` does, and so another answer."""
    return view.settings.algorithm == "hnsw" or (view.settings.algorithm == "auto" and view.uses_index)
