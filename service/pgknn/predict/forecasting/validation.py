"""The earlier origins on which a model's choices are judged, and the weights that the choices earn."""

from typing import NamedTuple

import numpy as np

from pgknn.predict.forecasting.averages import TINY, known_mean
from pgknn.search.points import Floats, Integers

FOLDS = 3
ORIGINS_A_FOLD = 80
JUDGED_STEPS = 6
LONG_GAP = 0.05  # of a history
LEAST_PLACES = 6
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Fold(NamedTuple):
    """Origins that are forecast with the seasons and windows from before the first of them."""

    origins: Integers

    @property
    def cut(self) -> int:
        return int(self.origins[0])


def spread_origins(start: int, stop: int, most: int) -> Integers:
    """From `start` and before `stop`, about evenly. Equal spacing could keep to one place in a season."""
    if stop - start <= most:
        return np.arange(start, stop)
    slots = np.arange(most)
    return np.unique(start + ((slots + slots * GOLDEN_RATIO % 1) * (stop - start) / most).astype(np.int64))


def folds_of(origins: Integers, count: int) -> list[Fold]:
    return [Fold(each) for each in np.array_split(origins, min(count, len(origins)))]


def judged_places(history: Floats) -> Integers:
    """Those of one series that may be origins: all but a long gap, and the value that ends it."""
    length = len(history)
    runs = np.diff(np.flatnonzero(~np.isnan(history)), prepend=-1, append=length)  # a gap and a value each
    places = np.flatnonzero((runs <= max(LONG_GAP * length, 3) + 1).repeat(runs)[:length])
    return places if len(places) >= LEAST_PLACES else np.arange(length)


def validation_folds(places: Integers, horizon: int) -> list[Fold]:
    """In the later half of a history's `judged_places`, or less of a long one."""
    length = len(places)
    start = length - min(length // 2, max(200 * horizon, 1000))
    return folds_of(places[spread_origins(start, length, FOLDS * ORIGINS_A_FOLD)], FOLDS)


def judged_steps(length: int, horizon: int) -> Integers:
    """The first step, and some more up to the last that a history of this length can judge."""
    last = min(horizon, max(length // 3, 1))
    spaced = np.linspace(1, last**0.5, JUDGED_STEPS) ** 2
    return np.unique(np.rint(spaced).astype(np.int64))


def outcomes(values: Floats, origins: Integers, steps: Integers) -> Floats:
    """What happened, as (series, origins, steps). NaN past the end of `values`."""
    places = origins[:, None] + steps - 1
    return np.where(places < values.shape[1], values[:, places.clip(max=values.shape[1] - 1)], np.nan)


def independent_errors(errors: Floats, origins: Integers, steps: Integers) -> Floats:
    """About how many each series has at each step, given that those of nearby origins overlap."""
    # Origins that are further apart than this have a long gap between them.
    strides = np.diff(origins, prepend=origins[0] - 1)
    spacing = strides.clip(max=3 * np.median(strides)).mean()
    return np.asarray((~np.isnan(errors)).sum(-2) / np.maximum(steps / spacing, 1))


def loss(errors: Floats) -> Floats:
    """The mean over steps of the log of the mean squared error, for errors as (..., origins, steps)."""
    return known_mean(np.log(known_mean(errors**2, -2, np.nan) + TINY))


def weights_of(losses: Floats, evidence: Floats, priors: Floats) -> Floats:
    """Akaike-like weights, as (choices, series). The more `evidence`, the more of it goes to the best.

    Taking only the best would mostly pick luck in a short series.
    """
    weights = priors * np.exp(evidence * (losses.min(0) - losses))
    return np.asarray(weights / weights.sum(0))
