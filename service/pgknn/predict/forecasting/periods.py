"""Finds a cycle that the calendar does not suggest."""

from collections.abc import Sequence

import numpy as np

from pgknn.predict.forecasting.averages import TINY, known_mean, lag_correlation, ratio
from pgknn.search.points import Floats

LEAST_CYCLES = 3
HARMONICS = 4


def own_periods(values: Floats, calendar: Sequence[float]) -> list[float | None]:
    """For each series the period, in steps, at which its autocorrelation peaks, if its spectrum agrees."""
    length = values.shape[1]
    longest = length // LEAST_CYCLES
    found: list[float | None] = [None] * len(values)
    if longest < 4:
        return found
    rest = _detrended(values)
    products = np.fft.irfft(abs(np.fft.rfft(rest, 2 * length)) ** 2)[:, : longest + 2]
    correlations = ratio(products, products[:, :1] - TINY * length)
    inner = correlations[:, 1:-1]
    rise = inner - np.minimum.accumulate(inner, axis=1)
    is_peak = (inner >= correlations[:, :-2]) & (inner > correlations[:, 2:])
    heights = np.where(is_peak & (rise > max(0.2, 4 / np.sqrt(length))), inner, 0)
    highest = heights.max(1)
    lags = 1 + (heights >= 0.85 * highest[:, None]).argmax(1)  # and not a multiple, which is as high
    for series in np.flatnonzero(highest > 0.1).tolist():
        lag = int(lags[series])
        period = None if _is_covered(lag, calendar, length) else _confirmed(rest[series], lag)
        if period and not _is_covered(period, calendar, length):
            found[series] = period
    return found


def _is_covered(period: float, calendar: Sequence[float], length: int) -> bool:
    """Whether it is a harmonic of a calendar's cycle, or so near one that this history cannot tell."""
    return any(
        each % period == 0
        or abs(period / each - 1) < 0.02
        or any(abs(length / period - harmonic * length / each) < 0.6 for harmonic in (1, 2))
        for each in calendar
    )


def _detrended(values: Floats) -> Floats:
    """Less the least-squares line, with 0 in the gaps."""
    times = np.arange(values.shape[1]) + 0 * values
    x, y = (np.nan_to_num(each - known_mean(each)[:, None]) for each in (times, values))
    return np.asarray(y - x * ratio((x * y).sum(1), (x * x).sum(1))[:, None])


def _confirmed(rest: Floats, lag: int) -> float | None:
    """The period near `lag` whose harmonics have most power, unless AR(1) noise could have as much."""
    white = rest[1:] - lag_correlation(rest) * rest[:-1]
    size = 16 * len(white)
    power = abs(np.fft.rfft(white, size)) ** 2 / max(float((white**2).sum()), TINY)
    harmonics = np.arange(1, min(lag // 2, HARMONICS) + 1)
    tolerance = max(0.5, 0.08 * lag)
    places = np.arange(int(size / (lag + tolerance)), int(size / max(lag - tolerance, 2)) + 1, 1 / HARMONICS)

    def strength(periods: Floats) -> Floats:
        at = np.rint(size / periods[:, None] * harmonics).astype(np.int64)
        return np.asarray(power[np.minimum(at, len(power) - 1)].sum(1))

    periods = size / places
    best = periods[[strength(periods).argmax()]]
    if strength(best)[0] < 2 * len(harmonics) + 7:
        return None
    return float(best.round()[0] if strength(best.round())[0] > 0.9 * strength(best)[0] else best[0])
