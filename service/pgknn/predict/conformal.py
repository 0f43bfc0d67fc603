"""Conformal prediction sets and intervals, calibrated on the scores of held-out stored rows."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pgknn.predict.constants import CONFIDENCE_LEVELS, FLOOR_SHARE, PREDICTION_SCORE, TIE_BREAK
from pgknn.predict.neighbor_lists import NeighborLists
from pgknn.predict.voting import SparseShares
from pgknn.search.points import Floats, Integers

ROUNDING = 1e-12
WHOLE = 10_000  # a confidence of 1, in the levels' unit


def level_of(confidence: float) -> int:
    """The place of the least level that is at least `confidence`."""
    return bisect_left(CONFIDENCE_LEVELS, math.ceil(confidence * WHOLE - 1e-6))


def rows_needed(confidence: float) -> int:
    """The fewest calibration rows that give a quantile at that level."""
    level = CONFIDENCE_LEVELS[level_of(confidence)]
    return -(-level // (WHOLE - level))


def quantiles(scores: Floats) -> Floats:
    """For each level that n nonconformity scores suffice for, the ceil((n + 1) * level)-th smallest."""
    ranks = -(-(len(scores) + 1) * np.array(CONFIDENCE_LEVELS) // WHOLE)
    return np.asarray(np.sort(scores)[ranks[ranks <= len(scores)] - 1])


def side_by_side(votes: Sequence[SparseShares]) -> tuple[Integers, Integers, list[Floats]]:
    """Each pair of a query and a class that any of these votes has, in order, and its sum in each vote."""
    classes = max(votes[0].classes, 1)
    cells = [each.queries * classes + each.labels for each in votes]
    pairs = np.concatenate(cells)
    pairs.sort()
    pairs = np.concatenate([pairs[:1], pairs[1:][pairs[1:] > pairs[:-1]]])
    sums = [
        np.bincount(pairs.searchsorted(own), each.values[0], len(pairs)).astype(np.float64, copy=False)
        for own, each in zip(cells, votes, strict=True)
    ]
    return *np.divmod(pairs, classes), sums


def conformity(shares: Floats, soft_shares: Floats, is_answer: NDArray[np.bool_]) -> Floats:
    """The conformity score of a label: its share of the vote, with the answer at the top.

    A small k gives many classes the same share, and sets that took them all would cover far more than was
    asked. So a soft vote of more rows breaks those ties.
    """
    return np.where(is_answer, PREDICTION_SCORE, shares + TIE_BREAK * soft_shares)


def set_cutoffs(own_scores: Floats) -> list[float]:
    """The least conformity that a set admits at each level, given that of each held-out row's own label."""
    return [-score for score in quantiles(-own_scores).tolist()]


def spread_and_least(lists: NeighborLists, predictions: Floats) -> tuple[Floats, Floats]:
    """The mean absolute deviation of each list's targets from its prediction, and the least of all these."""
    assert lists.targets is not None
    sizes, stops = lists.sizes, lists.sizes.cumsum()
    owners = np.arange(len(sizes)).repeat(sizes)
    weights = stops[owners] - np.arange(len(owners))  # the nearest count most
    sums = np.bincount(owners, abs(lists.targets - predictions[owners]) * weights, len(sizes))
    spreads = sums / np.maximum(sizes * (sizes + 1) // 2, 1)
    least = np.minimum.reduceat(np.append(lists.targets, np.inf), stops - sizes)
    return np.where(spreads > ROUNDING * abs(predictions), spreads, 0.0), np.minimum(least, predictions)


def interval_scales(errors: Floats, spreads: Floats) -> tuple[list[float], float]:
    """Normalised conformal regression: the margin at each level, in spreads, and a floor to add to those."""
    floor = FLOOR_SHARE * float(errors.mean()) if len(errors) else 0.0
    scores = np.divide(errors, spreads + floor, out=np.zeros(len(errors)), where=errors > 0)
    scales = quantiles(scores)
    # Where most targets are alike, those rows alone would meet the confidence and leave all widths at 0.
    if len(uncertain := scores[spreads > 0]):
        least = quantiles(uncertain)
        scales = np.maximum(scales, np.append(least, np.full(len(scales) - len(least), uncertain.max())))
    return scales.tolist(), floor
