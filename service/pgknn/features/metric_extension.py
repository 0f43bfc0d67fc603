"""Extends a fitted metric to values that it never saw, so that later rows are found by queries like them.

A fit is flat beyond its curves' ends, and puts a new category at the centre of the known ones. So each
feature that matters gets a direction that the fit uses little or not at all. Along it a number keeps moving
beyond the ends, and known categories lie apart from new ones. Distances between the values that were seen
do not change. Nor does g, so a wild value cannot give a wild prediction.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgknn.features.learned_metric import CategoryTerm, Curve, LearnedMetric, MetricMap, NumberTerm, Term
from pgknn.search.points import Floats, Points

MIN_SIZE = 0.5  # of a feature's spread in distance, or in g over the residual error, for it to matter
# Even a useless feature keeps some spread in distance, so below SURE_SIZE one needs MIN_SHARE of the widest.
MIN_SHARE, SURE_SIZE = 1 / 3, 1.0
FAR_KNOTS, FAR_RISES = np.array([2.0, 16.0]), np.array([2.0, 8.0])
"""In fitted ranges beyond an end. The slope eases and then stops, since searches round to float32."""
MIN_DEVIATION = 0.1  # of a number, in fitted ranges: a long tail is seldom as steep as the bulk
GAP_BY_SIZE, MAX_GAP = 3.0, 8.0  # between new categories and known ones; at 8 a vote counts 1 in 3,000
MAX_UNKNOWN = 0.0025  # of the rows: with more in categories too rare to keep, new ones are usual


class _Part(NamedTuple):
    """A curve or a lookup, and the standard deviations of its outputs among the rows."""

    feature: str
    curve: Curve | None
    distance: float
    g: float
    deviation: float = 0.0  # of a curve's number, in fitted ranges


def extended(metric_map: MetricMap, points: Points, residual: float, max_dims: int) -> LearnedMetric:
    """The metric of `metric_map`, which was fitted on `points` and predicts them to within `residual`.

    A step that would move g by `residual` counts as a distance of 1, since g no longer adjusts for it.
    """
    metric, parts = metric_map.metric, list(_parts(metric_map, points))
    least = np.clip(MIN_SHARE * max((part.distance for part in parts), default=0), MIN_SIZE, SURE_SIZE)
    sized = [
        (float(np.hypot(part.distance, part.g / residual)), part)
        for part in parts
        if part.distance >= least or part.g >= MIN_SIZE * residual
    ]
    dims = min(metric.dims + len(sized), max_dims)
    terms = {name: _widened(term, metric.dims, dims) for name, term in metric.terms.items()}
    for place, (size, part) in enumerate(sorted(sized, key=lambda each: -each[0])):
        # The fit's dimensions are principal axes, so after the spare ones the last are the least used.
        direction, term = np.eye(dims + metric.adjusts)[dims - 1 - place % dims], terms[part.feature]
        if isinstance(term, CategoryTerm):
            gap = round(min(GAP_BY_SIZE * size, MAX_GAP), 2)
            terms[part.feature] = replace(term, values=term.values + gap * direction, is_apart=True)
        elif isinstance(term, NumberTerm) and part.curve:
            rise = round(size / max(part.deviation, MIN_DEVIATION), 2) * direction
            terms[part.feature] = NumberTerm(
                tuple(
                    _with_far_knots(each, rise) if each.axis == part.curve.axis and not each.period else each
                    for each in term.curves
                )
            )
    return replace(metric, dims=dims, terms=terms)


def _parts(metric_map: MetricMap, points: Points) -> Iterator[_Part]:
    """The curves and lookups that could be extended."""
    metric = metric_map.metric

    def spreads(outputs: Floats) -> tuple[float, float]:
        variances = outputs.var(axis=0)
        return float(variances[: metric.dims].sum() ** 0.5), float(variances[metric.dims :].sum() ** 0.5)

    for name, term in metric.terms.items():
        if isinstance(term, CategoryTerm):
            outputs = metric_map.term(name, points)
            if np.mean(~outputs.any(axis=1)) <= MAX_UNKNOWN:
                yield _Part(name, None, *spreads(outputs))
        elif isinstance(term, NumberTerm):
            for curve in term.curves:
                x = points.numbers[:, metric_map.layout.axes[name].start + curve.axis]
                if not curve.period and len(x := x[~np.isnan(x)]):
                    deviation = float(np.interp(x, curve.knots[[0, -1]], [0, 1]).std())
                    yield _Part(name, curve, *spreads(curve(x)), deviation)


def _with_far_knots(curve: Curve, rise: Floats) -> Curve:
    """`rise` is how far the outputs move over one fitted range."""
    knots, values = curve.knots, curve.values
    steps, rises = FAR_KNOTS * (knots[-1] - knots[0]), np.outer(FAR_RISES, rise)
    return replace(
        curve,
        knots=np.concatenate([knots[0] - steps[::-1], knots, knots[-1] + steps]),
        values=np.vstack([values[0] - rises[::-1], values, values[-1] + rises]),
        far_knots=len(steps),
    )


def _widened(term: Term, dims: int, wider: int) -> Term:
    """With zeros in further dimensions, which come before g."""

    def widen(values: Floats) -> Floats:
        return np.insert(values, [dims] * (wider - dims), 0, axis=-1) if wider > dims else values

    if isinstance(term, NumberTerm):
        return NumberTerm(
            tuple(
                replace(each, values=widen(each.values), missing=widen(each.missing)) for each in term.curves
            )
        )
    if isinstance(term, CategoryTerm):
        return replace(term, values=widen(term.values))
    return replace(term, matrix=widen(term.matrix), offset=widen(term.offset))
