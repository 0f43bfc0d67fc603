"""Rows in a learned space under many different sets of features, without working each term out each time."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.features.learned_metric import MetricMap
from pgknn.features.space import Placed
from pgknn.search.points import Floats, Points

KEPT_BYTES = 64 << 20
STEP = 2.0**-44
"""Terms are rounded to multiples of this, so that their sums are exact. Taking a term away then leaves no
trace of it, and rows that are equal in the other features still tie."""


def most_rows(metric_map: MetricMap) -> int:
    """For one `TermSums` to stay within `KEPT_BYTES`."""
    return max(KEPT_BYTES // (8 * metric_map.metric.outputs * (len(metric_map.layout.features) + 3)), 256)


class TermSums:
    """Some rows' terms, each kept from when it is first needed."""

    def __init__(self, metric_map: MetricMap, points: Points) -> None:
        self._metric_map, self._points = metric_map, points
        self._terms: dict[str, Placed] = {}

    def place(self, features: frozenset[str]) -> Placed:
        """By adding the terms of `features`, or taking the others from the sum of all, whichever is less."""
        others = [name for name in self._metric_map.layout.axes if name not in features]
        if len(features) <= len(others):
            return self._sum(name for name in self._metric_map.layout.axes if name in features)
        whole, dropped = self._whole, self._sum(others)
        np.subtract(whole.points.numbers, dropped.points.numbers, out=dropped.points.numbers)
        return dropped if whole.g is None or dropped.g is None else dropped._replace(g=whole.g - dropped.g)

    @cached_property
    def _whole(self) -> Placed:
        return self._sum(self._metric_map.layout.axes)

    def _sum(self, features: Iterable[str]) -> Placed:
        vectors, g = _zeros(self._metric_map, len(self._points))
        for name in features:
            if (term := self._terms.get(name)) is None:
                term = self._terms[name] = _term(self._metric_map, name, self._points)
            vectors += term.points.numbers
            if g is not None and term.g is not None:
                g += term.g
        return Placed.at(vectors, g)


def place_each(metric_map: MetricMap, points: Points, left_out: NDArray[np.bool_]) -> Placed:
    """As `TermSums.place`, for points that each leave out features of their own."""
    vectors, g = _zeros(metric_map, len(points))
    for encoder, is_left_out in zip(metric_map.layout.encoders, left_out.T, strict=True):
        if len(own := np.flatnonzero(~is_left_out)):
            term = _term(metric_map, encoder.name, points[own])
            vectors[own] += term.points.numbers
            if g is not None and term.g is not None:
                g[own] += term.g
    return Placed.at(vectors, g)


def _zeros(metric_map: MetricMap, rows: int) -> tuple[Floats, Floats | None]:
    return np.zeros((rows, metric_map.metric.dims)), np.zeros(rows) if metric_map.metric.adjusts else None


def _term(metric_map: MetricMap, feature: str, points: Points) -> Placed:
    term, dims = metric_map.term(feature, points), metric_map.metric.dims
    g = term[:, dims].copy() if metric_map.metric.adjusts else None
    return Placed.at(np.rint(term[:, :dims] / STEP) * STEP, g)
