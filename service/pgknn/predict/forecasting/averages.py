"""Averages along the last axis that skip gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats

TINY = 1e-24  # a squared error that is only rounding, in a series whose values are about 1


def ratio(above: NDArray[Any], below: NDArray[Any], otherwise: float = 0.0) -> Floats:
    result = np.full(np.broadcast_shapes(above.shape, below.shape), otherwise)
    return np.asarray(np.divide(above, below, out=result, where=below > 0))


def known_mean(values: Floats, axis: int | tuple[int, ...] = -1, otherwise: float = 0.0) -> Floats:
    known = ~np.isnan(values)
    return ratio(np.asarray(np.where(known, values, 0).sum(axis)), np.asarray(known.sum(axis)), otherwise)


def running_sums(values: NDArray[Any]) -> Floats:
    """The sum before each place, and then of all."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    return sums


def decayed_sums(values: NDArray[Any], rate: float) -> Floats:
    """At each place, the sum of the values so far, which lose `rate` of their weight with each step."""
    sums = values.astype(np.float64)
    if rate == 0:
        return sums.cumsum(-1)
    shift, kept = 1, 1 - rate
    while shift < sums.shape[-1] and kept > 1e-9:  # each pass doubles the span that is summed
        sums[..., shift:] += kept * sums[..., :-shift]
        shift, kept = 2 * shift, kept * kept
    return sums


def carried_forward(values: Floats) -> Floats:
    """With each gap filled by the last value before it."""
    gaps = np.isnan(values)
    if not gaps.any():
        return values
    latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(values.shape[-1])), axis=-1)
    return np.take_along_axis(values, latest, -1)


def smoothed(values: Floats, rate: float) -> Floats:
    """Simple exponential smoothing. A `rate` of 0 gives the mean so far, and 1 the last value."""
    known = ~np.isnan(values)
    sums = decayed_sums(np.where(known, values, 0), rate)
    if known.all():
        return sums / decayed_sums(np.ones(values.shape[-1]), rate)
    return carried_forward(ratio(sums, decayed_sums(known, rate) * known, np.nan))


def lag_correlation(values: Floats) -> Floats:
    """Between consecutive values, whose mean is 0 and whose gaps are 0."""
    return ratio((values[..., 1:] * values[..., :-1]).sum(-1), (values**2).sum(-1))
