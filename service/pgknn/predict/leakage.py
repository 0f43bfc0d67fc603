"""Target leakage: features that alone predict the target nearly without error."""

from collections.abc import Collection, Iterator

import numpy as np

from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.search.points import Floats, Integers

VALUES_SAMPLED = 200_000  # rows times axes
ROWS_SAMPLED = (300, 5_000)
LEAST_ROWS = 40
LEAST_CHANCE_ERRORS = 10  # with fewer, a feature could avoid them all by luck

# Errors, as shares of that of guessing. A leak with some noise is told from a good feature by standing alone.
LEAK_ERROR = 0.02
LONE_LEAK_ERROR = {True: 0.15, False: 0.05}  # for classes and for values
WEAK_ERROR = 0.5


def rows_to_sample(layout: Layout) -> int:
    return int(np.clip(VALUES_SAMPLED // layout.width, *ROWS_SAMPLED))


def leaking_features(
    layout: Layout, rows: EncodedRows, has_classes: bool, exempt: Collection[str] = ()
) -> list[str]:
    """The features with an axis whose 1-NN leave-one-out error is next to none. `rows` have targets."""
    if len(rows) < LEAST_ROWS or layout.width < 2:
        return []
    rows = rows[np.random.default_rng(0).permutation(len(rows))]  # or equal values would stay in stored order
    _, targets, counts = np.unique(rows.targets, return_inverse=True, return_counts=True)
    by_chance = 1 - ((counts / len(rows)) ** 2).sum()
    if by_chance * len(rows) < LEAST_CHANCE_ERRORS:
        return []
    ranks = (np.cumsum(counts) - counts / 2)[targets]  # so that a few extreme values do not decide

    def error(values: Floats, is_category: bool) -> float:
        differences = ranks - ranks[_nearest(values, is_category)]
        if has_classes:
            return float(np.mean(differences != 0) / by_chance)
        return float(np.mean(differences**2) / (2 * ranks.var()))

    errors = [
        (name, error(values, codes)) for name, values, codes in _axes(layout, rows) if name not in exempt
    ]
    is_lone = sum(each < WEAK_ERROR for _, each in errors) == 1
    most = LONE_LEAK_ERROR[has_classes] if is_lone else LEAK_ERROR
    return list(dict.fromkeys(name for name, each in errors if each <= most))


def _axes(layout: Layout, rows: EncodedRows) -> Iterator[tuple[str, Floats, bool]]:
    """Each axis's feature, its values, and whether they are category codes."""
    for encoder, values in layout.numeric_values(rows.points):
        yield from ((encoder.name, axis.astype(np.float64), False) for axis in values.T)
    for category, codes in zip(layout.categories, rows.points.codes.T, strict=True):
        yield category.name, codes.astype(np.float64), True


def _nearest(values: Floats, is_category: bool) -> Integers:
    """For each value, the position of the nearest other. Missing values are near only each other."""
    values = np.nan_to_num(values, nan=1e200)
    order = np.argsort(values, kind="stable")
    gaps = np.diff(values[order], prepend=-np.inf, append=np.inf)
    places = np.arange(len(order)) + np.where(gaps[:-1] <= gaps[1:], -1, 1)
    if is_category:  # codes that differ are no nearer for being close, so a lone one gets any row
        lone = np.flatnonzero(np.minimum(gaps[:-1], gaps[1:]) > 0)
        places[lone] = np.argsort(order)[order[lone] - 1]
    nearest = np.empty_like(order)
    nearest[order] = order[places]
    return nearest
