"""The shapes that a learned curve is a weighted sum of, each given by its values at the curve's knots."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgknn.features.scaling import ROUNDING
from pgknn.features.schema import Column
from pgknn.features.spheres import SECONDS_A_DAY
from pgknn.search.points import Floats

FENCE = 4.0
CLIP = 3.0  # z-scores are softly clipped to this
RANK_SHARE = 0.5  # of the trend, the rest being the z-score
TAIL_SHARE = 0.7  # of the knots' spacing that follows a cosine, and so narrows toward the ends
RAMP_GAIN = 0.6
CYCLES = {1.0: 24, 7.0: 21, 365.2425: 24}
"""The days in a day, a week and a year, and the segments of each one's curve."""
MIN_CYCLES = 1.5  # that the rows must span, or the cycle is only the date again


class Shapes(NamedTuple):
    """The shapes of one curve."""

    knots: Floats
    period: float | None
    values: Floats  # (knots, shapes)
    gains: Floats  # (shapes,)
    leads: int  # the first shapes, which make up the distance that training starts from


def shapes_of(column: Column, ordered: Floats, segments: int) -> Iterator[Shapes]:
    """The curves of an axis with these sorted values: a trend and ramps, and for a date its cycles too."""
    ordered = winsorised(ordered)
    first, last = ordered[0], ordered[-1]
    if last - first <= ROUNDING * max(abs(first), abs(last)):  # it may still matter whether it is missing
        yield Shapes(np.array([0.0, 1.0]), None, np.empty((2, 0)), np.empty(0), 0)
        return
    knots = _knots(ordered, segments)
    ramps = np.tri(len(knots), len(knots) - 1, -1)
    gains = np.append(1, np.full(len(knots) - 1, RAMP_GAIN))
    yield Shapes(knots, None, np.column_stack([_trend(ordered, knots), ramps]), gains, 1)
    if column.kind == "date":
        day = 1.0 if column.type == "date" else SECONDS_A_DAY
        for days, parts in CYCLES.items():
            if last - first >= MIN_CYCLES * days * day and np.ptp(ordered % (days * day)) > 0:
                yield _harmonics(days * day, parts)


def winsorised(values: Floats) -> Floats:
    """With wild values brought in to FENCE times the range of all but the outer 1% at each end."""
    outer = min(max(len(values) // 100, 1), len(values) // 2)
    low, high = np.sort(values)[[outer, -1 - outer]]
    return values.clip(low - FENCE * (high - low), high + FENCE * (high - low)) if high > low else values


def _knots(ordered: Floats, segments: int) -> Floats:
    """Quantiles, closer together in the tails. A value that many rows share takes only one of them."""
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) <= segments + 1:
        return distinct
    masses = counts.astype(np.float64)
    while masses.max() > 1.1 * masses.sum() / segments:
        masses = np.minimum(masses, masses.sum() / segments)
    even = np.linspace(0, 1, segments + 1)
    shares = (1 - TAIL_SHARE) * even + TAIL_SHARE * (1 - np.cos(np.pi * even)) / 2
    return np.unique(distinct[(masses.cumsum() / masses.sum())[:-1].searchsorted(shares)])


def _trend(ordered: Floats, knots: Floats) -> Floats:
    """Between a z-score and a standardised rank, so that neither outliers nor skew flatten the rest."""
    unit = (ordered - ordered[0]) / (ordered[-1] - ordered[0])
    z = (unit[ordered.searchsorted(knots)] - unit.mean()) / unit.std()
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / 2
    ranks /= np.interp(ordered, knots, ranks).std()
    return np.asarray((1 - RANK_SHARE) * z / np.sqrt(1 + (z / CLIP) ** 2) + RANK_SHARE * ranks)


def _harmonics(period: float, segments: int) -> Shapes:
    orders = np.arange(2, segments + 1) // 2
    angles = np.arange(segments + 1)[:, None] % segments * (2 * np.pi / segments) * orders
    values = np.where(np.arange(len(orders)) % 2, np.sin(angles), np.cos(angles))
    return Shapes(np.linspace(0, period, segments + 1), period, values, 1 / orders**0.75, 2)
