"""The feature space: statistics and settings turned into fill values and a metric."""

from dataclasses import dataclass, replace

import numpy as np

from pgknn.errors import InputError, unknown
from pgknn.features.layout import Layout
from pgknn.features.scaling import Statistics
from pgknn.features.settings import Settings
from pgknn.search.points import Floats, Metric, Points


@dataclass(frozen=True, eq=False)
class Space:
    """All that turns encoded rows into distances."""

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
    numeric = layout.number_axes + layout.vector_axes
    centers, scales = np.zeros(numeric), np.ones(numeric)
    scaled = {} if settings.scaling == "none" else layout.needed_statistics(settings.scaling)
    for encoder in layout.numeric:
        if encoder.name in scaled:
            axes = layout.axes[encoder.name]
            centers[axes], scales[axes] = encoder.center_and_scale(statistics[encoder.name], settings.scaling)
    if settings.metric == "hamming":  # it counts differences, whatever their size
        scales = np.sign(scales)
    factors = np.divide(weights[:numeric], scales, out=np.zeros(numeric), where=scales > 0)
    metric = Metric(settings.metric, float(settings.p), centers, factors, weights[numeric:])
    return Space(layout, fill_values(layout, statistics), metric)


def space_key(settings: Settings) -> tuple[object, ...]:
    """The settings that shape the feature space."""
    return settings.metric, settings.p, settings.scaling, settings.feature_weights


def fill_values(layout: Layout, statistics: Statistics) -> Floats:
    """What stands in for a missing value on each number axis."""
    return np.concatenate([[], *(each.fill(statistics.get(each.name, {})) for each in layout.numbers)])


def axis_weights(layout: Layout, settings: Settings) -> Floats:
    """`settings.feature_weights`, spread over the axes. Refuses weights that fit no feature."""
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
