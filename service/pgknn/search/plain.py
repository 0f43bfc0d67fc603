"""Search in plain numpy, for calls that are over before numba would have loaded."""

from collections.abc import Generator

import numpy as np

from pgknn.search.census import Ballot, Positions, crowd_at, headcount, live_points
from pgknn.search.distances import CHUNK, Rows, Ruler, measure, select
from pgknn.search.pools import Pools
from pgknn.search.settle import Question, Settled, settle
from pgknn.search.threads import spans
from pgknn.search.ties import reaches


def answer(
    ruler: Ruler, rows: Rows, question: Question, ballot: Ballot | None
) -> Generator[Settled, None, None]:
    points = live_points(question.census, len(rows.numbers))
    for span in spans(len(question.left_out), min(4 * CHUNK // max(len(points), 1), 1024)):
        pools = _gather(ruler, rows, points, question, span)
        yield settle(
            question, ballot, np.arange(span.start, span.stop, dtype=np.int32), pools, compiled=False
        )


def _gather(ruler: Ruler, rows: Rows, points: Positions, question: Question, span: slice) -> Pools:
    """Measure from some of the queries to every one of `points`, which must be live."""
    queries, left_out, k = select(question.queries, span), question.left_out[span], question.k
    distances = np.empty((len(left_out), len(points)))
    column = select(queries, np.s_[:, None])
    width = len(ruler.factors) + len(ruler.penalties)
    for span in spans(len(points), CHUNK // max(len(left_out) * width, 1)):
        distances[:, span] = measure(ruler, column, select(rows, points[span]))
    for query in np.flatnonzero(left_out >= 0):  # a point with no other row must not join a tie
        census, row = question.census, left_out[query]
        crowd = crowd_at(census, row)
        point = row if crowd < 0 else census.members[census.first_member[crowd]]
        if not headcount(census, point, row):
            distances[query, points.searchsorted(point)] = np.nan
    reach = np.full((len(left_out), 1), question.radius)
    if k < len(points):
        reach = np.minimum(reach, np.partition(distances, k - 1, axis=1)[:, k - 1, None])
    sizes = np.count_nonzero(reaches(reach, distances), axis=1)
    nearest = np.argsort(distances, axis=1)[:, : sizes.max()]
    return Pools(np.take_along_axis(distances, nearest, 1), points[nearest], sizes, left_out)
