"""What a tuning job found."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Trial:
    """One candidate. A score is NaN where it is undefined."""

    settings: dict[str, Any]  # k, weights, metric, p, scaling, ties, class_weight and feature_weights
    score: float  # the mean over folds
    std: float  # the spread over folds
    train_score: float  # on training rows, each of which votes for itself


@dataclass(frozen=True)
class Tuning:
    dataset: str
    job: int
    scoring: str
    higher_is_better: bool
    validation: str  # the split in words, such as "5-fold cross-validation"
    rows: int  # those with a target
    trials: tuple[Trial, ...]
    chosen: Trial
    best: dict[str, Any]  # the chosen trial's settings, with learned weights as numbers
    baseline: float  # the score of ignoring the features
    skipped: tuple[int, ...]  # each k that exceeds a fold's training rows
    notes: tuple[str, ...]

    @property
    def varied(self) -> list[str]:
        """The settings that differ between trials."""
        chosen = self.chosen.settings
        return [name for name in chosen if any(each.settings[name] != chosen[name] for each in self.trials)]

    def curves(self) -> list[list[Trial]]:
        """Trials that differ in k alone, by ascending k. The curve of the chosen trial comes first."""
        curves: dict[str, list[Trial]] = {_but_k(self.chosen): []}
        for trial in self.trials:
            curves.setdefault(_but_k(trial), []).append(trial)
        return [sorted(curve, key=lambda trial: trial.settings["k"]) for curve in curves.values()]


def _but_k(trial: Trial) -> str:
    return repr({**trial.settings, "k": None})
