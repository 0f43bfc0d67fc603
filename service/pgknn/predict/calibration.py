"""A calibration: what held-out rows showed, in a few numbers that turn raw scores into answers.

Its fields are the keys of the document that Postgres stores. `knn._calibrated` applies it in SQL.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pgknn.predict.conformal import ROUNDING, level_of
from pgknn.search.points import Floats


@dataclass(frozen=True)
class Calibration:
    rows: int  # held out, and answered
    threshold: float | None  # on the distance to the nearest row; None if nothing gives a scale
    open_features: list[str]  # in which new categories are usual
    cutoffs: list[float] = field(default_factory=list)  # for as many confidence levels as the rows allow
    knots: list[list[float]] = field(default_factory=list)  # classes: from support to probability
    floor: float = 0.0  # regression: added to each spread
    non_negative: bool = False  # regression: no target is below 0

    def cutoff(self, confidence: float) -> float | None:
        """The least conformity in a set, or an interval's margin in spreads. None for too few rows."""
        level = level_of(confidence)
        return self.cutoffs[level] if level < len(self.cutoffs) else None

    def admits(self, conformity: Floats, confidence: float) -> NDArray[np.bool_]:
        """Which labels are in their set. NaN, where no row voted, never is."""
        return np.asarray(conformity >= (self.cutoff(confidence) or 0) * (1 - ROUNDING))

    def probability(self, support: Floats) -> Floats:
        supports, chances = np.array(self.knots).T
        return np.asarray(np.interp(support, supports, chances))

    def interval(
        self, predictions: Floats, spreads: Floats, least_targets: Floats, confidence: float
    ) -> tuple[Floats, Floats]:
        """`least_targets` are the neighbours', which may have been written since the calibration."""
        if (scale := self.cutoff(confidence)) is None:
            return predictions - np.inf, predictions + np.inf
        margins = scale * (spreads + self.floor) + ROUNDING * abs(predictions)
        low, high = ends = np.stack([predictions - margins, predictions + margins])
        if self.non_negative:
            ends[(ends < 0) & (least_targets >= 0)] = 0
        return low, high

    def outlier_scores(self, nearest: Floats, is_new: NDArray[np.bool_]) -> Floats:
        """d / (d + threshold). A query with something new is moved three quarters of the way to 1."""
        threshold = np.inf if self.threshold is None else self.threshold
        scores = nearest / (nearest + threshold)
        return np.where(is_new, (3 + scores) / 4, scores)
