"""Seasonal adjustment by classical decomposition, in which each harmonic is shrunk as far as it is noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgknn.predict.forecasting.averages import lag_correlation, ratio, running_sums
from pgknn.search.points import Floats, Integers

LEAST_CYCLES = 1.5
HALF_LIVES = (3.0, 30.0)  # in cycles, for a season that changes and one that does not
LEAST_FACTOR = 0.01


class SeasonChoice(NamedTuple):
    periods: tuple[float, ...]  # in steps
    is_multiplicative: bool
    half_life: float


@dataclass(frozen=True)
class Season:
    """At each place, value = adjusted value * factor + offset."""

    offsets: Floats
    factors: Floats

    def removed(self, values: Floats) -> Floats:
        return (values - self.offsets) / self.factors

    def restored(self, adjusted: Floats, places: Integers) -> Floats:
        return adjusted * self.factors[:, places] + self.offsets[:, places]


def season_choices(periods: Sequence[float]) -> list[SeasonChoice]:
    """No season, all the periods, and all but each one."""
    subsets = dict.fromkeys(tuple(each for each in periods if each != out) for out in (None, *periods))
    return [SeasonChoice((), False, 0)] + [
        SeasonChoice(subset, is_multiplicative, half_life)
        for subset in subsets
        if subset
        for is_multiplicative in (False, True)
        for half_life in HALF_LIVES
    ]


def is_repeated(places: Integers, period: float) -> bool:
    """Whether these places see their part of a cycle often enough to tell it from noise."""
    covered = int(np.count_nonzero(np.bincount(places % round(period))))
    return len(places) >= LEAST_CYCLES * min(covered, period)


class Decomposition:
    """The cycles of `history`, carried on over all of `clock`, which has each place's time in steps."""

    def __init__(self, history: Floats, clock: Floats, periods: Sequence[float]) -> None:
        self._shape = len(history), len(clock)
        self._cycles: dict[tuple[float, bool, float], Floats] = {}
        length = history.shape[1]
        positive = np.where((history <= 0).any(1, keepdims=True), 1.0, history)
        for is_multiplicative in (False, True):
            rest = positive if is_multiplicative else history
            for period in (each for each in periods if length >= max(LEAST_CYCLES * each, each + 4)):
                bins = np.floor(((clock + 0.5) % period) * (round(period) / period)).astype(np.int64)
                deviations = _deviations(rest, bins[:length], round(period), is_multiplicative)
                for half_life in HALF_LIVES:
                    cycle = _profile(deviations, bins[:length], round(period), half_life)[:, bins]
                    if is_multiplicative:
                        cycle = np.maximum(1 + cycle, LEAST_FACTOR)
                    self._cycles[period, is_multiplicative, half_life] = cycle
                rest = rest / cycle[:, :length] if is_multiplicative else rest - cycle[:, :length]

    def season(self, choice: SeasonChoice) -> Season:
        offsets, factors = np.zeros(self._shape), np.ones(self._shape)
        for period in choice.periods:
            if (cycle := self._cycles.get((period, choice.is_multiplicative, choice.half_life))) is None:
                continue
            if choice.is_multiplicative:
                factors *= cycle
            else:
                offsets += cycle
        return Season(offsets, factors)

    def blend(self, choices: Sequence[SeasonChoice], weights: Floats) -> Season:
        """`weights` are (choices, series)."""
        offsets, factors = np.zeros(self._shape), np.zeros(self._shape)
        for season, weight in zip(map(self.season, choices), weights[..., None], strict=True):
            offsets += weight * season.offsets
            factors += weight * season.factors
        return Season(offsets, factors)


def _deviations(values: Floats, bins: Integers, size: int, is_multiplicative: bool) -> Floats:
    """From the trend, as differences or as shares of it."""

    def from_trend(filled: Floats) -> tuple[Floats, Floats]:
        trend = _trend(filled, size, is_multiplicative)
        return trend, ratio(values, trend, np.nan) - 1 if is_multiplicative else values - trend

    trend, deviations = from_trend(values)
    if (gaps := np.isnan(values)).any():  # a missing peak would pull the trend down
        usual = _bin_means(deviations, bins, size, np.ones(len(bins)))[:, bins]
        expected = trend * (1 + usual) if is_multiplicative else trend + usual
        deviations = from_trend(np.where(gaps, expected, values))[1]
        counts = running_sums(np.pad(~gaps, ((0, 0), (size // 2, size // 2))))
        width = size // 2 * 2 + 1
        deviations[counts[:, width:] - counts[:, :-width] == 1] = np.nan  # a lone value is its own trend
    return deviations


def _trend(values: Floats, size: int, is_positive: bool) -> Floats:
    """The centred moving average over one cycle, continued in a line at both ends."""
    known = ~np.isnan(values)
    sums, counts = running_sums(np.where(known, values, 0)), running_sums(known)
    sums, counts = sums[:, size:] - sums[:, :-size], counts[:, size:] - counts[:, :-size]
    if size % 2 == 0:
        sums, counts = sums[:, 1:] + sums[:, :-1], counts[:, 1:] + counts[:, :-1]
    middle = ratio(sums, counts, np.nan)
    span = min(size, middle.shape[1] - 1)
    ahead = np.arange(1, size // 2 + 1) / span
    first, last = middle[:, :1], middle[:, -1:]
    before = first + np.nan_to_num(first - middle[:, [span]]) * ahead[::-1]
    after = last + np.nan_to_num(last - middle[:, [-1 - span]]) * ahead
    if is_positive:
        before, after = np.maximum(before, first / 2), np.maximum(after, last / 2)
    return np.hstack([before, middle, after])


def _bin_means(values: Floats, bins: Integers, size: int, weights: Floats) -> Floats:
    cells, known = (bins + size * np.arange(len(values))[:, None]).ravel(), ~np.isnan(values)
    sums, totals = (
        np.bincount(cells, (each * weights).ravel(), size * len(values))
        for each in (np.where(known, values, 0), known)
    )
    return ratio(sums, totals).reshape(-1, size)


def _profile(deviations: Floats, bins: Integers, size: int, half_life: float) -> Floats:
    """The mean deviation at each place in the cycle, through a Wiener filter for AR(1) noise."""
    known = ~np.isnan(deviations)
    ages = known.sum(1, keepdims=True) - known.cumsum(1)  # in values, so that a gap forgets nothing
    weights = np.maximum(0.5 ** (ages / (size * half_life)), 1e-12)
    means = _bin_means(deviations, bins, size, weights)
    errors = np.where(known, deviations - means[:, bins], 0)
    total = (known * weights).sum(1)
    count = ratio(total**2, (known * weights**2).sum(1))
    variance = ratio(ratio((errors**2 * weights).sum(1), total), np.maximum(count - size, 0.5))
    correlation = lag_correlation(errors).clip(-0.5, 0.98)[:, None]

    harmonics = np.arange(1, size // 2 + 1)
    color = (1 - correlation**2) / (
        1 - 2 * correlation * np.cos(2 * np.pi * harmonics / size) + correlation**2
    )
    spectrum = np.fft.rfft(means)
    strength = ratio(abs(spectrum[:, 1:] / size) ** 2, variance[:, None] * color, 1e6).clip(max=1e6)
    # Higher harmonics are judged with their neighbours, or some of the many would pass by chance.
    first, stop = np.ceil(harmonics / 1.5).astype(np.int64) - 1, np.minimum(harmonics * 3 // 2, size // 2)
    sums = running_sums(strength)
    strength = (sums[:, stop] - sums[:, first]) / (stop - first)
    spectrum[:, 0] = 0
    spectrum[:, 1:] *= 1 - 1 / np.maximum(strength, 1)
    return np.fft.irfft(spectrum, size)
