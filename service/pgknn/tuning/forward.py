"""What forward validation adds to its spans: a gap, groups, and the features that follow the time."""

import re
from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np

from pgknn.errors import InputError
from pgknn.features.layout import Layout
from pgknn.search.points import Floats, Integers, Points
from pgknn.tuning.splits import DEFAULT_FOLDS, NO_FOLD

SECONDS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}
TREND_CORRELATION = 0.8

Gap = int | str
"""A number of distinct times, or a duration such as "7 days"."""


def check_gap(gap: Any) -> Gap:
    if isinstance(gap, timedelta | np.timedelta64):
        gap = f"{np.timedelta64(gap) / np.timedelta64(1, 's'):f}".rstrip("0").rstrip(".") + " seconds"
    if isinstance(gap, Integral | str) and str(gap).isdecimal():
        return int(gap)
    if isinstance(gap, str) and not np.isnan(_seconds(gap)):
        return gap
    raise InputError(
        f"gap is a number of distinct times to skip, or a duration such as '7 days' in seconds, minutes, "
        f"hours, days or weeks, not {gap!r}."
    )


def first_trained(folds: Integers, times: Integers, moments: Floats | None, gap: Gap) -> Integers:
    """For each row, the first fold that starts more than `gap` after it.

    `times` are ranks among the distinct `moments`, which are in seconds. Only a duration needs those.
    """
    if not gap:
        return folds + 1
    places = times if isinstance(gap, int) or moments is None else moments[times]
    starts = np.array([places[folds == fold].min() for fold in range(folds.max() + 1)], np.float64)
    first = np.searchsorted(starts - (gap if isinstance(gap, int) else _seconds(gap)), places, "right")
    if first.min() > 0:
        raise InputError(f"gap={gap!r} leaves the first fold no rows to train on. Lower gap or cv.")
    return first


def hold_out_groups(
    folds: Integers, first: Integers, groups: Integers, random: np.random.Generator
) -> Integers:
    """`folds`, in which each span validates only some of its groups. Their earlier rows will not train.

    A new group costs no training rows. The others are drawn until they would cost a fifth.
    """
    kept = np.full(len(folds), NO_FOLD)
    for fold in range(folds.max() + 1):
        earlier = np.bincount(groups[first <= fold], minlength=groups.max() + 1)
        drawn = random.permutation(np.unique(groups[folds == fold]))
        drawn = drawn[earlier[drawn] < earlier.sum()]
        if not len(drawn):
            raise InputError("One group has all the rows up to the end of a span, so no other could train.")
        drawn = drawn[np.argsort(earlier[drawn] > 0, kind="stable")]
        affordable = np.count_nonzero(np.cumsum(earlier[drawn]) <= earlier.sum() / DEFAULT_FOLDS)
        kept[(folds == fold) & np.isin(groups, drawn[: max(affordable, 1)])] = fold
    return kept


def trending_features(layout: Layout, points: Points, times: Integers) -> list[str]:
    """The numbers that rise or fall with the time, as a year does, so that later rows lie beyond them."""
    trending = []
    for encoder in (each for each in layout.numbers if not each.radius):
        values = points.numbers[:, layout.axes[encoder.name].start]
        known = ~np.isnan(values)
        varies = known.any() and np.ptp(values[known]) > 0 and np.ptp(times[known]) > 0
        if varies and abs(np.corrcoef(values[known], times[known])[0, 1]) > TREND_CORRELATION:
            trending.append(encoder.name)
    return trending


def _seconds(duration: str) -> float:
    """NaN if the text is no duration."""
    if match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([a-z]+?)s?", duration.strip().lower()):
        units = [size for name, size in SECONDS.items() if name.startswith(match[2])]
        if units and match[2] != "m":  # which may stand for months, and "ms" for milliseconds
            return float(match[1]) * units[0]
    return np.nan
