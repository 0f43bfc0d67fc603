"""Fitting the linear map that sketches are projected by, such that no distance grows and few shrink by much.

Each function takes a sample of centred rows, and returns a (columns, axes) matrix, or None if none would pay.
Costs are in units of comparing one int16 coordinate.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats
from pgknn.search.sketches import Int8Tolerance, int8_allowance

FLOAT_AXES = 16
"""Rows up to this wide keep every axis as a float. Under L2, the axes past this many are quantized."""

N_PROBES = 32
"""How many rows of the sample serve as trial queries."""

MAX_INT8_UNPRUNED = 0.04
"""Of a sample. The share of all rows is far less, since their nearest is nearer."""


def decorrelating_rotation(sample: Floats) -> Floats | None:
    """All principal axes of narrow rows, if they are so correlated that boxes would then fit far better."""
    if sample.shape[1] < 6 or len(sample) < 128:
        return None
    covariance = np.cov(sample, rowvar=False) + 1e-3 * np.eye(sample.shape[1])
    variances, axes = np.linalg.eigh(covariance)
    log_ratio = np.log(np.maximum(variances, 1e-3)).mean() - np.log(covariance.diagonal()).mean()
    return np.ascontiguousarray(axes) if log_ratio < np.log(0.75) else None


def leading_axes(rows: NDArray[Any], count: int, rounds: int = 1) -> Floats:
    """Orthonormal axes by falling variance: all if `rows` are narrow, or `count` by subspace iteration."""
    if rows.shape[1] <= 1.6 * count:
        return np.asarray(np.linalg.eigh((rows.T @ rows).astype(np.float64))[1][:, ::-1])
    axes = rows[:: max(len(rows) // count, 1)][:count].T
    for _ in range(rounds):
        axes = np.linalg.qr((rows.T @ (rows @ axes.astype(rows.dtype))).astype(np.float64))[0]
    projected = rows @ axes.astype(rows.dtype)
    return np.asarray(axes @ np.linalg.eigh((projected.T @ projected).astype(np.float64))[1][:, ::-1])


def principal_axes(sample: Floats, n_points: int, *, or_int8: bool) -> Floats | None:
    """PCA for L2: orthonormal axes by falling variance, as many as make a search cheapest.

    If some are dropped, a column of zeros follows, to make room for the length of the residual. If `or_int8`,
    a tree on these axes must also beat a scan of `n_points` int8 sketches.
    """
    width = sample.shape[1]
    lengths = np.linalg.norm(sample, axis=1, keepdims=True)
    clipped = sample / np.maximum(lengths, max(np.median(lengths), 1e-9))  # limits the weight of outliers
    clipped = clipped[N_PROBES:].astype(np.float32)
    if len(clipped) < 256:
        return None
    axes = leading_axes(clipped, 256)
    projected, squares = sample @ axes, lengths[:, 0] ** 2
    distances = squares[:N_PROBES, None] + squares - 2 * sample[:N_PROBES] @ sample.T
    radii = _nearest_other(distances)

    def unpruned(n_axes: int, radii: Floats = radii) -> float:
        kept = projected[:, :n_axes]
        residuals = np.sqrt(np.maximum(squares - (kept * kept).sum(axis=1), 0))
        products = kept[:N_PROBES] @ kept.T + residuals[:N_PROBES, None] * residuals
        return _unpruned_share(squares[:N_PROBES, None] + squares - 2 * products, radii)

    if unpruned(FLOAT_AXES) > 0.5:
        return None
    choices = [n for n in (31, 47, 63, 95, 127, 159, 191, 255) if n < min(width - 1, axes.shape[1])]
    costs = {n: n + unpruned(n) * _exact_cost(width) for n in choices}
    if axes.shape[1] == width:
        costs[width] = width
    best = min(costs, key=costs.__getitem__)
    if costs[best] > width:
        return None
    if or_int8:  # a tree visits the leaves within about twice the tenth distance, which is extrapolated
        growth = radii.clip(0) / np.maximum(np.partition(distances, 8, axis=1)[:, 8, None], 1e-300)
        tenth = radii * growth ** max(math.log(n_points / (10 * len(sample)), 8), 0)
        past_floats = min(10 * unpruned(FLOAT_AXES, tenth), 1)  # one row takes its whole leaf along
        visited = max(unpruned(FLOAT_AXES, 4.5 * tenth), past_floats)
        if 85 * visited + 1.4 * best * past_floats > 16 + width / 2:
            return None
    return np.column_stack((axes[:, :best], np.zeros((width, int(best < width))))).copy(order="C")


def int8_tolerance(sample: Floats, error: float) -> Int8Tolerance | None:
    """For L2: the tolerance that suits int8 with this relative `error`, or None if they are too coarse."""
    squares = np.einsum("ij,ij->i", sample, sample)
    both = squares[:N_PROBES, None] + squares
    distances = np.maximum(both - 2 * sample[:N_PROBES] @ sample.T, 0)
    radii = _nearest_other(distances)
    cosine = max(1 - float(np.median(radii[:, 0] / np.maximum(2 * squares[:N_PROBES], 1e-300))), 0.0)
    tolerance = Int8Tolerance(min(error / math.sqrt(max(1 - cosine**2, 1e-9)), 0.05), cosine)
    bounds = (distances - int8_allowance(tolerance, both, both, both * error**2)) / tolerance.squared_gain
    return tolerance if _unpruned_share(bounds, radii) < MAX_INT8_UNPRUNED else None


def column_groups(sample: Floats) -> Floats | None:
    """For L1: sums over groups of correlated columns. The gap of a sum is at most the sum of the gaps."""
    width = sample.shape[1]
    if len(sample) < 256 or width > 2048:
        return None
    sample = sample[::2].astype(np.float32)
    radii = _nearest_other(_l1_from_probes(sample))
    best, best_cost = None, 4.0 * width
    for basis in _coarser_groupings(sample):
        unpruned = _unpruned_share(_l1_from_probes(sample @ basis), radii)
        cost = 4 * basis.shape[1] + unpruned * _exact_cost(width)
        if cost >= best_cost:
            break
        best, best_cost = basis.astype(np.float64), cost
    return best


def _coarser_groupings(sample: Floats) -> Iterator[Floats]:
    """Groupings as 0/1 matrices, each made by greedily pairing the most correlated groups of the last."""
    basis: NDArray[Any] = np.eye(sample.shape[1], dtype=np.float32)
    while basis.shape[1] > FLOAT_AXES:
        signs = np.sign(np.diff(sample @ basis, axis=0))
        signs /= np.maximum(np.linalg.norm(signs, axis=0), 1)
        correlation = signs.T @ signs
        unpaired, groups = np.ones(len(correlation), np.bool_), []
        np.fill_diagonal(correlation, -1)
        for column in np.argsort(-correlation.max(axis=1)):
            if unpaired[column]:
                partner = np.where(unpaired, correlation[column], -2).argmax()
                unpaired[[column, partner]] = False
                groups.append(np.maximum(basis[:, column], basis[:, partner]))
        basis = np.array(groups).T
        basis = basis[:, np.argsort(-(sample @ basis).std(axis=0))]
        yield basis


def _l1_from_probes(sample: Floats) -> Floats:
    return np.array([abs(sample - probe).sum(axis=1) for probe in sample[:N_PROBES]])


def _nearest_other(distances: Floats) -> Floats:
    """The distance from each probe to the nearest other row of the sample."""
    return np.partition(distances, 1, axis=1)[:, 1, None]


def _unpruned_share(bounds: Floats, radii: Floats) -> float:
    """The share of rows that `bounds` fail to rule out, besides each probe itself and its neighbour."""
    return float(np.maximum((bounds <= radii).sum(axis=1) - 2, 0).mean() / bounds.shape[1])


def _exact_cost(width: int) -> float:
    """The cost of one exact distance."""
    return 2000 + 60.0 * width
