"""Choosing fewer coordinates for wide rows, such that no distance grows and few shrink by much."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats

LEADING = 16
"""Rows up to this wide are left as they are. Of wider ones, this many principal axes stay plain floats."""

PROBES = 32


def rotation(sample: Floats) -> Floats | None:
    """All principal axes of narrow rows, if they are so correlated that boxes would then fit far better."""
    if sample.shape[1] < 6 or len(sample) < 128:
        return None
    covariance = np.cov(sample, rowvar=False) + 1e-3 * np.eye(sample.shape[1])
    variances, axes = np.linalg.eigh(covariance)
    shrinking = np.log(np.maximum(variances, 1e-3)).mean() - np.log(covariance.diagonal()).mean()
    return np.ascontiguousarray(axes) if shrinking < np.log(0.75) else None


def principal_axes(sample: Floats) -> Floats | None:
    """Orthonormal axes, widest first, as many as pay; None if the sample spreads evenly in all directions.

    If some are left out, a column of zeros follows, to make room for the length that lies off the rest.
    """
    width = sample.shape[1]
    lengths = np.linalg.norm(sample, axis=1, keepdims=True)
    tamed = sample / np.maximum(lengths, max(np.median(lengths), 1e-9))  # outliers get no more say
    tamed = tamed[PROBES:].astype(np.float32)
    if len(tamed) < 256:
        return None
    if width <= 400:
        axes = np.linalg.eigh((tamed.T @ tamed).astype(np.float64))[1][:, ::-1]
    else:  # one round of subspace iteration
        axes = np.linalg.qr((tamed.T @ (tamed @ tamed[:: len(tamed) // 256][:256].T)).astype(np.float64))[0]
        turned = tamed @ axes.astype(np.float32)
        axes = axes @ np.linalg.eigh((turned.T @ turned).astype(np.float64))[1][:, ::-1]

    turned, squares = sample @ axes, lengths[:, 0] ** 2
    reach = _reach(squares[:PROBES, None] + squares - 2 * sample[:PROBES] @ sample.T)

    def passing(count: int) -> float:
        kept = turned[:, :count]
        rest = np.sqrt(np.maximum(squares - (kept * kept).sum(axis=1), 0))
        products = kept[:PROBES] @ kept.T + rest[:PROBES, None] * rest
        return _share(squares[:PROBES, None] + squares - 2 * products, reach)

    if passing(LEADING) > 0.5:
        return None
    counts = [
        count for count in (31, 47, 63, 95, 127, 159, 191, 255) if count < min(width - 1, axes.shape[1])
    ]
    costs = {count: count + passing(count) * _measuring(width) for count in counts}
    if axes.shape[1] == width:
        costs[width] = width
    best = min(costs, key=costs.__getitem__)
    if costs[best] > width:
        return None
    return np.column_stack((axes[:, :best], np.zeros((width, int(best < width))))).copy(order="C")


def grouping(sample: Floats) -> Floats | None:
    """Sums of columns that move together, for manhattan: a sum's gap is at most that of all its columns."""
    width = sample.shape[1]
    if len(sample) < 256 or width > 2048:
        return None
    sample = sample[::2].astype(np.float32)
    reach = _reach(_manhattan(sample))
    best, least = None, 4.0 * width
    for basis in _halvings(sample):
        cost = 4 * basis.shape[1] + _share(_manhattan(sample @ basis), reach) * _measuring(width)
        if cost >= least:
            break
        best, least = basis.astype(np.float64), cost
    return best


def _halvings(sample: Floats) -> Iterator[Floats]:
    """Ever coarser groupings, each made by pairing the most alike groups of the one before."""
    basis: NDArray[Any] = np.eye(sample.shape[1], dtype=np.float32)
    while basis.shape[1] > LEADING:
        moves = np.sign(np.diff(sample @ basis, axis=0))
        moves /= np.maximum(np.linalg.norm(moves, axis=0), 1)
        likeness = moves.T @ moves
        free, groups = np.ones(len(likeness), np.bool_), []
        np.fill_diagonal(likeness, -1)
        for column in np.argsort(-likeness.max(axis=1)):
            if free[column]:
                partner = np.where(free, likeness[column], -2).argmax()
                free[[column, partner]] = False
                groups.append(np.maximum(basis[:, column], basis[:, partner]))
        basis = np.array(groups).T
        basis = basis[:, np.argsort(-(sample @ basis).std(axis=0))]
        yield basis


def _manhattan(sample: Floats) -> Floats:
    return np.array([abs(sample - probe).sum(axis=1) for probe in sample[:PROBES]])


def _reach(distances: Floats) -> Floats:
    """From each probe to the nearest other row of the sample."""
    return np.partition(distances, 1, axis=1)[:, 1, None]


def _share(bounds: Floats, reach: Floats) -> float:
    """The share of rows that bounds fail to rule out, beyond each probe itself and its neighbour."""
    return float(np.maximum((bounds <= reach).sum(axis=1) - 2, 0).mean() / bounds.shape[1])


def _measuring(width: int) -> float:
    """The cost of an exact distance, in units of screening one int16 coordinate of one row."""
    return 2000 + 60.0 * width
