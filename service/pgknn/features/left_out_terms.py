"""The few rows that can be nearest to one query in a learned space, whichever of some terms are left out.

Leaving out a term changes no distance by more than that term can lie from the query's. In a wide table that
bound is small for most terms, so only the rows that are near on all features need a second look.
"""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from pgknn.features.learned_metric import CategoryTerm, MetricMap, NumberTerm, VectorTerm
from pgknn.search.points import Floats, Integers, Points

SLACK = 1e-6  # of the vectors' lengths: far more than rounding, and than any tie


def candidates(
    metric_map: MetricMap, rows: Points, vectors: Floats, query: Points, left_out: NDArray[np.bool_], k: int
) -> Integers:
    """The ascending positions of the `rows` that may be among the `k` nearest, for any row of `left_out`.

    `vectors` are the rows' sums of all terms, and each row of `left_out` has a flag for each feature.
    """
    names, dims = [each.name for each in metric_map.layout.encoders], metric_map.metric.dims
    is_compared = np.asarray(~left_out.all(axis=0))
    compared = set(compress(names, is_compared))
    if not is_compared.all():
        vectors = metric_map(rows, compared).vectors
    center = metric_map(query, compared).vectors
    differences = vectors - center
    distances = _lengths(differences)
    order = distances.argsort()
    rows, differences, distances = rows[order], differences[order], distances[order]
    ranges = np.fmin.reduce(rows.numbers), np.fmax.reduce(rows.numbers)
    k, is_kept = min(k, len(order)) - 1, np.zeros(len(order), np.bool_)
    for flags in left_out & is_compared:
        dropped = list(compress(names, flags))
        bound = sum(_bound(metric_map, name, query, *ranges) for name in dropped)
        slack = SLACK * (1 + _lengths(center)[0])
        near = slice(distances.searchsorted((distances[k] + 2 * bound) * (1 + SLACK) + slack, "right"))
        remaining = differences[near]
        for name in dropped:
            remaining = (
                remaining - (metric_map.term(name, rows[near]) - metric_map.term(name, query))[:, :dims]
            )
        found, slacks = _lengths(remaining), slack + SLACK * distances[near]
        is_kept[near] |= found - slacks <= np.partition(found + slacks, k)[k]
    return np.sort(order[is_kept])


def _bound(metric_map: MetricMap, feature: str, query: Points, lows: Floats, highs: Floats) -> float:
    """No row whose numbers lie from `lows` to `highs` has a term that is further from the query's."""
    term, dims = metric_map.metric.terms.get(feature), metric_map.metric.dims
    if isinstance(term, VectorTerm):
        return np.inf
    if isinstance(term, CategoryTerm):
        return float(
            _lengths((metric_map.lookups[feature] - metric_map.term(feature, query))[:, :dims]).max()
        )
    bound = 0.0
    for curve in term.curves if isinstance(term, NumberTerm) else ():
        axis = metric_map.layout.axes[feature].start + curve.axis
        # A line's furthest point is one of its ends.
        ends = curve.knots if curve.period else curve.knots.clip(lows[axis], highs[axis])
        values = curve(np.append(ends, [np.nan, query.numbers[0, axis]]))[:, :dims]
        bound += float(_lengths(values - values[-1]).max())
    return bound


def _lengths(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))
