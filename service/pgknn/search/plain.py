"""Search in plain numpy, for calls that are over before numba would have loaded."""

from collections.abc import Generator

import numpy as np

from pgknn.search.census import Ballot, Positions, live_points
from pgknn.search.distances import CHUNK, Rows, Ruler, measure, select
from pgknn.search.points import Integers
from pgknn.search.pools import Pools, reaches
from pgknn.search.settle import Question, Settled, settle
from pgknn.search.threads import spans


def answer(
    ruler: Ruler, rows: Rows, question: Question, ballot: Ballot | None
) -> Generator[Settled, None, None]:
    points = live_points(question.census, len(rows.numbers))
    for span in spans(len(question.left_out), min(4 * CHUNK // max(len(points), 1), 1024)):
        queries, left_out = select(question.queries, span), question.left_out[span]
        pools = _gather(ruler, rows, points, queries, left_out, question.k, question.radius)
        yield settle(
            question, ballot, np.arange(span.start, span.stop, dtype=np.int32), pools, compiled=False
        )


def _gather(
    ruler: Ruler, rows: Rows, points: Positions, queries: Rows, left_out: Integers, k: int, radius: float
) -> Pools:
    """Measure from every query to every one of `points`, which must be live."""
    distances = np.empty((len(left_out), len(points)))
    column = select(queries, np.s_[:, None])
    width = len(ruler.factors) + len(ruler.penalties)
    for span in spans(len(points), CHUNK // max(len(left_out) * width, 1)):
        distances[:, span] = measure(ruler, column, select(rows, points[span]))
    reach = np.full((len(left_out), 1), radius)
    if k < len(points):  # one point more than k, since one may be left out
        reach = np.minimum(reach, np.partition(distances, k, axis=1)[:, k, None])
    sizes = np.count_nonzero(reaches(reach, distances), axis=1)
    nearest = np.argsort(distances, axis=1)[:, : sizes.max()]
    return Pools(np.take_along_axis(distances, nearest, 1), points[nearest], sizes, left_out)
