"""Brute force in numpy, for calls that are over before numba would have loaded."""

from collections.abc import Generator

import numpy as np

from pgknn.search.candidates import Candidates, SearchRequest
from pgknn.search.distances import CHUNK, KernelMetric, KernelPoints, distances_between, take_rows
from pgknn.search.duplicates import Targets, count_live, group_of, live_points
from pgknn.search.finalize import finalize
from pgknn.search.points import Positions
from pgknn.search.results import PartialResult
from pgknn.search.threads import spans
from pgknn.search.ties import within_lookahead


def numpy_search(
    metric: KernelMetric, rows: KernelPoints, request: SearchRequest, targets: Targets | None
) -> Generator[PartialResult, None, None]:
    """Gives the same bits as `SketchIndex.search`."""
    points = live_points(request.groups, len(rows.numbers))
    for span in spans(len(request.left_out), min(4 * CHUNK // max(len(points), 1), 1024)):
        candidates = _scan(metric, rows, points, request, span)
        queries = np.arange(span.start, span.stop, dtype=np.int32)
        yield finalize(request, targets, queries, candidates, compiled=False)


def _scan(
    metric: KernelMetric, rows: KernelPoints, points: Positions, request: SearchRequest, query_span: slice
) -> Candidates:
    """Measure from some of the queries to every one of `points`, which must be live."""
    left_out, k, groups = request.left_out[query_span], request.k, request.groups
    queries = take_rows(request.queries, np.s_[query_span, None])
    distances = np.empty((len(left_out), len(points)))
    width = len(metric.factors) + len(metric.penalties)
    for span in spans(len(points), CHUNK // max(len(left_out) * width, 1)):
        distances[:, span] = distances_between(metric, queries, take_rows(rows, points[span]))
    for query in np.flatnonzero(left_out >= 0):  # a point with no other row must not join a tie
        row = left_out[query]
        group = group_of(groups, row)
        point = row if group < 0 else groups.members[groups.member_starts[group]]
        if not count_live(groups, point, row):
            distances[query, points.searchsorted(point)] = np.nan
    radii = np.full((len(left_out), 1), request.radius)
    if k < len(points):
        radii = np.minimum(radii, np.partition(distances, k - 1, axis=1)[:, k - 1, None])
    sizes = np.count_nonzero(within_lookahead(radii, distances), axis=1)
    nearest = np.argsort(distances, axis=1)[:, : sizes.max()]
    return Candidates(np.take_along_axis(distances, nearest, 1), points[nearest], sizes, left_out)
