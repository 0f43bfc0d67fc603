"""Where a distance comes from: the difference along each axis, and each feature's share."""

import numpy as np

from pgknn.features.space import Space
from pgknn.search.points import Floats, Points


def differences(space: Space, query: Points, rows: Points) -> Floats:
    """The scaled, weighted and signed offset from one query to each row, as (rows, axes)."""
    metric = space.metric
    own, theirs = (np.hstack([points.numbers, points.vectors]) for points in (query, rows))
    differs = rows.codes != query.codes
    if metric.name != "cosine":
        offsets = np.sign(theirs - own) if metric.name == "hamming" else theirs - own
        return np.hstack([offsets * metric.factors, differs * metric.penalties])
    own, theirs = ((values - metric.centers) * metric.factors for values in (own, theirs))
    lengths = (
        np.sqrt((values**2).sum(1, keepdims=True) + (metric.penalties**2).sum()) for values in (own, theirs)
    )
    a, b = (np.divide(1, length, out=np.zeros_like(length), where=length > 0) for length in lengths)
    return np.hstack([theirs * b - own * a, np.where(differs, np.hypot(a, b), b - a) * metric.penalties])


def feature_shares(space: Space, offsets: Floats, row_weights: Floats) -> dict[str, float]:
    """Each feature's share of the distance, averaged over the rows that are not at 0. Largest first."""
    power = {"euclidean": 2, "cosine": 2, "chebyshev": np.inf, "minkowski": space.metric.p}.get(
        space.metric.name, 1
    )
    longest = abs(offsets).max(axis=1, initial=0)
    apart = longest > 0
    parts = (abs(offsets[apart]) / longest[apart, None]) ** power
    by_axis = row_weights[apart] @ (parts / parts.sum(axis=1, keepdims=True))
    shares = {
        name: float(by_axis[axes].sum() / (by_axis.sum() or 1)) for name, axes in space.layout.axes.items()
    }
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def project_to_plane(offsets: Floats, distances: Floats) -> Floats:
    """2-D points around a query at the origin: true distances, with angles from a rank-2 SVD."""
    if not len(offsets):
        return np.empty((0, 2))
    directions = np.linalg.svd(offsets, full_matrices=False)[2][:2]
    directions *= np.sign(directions[np.arange(len(directions)), abs(directions).argmax(axis=1)])[:, None]
    projected = np.pad(offsets @ directions.T, [(0, 0), (0, 2 - len(directions))])
    angles = np.arctan2(projected[:, 1], projected[:, 0])
    return np.asarray(distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
