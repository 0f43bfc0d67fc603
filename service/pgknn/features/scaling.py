"""Summary statistics of a feature's axes, and the centre and scale that each scaling takes from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.settings import Scaling
from pgknn.search.points import Floats

Summary = dict[str, Any]
"""One feature's statistics by name: a value for each axis, or None where every row is missing."""

Statistics = dict[str, Summary]
"""By feature. They do not depend on the scaling, so a change of scaling needs no pass over the rows."""

MOMENTS = ("mean", "std", "min", "max")
QUANTILES = ("median", "iqr")
AXES_AT_ONCE = 16  # a cache line of float32
ROUNDING = 1e-14
"""A spread below this share of the values' size is rounding, not variation."""


def summarise_axes(values: NDArray[Any], names: tuple[str, ...]) -> Summary:
    """The named statistics of each column of `values`, which has no NaN."""
    if not len(values):
        return {name: [None] * values.shape[1] for name in names}
    summary: Summary = {name: [] for name in names}
    for start in range(0, values.shape[1], AXES_AT_ONCE):
        axes = np.array(values[:, start : start + AXES_AT_ONCE].T, dtype=np.float64, order="C")
        found = {"mean": axes.mean(1), "std": axes.std(1), "min": axes.min(1), "max": axes.max(1)}
        if "median" in names:
            axes.sort()
            found |= {"median": _quantile(axes, 0.5), "iqr": _quantile(axes, 0.75) - _quantile(axes, 0.25)}
        for name in names:
            summary[name] += found[name].tolist()
    return summary


def per_axis(summary: Summary, name: str) -> Floats:
    """One statistic as an array, with 0 where it is undefined."""
    return np.nan_to_num(np.array(summary.get(name), dtype=np.float64, ndmin=1))


def varies(summary: Summary) -> NDArray[np.bool_]:
    """Whether each axis takes more than one value."""
    low, high = per_axis(summary, "min"), per_axis(summary, "max")
    return np.asarray(high - low > ROUNDING * np.maximum(abs(low), abs(high)))


def center_and_scale(summary: Summary, scaling: Scaling) -> tuple[Floats, Floats]:
    """Of each axis, scaled on its own. A constant axis has a scale of 0, and adds nothing to a distance."""
    if scaling == "minmax":
        center = per_axis(summary, "min")
        scale = per_axis(summary, "max") - center
    elif scaling == "robust":
        center, iqr = per_axis(summary, "median"), per_axis(summary, "iqr")
        scale = np.where(iqr > ROUNDING * abs(center), iqr, per_axis(summary, "std"))
    else:
        center, scale = per_axis(summary, "mean"), per_axis(summary, "std")
    return center, scale * varies(summary)


def _quantile(ordered: Floats, share: float) -> Floats:
    # np.quantile would partition again, which takes longer than the vectorised sort did.
    place = share * (ordered.shape[1] - 1)
    below, above = ordered[:, int(np.floor(place))], ordered[:, int(np.ceil(place))]
    return np.asarray(below + (above - below) * (place % 1))
