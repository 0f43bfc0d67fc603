"""Conformal prediction sets and intervals, calibrated on leave-one-out scores of stored rows."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.predict.voting import Votes
from pgknn.search.points import Floats

SET_NEIGHBORS = 50
"""The fewest neighbours in the vote that ranks the labels which the k voters leave tied."""

SPREAD_NEIGHBORS = 30
"""The fewest neighbours from which the target's spread near a query is estimated."""

PREDICTION_SCORE = 2.0  # above any share, so that every set holds the predicted label
TIE_BREAK = 1e-6
FLOOR_SHARE = 0.15  # of the mean error: neighbours that happen to agree do not make a prediction certain
ROUNDING = 1e-12


def rows_needed(confidence: float) -> int:
    """The fewest calibration rows for which `quantile` is finite."""
    return math.ceil(confidence / (1 - confidence) * (1 - ROUNDING))


def quantile(scores: Floats, confidence: float) -> float:
    """The conformal quantile: the ceil((n + 1) * confidence)-th smallest of n nonconformity scores."""
    rank = math.ceil((len(scores) + 1) * confidence * (1 - ROUNDING))
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def conformity(votes: Votes, tie_breaker: Votes) -> Floats:
    """The conformity score of each class, as (queries, classes): its share of the vote.

    A small k gives many classes the same share, and sets that took them all would cover far more than was
    asked. So a smooth vote of more rows breaks those ties.
    """
    return np.asarray(votes.shares[0] + TIE_BREAK * tie_breaker.shares[0])


def with_predictions(scores: Floats, answers: Floats) -> Floats:
    """`scores` with each query's answer at the top."""
    return np.where(np.arange(scores.shape[1]) == answers[:, None], PREDICTION_SCORE, scores)


@dataclass(frozen=True)
class SetCalibration:
    scores: Floats  # the conformity of each left-out row's own label

    def __len__(self) -> int:
        return len(self.scores)

    def admits(self, scores: Floats, confidence: float) -> NDArray[np.bool_]:
        """Which of `scores` are high enough for their set."""
        return np.asarray(scores >= -quantile(-self.scores, confidence) * (1 - ROUNDING))


def spread(targets: Floats, predictions: Floats) -> Floats:
    """The weighted mean absolute deviation of `targets`, as (queries, neighbours), from each prediction."""
    weights = np.linspace(1, 0, targets.shape[1], endpoint=False)  # the nearest count most
    spreads = abs(targets - predictions[:, None]) @ (weights / weights.sum())
    return np.where(spreads > ROUNDING * abs(predictions), spreads, 0.0)


@dataclass(frozen=True)
class IntervalCalibration:
    """Normalised conformal regression: a score is an error over the local spread of the target."""

    errors: Floats  # absolute, of each left-out row
    spreads: Floats

    def __len__(self) -> int:
        return len(self.errors)

    def margins(self, predictions: Floats, spreads: Floats, confidence: float) -> Floats:
        """Half the width of each interval."""
        if len(self) < rows_needed(confidence):
            return np.full(len(predictions), np.inf)
        floor = FLOOR_SHARE * self.errors.mean()
        scores = np.divide(self.errors, self.spreads + floor, out=np.zeros(len(self)), where=self.errors > 0)
        scale = quantile(scores, confidence)
        # Where most targets are alike, those rows alone would meet the confidence and leave all widths at 0.
        if len(uncertain := scores[self.spreads > 0]):
            scale = max(scale, min(quantile(uncertain, confidence), uncertain.max()))
        return np.asarray(scale * (spreads + floor) + ROUNDING * abs(predictions))
