"""The level adjustment: where a series would go from each place by its smoothed level and trend alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from pgknn.predict.forecasting.averages import decayed_sums, ratio, smoothed
from pgknn.search.points import Floats, Integers

RATES = (0.02, 0.15, 0.4, 0.7, 1.0)  # of exponential smoothing
TRENDS = ("flat", "linear", "recent", "growth")
LEVEL_CHOICES = tuple(product(RATES, TRENDS))
RECENT_RATE = 0.25
DAMPING = 0.95


@dataclass(frozen=True)
class Level:
    """At each place, from the values up to it."""

    value: Floats
    slope: Floats
    damped_slope: Floats

    def ahead(self, places: Integers, steps: Integers) -> Floats:
        """As (series, places, steps). `places` are the same for all series, or have a row for each."""
        rows = np.arange(len(self.value))[:, None]
        value, slope, damped = (
            each[rows, places, None] for each in (self.value, self.slope, self.damped_slope)
        )
        return np.asarray(value + slope * steps + damped * (DAMPING * (1 - DAMPING**steps) / (1 - DAMPING)))


def levels(values: Floats, seen: int) -> Iterator[Level]:
    """One for each of LEVEL_CHOICES. Growth is linear unless the first `seen` values are positive."""
    times = np.arange(values.shape[1], dtype=np.float64)
    known_times, flat = times + 0 * values, np.zeros_like(values)
    linear, recent = _slopes(values, 0), _slopes(values, RECENT_RATE)
    least = np.fmin.reduce(values[:, :seen], axis=1, keepdims=True)
    growth = _slopes(np.log(np.maximum(values, np.where(least > 0, least / 2, 1))), 0)
    for rate in RATES:
        value, lag = smoothed(values, rate), times - smoothed(known_times, rate)
        grown = value * np.exp((growth * lag).clip(-1, 1))
        yield Level(value, flat, flat)
        yield Level(value + linear * lag, linear, flat)
        yield Level(value + recent * lag, flat, recent)
        yield Level(
            np.where(least > 0, grown, value + linear * lag),
            np.where(least > 0, grown * growth, linear),
            flat,
        )


def blended_level(values: Floats, seen: int, weights: Floats) -> Level:
    """`weights` are (choices, series)."""
    value, slope, damped_slope = np.zeros((3, *values.shape))
    for level, weight in zip(levels(values, seen), weights[..., None], strict=True):
        value += weight * level.value
        slope += weight * level.slope
        damped_slope += weight * level.damped_slope
    return Level(value, slope, damped_slope)


def _slopes(values: Floats, rate: float) -> Floats:
    """Of the least-squares line through the values so far, whose weights decay at `rate`. 0 at first."""
    known = ~np.isnan(values)
    x, y = np.arange(values.shape[1]) * known, np.where(known, values - values[:, :1], 0)
    count, sx, sy, sxx, sxy = decayed_sums(np.stack([known, x, y, x * x, x * y]), rate)
    spread = sxx - ratio(sx * sx, count)
    return ratio(sxy - ratio(sx * sy, count), spread * (spread > 4))
