"""Learns feature weights by diagonal neighbourhood components analysis (NCA): one weight a feature.

Each round finds the neighbours of a sample of rows under the weights so far. With those held fixed, `nca`
moves the weights so that a softmax vote of the neighbours predicts the sample better.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features import nca
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.sampling import (
    MIN_ROWS,
    Sample,
    draw_sample,
    most_rows_too_close,
    sorted_by_name,
    time_periods,
)
from pgknn.features.scaling import Statistics
from pgknn.features.settings import Scaling, Settings
from pgknn.features.space import Space, axis_weights, fit_space, given_weights
from pgknn.search import threads
from pgknn.search.index import Index
from pgknn.search.partitions import NO_PARTITION, PartitionedIndex
from pgknn.search.points import Floats, Integers, Metric, Points

MAX_COMPONENT_WEIGHTS = 100
"""A wider vector is an embedding or an image, which is weighed as a whole."""

MIN_QUERIES = 400
SEARCH_BUDGET = 4e9  # queries x rows x axes: the cost of one round's search
MAX_TERMS = 12_000_000  # queries x neighbours x weights: the cost of one step, and the memory
NEIGHBORS = 24
SMALL_DATASET = 2_000  # below this, twice the neighbours steady the vote and cost little
QUERIES_BY_ROUND = (1_500, 2_000, 4_000, 10_000)  # early rounds need only a direction
DIGITS = 3

Weights = dict[str, float | list[float]]


def can_learn(layout: Layout, rows: int) -> bool:
    """Whether there are at least two weights to learn, and enough rows."""
    return rows >= MIN_ROWS and len(_first_axes(layout)) > 1


def learn_weights(
    layout: Layout,
    rows: EncodedRows,
    has_classes: bool,
    settings: Settings,
    seed: int = 0,
    check_cancelled: Callable[[], None] = lambda: None,
    *,
    times: NDArray[Any] | None = None,
    statistics: Mapping[str, Statistics] = {},
    partitions: Integers | None = None,
) -> Weights:
    """A weight for each feature, the largest being 1.

    Numbers in `settings.feature_weights` are the starting point, and a 0 among them stays 0. With the rows'
    `times`, neighbours come from other periods: or the weights would only learn to find the hour before.
    `statistics`, by scaling, stand in for the rows' own. Neighbours come from a row's own partition.
    """
    settings, by_name = replace(settings, feature_weights=given_weights(settings)), sorted_by_name(layout)
    weights, targets = axis_weights(by_name, settings), rows.targets[~np.isnan(rows.targets)]
    if can_learn(layout, len(targets)) and np.ptp(targets) > 0:
        sample = draw_sample(layout, rows, times, partitions, seed)
        # Learning moves weights only so far, so unscaled columns are first brought to one size.
        scaling: Scaling = "auto" if settings.scaling == "none" else settings.scaling
        fitted = statistics[scaling] if statistics else by_name.summarise(sample.rows.points, scaling)
        space = fit_space(by_name, fitted, replace(settings, scaling=scaling))
        if scaling != settings.scaling:
            weights = _factors(space.metric)
        weights *= _learn(space, sample, has_classes, check_cancelled)
    weights /= weights.max(initial=0) or 1
    rounded: Weights = {}
    for column in layout.features:
        own = [float(f"{weight:.{DIGITS}g}") for weight in weights[by_name.axes[column.name]]]
        rounded[column.name] = own if len(set(own)) > 1 else own[0]
    return rounded


def _learn(space: Space, sample: Sample, has_classes: bool, check_cancelled: Callable[[], None]) -> Floats:
    """What to multiply each axis's weight by."""
    rows, times, partitions = sample
    periods = None if times is None else time_periods(times)
    points, starts, width = space.fill(rows.points), _first_axes(space.layout), space.layout.width
    factors, widths = _factors(space.metric), np.diff(starts, append=width)
    used = np.add.reduceat(factors, starts) > 0
    if not used.any():
        return np.ones(width)
    factors /= factors.max()
    excluded = 1 if periods is None else most_rows_too_close(periods)
    neighbors = min(NEIGHBORS * (2 if len(rows) < SMALL_DATASET else 1), len(rows) - excluded)
    affordable = min(MAX_TERMS / (neighbors * len(starts)), SEARCH_BUDGET / (len(rows) * width))
    targets = (
        rows.targets if has_classes else (rows.targets - rows.targets.mean()) / (rows.targets.std() or 1)
    )
    classes = int(targets.max()) + 1 if has_classes else 0
    power = 1 if space.metric.name in ("manhattan", "hamming") else 2

    parameters, learned = nca.initial_parameters(int(used.sum())), used.astype(np.float64)
    for max_queries in QUERIES_BY_ROUND:
        queries = np.arange(min(len(rows), max_queries, max(int(affordable), MIN_QUERIES)))
        metric = _differentiable_metric(space, factors * np.repeat(learned, widths), power)
        if partitions is None:
            index = Index(points, metric)
            neighbor_rows = _neighbor_rows(index, points[queries], neighbors, periods, check_cancelled)
        else:
            found = _rows_in_partitions(
                points, metric, queries, neighbors, periods, partitions, check_cancelled
            )
            if found is None:
                return np.ones(width)
            queries, neighbor_rows = found
        terms = _distance_terms(
            points, queries, neighbor_rows, _differentiable_metric(space, factors, power), starts, used
        )
        parameters = nca.improve(
            nca.Neighborhoods(terms, targets[neighbor_rows], targets[queries], classes, power),
            parameters,
            check_cancelled,
        )
        learned[used] = np.exp(parameters[:-1])
    # A column that is constant here says nothing either way, and may vary in rows to come.
    return np.repeat(np.where(used, learned, learned[used].min()), widths)


def _neighbor_rows(
    index: Index, queries: Points, k: int, periods: Integers | None, check_cancelled: Callable[[], None]
) -> Integers:
    """As (queries, k). The queries are the first rows, and none finds itself or a row close in time."""

    def search(index: Index, rows: Integers) -> Integers:
        found = index.nearest(queries[rows], k, leave_out=rows, progress=lambda _: check_cancelled())
        return found.rows.reshape(len(rows), k)

    if periods is None:
        return search(index, np.arange(len(queries)))
    neighbor_rows = np.empty((len(queries), k), np.int64)
    for period in np.unique(periods[: len(queries)]):
        rows = np.flatnonzero(periods[: len(queries)] == period)
        neighbor_rows[rows] = search(index.without(np.flatnonzero(abs(periods - period) <= 1)), rows)
    return neighbor_rows


def _rows_in_partitions(
    points: Points,
    metric: Metric,
    queries: Integers,
    k: int,
    periods: Integers | None,
    partitions: Integers,
    check_cancelled: Callable[[], None],
) -> tuple[Integers, Integers] | None:
    """The queries that have as many neighbours as most do, and `_neighbor_rows` of them. None if too few."""
    neighbor_rows, sizes = np.empty((len(queries), k), np.int64), np.empty(len(queries), np.int64)
    for period in [0] if periods is None else np.unique(periods[queries]):
        rows, eligible, leave_out = queries, partitions, None
        if periods is None:
            leave_out = queries
        else:
            rows = np.flatnonzero(periods[queries] == period)
            eligible = np.where(abs(periods - period) <= 1, NO_PARTITION, partitions)
        found = PartitionedIndex(points, metric, eligible).nearest(
            points[rows], partitions[rows], k, leave_out=leave_out, progress=lambda _: check_cancelled()
        )
        sizes[rows] = found.stops - found.starts
        owners = rows.repeat(sizes[rows])
        neighbor_rows[owners, np.arange(len(owners)) - found.starts.repeat(sizes[rows])] = found.rows
    if np.count_nonzero(sizes > 1) < MIN_ROWS / 2:
        return None
    width = int(np.percentile(sizes[sizes > 1], 25))
    return queries[sizes >= width], neighbor_rows[sizes >= width, :width]


def _factors(metric: Metric) -> Floats:
    """What each axis's difference is multiplied by."""
    return np.concatenate([metric.factors, metric.penalties])


def _differentiable_metric(space: Space, factors: Floats, power: int) -> Metric:
    """The dataset's metric if NCA can differentiate it in the weights, and otherwise euclidean."""
    name = "hamming" if space.metric.name == "hamming" else ("manhattan", "euclidean")[power - 1]
    measured = len(space.metric.factors)
    return Metric(name, power, space.metric.centers, factors[:measured], factors[measured:])


def _distance_terms(
    points: Points,
    queries: Integers,
    neighbor_rows: Integers,
    metric: Metric,
    starts: Integers,
    used: NDArray[np.bool_],
) -> NDArray[np.float32]:
    """What each weight multiplies in the distance from row `queries[i]` to each of `neighbor_rows[i]`."""
    terms = np.empty((len(neighbor_rows), np.count_nonzero(used), neighbor_rows.shape[1]), np.float32)
    factors = _factors(metric)

    def fill(span: slice) -> None:
        own, others = points[queries[span]], points[neighbor_rows[span]]
        numbers = others.numbers - own.numbers[:, None]
        vectors = others.vectors - own.vectors[:, None].astype(float)
        differences = np.concatenate([abs(numbers), abs(vectors), others.codes != own.codes[:, None]], axis=2)
        differences = (np.sign(differences) if metric.name == "hamming" else differences) * factors
        # The vote ignores each row's scale, so bringing it to 1 loses nothing and keeps float32 in range.
        differences /= differences.max(axis=(1, 2), keepdims=True, initial=np.finfo(float).tiny)
        differences **= int(metric.p)
        by_weight = (
            differences if len(starts) == points.width else np.add.reduceat(differences, starts, axis=2)
        )
        terms[span] = by_weight.transpose(0, 2, 1)[:, used]

    threads.map(fill, threads.spans(len(neighbor_rows), (1 << 16) // (neighbor_rows.shape[1] * points.width)))
    return terms


def _first_axes(layout: Layout) -> Integers:
    """The first axis of each weight to learn."""
    firsts = (
        [axes.start]
        if axes.stop - axes.start > MAX_COMPONENT_WEIGHTS or name in layout.spheres
        else range(axes.start, axes.stop)
        for name, axes in layout.axes.items()
    )
    return np.array([axis for axes in firsts for axis in axes], np.int64)
