"""The chance that a predicted label is right: isotonic regression on the neighbours' support for it."""

import numpy as np
from numpy.typing import NDArray

from pgknn.predict.constants import CROWD_SHARE, LEAST_KNOT_ROWS, SET_NEIGHBORS, SUPPORT_BINS
from pgknn.search.points import Floats


def support(share: Floats, soft_share: Floats, rows: Floats) -> Floats:
    """The mean of a label's two shares, without class weights, lowered where few `rows` were found."""
    rows = np.minimum(rows, SET_NEIGHBORS)
    return np.asarray((share + soft_share) / 2 * rows / (rows + 1))


def rightness(is_right: NDArray[np.bool_], supports: Floats, tied_rows: Floats) -> Floats:
    """How far each left-out row counts as right, from 0 to 1. `tied_rows` are those of `ClassScores`.

    Many tied rows all get the same vote, less their own. If it is close, each tips it against itself and all
    are wrong, and a few such ties do not average that out. There each counts as the label's share.
    """
    shares = np.minimum(supports * (SET_NEIGHBORS + 1) / SET_NEIGHBORS, 1)
    return np.where(tied_rows >= CROWD_SHARE * len(supports), shares, is_right)


def fit_knots(supports: Floats, is_right: Floats | NDArray[np.bool_]) -> list[list[float]]:
    """Ascending pairs of a support and a probability, by pooling adjacent violators.

    Below the least support that was seen they fall to 0, since nothing is known of such votes.
    """
    if not len(supports):
        return [[0.0, 0.0], [1.0, 1.0]]
    bins = (supports * SUPPORT_BINS + 1e-6).astype(np.int64)  # rounding must not move a value off an edge
    sums = np.stack([np.bincount(bins, weights) for weights in (np.ones(len(bins)), supports, is_right)], 1)
    sums = sums[sums[:, 0] > 0]
    pools: list[Floats] = []  # rows, the sum of their supports, and those that are right
    for place, pool in enumerate(sums, start=1):
        while pools and (
            pools[-1][0] < LEAST_KNOT_ROWS
            or pools[-1][2] * pool[0] >= pool[2] * pools[-1][0]
            or (place == len(sums) and pool[0] < LEAST_KNOT_ROWS)
        ):
            pool = pool + pools.pop()
        pools.append(pool)
    rows, supported, right = np.array(pools).T
    # One more row, as right as its support says, keeps a small pool from promising certainty.
    chances = np.maximum.accumulate((right + supported / rows) / (rows + 1))
    knots: list[list[float]] = np.column_stack([supported / rows, chances]).tolist()
    return [[0.0, 0.0], [float(supports.min()) * (1 - 1e-6), knots[0][1]], *knots]
