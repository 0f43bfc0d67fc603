"""The feature space: statistics and settings turned into fill values and a metric."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.errors import InputError, unknown
from pgknn.features import spheres
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric, MetricMap
from pgknn.features.scaling import Statistics
from pgknn.features.settings import LEARNED, Settings
from pgknn.search.points import Floats, Integers, Metric, Points

MINKOWSKI_METRICS = ("euclidean", "manhattan", "minkowski", "chebyshev")

Found = TypeVar("Found", bound=Any)


class Placed(NamedTuple):
    """Rows as a space's metric compares them."""

    points: Points
    g: Floats | None = None  # if a neighbour's target is adjusted by g(query) - g(neighbour)

    def take(self, rows: slice | NDArray[Any]) -> "Placed":
        return Placed(self.points[rows], None if self.g is None else self.g[rows])

    @classmethod
    def at(cls, vectors: Floats, g: Floats | None) -> "Placed":
        """At these vectors of a learned space."""
        return cls(Points(vectors, *(np.empty((len(vectors), 0), each) for each in ("f4", "i4"))), g)

    def residuals(self, targets: NDArray[Any]) -> NDArray[Any]:
        """What to index as these rows' targets: y - g. `voting.adjusted` adds the query's g to those found.

        So rows that are searched as one point, or tie, may differ in g.
        """
        return targets if self.g is None else targets - self.g


@dataclass(frozen=True, eq=False)
class Space:
    """All that turns encoded rows into distances."""

    layout: Layout
    fills: Floats  # what stands in for a missing number
    metric: Metric  # between the points that `place` gives
    learned: LearnedMetric | None = None
    radius: float | None = None  # of a lone circle or sphere, as weighted. The metric then gives its chords.
    weights: Floats | None = None  # of the axes, if leaving features out could leave a lone sphere
    features: frozenset[str] | None = None  # those that it compares, if not all
    columns: tuple[Integers, ...] = ()  # if `metric` has only theirs, which those are in each array of points
    _metric_maps: WeakKeyDictionary[Codebook, MetricMap] = field(
        default_factory=WeakKeyDictionary, repr=False
    )

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Space) and self._identity() == other._identity())

    def _identity(self) -> tuple[object, ...]:
        metric = self.metric
        arrays = (self.fills, metric.centers, metric.factors, metric.penalties)
        named = self.layout, metric.name, metric.p, self.learned, self.features
        return (*named, *(array.tobytes() for array in arrays))

    def only(self, features: Collection[str]) -> "Space":
        """The space in which rows are compared on just these features."""
        return self.without(np.array([each.name not in features for each in self.layout.encoders], np.bool_))

    def without(self, left_out: NDArray[np.bool_]) -> "Space":
        """As `only`, given a flag for each of the layout's features."""
        if not left_out.any():
            return self
        assert self.features is None
        layout, metric = self.layout, self.metric
        features = frozenset(each.name for each in compress(layout.features, (~left_out).tolist()))
        if self.learned:
            return replace(self, features=features)
        is_kept, numeric = ~left_out[layout.feature_of_axis], len(metric.factors)
        if self.weights is not None and (sphere := _lone_sphere(layout, self.fills, self.weights * is_kept)):
            return replace(sphere, features=features)
        if not 0 < 2 * np.count_nonzero(is_kept) <= layout.width:  # a copy of the other columns would not pay
            factors, penalties = metric.factors * is_kept[:numeric], metric.penalties * is_kept[numeric:]
            return replace(
                self, metric=replace(metric, factors=factors, penalties=penalties), features=features
            )
        blocks = is_kept[: layout.number_axes], is_kept[layout.number_axes : numeric], is_kept[numeric:]
        arrays = (
            metric.centers[is_kept[:numeric]],
            metric.factors[is_kept[:numeric]],
            metric.penalties[blocks[2]],
        )
        columns = tuple(map(np.flatnonzero, blocks))
        return replace(
            self, metric=Metric(metric.name, metric.p, *arrays), features=features, columns=columns
        )

    def narrowed(self, filled: Points) -> Points:
        """Points with all of the layout's axes, as a metric that is not learned takes them."""
        if not self.columns:
            return filled
        blocks: list[NDArray[Any]] = [filled.numbers, filled.vectors, filled.codes]
        return Points(*(each.take(own, axis=1) for each, own in zip(blocks, self.columns, strict=True)))

    def encode(self, queries: pa.Table, codebook: Codebook, *, learn: bool = False) -> Points:
        """As `Layout.encode`, but a category that has a learned term gets its code though no row has it."""
        if self.learned:
            self.metric_map(codebook)
        return self.layout.encode(queries, codebook, learn=learn)

    def place(self, points: Points, codebook: Codebook) -> Placed:
        """Encoded rows or queries, in which a missing number is NaN, ready to search."""
        if self.learned is None:
            return Placed(self.narrowed(self.fill(points)))
        return Placed.at(*self.metric_map(codebook)(points, self.features))

    def metric_map(self, codebook: Codebook) -> MetricMap:
        """The learned metric, for points in these codes."""
        assert self.learned
        if (found := self._metric_maps.get(codebook)) is None:
            found = self._metric_maps[codebook] = self.learned.bind(self.layout, codebook)
        return found

    def measured(self, found: Found) -> Found:
        """A search's result, with the `distances` that the metric gave as the dataset's own."""
        if self.radius is None:
            return found
        return replace(found, distances=spheres.arcs(found.distances, self.radius))

    def searched(self, distance: float) -> float:
        """One of the dataset's own distances as the metric gives it."""
        return distance if self.radius is None else spheres.chord(distance, self.radius)

    def fill(self, points: Points) -> Points:
        """`points` with nothing missing; the same arrays when nothing was."""
        missing = np.isnan(points.numbers)
        return (
            replace(points, numbers=np.where(missing, self.fills, points.numbers))
            if missing.any()
            else points
        )


def fit_space(
    layout: Layout, statistics: Statistics, settings: Settings, learned: LearnedMetric | None = None
) -> Space:
    """Learning comes first: `feature_weights` are numbers by now, and `metric="learned"` takes `learned`."""
    if settings.metric == LEARNED:
        assert learned
        return Space(layout, fill_values(layout, statistics), euclidean(learned.dims), learned)
    weights, fills = axis_weights(layout, settings), fill_values(layout, statistics)
    has_spheres = settings.metric in MINKOWSKI_METRICS and bool(layout.spheres)
    if has_spheres and (sphere := _lone_sphere(layout, fills, weights)):
        return sphere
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
    return Space(layout, fills, metric, weights=weights if has_spheres else None)


def _lone_sphere(layout: Layout, fills: Floats, weights: Floats) -> Space | None:
    """A circle or sphere that is the only feature with any weight: unscaled, and measured along itself."""
    for encoder in layout.numbers:
        axes = layout.axes[encoder.name]
        if encoder.radius and weights[axes.start] and np.count_nonzero(weights) == encoder.width:
            fills, numeric = fills.copy(), layout.number_axes + layout.vector_axes
            fills[axes] = 0  # its centre, which is near no row
            metric = Metric("euclidean", 2, np.zeros(numeric), weights[:numeric], weights[numeric:])
            return Space(layout, fills, metric, radius=encoder.radius * weights[axes.start])
    return None


def euclidean(dims: int) -> Metric:
    """The metric of a learned space."""
    return Metric("euclidean", 2, np.zeros(dims), np.ones(dims), np.empty(0))


def space_key(settings: Settings) -> tuple[object, ...]:
    """The settings that shape the feature space."""
    return settings.metric, settings.p, settings.scaling, settings.feature_weights


def fill_values(layout: Layout, statistics: Statistics) -> Floats:
    """What stands in for a missing value on each number axis."""
    return np.concatenate([[], *(each.fill(statistics.get(each.name, {})) for each in layout.numbers)])


def given_weights(settings: Settings) -> dict[str, float | list[float]] | None:
    """`settings.feature_weights` if they are numbers, and None if they are still to be learned."""
    return settings.feature_weights if isinstance(settings.feature_weights, dict) else None


def axis_weights(layout: Layout, settings: Settings) -> Floats:
    """`settings.feature_weights`, spread over the axes. Refuses weights that fit no feature."""
    assert not isinstance(settings.feature_weights, str)
    weights = np.ones(layout.width)
    given = settings.feature_weights or {}
    for column, weight in given.items():
        if (feature := layout.feature_of.get(column)) is None:
            raise unknown("feature in feature_weights:", column, layout.axes)
        axes = weights[layout.axes[feature]]
        if weight != given.get(feature, weight):
            raise InputError(f"{feature!r} and {column!r} are one feature, so give them the same weight.")
        if isinstance(weight, list) and feature in layout.spheres:
            raise InputError(f"Feature {feature!r} takes one number as its weight, not a list.")
        if isinstance(weight, list) and len(weight) != len(axes):
            raise InputError(
                f"Feature {feature!r} takes one weight or a list of {len(axes)}, not {len(weight)}."
            )
        axes[:] = weight
    return weights
