"""A learned metric: an additive map from a row's raw axes to a short vector, with one term a feature.

Neighbours are the euclidean nearest among those vectors, and weigh exp(-distance). Each term has `dims`
outputs, and for regression one more: its part of g, in the target's units, by which a neighbour's target is
adjusted. Terms depend on no stored statistic, so leaving a feature out is dropping its term on both sides.
"""

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.features.schema import Column
from pgknn.search import threads
from pgknn.search.points import Floats, Points

VALUES_AT_ONCE = 1 << 16

Category = str | int | float | bool | None
"""A category in JSON. A date, a time or an infinity is text that Postgres casts to the column's type."""

_PARSERS: dict[str, Callable[[Any], object]] = {
    "float": float,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
}


@dataclass(frozen=True, eq=False)
class Curve:
    """A piecewise-linear function of one number axis, which is constant beyond its first and last knots."""

    axis: int  # among the feature's own, from 0
    knots: Floats  # at least two, strictly rising
    values: Floats  # (knots, outputs)
    missing: Floats  # (outputs,)
    period: float | None = None  # x is first replaced by x - period * floor(x / period); knots span 0 to it
    far_knots: int = 0  # so many at each end lie beyond the values that it was fitted on

    def __call__(self, x: Floats) -> Floats:
        """As (rows, outputs)."""
        below, share = locate(self.knots, self.period, x)
        found: Floats = self.values[below] + share[:, None] * self._rises[below]
        found[np.isnan(x)] = self.missing
        return found

    def as_fitted(self) -> "Curve":
        """Without its far knots."""
        fitted = slice(self.far_knots, len(self.knots) - self.far_knots)
        return replace(self, knots=self.knots[fitted], values=self.values[fitted], far_knots=0)

    @cached_property
    def _rises(self) -> Floats:
        return np.diff(self.values, axis=0)


def locate(knots: Floats, period: float | None, x: Floats) -> tuple[NDArray[np.intp], Floats]:
    """The knot that starts each value's segment, and how far along it the value lies: 0 to 1, or NaN."""
    if period is not None:
        x = x - period * np.floor(x / period)
    below = knots[1:-1].searchsorted(x, side="right")
    share = (x - knots[below]) / (knots[below + 1] - knots[below])
    return below, np.minimum(np.maximum(share, 0), 1)


@dataclass(frozen=True, eq=False)
class NumberTerm:
    """The sum of its curves: one for each axis that matters, and for a date also periodic ones."""

    curves: tuple[Curve, ...]

    def to_json(self) -> dict[str, Any]:
        names = "axis", "knots", "values", "missing", "period"
        return {"curves": [_listed(each, *names) | _if_set(each, "far_knots") for each in self.curves]}


@dataclass(frozen=True, eq=False)
class CategoryTerm:
    """A lookup, which gives zeros for a category that it lacks. None is the missing category."""

    categories: tuple[Category, ...]
    values: Floats  # (categories, outputs)
    is_apart: bool = False  # the values are not centred, but offset from the zeros of a new category

    def to_json(self) -> dict[str, Any]:
        return {"categories": list(self.categories)} | _listed(self, "values") | _if_set(self, "is_apart")


@dataclass(frozen=True, eq=False)
class VectorTerm:
    """`vector @ matrix + offset`."""

    matrix: Floats  # (components, outputs)
    offset: Floats  # (outputs,)

    def to_json(self) -> dict[str, Any]:
        return _listed(self, "matrix", "offset")


Term = NumberTerm | CategoryTerm | VectorTerm


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """The terms as they are stored, apart from any layout. Two metrics with the same numbers are equal."""

    dims: int
    adjusts: bool  # each term has a last output beyond `dims`, which is its part of g
    terms: Mapping[str, Term]  # by feature; a feature that has none adds nothing
    rows: int = 0  # that it was learned from, if that is known

    @property
    def outputs(self) -> int:
        return self.dims + self.adjusts

    def bind(self, layout: Layout, codebook: Codebook) -> "MetricMap":
        """The map for points that `layout` encodes with `codebook`.

        This adds the metric's categories to the codebook, so bind before encoding queries: a category that
        no stored row has any longer then keeps its term.
        """
        lookups = {}
        for encoder in layout.categories:
            if isinstance(term := self.terms.get(encoder.name), CategoryTerm):
                categories = (parsed_category(encoder.column, each) for each in term.categories)
                codes = codebook.encode(encoder.name, categories, learn=True)
                lookups[encoder.name] = np.zeros((max(codes, default=-1) + 2, self.outputs))
                lookups[encoder.name][codes] = term.values
        return MetricMap(self, layout, lookups)

    def to_json(self) -> dict[str, Any]:
        terms = {name: term.to_json() for name, term in self.terms.items()}
        return {"dims": self.dims, "adjusts": self.adjusts, "terms": terms} | _if_set(self, "rows")

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "LearnedMetric":
        dims, adjusts = document["dims"], document["adjusts"]
        terms = {name: _term(term, dims + adjusts) for name, term in document["terms"].items()}
        return cls(dims, adjusts, terms, document.get("rows", 0))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, LearnedMetric) and self._text == other._text)

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        return json.dumps(self.to_json(), sort_keys=True)


class MappedRows(NamedTuple):
    """Rows in the learned space."""

    vectors: NDArray[Any]  # (rows, dims)
    g: Floats | None  # (rows,), if the metric adjusts


@dataclass(frozen=True, eq=False)
class MetricMap:
    """A learned metric bound to a layout and its category codes. In its points a missing number is NaN."""

    metric: LearnedMetric
    layout: Layout
    lookups: Mapping[str, Floats]  # by code, and then zeros for every other code

    def __call__(
        self, points: Points, features: Collection[str] | None = None, dtype: type = np.float64
    ) -> MappedRows:
        """The sum of the terms of `features`, by default all. It is taken in float64, in blocks of rows."""
        names = [name for name in self.layout.axes if features is None or name in features]
        dims = self.metric.dims
        vectors: NDArray[Any] = np.empty((len(points), dims), dtype)
        g = np.empty(len(points)) if self.metric.adjusts else None

        def fill(span: slice) -> None:
            block = points[span]
            total = np.zeros((len(block), self.metric.outputs))
            for name in names:
                total += self.term(name, block)
            vectors[span] = total[:, :dims]
            if g is not None:
                g[span] = total[:, dims]

        threads.map(fill, threads.spans(len(points), VALUES_AT_ONCE // self.metric.outputs))
        return MappedRows(vectors, g)

    def term(self, feature: str, points: Points) -> Floats:
        """One feature's term as (rows, outputs). If the metric adjusts, the last column is its part of g."""
        term, layout = self.metric.terms.get(feature), self.layout
        first = layout.axes[feature].start
        if isinstance(term, CategoryTerm):
            lookup, codes = self.lookups[feature], points.codes[:, first - layout.width]
            return np.asarray(lookup[np.minimum(codes, len(lookup) - 1)])  # UNSEEN is the last too
        if isinstance(term, VectorTerm):
            first -= layout.number_axes
            values = points.vectors[:, first : first + len(term.matrix)].astype(np.float64, order="C")
            # BLAS would round a row by its place in the block, and equal rows must get equal vectors.
            return np.asarray(np.einsum("ij,jk->ik", values, np.ascontiguousarray(term.matrix)) + term.offset)
        total = np.zeros((len(points), self.metric.outputs))
        for curve in term.curves if term else ():
            total += curve(points.numbers[:, first + curve.axis])
        return total

    def as_fitted(self) -> "MetricMap":
        """With curves that are flat beyond what was learned, so that one wild row cannot dwarf the rest."""
        terms = {
            name: NumberTerm(tuple(map(Curve.as_fitted, term.curves)))
            if isinstance(term, NumberTerm)
            else term
            for name, term in self.metric.terms.items()
        }
        return replace(self, metric=replace(self.metric, terms=terms))

    def are_new(self, feature: str, points: Points) -> NDArray[np.bool_]:
        """Which points have a value that the fit never saw, if the metric was extended for the feature."""
        term, found = self.metric.terms.get(feature), np.zeros(len(points), np.bool_)
        if isinstance(term, CategoryTerm) and term.is_apart:
            found |= ~self.term(feature, points).any(axis=1)
        for curve in term.curves if isinstance(term, NumberTerm) else ():
            if curve.far_knots:
                x = points.numbers[:, self.layout.axes[feature].start + curve.axis]
                knots = curve.as_fitted().knots
                found |= (x < knots[0]) | (x > knots[-1])
        return found


def stored_category(value: Any) -> Category:
    """A category of a `Codebook`, as a `CategoryTerm` holds it."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    category: Category = value
    return category


def parsed_category(column: Column, category: Category) -> object:
    """The reverse of `stored_category`."""
    parse = _PARSERS.get(column.type)
    return parse(category) if parse and category is not None else category


def _listed(source: object, *names: str) -> dict[str, Any]:
    return {name: np.asarray(getattr(source, name)).tolist() for name in names}


def _if_set(source: object, name: str) -> dict[str, Any]:
    """An optional key, which describes the fit and plays no part in a row's vector."""
    return _listed(source, name) if getattr(source, name) else {}


def _term(document: Mapping[str, Any], outputs: int) -> Term:
    def floats(values: object) -> Floats:
        return np.array(values, np.float64)

    def curve(each: Mapping[str, Any]) -> Curve:
        arrays = floats(each["knots"]), floats(each["values"]), floats(each["missing"])
        return Curve(
            each["axis"], *arrays, each["period"] and float(each["period"]), each.get("far_knots", 0)
        )

    if "curves" in document:
        return NumberTerm(tuple(map(curve, document["curves"])))
    if "matrix" in document:
        return VectorTerm(floats(document["matrix"]), floats(document["offset"]))
    values = floats(document["values"]).reshape(-1, outputs)
    return CategoryTerm(tuple(document["categories"]), values, document.get("is_apart", False))
