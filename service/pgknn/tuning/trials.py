"""A scored candidate."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Trial:
    """One candidate of a tuning job, with its scores. A score is NaN where it is undefined.

    Attributes
    ----------
    settings : dict
        k, weights, metric, p, scaling, ties, class_weight and feature_weights.
    score, std : float
        The mean and the standard deviation over folds.
    train_score : float
        On training rows, each of which votes for itself.

    Examples
    --------
    >>> chosen = penguins.tune(k=[1, 5, 25]).wait().chosen
    >>> chosen.settings["k"], round(chosen.score, 3)
    (25, 0.951)
    """

    settings: dict[str, Any]
    score: float
    std: float
    train_score: float
