"""A summary of the training rows, from which any scaling follows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.layout import Layout
from pgknn.features.schema import Column
from pgknn.search.points import Floats, Points

Summary = dict[str, Any]
"""A feature's statistics by name: a number (None when all is missing), or a list for a vector."""

Statistics = dict[str, Summary]

MOMENTS = ("mean", "std", "min", "max")
QUANTILES = ("median", "iqr")
AXES_AT_ONCE = 16  # a cache line of float32


def needed(column: Column, layout: Layout, scaling: str) -> tuple[str, ...]:
    """The statistics to keep. A vector's are costly, so it has only those that `scaling` reads."""
    if column.kind != "vector" or scaling == "robust":
        return MOMENTS + QUANTILES
    return () if scaling == "none" or (scaling == "auto" and layout.is_lone_vector) else MOMENTS


def suffice(statistics: Statistics, layout: Layout, scaling: str) -> bool:
    return all(
        name in statistics.get(column.name, ())
        for column in (*layout.numbers, *layout.vectors)
        for name in needed(column, layout, scaling)
    )


def summarise(layout: Layout, points: Points, scaling: str) -> Statistics:
    """Statistics of `points`, in which a missing number is NaN."""
    return {
        column.name: summarise_feature(column, values, names)
        for column, values in layout.measured(points)
        if (names := needed(column, layout, scaling))
    }


def summarise_feature(column: Column, values: NDArray[Any], names: tuple[str, ...]) -> Summary:
    """The named statistics of one feature's (rows, axes) values."""
    if column.kind != "vector":
        present = values[~np.isnan(values[:, 0])] if np.isnan(values).any() else values
        return {name: each[0] for name, each in _by_axis(present, names).items()}
    return _by_axis(values, names)


def _by_axis(values: NDArray[Any], names: tuple[str, ...]) -> dict[str, list[float | None]]:
    if not len(values):
        return {name: [None] * values.shape[1] for name in names}
    summary: dict[str, list[float | None]] = {name: [] for name in names}
    for start in range(0, values.shape[1], AXES_AT_ONCE):
        axes = np.array(values[:, start : start + AXES_AT_ONCE].T, dtype=np.float64, order="C")
        found = {"mean": axes.mean(1), "std": axes.std(1), "min": axes.min(1), "max": axes.max(1)}
        if "median" in names:
            axes.sort()
            found |= {"median": _quantile(axes, 0.5), "iqr": _quantile(axes, 0.75) - _quantile(axes, 0.25)}
        for name in names:
            summary[name] += found[name].tolist()
    return summary


def _quantile(ordered: Floats, share: float) -> Floats:
    # np.quantile would partition again, which takes longer than the vectorised sort did.
    place = share * (ordered.shape[1] - 1)
    below, above = ordered[:, int(np.floor(place))], ordered[:, int(np.ceil(place))]
    return np.asarray(below + (above - below) * (place % 1))
