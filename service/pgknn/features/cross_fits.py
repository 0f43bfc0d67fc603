"""Cross-fits: further fits of a learned metric, each without some of the rows, by which those are judged.

A metric has seen the targets that it was learned from, so it predicts stored rows better than new ones even
when each is left out of its own vote. Scores and calibrations of stored rows therefore use its cross-fits.
"""

from typing import Any, NamedTuple

from pgknn.features.learned_metric import LearnedMetric

MANY_ROWS = 5_000  # half of so many teach nearly as much as all

Unseen = dict[str, Any]
"""The rows that a cross-fit is not learned from, in terms that hold for rows written later too.

Either those in one `fold` of so many `folds`, by a hash of their ids, or those whose time in `columns` is
`from` some moment on.
"""


class CrossFit(NamedTuple):
    unseen: Unseen
    metric: LearnedMetric | None  # None if too few rows were left, and then euclidean stands in


class CrossFitted(NamedTuple):
    metric: LearnedMetric  # from all rows
    cross_fits: list[CrossFit]


def hash_folds(rows: int) -> list[Unseen]:
    """Folds that cover every row."""
    folds = 3 if rows < MANY_ROWS else 2
    return [{"fold": fold, "folds": folds} for fold in range(folds)]


def for_span(cross_fits: list[CrossFit], columns: list[str], start: float | None) -> list[CrossFit]:
    """Those that judge the rows from time `start` on: one that saw none so late, or else one a fold.

    `knn._cross_fits_for_span` does the same.
    """
    earlier = [
        each
        for each in cross_fits
        if start is not None and each.unseen.get("columns") == columns and each.unseen["from"] <= start
    ]
    return earlier or [each for each in cross_fits if "fold" in each.unseen]
