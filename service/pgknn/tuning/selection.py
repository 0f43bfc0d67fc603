"""Choosing one candidate by its scores: the best, by the one-standard-error rule, or by the Brier score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from pgknn.choices import Selection
from pgknn.features.settings import LEARNED, LEARNED_K
from pgknn.search.points import Floats
from pgknn.search.ties import TIE
from pgknn.tuning.grid import learning_of
from pgknn.tuning.trials import Trial

RULES = get_args(Selection)
HEAD_START_ROWS = 40
STANDARD_ERRORS = 2  # within so many of the best accuracy, a candidate may well be the better one


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    space: int  # its position in the grid
    signed_score: float  # the score, signed so that more is better
    signed_fold_scores: Floats  # the same in each fold
    correct: Floats  # the validated rows of each class that it answered correctly
    brier: float  # the mean squared distance of its vote shares from the truth, if the rule needs that

    @property
    def k(self) -> int:
        return int(self.trial.settings["k"])

    @property
    def learning(self) -> int:
        return learning_of(self.trial.settings)


def mean_and_std(scores: Floats) -> tuple[Floats, Floats]:
    """Over the first axis, leaving out the folds in which the score is undefined."""
    defined = scores[~np.isnan(scores.reshape(len(scores), -1)).any(axis=1)]
    if not len(defined):
        return scores[0] * np.nan, scores[0] * np.nan
    return defined.mean(axis=0), defined.std(axis=0)


def _standard_error(scores: Floats) -> float:
    folds = np.count_nonzero(~np.isnan(scores))
    return float(mean_and_std(scores)[1] / np.sqrt(folds - 1)) if folds > 1 else 0.0


def _best(candidates: Sequence[Candidate], classes: int) -> Candidate:
    """Among equal scores: a k whose vote cannot split evenly, then the larger k, then the first listed."""
    top = max(each.signed_score for each in candidates)
    equal = [each for each in candidates if top - each.signed_score <= TIE * abs(top)]
    return max(equal, key=lambda each: (classes > 1 and each.k % 2 == 1 and each.k % classes != 0, each.k))


def choose(candidates: Sequence[Candidate], classes: int, rule: str) -> Candidate:
    leader = _best(candidates, classes)
    if rule != "one_se":
        return leader
    least = leader.signed_score - _standard_error(leader.signed_fold_scores) - TIE * abs(leader.signed_score)
    near = [each for each in candidates if each.signed_score >= least]
    largest = max(each.k for each in near)
    return _best([each for each in near if each.k == largest], classes)


def by_brier(candidate: Candidate) -> Candidate:
    """With the Brier score in the place of its own."""
    return replace(candidate, signed_score=-candidate.brier)


def with_head_start(candidate: Candidate, rows: int, max_k: int) -> Candidate:
    """With a lower Brier score if it is the vote that a learned metric was trained for.

    That vote is one try against the luckiest of a thousand, and its metric learned from only part of the
    rows. On small tables it predicts new rows better than candidates that validate a little above it.
    """
    settings = candidate.trial.settings
    is_trained_vote = (settings["metric"], settings["weights"]) == (LEARNED, "softmax")
    if not is_trained_vote or candidate.k < min(LEARNED_K, max_k):
        return candidate
    return replace(candidate, brier=candidate.brier * rows / (rows + HEAD_START_ROWS))


def near_best_accuracy(candidates: Sequence[Candidate], rows: int) -> list[Candidate]:
    """Those that so many validated rows cannot tell from the most accurate.

    Accuracy moves by whole rows, so the best of a thousand candidates is mostly the luckiest. The Brier score
    also counts how narrowly each row was won or lost, and so picks better among these.
    """
    top = max(each.signed_score for each in candidates)
    least = top - STANDARD_ERRORS * np.sqrt(max(top * (1 - top), 0) / rows) - TIE
    return [each for each in candidates if each.signed_score >= least]


def simplest_of_the_best(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """Those that learn as much as the best does. Learning more must score better, not merely as well."""
    top = max(each.signed_score for each in candidates)
    needed = min(each.learning for each in candidates if top - each.signed_score <= TIE * max(abs(top), TIE))
    return [each for each in candidates if each.learning == needed]
