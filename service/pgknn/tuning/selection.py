"""From the tallies of folds to scores, and from scores to one choice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgknn.features.settings import LEARNED
from pgknn.predict.scores import Scoring
from pgknn.search.points import Floats
from pgknn.search.ties import TIE
from pgknn.tuning.trials import Trial

RULES = ("best", "one_se")


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    space: int  # its place in the grid
    merit: float  # the score, signed so that more is better
    merits: Floats  # the same in each fold
    right: Floats  # the validated rows of each class that it answered correctly

    @property
    def k(self) -> int:
        return int(self.trial.settings["k"])

    @property
    def is_learned(self) -> bool:
        return bool(self.trial.settings["feature_weights"] == LEARNED)


def finish(scoring: Scoring, tallies: Floats) -> Floats:
    """Scores, with NaN for a tally of no rows."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return scoring.finish(tallies)


def mean_and_spread(scores: Floats) -> tuple[Floats, Floats]:
    """Over the first axis, leaving out the folds in which the score is undefined."""
    defined = scores[~np.isnan(scores.reshape(len(scores), -1)).any(axis=1)]
    if not len(defined):
        return scores[0] * np.nan, scores[0] * np.nan
    return defined.mean(axis=0), defined.std(axis=0)


def standard_error(scores: Floats) -> float:
    folds = np.count_nonzero(~np.isnan(scores))
    return float(mean_and_spread(scores)[1] / np.sqrt(folds - 1)) if folds > 1 else 0.0


def best(candidates: Sequence[Candidate], classes: int) -> Candidate:
    """Among equal scores: a k whose vote cannot split evenly, then the larger k, then the first listed."""
    top = max(each.merit for each in candidates)
    equal = [each for each in candidates if top - each.merit <= TIE * abs(top)]
    return max(equal, key=lambda each: (classes > 1 and each.k % 2 == 1 and each.k % classes != 0, each.k))


def choose(candidates: Sequence[Candidate], classes: int, rule: str) -> Candidate:
    leader = best(candidates, classes)
    if rule == "best":
        return leader
    least = leader.merit - standard_error(leader.merits) - TIE * abs(leader.merit)
    near = [each for each in candidates if each.merit >= least]
    largest = max(each.k for each in near)
    return best([each for each in near if each.k == largest], classes)


def without_idle_learning(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """Leave out learned weights unless they score better than all else, and not merely as well."""
    learned = [each for each in candidates if each.is_learned]
    plain = [each for each in candidates if not each.is_learned]
    if not learned or not plain:
        return candidates
    holder = max(each.merit for each in plain)
    return learned if max(each.merit for each in learned) - holder > TIE * abs(holder) else plain
