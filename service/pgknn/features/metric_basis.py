"""The inputs of metric learning: rows as slots of a table, and that table as a linear map of coefficients.

A number lies between two knots and a category is one level, and each knot and level is a *slot*. A row's
vector is a sum of the table's rows at its slots, so a step's cost does not depend on how many there are.
*Inputs* have the coefficients: a curve's shapes, a level, or a principal component of a vector.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.features import metric_kernels
from pgknn.features.codebook import Codebook
from pgknn.features.curve_shapes import Shapes, shapes_of
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import (
    CategoryTerm,
    Curve,
    NumberTerm,
    Term,
    VectorTerm,
    locate,
    stored_category,
)
from pgknn.features.metric_kernels import Singles
from pgknn.search.points import Floats, Integers, Points
from pgknn.search.projection import leading_axes

SEGMENTS, SMALL_SEGMENTS, SMALL_DATASET = 24, 16, 4_000
MAX_SEGMENTS = 1_000  # of all the number axes together, unless that leaves each fewer than 2
MAX_LEVELS = 1_000  # of one feature: the commonest
MIN_LEVEL_ROWS = 2
RARE_LEVEL_ROWS = 5  # a level with this many rows counts half
MAX_COMPONENTS = 192
COMPONENT_ROWS = 4_000
VECTOR_VARIANCE = 16.0  # at the start, a vector counts as much as this many numbers at most
LARGEST = 1e3  # of a component: a wild row beyond those that set the scale would overflow float32
DIGITS = 5


class _Curve(NamedTuple):
    feature: str
    axis: int
    shapes: Shapes
    x: Floats


class _Levels(NamedTuple):
    feature: str
    codes: Integers  # the commonest first
    shares: Floats  # of the rows
    inputs: slice


class _Components(NamedTuple):
    feature: str
    mean: Floats
    axes: Floats  # (width, components), scaled
    inputs: slice


class Basis:
    """A sample of rows, ready to be mapped by coefficients of shape (inputs, outputs).

    Each curve has the same number of inputs and of slots, the last being for a missing value. Then come the
    levels and the components, whose coefficients are their rows of the table, and two rows of zeros.
    """

    def __init__(self, layout: Layout, points: Points, features: Collection[str]) -> None:
        self.owners = np.empty(0, np.int64)  # of each input: the number of its feature
        self.gains = np.empty(0, np.float32)  # of each input: how readily its coefficients move
        self.leads = np.empty(0, np.bool_)  # the inputs that make up the distance that training starts from
        self._numbers = {name: number for number, name in enumerate(layout.axes)}
        self._curves = _curves(layout, points, features)
        self._levels: list[_Levels] = []
        self._components: list[_Components] = []

        size = max((len(curve.shapes.knots) + 1 for curve in self._curves), default=1)
        categories = [each for each in enumerate(layout.categories) if each[1].name in features]
        self._shapes = np.zeros((len(self._curves), size, size), np.float32)
        self._slots = np.empty((len(points), len(self._curves) + len(categories)), np.int32)
        self._shares = np.zeros(self._slots.shape, np.float32)
        for column, curve in enumerate(self._curves):
            self._add_curve(column, curve)
        self._curve_inputs = slice(len(self.gains))
        for column, (axis, encoder) in enumerate(categories, len(self._curves)):
            self._slots[:, column] = self._add_levels(encoder.name, points.codes[:, axis])
        self._dense_inputs = slice(len(self.gains), None)
        dense = [
            self._add_components(encoder.name, values)
            for encoder, values in layout.numeric_values(points)
            if encoder.block == "vectors" and encoder.name in features
        ]
        self._dense = np.hstack([np.empty((len(points), 0), np.float32), *dense])
        self._slots[self._slots < 0] = len(self.gains)

    @property
    def components(self) -> int:
        """How many of the inputs are those of vectors."""
        return int(self._dense.shape[1])

    @property
    def level_rows(self) -> Floats:
        """For each input that is a level, how many rows have it, and for the others infinity."""
        rows = np.full(len(self.gains), np.inf)
        for levels in self._levels:
            rows[levels.inputs] = levels.shares * len(self._slots)
        return rows

    def map(self, coefficients: Singles, rows: Integers) -> Singles:
        """The outputs of `rows`. A row has a whole number of SIMD vectors of them."""
        sums = np.empty((len(rows), coefficients.shape[1]), np.float32)
        metric_kernels.look_up(self._table(coefficients), self._slots, self._shares, rows, sums)
        if self.components:
            sums += self._dense.take(rows, axis=0) @ coefficients[self._dense_inputs]
        return sums

    def gradient(self, by_row: Singles, rows: Integers) -> Singles:
        """The transpose of `map`: the gradient in the coefficients, from that in the outputs of `rows`."""
        table = np.zeros((len(self.gains) + 2, by_row.shape[1]), np.float32)
        metric_kernels.scatter(table, self._slots, self._shares, rows, by_row)
        curves = self._curve_rows(table)
        curves[:] = self._shapes.transpose(0, 2, 1) @ curves
        if self.components:
            table[:-2][self._dense_inputs] = self._dense.take(rows, axis=0).T @ by_row
        return table[:-2]

    def terms(self, coefficients: Floats, codebook: Codebook) -> dict[str, Term]:
        """The same map as centred terms over raw axes."""
        table, curves = self._table(coefficients), dict[str, list[Curve]]()
        for (feature, axis, shapes, _), slots in zip(self._curves, self._curve_rows(table), strict=True):
            values = _rounded(slots)
            curve = Curve(axis, shapes.knots, values[: len(shapes.knots)], values[-1], shapes.period)
            curves.setdefault(feature, []).append(curve)
        terms: dict[str, Term] = {feature: NumberTerm(tuple(own)) for feature, own in curves.items()}
        for feature, mean, axes, inputs in self._components:
            matrix = _rounded(axes @ table[inputs])
            terms[feature] = VectorTerm(matrix, -mean @ matrix)
        for feature, codes, shares, inputs in self._levels:
            known = codebook.categories(feature)
            categories = tuple(stored_category(known[code]) for code in codes)
            terms[feature] = CategoryTerm(categories, _rounded(table[inputs] - shares @ table[inputs]))
        return terms

    def _table(self, coefficients: NDArray[Any]) -> NDArray[Any]:
        table = np.concatenate([coefficients, np.zeros((2, coefficients.shape[1]), coefficients.dtype)])
        curves = self._curve_rows(table)
        curves[:] = self._shapes @ curves
        return table

    def _curve_rows(self, table: NDArray[Any]) -> NDArray[Any]:
        return table[self._curve_inputs].reshape(*self._shapes.shape[:2], table.shape[1])

    def _add_inputs(self, feature: str, gains: Floats, leads: int) -> slice:
        self.owners = np.append(self.owners, np.full(len(gains), self._numbers[feature]))
        self.gains = np.append(self.gains, gains.astype(np.float32))
        self.leads = np.append(self.leads, np.arange(len(gains)) < leads)
        return slice(len(self.gains) - len(gains), len(self.gains))

    def _add_curve(self, column: int, curve: _Curve) -> None:
        """Its shapes are centred, and a missing value starts at their mean."""
        shapes, matrix, missing = curve.shapes, self._shapes[column], np.isnan(curve.x)
        below, shares = locate(shapes.knots, shapes.period, curve.x)
        (knots, count), size = shapes.values.shape, len(matrix)
        known, moved = below[~missing], shares[~missing]
        usage = np.bincount(known, 1 - moved, knots) + np.bincount(known + 1, moved, knots)
        matrix[:knots, :count] = shapes.values - usage @ shapes.values / len(known)
        gains = np.pad(shapes.gains, (0, size - count))
        if missing.any() and shapes.period is None:
            matrix[:, -1], gains[-1] = np.eye(size)[-1] - missing.mean(), 1
        first = self._add_inputs(curve.feature, gains, shapes.leads).start
        self._slots[:, column] = first + np.where(missing, size - 1, below)
        self._shares[:, column] = np.where(missing, 0, shares)

    def _add_levels(self, feature: str, codes: NDArray[np.int32]) -> Integers:
        """Each row's slot, or -1 if its level is too rare to have one."""
        distinct, firsts, places, counts = np.unique(codes, True, True, True)
        kept = np.lexsort([firsts, -counts])[: min(MAX_LEVELS, np.count_nonzero(counts >= MIN_LEVEL_ROWS))]
        slots, counts = np.full(len(distinct), -1), counts[kept]
        if len(kept) and len(distinct) > 1:
            inputs = self._add_inputs(feature, np.sqrt(counts / (counts + RARE_LEVEL_ROWS)), len(kept))
            slots[kept] = np.arange(inputs.start, inputs.stop)
            self._levels.append(
                _Levels(feature, distinct[kept].astype(np.int64), counts / len(codes), inputs)
            )
        return slots[places]

    def _add_components(self, feature: str, values: NDArray[Any]) -> Singles:
        """The rows' leading principal components, on one scale."""
        mean = values.mean(axis=0, dtype=np.float64)
        some = values[:COMPONENT_ROWS] - mean
        axes = leading_axes(some, 2 * MAX_COMPONENTS, rounds=2)[:, :MAX_COMPONENTS]
        variance = ((some @ axes) ** 2).sum() / len(some)
        axes *= np.sqrt(min(VECTOR_VARIANCE, axes.shape[1]) / variance) if variance else 0
        inputs = self._add_inputs(feature, np.ones(axes.shape[1]), axes.shape[1])
        self._components.append(_Components(feature, mean, axes, inputs))
        blocks = np.array_split(values, len(values) // COMPONENT_ROWS + 1)
        return np.vstack(
            [((each - mean) @ axes).clip(-LARGEST, LARGEST).astype(np.float32) for each in blocks]
        )


def _curves(layout: Layout, points: Points, features: Collection[str]) -> list[_Curve]:
    segments = SMALL_SEGMENTS if len(points) < SMALL_DATASET else SEGMENTS
    segments = max(min(segments, MAX_SEGMENTS // max(layout.number_axes, 1)), 2)
    curves = []
    for encoder in layout.numbers:
        for axis, x in enumerate(points.numbers[:, layout.axes[encoder.name]].T):
            ordered = np.sort(x[~np.isnan(x)])
            if encoder.name in features and len(ordered):
                found = shapes_of(encoder.column, ordered, segments)
                curves += [
                    _Curve(encoder.name, axis, each, x)
                    for each in found
                    if each.leads or len(ordered) < len(x)
                ]
    return curves


def _rounded(values: Floats) -> Floats:
    """To DIGITS digits of the largest in each column, which halves the size of the JSON."""
    largest = abs(values).max(axis=0)
    powers = DIGITS - 1 - np.floor(np.log10(np.where(largest > 1e-200, largest, 1)))
    up, down = 10 ** np.maximum(powers, 0), 10 ** np.maximum(-powers, 0)
    return np.asarray((values * up / down).round() * down / up + 0)  # adding 0 turns -0 into 0
