"""The inputs of metric learning: rows as slots of a table, and that table as a linear map of coefficients.

A number lies between two knots and a category is one level, and each knot and level is a *slot*. A row's
vector is a sum of the table's rows at its slots, so a step's cost does not depend on how many there are.
*Inputs* have the coefficients: a curve's z-score and ramps, a level, or a principal component of a vector.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.features import metric_kernels
from pgknn.features.codebook import Codebook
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
from pgknn.features.scaling import ROUNDING
from pgknn.search.points import Floats, Integers, Points

SEGMENTS = 16
SMALL_DATASET = 2_000  # below this, half the segments
CLIP = 3.0  # z-scores are softly clipped to this
MAX_LEVELS = 1_000  # of one feature: the commonest
MIN_LEVEL_ROWS = 2
MAX_COMPONENTS = 128
COMPONENT_ROWS = 4_000
DAY = 86_400.0
PERIODS_IN_DAYS = {1.0: 12, 7.0: 7, 365.2425: 12}  # time of day, weekday and season, with their segments
DIGITS = 6
RAMP = 1.0


class _Curve(NamedTuple):
    feature: str
    axis: int
    knots: Floats
    period: float | None


class _Levels(NamedTuple):
    feature: str
    codes: Integers  # the commonest first
    first: int  # its first input


class _Components(NamedTuple):
    feature: str
    mean: Floats
    axes: Floats  # (width, components), scaled
    first: int  # its first input


@dataclass(frozen=True)
class Prior:
    """What is known of each input before training."""

    feature: Integers  # its place in the layout
    start: Singles  # the length of its coefficients; together they give about the standardised distance
    gain: Singles  # how readily they move


class Basis:
    """A sample of rows, ready to be mapped by coefficients of shape (inputs, outputs).

    The table has the same number of slots for each curve, the last being for a missing value. Then come the
    levels and the components, whose coefficients are their rows of the table, and two rows of zeros.
    """

    def __init__(self, layout: Layout, points: Points, used: set[str]) -> None:
        self._layout, self._size = layout, SEGMENTS // (2 if len(points) < SMALL_DATASET else 1)
        self._curves: list[_Curve] = []
        self._levels: list[_Levels] = []
        self._components: list[_Components] = []
        self._priors: list[tuple[str, Floats, Floats]] = []
        self._slots_each = max(self._size, *PERIODS_IN_DAYS.values()) + 2
        located, shapes = self._add_curves(points, used)
        self._shapes = np.array(shapes, np.float32).reshape(-1, self._slots_each, self._slots_each)
        self._curve_inputs = self.inputs
        levels = [
            self._add_levels(each.name, codes)
            for each, codes in zip(layout.categories, points.codes.T, strict=True)
            if each.name in used
        ]
        self._sparse_inputs = self.inputs
        dense = [
            self._add_components(encoder.name, values)
            for encoder, values in layout.numeric_values(points)
            if encoder.block == "vectors" and encoder.name in used
        ]
        self.dense = np.hstack([np.empty((len(points), 0), np.float32), *dense])
        located += [(np.where(slots < 0, self.inputs, slots), np.zeros(len(points))) for slots in levels]
        self._slots = np.empty((len(points), len(located)), np.int32)
        self._shares = np.empty(self._slots.shape, np.float32)
        for column, (slots, shares) in enumerate(located):
            self._slots[:, column], self._shares[:, column] = slots, shares

    @property
    def inputs(self) -> int:
        return sum(len(start) for _, start, _ in self._priors)

    def prior(self) -> Prior:
        places = {name: place for place, name in enumerate(self._layout.axes)}
        names, starts, gains = zip(*self._priors, strict=True)
        feature = np.repeat([places[name] for name in names], [len(each) for each in starts])
        return Prior(feature, *(np.concatenate(each).astype(np.float32) for each in (starts, gains)))

    def map(self, coefficients: Singles, rows: Integers) -> Singles:
        """The outputs of `rows`."""
        sums = np.empty((len(rows), coefficients.shape[1]), np.float32)
        metric_kernels.look_up(self._table(coefficients), self._slots, self._shares, rows, sums)
        if self.dense.size:
            sums += self.dense[rows] @ coefficients[self._sparse_inputs :]
        return sums

    def gradient(self, by_row: Singles, rows: Integers) -> Singles:
        """The gradient in the coefficients, from that in the outputs of `rows`."""
        outputs = by_row.shape[1]
        table = np.zeros((self._sparse_inputs + self.dense.shape[1] + 2, outputs), np.float32)
        metric_kernels.scatter(table, self._slots, self._shares, rows, by_row)
        curves = table[: self._curve_inputs].reshape(-1, self._slots_each, outputs)
        curves[:] = self._shapes.transpose(0, 2, 1) @ curves
        if self.dense.size:
            table[self._sparse_inputs : -2] = self.dense[rows].T @ by_row
        return table[:-2]

    def terms(self, coefficients: Floats, codebook: Codebook) -> dict[str, Term]:
        """The same map as centred terms over raw axes, in the order of the layout."""
        table = self._table(coefficients)
        shares = np.bincount(self._slots.ravel(), minlength=len(table)) / len(self._slots)
        curves: dict[str, list[Curve]] = {}
        for place, (feature, axis, knots, period) in enumerate(self._curves):
            own = _rounded(table[place * self._slots_each :][: self._slots_each])
            curves.setdefault(feature, []).append(Curve(axis, knots, own[: len(knots)], own[-1], period))
        terms: dict[str, Term] = {name: NumberTerm(tuple(own)) for name, own in curves.items()}
        for feature, mean, axes, first in self._components:
            matrix = _rounded(axes @ table[first : first + axes.shape[1]])
            terms[feature] = VectorTerm(matrix, -mean @ matrix)
        for feature, codes, first in self._levels:
            if len(codes):
                span, known = slice(first, first + len(codes)), codebook.categories(feature)
                values = table[span] - shares[span] @ table[span]
                terms[feature] = CategoryTerm(
                    tuple(stored_category(known[code]) for code in codes), _rounded(values)
                )
        return terms

    def _table(self, coefficients: NDArray[Any]) -> NDArray[Any]:
        outputs = coefficients.shape[1]
        table = np.concatenate([coefficients, np.zeros((2, outputs), coefficients.dtype)])
        curves = table[: self._curve_inputs].reshape(-1, self._slots_each, outputs)
        curves[:] = self._shapes @ curves
        return table

    def _add_curves(self, points: Points, used: set[str]) -> tuple[list[tuple[Any, Any]], list[Floats]]:
        located, shapes = [], []
        for encoder, values in self._layout.numeric_values(points):
            if encoder.block != "numbers" or encoder.name not in used:
                continue
            for axis, x in enumerate(np.ascontiguousarray(values.T)):
                missing = np.isnan(x)
                known = np.sort(x[~missing])
                if not len(known):
                    continue
                knots = np.unique(known[np.linspace(0, len(known) - 1, self._size + 1).round().astype(int)])
                if knots[-1] - knots[0] <= ROUNDING * abs(knots).max():
                    continue
                size = self._slots_each
                below, share = locate(knots, None, x)
                slots, share = np.where(missing, size - 1, below), np.where(missing, 0, share)
                usage = np.bincount(slots, 1 - share, size + 1) + np.bincount(slots + 1, share, size + 1)
                usage = usage[:size] / len(x)
                shape = np.zeros((size, size))
                z = (knots - known.mean()) / known.std()
                shape[: len(knots), 0] = z / np.sqrt(1 + (z / CLIP) ** 2)
                shape[: len(knots), 1 : len(knots)] = np.tri(len(knots), len(knots) - 1, -1)
                shape[:-1] -= usage[:-1] @ shape[:-1] / usage[:-1].sum()
                if missing.any():
                    shape[-1, -1] = 1
                    shape[:, -1] -= usage[-1]
                located.append((slots + self.inputs, share))
                shapes.append(shape)
                self._curves.append(_Curve(encoder.name, axis, knots, None))
                self._priors.append((encoder.name, np.eye(size)[0], np.append(1, np.full(size - 1, RAMP))))
        return located, shapes

    def _add_levels(self, feature: str, codes: NDArray[np.int32]) -> Integers:
        """Each row's slot, or -1 if its level is too rare to have one."""
        distinct, firsts, places, counts = np.unique(
            codes, return_index=True, return_inverse=True, return_counts=True
        )
        kept = np.lexsort([firsts, -counts])[: min(MAX_LEVELS, np.count_nonzero(counts >= MIN_LEVEL_ROWS))]
        slots = np.full(len(distinct), -1)
        slots[kept] = self.inputs + np.arange(len(kept))
        self._levels.append(_Levels(feature, distinct[kept].astype(np.int64), self.inputs))
        self._priors.append((feature, np.ones(len(kept)), np.ones(len(kept))))
        return slots[places]

    def _add_components(self, feature: str, values: NDArray[Any]) -> Singles:
        """The rows' leading principal components, on one scale."""
        mean = values.mean(axis=0, dtype=np.float64)
        some = values[:COMPONENT_ROWS] - mean
        variances, axes = np.linalg.eigh(some.T @ some / len(some))
        variances, axes = variances[::-1][:MAX_COMPONENTS], axes[:, ::-1][:, :MAX_COMPONENTS]
        axes = axes / (np.sqrt(variances.mean()) or 1)
        self._components.append(_Components(feature, mean, axes, self.inputs))
        self._priors.append((feature, np.ones(len(variances)), np.ones(len(variances))))
        return np.asarray((values - mean.astype(np.float32)) @ axes.astype(np.float32))


def _rounded(values: Floats) -> Floats:
    """To DIGITS digits of the largest in each column, which halves the size of the JSON."""
    rounded = values.astype(np.float64)
    for column in rounded.T:
        if largest := abs(column).max():
            column[:] = column.round(DIGITS - 1 - int(np.floor(np.log10(largest))))
    return rounded
