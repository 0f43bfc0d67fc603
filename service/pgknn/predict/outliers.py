"""The threshold above which a distance to the nearest rows marks an outlier."""

import numpy as np

from pgknn.search.duplicates import first_equal_rows
from pgknn.search.index import Index
from pgknn.search.points import Floats, Metric, Points
from pgknn.search.ties import TIE

MAX_QUERIES = 2_000


def outlier_threshold(distances: Floats, points: Points, metric: Metric) -> float:
    """A Tukey-style limit on `distances`, at which `points` lie from their nearest neighbours.

    It is set by the median and the 95th percentile, so that the outliers themselves cannot move it.
    """
    if len(distances) and not _percentiles(distances)[1]:  # nearly all are duplicates, which give no scale
        distances = _distances_between_distinct(points, metric)
    if not len(distances):
        return np.inf
    median, high = _percentiles(distances)
    if high - median <= TIE * high:  # a lattice, whose edges are no outliers
        return 2.5 * high
    return max(high + 1.5 * (high - median), high * (1.25 + 5 / len(distances)))


def _percentiles(distances: Floats) -> tuple[float, float]:
    median, high = np.percentile(distances, [50, 95], method="lower")
    return float(median), float(high)


def _distances_between_distinct(points: Points, metric: Metric) -> Floats:
    distinct = np.unique(first_equal_rows(points))
    queries = np.arange(0, len(distinct), len(distinct) // MAX_QUERIES + 1)
    distances = (
        Index(points[distinct], metric).nearest(points[distinct[queries]], 1, leave_out=queries).distances
    )
    return np.asarray(distances[distances > 0])
