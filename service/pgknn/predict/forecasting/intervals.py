"""The half-width of an interval at each step, from the errors of forecasts at earlier origins."""

from statistics import NormalDist

import numpy as np

from pgknn.predict.forecasting.averages import TINY, known_mean, ratio, smoothed
from pgknn.search.points import Floats, Integers

VOLATILITY_RATE = 0.03
RECENT_SHARE = 0.6  # of the volatility, the rest being that of the whole history
OPTIMISM = 0.5  # in independent errors: the choices were made on the errors that calibrate them
TRUSTED_ERRORS = 15  # with so many, their quantile counts as much as the normal distribution's
LEAST_WIDENING = 1.03
GROWTH = 0.7  # the power of the step, between a random walk's and a wrong trend's


def volatility(values: Floats, level: Floats, seen: int) -> Floats:
    """The usual size of a surprise at each place. Errors are measured in it, so that widths follow it."""
    surprises = abs(values[:, 1:] - level[:, :-1])
    usual = known_mean(surprises[:, : seen - 1])[:, None]
    surprises = np.hstack([usual, surprises])
    # Gaps are closed up, or the first surprise after a long one would be the only one remembered.
    gaps = np.isnan(surprises)
    closed = np.take_along_axis(surprises, gaps.argsort(axis=1, kind="stable"), 1)
    recent = np.take_along_axis(smoothed(closed, VOLATILITY_RATE), (~gaps).cumsum(1) - 1, 1)
    return np.asarray(RECENT_SHARE * recent + (1 - RECENT_SHARE) * usual + TINY**0.5)


def margins(errors: Floats, independent: Floats, steps: Integers, horizon: int, confidence: float) -> Floats:
    """As (series, horizon), from `errors` in volatilities as (series, origins, steps).

    A step with many independent errors gets their conformal quantile. With few it gets a normal one, widened
    as Student's t is. Margins never shrink with the step, and past the last one judged they go on growing.
    """
    normal = NormalDist().inv_cdf((1 + confidence) / 2)
    counts = (~np.isnan(errors)).sum(1)
    ranks = np.ceil((counts + 1) * confidence - 1e-9).astype(np.int64)
    ordered = np.sort(abs(errors), axis=1)
    quantile = np.take_along_axis(ordered, (np.minimum(ranks, counts) - 1)[:, None], 1)[:, 0]
    parametric = normal * np.sqrt(known_mean(errors**2, 1, np.nan))
    quantile = np.where(ranks > counts, np.maximum(quantile, parametric), quantile)
    trust = independent / (independent + TRUSTED_ERRORS)
    widening = LEAST_WIDENING + ratio(np.array((normal**2 + 1) / 4 + OPTIMISM), independent + 1)
    judged = (trust * quantile + (1 - trust) * parametric) * widening
    # Where gaps leave a step no error, those of a random walk stand in.
    judged = np.maximum.accumulate(np.where(counts > 0, judged, 1.25 * normal * np.sqrt(steps)), axis=1)

    every = np.arange(1, horizon + 1)
    shares = np.array([np.interp(every, steps, each) for each in np.eye(len(steps))])
    return np.asarray((judged[..., None] * shares).sum(1) * np.maximum(every / steps[-1], 1) ** GROWTH)
