"""Where a distance comes from: the difference along each axis, each feature's share, and its adjustment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgknn.features.codebook import Codebook
from pgknn.features.learned_metric import MetricMap
from pgknn.features.space import Space
from pgknn.search.points import Floats, Metric, Points


class Differences(NamedTuple):
    """From one query to some rows, on some features."""

    offsets: Floats  # (rows, axes of the space): scaled, weighted and signed
    shares: Floats  # (rows, features), of each distance; zeros for a row at 0
    adjustments: Floats | None = None  # (rows, features): each one's part of g(query) - g(row)


def differences(
    space: Space, codebook: Codebook, query: Points, rows: Points, features: Sequence[str]
) -> Differences:
    """The points are as they were encoded, with NaN for a missing number."""
    if space.learned:
        return _learned_differences(space.metric_map(codebook), query, rows, features)
    metric, axes = space.metric, space.layout.axes
    owners = np.zeros((space.layout.width, len(features)))
    for place, name in enumerate(features):
        owners[axes[name], place] = 1
    numeric, categories = np.split(owners.any(axis=1), [len(metric.factors)])
    metric = replace(metric, factors=metric.factors * numeric, penalties=metric.penalties * categories)
    offsets = _offsets(metric, space.fill(query), space.fill(rows))
    power = {"euclidean": 2, "cosine": 2, "chebyshev": np.inf, "minkowski": metric.p}.get(metric.name, 1)
    parts = _divided(abs(offsets), abs(offsets).max(axis=1, initial=0)) ** power @ owners
    return Differences(offsets, _divided(parts, parts.sum(axis=1)))


def _learned_differences(
    metric_map: MetricMap, query: Points, rows: Points, features: Sequence[str]
) -> Differences:
    """Terms are not at right angles, so a feature's share is that of its own term's squared length."""
    metric = metric_map.metric
    offsets = np.zeros((len(rows), metric.dims))
    parts, adjustments = np.zeros((2, len(rows), len(features)))
    for place, name in enumerate(features):
        apart = metric_map.term(name, query) - metric_map.term(name, rows)
        offsets -= apart[:, : metric.dims]
        parts[:, place], adjustments[:, place] = (apart[:, : metric.dims] ** 2).sum(axis=1), apart[:, -1]
    return Differences(offsets, _divided(parts, parts.sum(axis=1)), adjustments if metric.adjusts else None)


def _divided(values: Floats, by_row: Floats) -> Floats:
    return np.asarray(values / np.where(by_row > 0, by_row, 1)[:, None])


def _offsets(metric: Metric, query: Points, rows: Points) -> Floats:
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


def mean_shares(shares: Floats, row_weights: Floats, features: Sequence[str]) -> dict[str, float]:
    """Each feature's share of the distance, averaged over the rows that are not at 0. Largest first."""
    totals = row_weights @ shares
    pairs = zip(features, (totals / (totals.sum() or 1)).tolist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def project_to_plane(offsets: Floats, distances: Floats) -> Floats:
    """2-D points around a query at the origin: true distances, with angles from a rank-2 SVD."""
    if not len(offsets):
        return np.empty((0, 2))
    directions = np.linalg.svd(offsets, full_matrices=False)[2][:2]
    directions *= np.sign(directions[np.arange(len(directions)), abs(directions).argmax(axis=1)])[:, None]
    projected = np.pad(offsets @ directions.T, [(0, 0), (0, 2 - len(directions))])
    angles = np.arctan2(projected[:, 1], projected[:, 0])
    return np.asarray(distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
