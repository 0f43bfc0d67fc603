"""Target leakage: features that alone predict the target nearly without error."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.search.points import Integers

VALUES_SAMPLED = 200_000  # rows times axes
ROWS_SAMPLED = (300, 2_500)
VECTOR_ROWS = 300  # that are compared as whole vectors
LEAST_ROWS = 40
LEAST_CHANCE_ERRORS = 10  # with fewer, a feature could avoid them all by luck

# Errors, as shares of that of guessing. A leak with some noise is told from a good feature by standing alone.
LEAK_ERROR = 0.02
LONE_LEAK_ERROR = {True: 0.15, False: 0.05}  # for classes and for values
WEAK_ERROR = 0.5


def rows_to_sample(layout: Layout) -> int:
    return int(np.clip(VALUES_SAMPLED // layout.width, *ROWS_SAMPLED))


def leaking_features(
    layout: Layout,
    rows: EncodedRows,
    has_classes: bool,
    exempt: Collection[str] = (),
    partitions: Integers | None = None,
) -> list[str]:
    """The features whose 1-NN error is next to none, on one axis or as a vector. `rows` have targets."""
    groups = np.zeros(len(rows), np.int64) if partitions is None else partitions
    order = np.random.default_rng(0).permutation(len(rows))  # or equal values would stay in stored order
    order = order[np.bincount(groups)[groups[order]] > 1]
    if len(order) < LEAST_ROWS or layout.width < 2:
        return []
    rows, groups = rows[order], groups[order]
    sizes = np.bincount(groups)[groups]
    _, targets, counts = np.unique(rows.targets, return_inverse=True, return_counts=True)
    _, cells, alike = np.unique(groups * len(counts) + targets, return_inverse=True, return_counts=True)
    by_chance = 1 - np.mean(alike[cells] / sizes)
    if by_chance * len(rows) < LEAST_CHANCE_ERRORS:
        return []
    ranks = (np.cumsum(counts) - counts / 2)[targets]  # so that a few extreme values do not decide
    variance = np.var(ranks - np.bincount(groups, ranks)[groups] / sizes)

    def error(nearest: Integers) -> float:
        differences = ranks[: len(nearest)] - ranks[nearest]
        if has_classes:
            return float(np.mean(differences != 0) / by_chance)
        return float(np.mean(differences**2) / (2 * variance))

    errors = [
        (name, error(nearest))
        for name, nearest in _nearest_by_axis(layout, rows, groups)
        if name not in exempt
    ]
    is_lone = sum(each < WEAK_ERROR for _, each in errors) == 1
    most = LONE_LEAK_ERROR[has_classes] if is_lone else LEAK_ERROR
    leaking = {name for name, each in errors if each <= most}
    for encoder, values in layout.numeric_values(rows.points):
        is_one_of_several = encoder.width > 1 and len(layout.features) > 1
        if (
            is_one_of_several
            and by_chance * VECTOR_ROWS >= LEAST_CHANCE_ERRORS
            and error(_nearest_vector(values, groups)) <= LEAK_ERROR
        ):
            leaking.add(encoder.name)
    return [column.name for column in layout.features if column.name in leaking]


def _nearest_vector(values: NDArray[Any], groups: Integers) -> Integers:
    """For each of the first rows, the position of the nearest other of them in its group."""
    vectors = np.nan_to_num(values[:VECTOR_ROWS].astype(np.float64))
    vectors -= vectors.mean(axis=0)
    distances = (vectors**2).sum(axis=1) - 2 * vectors @ vectors.T  # less each row's own constant
    distances[groups[:VECTOR_ROWS, None] != groups[:VECTOR_ROWS]] = np.inf
    np.fill_diagonal(distances, np.inf)
    return np.asarray(distances.argmin(axis=1))


def _nearest_by_axis(layout: Layout, rows: EncodedRows, groups: Integers) -> Iterator[tuple[str, Integers]]:
    """For each axis, its feature and each row's nearest other row along it."""
    for encoder, values in layout.numeric_values(rows.points):
        yield from ((encoder.name, _nearest(axis, groups, is_category=False)) for axis in values.T)
    for category, codes in zip(layout.categories, rows.points.codes.T, strict=True):
        yield category.name, _nearest(codes, groups, is_category=True)


def _nearest(axis: NDArray[Any], groups: Integers, is_category: bool) -> Integers:
    """The position of the nearest other value in the group of each. Missing ones are near only each other."""
    values = np.nan_to_num(axis.astype(np.float64), nan=1e200)
    order = np.lexsort((values, groups))
    gaps = np.diff(values[order], prepend=0, append=0)
    gaps[np.diff(groups[order], prepend=-1, append=-1) != 0] = np.inf
    nearest = np.empty_like(order)
    nearest[order] = order[np.arange(len(order)) + np.where(gaps[:-1] <= gaps[1:], -1, 1)]
    if is_category:  # codes that differ are no nearer for being close, so a lone one gets any row
        lone = order[np.minimum(gaps[:-1], gaps[1:]) > 0]
        nearest[lone] = _nearest(np.zeros(len(order)), groups, is_category=False)[lone]
    return nearest
