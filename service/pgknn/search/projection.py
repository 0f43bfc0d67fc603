"""Fitting the linear map that sketches are projected by, such that no distance grows and few shrink by much.

Each function takes a sample of centred rows, and returns a (columns, axes) matrix, or None if none would pay.
Costs are in units of comparing one int16 coordinate.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats

FLOAT_AXES = 16
"""Rows up to this wide keep every axis as a float. Under L2, the axes past this many are quantized."""

N_PROBES = 32
"""How many rows of the sample serve as trial queries."""


def decorrelating_rotation(sample: Floats) -> Floats | None:
    """All principal axes of narrow rows, if they are so correlated that boxes would then fit far better."""
    if sample.shape[1] < 6 or len(sample) < 128:
        return None
    covariance = np.cov(sample, rowvar=False) + 1e-3 * np.eye(sample.shape[1])
    variances, axes = np.linalg.eigh(covariance)
    log_ratio = np.log(np.maximum(variances, 1e-3)).mean() - np.log(covariance.diagonal()).mean()
    return np.ascontiguousarray(axes) if log_ratio < np.log(0.75) else None


def principal_axes(sample: Floats) -> Floats | None:
    """PCA for L2: orthonormal axes by falling variance, as many as make a search cheapest.

    If some are dropped, a column of zeros follows, to make room for the length of the residual.
    """
    width = sample.shape[1]
    lengths = np.linalg.norm(sample, axis=1, keepdims=True)
    clipped = sample / np.maximum(lengths, max(np.median(lengths), 1e-9))  # limits the weight of outliers
    clipped = clipped[N_PROBES:].astype(np.float32)
    if len(clipped) < 256:
        return None
    if width <= 400:
        axes = np.linalg.eigh((clipped.T @ clipped).astype(np.float64))[1][:, ::-1]
    else:  # one round of subspace iteration
        start = clipped[:: len(clipped) // 256][:256].T
        axes = np.linalg.qr((clipped.T @ (clipped @ start)).astype(np.float64))[0]
        projected = clipped @ axes.astype(np.float32)
        axes = axes @ np.linalg.eigh((projected.T @ projected).astype(np.float64))[1][:, ::-1]

    projected, squares = sample @ axes, lengths[:, 0] ** 2
    radii = _nearest_other(squares[:N_PROBES, None] + squares - 2 * sample[:N_PROBES] @ sample.T)

    def unpruned(n_axes: int) -> float:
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
    return np.column_stack((axes[:, :best], np.zeros((width, int(best < width))))).copy(order="C")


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
