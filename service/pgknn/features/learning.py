"""Feature weights learned from the training rows.

Each round finds the neighbours of a sample of rows under the weights so far, then moves the weights so
that a smooth vote of those neighbours predicts the sample better.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features import nca
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.settings import Scaling, Settings
from pgknn.features.space import Space, axis_weights, fit_space
from pgknn.search import threads
from pgknn.search.index import Index
from pgknn.search.points import Floats, Integers, Metric, Points

WIDEST_VECTOR = 100
"""A wider vector is an embedding or an image, which is weighed as a whole."""

FEWEST_ROWS = 30
MOST_ROWS = 40_000
FEWEST_QUERIES = 400
DIFFERENCES = 4e9  # queries x rows x axes: the cost of one round's search
TERMS = 12_000_000  # queries x neighbours x weights: the cost of one step, and the memory
NEIGHBOURS = 24
FEW_ROWS = 2_000  # below this, twice the neighbours steady the vote and cost little
ROUNDS = (1_500, 2_000, 4_000, 10_000)  # the most queries in each: early rounds need only a direction
DIGITS = 3

Weights = dict[str, float | list[float]]


def is_worthwhile(layout: Layout, rows: int) -> bool:
    """Whether there are weights to tell apart, and rows to tell them by."""
    return rows >= FEWEST_ROWS and len(_first_axes(layout)) > 1


def learn_weights(
    layout: Layout,
    rows: EncodedRows,
    has_classes: bool,
    settings: Settings,
    seed: int = 0,
    check: Callable[[], None] = lambda: None,
) -> Weights:
    """A weight for each feature, the largest being 1. `check` is called often, and may raise to stop.

    Numbers in `settings.feature_weights` are the starting point, and a 0 among them stays 0.
    """
    start = settings.feature_weights if isinstance(settings.feature_weights, dict) else None
    settings, rows = replace(settings, feature_weights=start), rows.labelled()
    by_name = Layout(tuple(sorted(layout.features, key=lambda column: column.name)))
    weights = axis_weights(by_name, settings)
    if is_worthwhile(layout, len(rows)) and np.ptp(rows.targets) > 0:
        rows = _sample(layout, by_name, rows, seed)
        # Learning moves weights only so far, so unscaled columns are first brought to one size.
        scaling: Scaling = "auto" if settings.scaling == "none" else settings.scaling
        space = fit_space(
            by_name, by_name.summarise(rows.points, scaling), replace(settings, scaling=scaling)
        )
        if scaling != settings.scaling:
            weights = _factors(space)
        weights *= _learn(space, rows, has_classes, check)
    weights /= weights.max(initial=0) or 1
    readable: Weights = {}
    for column in layout.features:
        own = [float(f"{weight:.{DIGITS}g}") for weight in weights[by_name.axes[column.name]]]
        readable[column.name] = own if len(set(own)) > 1 else own[0]
    return readable


def _learn(space: Space, rows: EncodedRows, has_classes: bool, check: Callable[[], None]) -> Floats:
    """What to multiply each axis's weight by."""
    points, starts, width = space.fill(rows.points), _first_axes(space.layout), space.layout.width
    factors, widths = _factors(space), np.diff(starts, append=width)
    used = np.add.reduceat(factors, starts) > 0
    if not used.any():
        return np.ones(width)
    factors /= factors.max()
    neighbours = min(NEIGHBOURS * (2 if len(rows) < FEW_ROWS else 1), len(rows) - 1)
    affordable = min(TERMS / (neighbours * len(starts)), DIFFERENCES / (len(rows) * width))
    targets = (
        rows.targets if has_classes else (rows.targets - rows.targets.mean()) / (rows.targets.std() or 1)
    )
    classes = int(targets.max()) + 1 if has_classes else 0
    power = 1 if space.metric.name in ("manhattan", "hamming") else 2

    logs, learned = nca.start(int(used.sum())), used.astype(np.float64)
    for most in ROUNDS:
        queries = np.arange(min(len(rows), most, max(int(affordable), FEWEST_QUERIES)))
        index = Index(points, _metric(space, factors * np.repeat(learned, widths), power))
        listed = index.nearest(points[queries], neighbours, leave_out=queries, progress=lambda _: check())
        near = listed.rows.reshape(len(queries), neighbours)
        terms = _terms(points, near, _metric(space, factors, power), starts, used)
        logs = nca.improve(
            nca.Neighbourhoods(terms, targets[near], targets[queries], classes, power), logs, check
        )
        learned[used] = np.exp(logs[:-1])
    # A column that is constant here says nothing either way, and may vary in rows to come.
    return np.repeat(np.where(used, learned, learned[used].min()), widths)


def _factors(space: Space) -> Floats:
    return np.concatenate([space.metric.factors, space.metric.penalties])


def _metric(space: Space, factors: Floats, power: int) -> Metric:
    """The metric that learning follows: the dataset's own if it has slopes, or else the nearest that has."""
    name = "hamming" if space.metric.name == "hamming" else ("manhattan", "euclidean")[power - 1]
    measured = len(space.metric.factors)
    return Metric(name, power, space.metric.centers, factors[:measured], factors[measured:])


def _terms(
    points: Points, near: Integers, metric: Metric, starts: Integers, used: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """What each weight multiplies in the distance from row `i` to each of the rows `near[i]`."""
    terms = np.empty((len(near), np.count_nonzero(used), near.shape[1]), np.float32)
    factors = np.concatenate([metric.factors, metric.penalties])

    def fill(span: slice) -> None:
        own, others = points[span], points[near[span]]
        numbers, vectors = (
            others.numbers - own.numbers[:, None],
            others.vectors - own.vectors[:, None].astype(float),
        )
        differences = np.concatenate([abs(numbers), abs(vectors), others.codes != own.codes[:, None]], axis=2)
        differences = (np.sign(differences) if metric.name == "hamming" else differences) * factors
        # The vote ignores each row's scale, so bringing it to 1 loses nothing and keeps float32 in range.
        differences /= differences.max(axis=(1, 2), keepdims=True, initial=np.finfo(float).tiny)
        differences **= int(metric.p)
        by_weight = (
            differences if len(starts) == points.width else np.add.reduceat(differences, starts, axis=2)
        )
        terms[span] = by_weight.transpose(0, 2, 1)[:, used]

    threads.map(fill, threads.spans(len(near), (1 << 16) // (near.shape[1] * points.width)))
    return terms


def _first_axes(layout: Layout) -> Integers:
    """The first axis of each weight to learn."""
    firsts = (
        [axes.start] if axes.stop - axes.start > WIDEST_VECTOR else range(axes.start, axes.stop)
        for axes in layout.axes.values()
    )
    return np.array([axis for axes in firsts for axis in axes], np.int64)


def _sample(layout: Layout, by_name: Layout, rows: EncodedRows, seed: int) -> EncodedRows:
    """Up to MOST_ROWS rows, laid out as `by_name`, in a random order that depends on their values alone."""
    measured = {column.name: values for column, values in layout.numeric_values(rows.points)}
    first_code = layout.width - len(layout.categories)
    codes = [
        rows.points.codes[:, layout.axes[column.name].start - first_code] for column in by_name.categories
    ]
    values: list[NDArray[Any]] = [rows.targets]
    for column in (*by_name.numbers, *by_name.vectors):
        values += list(measured[column.name][:, :: column.width // 16 + 1].T)
    values += [np.bincount(each)[each] for each in codes]  # the codes themselves depend on the rows' order
    order = np.lexsort(values)
    order = order[np.random.default_rng(seed).permutation(len(order))[:MOST_ROWS]]

    def block(parts: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
        return np.column_stack([np.empty((len(order), 0), dtype), *(part[order] for part in parts)])

    numbers = block([measured[column.name] for column in by_name.numbers], np.float64)
    vectors = block([measured[column.name] for column in by_name.vectors], np.float32)
    return EncodedRows(order, Points(numbers, vectors, block(codes, np.int32)), rows.targets[order])
