"""The feature space: statistics and settings turned into fill values and a metric."""

from dataclasses import dataclass, replace

import numpy as np

from pgknn.errors import InputError, unknown
from pgknn.features.layout import Layout
from pgknn.features.schema import Column
from pgknn.features.settings import Settings
from pgknn.features.statistics import Statistics, Summary, needed
from pgknn.search.points import Floats, Metric, Points

ROUNDING = 1e-14
"""A spread below this share of the values' size is rounding, not variation."""


@dataclass(frozen=True, eq=False)
class Space:
    layout: Layout
    fills: Floats  # what stands in for a missing number
    metric: Metric

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Space) and self._identity() == other._identity())

    def _identity(self) -> tuple[object, ...]:
        metric = self.metric
        arrays = (self.fills, metric.centers, metric.factors, metric.penalties)
        return (self.layout, metric.name, metric.p, *(array.tobytes() for array in arrays))

    def fill(self, points: Points) -> Points:
        """`points` with nothing missing; the same arrays when nothing was."""
        missing = np.isnan(points.numbers)
        return (
            replace(points, numbers=np.where(missing, self.fills, points.numbers))
            if missing.any()
            else points
        )


def fit_space(layout: Layout, statistics: Statistics, settings: Settings) -> Space:
    """`settings.feature_weights` must be numbers by now: learning them comes first."""
    weights = axis_weights(layout, settings)
    measured = layout.width - len(layout.categories)
    centers, scales = np.zeros(measured), np.ones(measured)
    for column in (*layout.numbers, *layout.vectors):
        if settings.scaling != "none" and needed(column, layout, settings.scaling):
            axes = layout.axes[column.name]
            centers[axes], scales[axes] = _center_and_scale(column, statistics[column.name], settings.scaling)
    if settings.metric == "hamming":  # it counts differences, whatever their size
        scales = np.sign(scales)
    factors = np.divide(weights[:measured], scales, out=np.zeros(measured), where=scales > 0)
    metric = Metric(settings.metric, float(settings.p), centers, factors, weights[measured:])
    return Space(layout, fill_values(layout, statistics), metric)


def fill_values(layout: Layout, statistics: Statistics) -> Floats:
    medians = [statistics.get(column.name, {}).get("median") or 0.0 for column in layout.numbers]
    return np.array(medians, dtype=np.float64)


def axis_weights(layout: Layout, settings: Settings) -> Floats:
    assert not isinstance(settings.feature_weights, str)
    weights = np.ones(layout.width)
    for feature, weight in (settings.feature_weights or {}).items():
        if feature not in layout.axes:
            raise unknown("feature in feature_weights:", feature, layout.axes)
        axes = weights[layout.axes[feature]]
        if isinstance(weight, list) and len(weight) != len(axes):
            raise InputError(
                f"Feature {feature!r} takes one weight or a list of {len(axes)}, not {len(weight)}."
            )
        axes[:] = weight
    return weights


def _center_and_scale(column: Column, summary: Summary, scaling: str) -> tuple[Floats, Floats]:
    """A scale of 0 marks an axis that adds nothing."""
    known = {
        name: np.nan_to_num(np.array(value, dtype=np.float64, ndmin=1)) for name, value in summary.items()
    }
    spread = known["max"] - known["min"]
    varies = spread > ROUNDING * np.maximum(abs(known["min"]), abs(known["max"]))
    if scaling == "auto" and column.kind == "vector":
        shared = np.sqrt(np.mean(known["std"] ** 2)) * varies.any()
        return np.zeros(column.dims), np.full(column.dims, shared)
    if scaling == "minmax":
        return known["min"], spread * varies
    if scaling == "robust":
        wide = known["iqr"] > ROUNDING * abs(known["median"])
        return known["median"], np.where(wide, known["iqr"], known["std"]) * varies
    return known["mean"], known["std"] * varies
