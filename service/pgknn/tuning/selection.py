"""Choosing one candidate by its scores: the best, or by the one-standard-error rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from pgknn.choices import Selection
from pgknn.features.settings import LEARNED
from pgknn.search.points import Floats
from pgknn.search.ties import TIE
from pgknn.tuning.trials import Trial

RULES = get_args(Selection)


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    space: int  # its position in the grid
    signed_score: float  # the score, signed so that more is better
    signed_fold_scores: Floats  # the same in each fold
    correct: Floats  # the validated rows of each class that it answered correctly

    @property
    def k(self) -> int:
        return int(self.trial.settings["k"])

    @property
    def is_learned(self) -> bool:
        return bool(self.trial.settings["feature_weights"] == LEARNED)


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
    if rule == "best":
        return leader
    least = leader.signed_score - _standard_error(leader.signed_fold_scores) - TIE * abs(leader.signed_score)
    near = [each for each in candidates if each.signed_score >= least]
    largest = max(each.k for each in near)
    return _best([each for each in near if each.k == largest], classes)


def drop_learned_unless_better(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """Leave out learned weights unless they score better than all else, and not merely as well."""
    learned = [each for each in candidates if each.is_learned]
    plain = [each for each in candidates if not each.is_learned]
    if not learned or not plain:
        return candidates
    best_plain = max(each.signed_score for each in plain)
    return (
        learned if max(each.signed_score for each in learned) - best_plain > TIE * abs(best_plain) else plain
    )
