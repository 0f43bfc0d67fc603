"""When a distance to the nearest rows is unusually long."""

import numpy as np

from pgknn.search.duplicates import first_equal_rows
from pgknn.search.index import Index
from pgknn.search.points import Floats, Metric, Points
from pgknn.search.ties import TIE

MOST_DISTINCT = 2_000


def fence(gaps: Floats, points: Points, metric: Metric) -> float:
    """The distance beyond which a row is far, where `points` lie at these `gaps` from their neighbours.

    It is set by the median and the 95th percentile, so that the far rows themselves cannot move it.
    """
    if len(gaps) and not _percentiles(gaps)[1]:
        gaps = _distinct_gaps(points, metric)  # nearly every row has a twin, which says nothing of scale
    if not len(gaps):
        return np.inf
    middle, high = _percentiles(gaps)
    if high - middle <= TIE * high:  # a lattice, whose edges are not far
        return 2.5 * high
    return max(high + 1.5 * (high - middle), high * (1.25 + 5 / len(gaps)))


def _percentiles(gaps: Floats) -> tuple[float, float]:
    middle, high = np.percentile(gaps, [50, 95], method="lower")
    return float(middle), float(high)


def _distinct_gaps(points: Points, metric: Metric) -> Floats:
    distinct = np.unique(first_equal_rows(points))
    asked = np.arange(0, len(distinct), len(distinct) // MOST_DISTINCT + 1)
    gaps = Index(points[distinct], metric).nearest(points[distinct[asked]], 1, leave_out=asked).distances
    return np.asarray(gaps[gaps > 0])
