"""Replaces isolated wild values, one of which would decide every mean and squared error of a fit."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pgknn.search.points import Floats, Integers

LEAST_VALUES = 20
LEAST_CYCLES = 5
HALF_WIDTH = 3  # of the running median. A longer run is a change of level.
RARITY = 100  # one value may be wild, and one more in so many. More are the series' nature.
WILDNESS = 4  # times the largest deviation among the rest


def without_spikes(values: Floats, periods: Sequence[float]) -> Floats:
    """One series, with the usual value of its place for each wild one that the series came back from."""
    places = np.flatnonzero(~np.isnan(values))
    if len(places) < LEAST_VALUES:
        return values
    known = values[places]
    usual = _usual(known, places, periods)
    deviations = abs(known - usual)
    ordinary = max(np.sort(deviations)[-2 - len(known) // RARITY], np.median(abs(np.diff(usual))))
    is_wild = deviations > WILDNESS * ordinary + 1e-9 * abs(usual)
    is_wild[np.flatnonzero(~is_wild)[-1] :] = False  # the last ones may be the start of a new level
    if not is_wild.any() or not known[~is_wild].any():  # among zeros, rare values are all that there is
        return values
    is_wild[is_wild] = ~_recur(places[is_wild], periods)
    replaced, rest = values.copy(), known[~is_wild]
    replaced[places[is_wild]] = usual[is_wild].clip(rest.min(), rest.max())
    return replaced


def _usual(known: Floats, places: Integers, periods: Sequence[float]) -> Floats:
    """The running median, with the median deviation at each place in the shortest season."""
    level, size = _running_median(known), round(min(periods, default=1))
    if size < 2 or len(known) < LEAST_CYCLES * size:
        return level
    cycles = np.full((places[-1] // size + 1, size), np.nan)
    cycles.ravel()[places] = known - level
    counts = (~np.isnan(cycles)).sum(0)
    medians = np.sort(cycles, axis=0)[counts // 2, np.arange(size)]
    season = np.where(counts > 2, medians, 0)[places % size]
    return _running_median(known - season) + season


def _running_median(values: Floats) -> Floats:
    return np.sort(sliding_window_view(np.pad(values, HALF_WIDTH, "reflect"), 2 * HALF_WIDTH + 1))[
        :, HALF_WIDTH
    ]


def _recur(places: Integers, periods: Sequence[float]) -> NDArray[np.bool_]:
    """Whether each has another a season away, as a holiday does, or is one of three evenly spaced."""
    gaps = np.diff(places)
    even = gaps[1:][(gaps[1:] == gaps[:-1]) & (gaps[1:] > HALF_WIDTH)]
    apart = abs(places[:, None] - places)
    found = np.zeros(len(places), bool)
    for period in {*periods, *even.tolist()}:
        found |= (abs(apart - period) < 1 + (period > 100)).any(1)  # a year is also 52 weeks
    return found
