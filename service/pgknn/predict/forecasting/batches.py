"""Forecasts and backtests of many series. Those of one shape are computed together, to the same answers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgknn.predict.forecasting.averages import carried_forward, known_mean
from pgknn.predict.forecasting.model import KS, Forecasts, Model
from pgknn.predict.forecasting.periods import own_periods
from pgknn.predict.forecasting.seasons import LEAST_CYCLES, is_repeated
from pgknn.predict.forecasting.spikes import without_spikes
from pgknn.predict.forecasting.validation import folds_of, judged_places, outcomes, spread_origins
from pgknn.search.points import Floats, Integers

LEAST_VALUES = 8
BACKTEST_ORIGINS = 100
BACKTEST_FITS = 4
VALUES_AT_ONCE = 40_000
VOTES_AT_ONCE = 2_000_000

Progress = Callable[[float], object]
"""Called with the number of further series that are done."""


@dataclass(frozen=True)
class Series:
    values: Floats  # one for each step; the first and last are known
    clock: Floats  # the time in steps of each, and of the horizon's. It jumps where the local time does.
    periods: tuple[float, ...]  # that the calendar suggests, in steps


@dataclass(frozen=True)
class Replay:
    """One series' backtest. The choice and the similar windows are those of its last origin."""

    origins: Integers
    forecasts: Forecasts
    actual: Floats  # (origins, horizon), like `naive`
    naive: Floats
    naive_period: int


def values_needed(horizon: int) -> int:
    return max(LEAST_VALUES, horizon + 4)


def forecast(
    series: Sequence[Series], horizon: int, confidence: float, progress: Progress
) -> list[Forecasts]:
    """From the end of each."""
    origins = [[np.array([len(each.values)])] for each in series]
    return [each[0] for each in _run(series, origins, horizon, confidence, progress)]


def backtest(series: Sequence[Series], horizon: int, confidence: float, progress: Progress) -> list[Replay]:
    """From origins in the last quarter of each. Nothing at or after an origin bears on its forecast."""
    origins = [_backtest_origins(each.values, horizon) for each in series]
    runs = [[fold.origins for fold in folds_of(each, BACKTEST_FITS)] for each in origins]
    replays, steps = [], np.arange(1, horizon + 1)
    for each, own, parts in zip(
        series, origins, _run(series, runs, horizon, confidence, progress), strict=True
    ):
        joined = replace(
            parts[-1],
            prediction=np.vstack([part.prediction for part in parts]),
            low=np.vstack([part.low for part in parts]),
            high=np.vstack([part.high for part in parts]),
        )
        actual = outcomes(each.values[None], own, steps)[0]
        periods = [round(found) for found in joined.choice.periods if found < own[0]] or [1]
        naive = np.array([_seasonal_naive(each.values, own, steps, period) for period in periods])
        best = known_mean((naive - actual) ** 2, (1, 2)).argmin()  # the hardest to beat
        replays.append(Replay(own, joined, actual, naive[best], periods[best]))
    return replays


def _backtest_origins(values: Floats, horizon: int) -> Integers:
    length, last = len(values), len(values) - horizon
    earliest = np.flatnonzero(~np.isnan(values))[values_needed(horizon) - 1] + 1
    start = max(min(length * 3 // 4, last - length // 8), earliest)
    return np.append(spread_origins(start, last, BACKTEST_ORIGINS - 1), last)


def _seasonal_naive(values: Floats, origins: Integers, steps: Integers, period: int) -> Floats:
    """The latest value known at the same place in the season, or else the latest at all."""
    cycles = np.pad(values, (0, -len(values) % period), constant_values=np.nan).reshape(-1, period)
    repeated = carried_forward(cycles.T).T.ravel()[origins[:, None] - period + (steps - 1) % period]
    return np.where(np.isnan(repeated), carried_forward(values)[origins - 1, None], repeated)


def _run(
    series: Sequence[Series],
    runs: Sequence[Sequence[Integers]],
    horizon: int,
    confidence: float,
    progress: Progress,
) -> list[list[Forecasts]]:
    """For each series, the forecasts from each run of origins, by a model fitted before the run's first."""
    results: list[list[Forecasts]] = [[] for _ in series]
    shapes = [(each.clock.tobytes(), each.periods, own[0][0]) for each, own in zip(series, runs, strict=True)]
    for alike in _groups(shapes):
        first, own_runs = series[alike[0]], runs[alike[0]]
        length = len(first.values)
        votes = len(own_runs[0]) * horizon * min(KS[-1], length // 3)
        size = max(min(VALUES_AT_ONCE // length, VOTES_AT_ONCE // votes), 1)
        for start in range(0, len(alike), size):
            numbers = alike[start : start + size]
            values = np.array([series[number].values for number in numbers])
            for origins in own_runs:
                for row, found in _fit_and_forecast(values, first, origins, horizon, confidence):
                    results[numbers[row]].append(found)
                progress(len(numbers) / len(own_runs))
    return results


def _fit_and_forecast(
    values: Floats, shape: Series, origins: Integers, horizon: int, confidence: float
) -> Iterator[tuple[int, Forecasts]]:
    seen, last = int(origins[0]), int(origins[-1])
    calendar = [each for each in shape.periods if seen >= LEAST_CYCLES * each]
    history = np.array([without_spikes(each, shape.periods) for each in values[:, :seen]])
    values, found = np.hstack([history, values[:, seen:]]), own_periods(history, calendar)
    places = [judged_places(each) for each in history]
    for rows in _groups([(own, each.tobytes()) for own, each in zip(found, places, strict=True)]):
        periods = sorted([*calendar, own] if (own := found[rows[0]]) else calendar)
        periods = [each for each in periods if is_repeated(places[rows[0]], each)]
        model = Model(values[rows, :last], shape.clock[: last + horizon], periods, seen, horizon)
        yield from zip(rows, model.forecast(origins, confidence), strict=True)


def _groups(keys: Sequence[Hashable]) -> list[list[int]]:
    """The positions of each distinct key."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return list(groups.values())
