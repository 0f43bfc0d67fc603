"""Conformal prediction: how far from its prediction the truth may lie, as measured on left-out rows."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.predict.voting import Votes
from pgknn.search.points import Floats

SET_REACH = 50
"""How many rows, at least, are asked to rank the labels that the k voters cannot tell apart."""

SPREAD_REACH = 30
"""How many rows, at least, show how much the target varies near a query. One voter alone would show none."""

PREDICTED = 2.0  # above any share, so that every set holds the predicted label
TIE_BREAK = 1e-6
FLOOR_SHARE = 0.15  # of the mean error: neighbours that happen to agree do not make a prediction certain
ROUNDING = 1e-12


def rows_needed(confidence: float) -> int:
    """The fewest calibration rows whose worst score is reached with this confidence."""
    return math.ceil(confidence / (1 - confidence) * (1 - ROUNDING))


def cutoff(scores: Floats, confidence: float) -> float:
    """What a new row's score stays within, with this confidence, if it is like the rows with `scores`."""
    rank = math.ceil((len(scores) + 1) * confidence * (1 - ROUNDING))
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def plausibility(votes: Votes, soft: Votes) -> Floats:
    """A rating of each class, as (queries, classes), which follows its share of the vote.

    A small k gives many classes the same share, and sets that took them all would cover far more than was
    asked. So the `soft` vote of a wider ring of rows breaks those ties.
    """
    return np.asarray(votes.shares[0] + TIE_BREAK * soft.shares[0])


def with_predictions(ratings: Floats, answers: Floats) -> Floats:
    """`ratings` with each query's answer at the top."""
    return np.where(np.arange(ratings.shape[1]) == answers[:, None], PREDICTED, ratings)


@dataclass(frozen=True)
class SetCalibration:
    ratings: Floats  # of each left-out row's own label

    def __len__(self) -> int:
        return len(self.ratings)

    def admits(self, ratings: Floats, confidence: float) -> NDArray[np.bool_]:
        """Which of `ratings` earn a place in their set."""
        return np.asarray(ratings >= -cutoff(-self.ratings, confidence) * (1 - ROUNDING))


def spread(targets: Floats, predictions: Floats) -> Floats:
    """How far each query's neighbours, whose `targets` are (queries, neighbours), lie from its prediction."""
    weights = np.linspace(1, 0, targets.shape[1], endpoint=False)  # the nearest count most
    gaps = abs(targets - predictions[:, None]) @ (weights / weights.sum())
    return np.where(gaps > ROUNDING * abs(predictions), gaps, 0.0)


@dataclass(frozen=True)
class IntervalCalibration:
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
        stretch = cutoff(scores, confidence)
        # Where most targets are alike, those rows alone would meet the confidence and leave all widths at 0.
        if len(disputed := scores[self.spreads > 0]):
            stretch = max(stretch, min(cutoff(disputed, confidence), disputed.max()))
        return np.asarray(stretch * (spreads + floor) + ROUNDING * abs(predictions))
