"""Search written the slow and obvious way, and data to try it on."""

import math
from collections import Counter
from unittest.mock import patch

import numpy as np

from pgknn.search.index import Index
from pgknn.search.planner import Planner, Stage, jit_policy
from pgknn.search.points import Metric, Points
from pgknn.search.sketch_index import Mode, SketchIndex
from tests.reference import equal, ties

ALGORITHMS = ["auto", "brute", "kd_tree", "ball_tree"]
METRICS = [
    ("euclidean", 2),
    ("manhattan", 2),
    ("chebyshev", 2),
    ("minkowski", 1.5),
    ("minkowski", 3),
    ("minkowski", 400),
    ("cosine", 2),
    ("hamming", 2),
]


def points_of(numbers=None, vectors=None, codes=None):
    rows = len(next(block for block in (numbers, vectors, codes) if block is not None))
    blocks = zip((numbers, vectors, codes), (np.float64, np.float32, np.int32), strict=True)
    return Points(
        *(np.array(np.empty((rows, 0)) if b is None else b, dtype, order="C") for b, dtype in blocks)
    )


def metric_for(points, name="euclidean", p=2, rng=None):
    """Unit weights, or with `rng` uneven ones, some of them 0."""
    measured = points.width - points.codes.shape[1]
    weights = np.ones(points.width) if rng is None else rng.choice([0, 0.1, 1, 1, 1, 3], points.width)
    centers = np.zeros(measured) if rng is None else rng.integers(2, size=measured).astype(float)
    return Metric(name, p, centers, weights[:measured], weights[measured:])


def random_points(rng, rows, shape, levels=None):
    """`levels` draws whole numbers from so few values that rows repeat and tie."""
    numbers, vectors, codes = shape

    def draw(columns):
        return (
            rng.normal(size=(rows, columns)) if levels is None else rng.integers(levels, size=(rows, columns))
        )

    return points_of(draw(numbers), draw(vectors), rng.integers(3, size=(rows, codes)))


def distances_from(points, metric, query):
    """From the one point in `query` to all of `points`."""
    values, asked = (np.hstack([each.numbers, each.vectors]) for each in (points, query))
    differs = points.codes != query.codes
    if metric.name == "cosine":
        ours, theirs = (np.tile(metric.penalties, (len(points), 1)) * mask for mask in (~differs, differs))
        u = np.hstack([(values - metric.centers) * metric.factors, ours, theirs])
        v = np.hstack([(asked[0] - metric.centers) * metric.factors, metric.penalties, 0 * metric.penalties])
        lengths, length = np.hypot.reduce(u, axis=1), np.hypot.reduce(v)
        half = ((u / np.where(lengths, lengths, 1)[:, None] - v / (length or 1)) ** 2).sum(axis=1) / 2
        return np.where((lengths == 0) | (length == 0), 1, half * (half >= 1e-28))
    apart = values != asked if metric.name == "hamming" else abs(values - asked)
    gaps = np.hstack([apart * metric.factors, differs * metric.penalties])
    largest = gaps.max(axis=1, initial=0)
    if metric.name == "chebyshev":
        return largest
    p = {"euclidean": 2, "minkowski": metric.p}.get(metric.name, 1)
    return largest * ((gaps / np.where(largest, largest, 1)[:, None]) ** p).sum(axis=1) ** (1 / p)


def assert_close(metric, found, right):
    if metric.name == "cosine":  # unit vectors are rounded, so the chord between them errs by a fixed amount
        np.testing.assert_allclose(np.sqrt(found), np.sqrt(right), rtol=1e-9, atol=1e-15)
    else:
        np.testing.assert_allclose(found, right, rtol=2e-9)


def ranked_with_ties(distances, live, k=None, radius=None):
    """The k nearest of the `live` rows and all that tie with the last, or those within `radius`."""
    if radius is not None:
        live = [row for row in live if distances[row] <= radius or equal(distances[row], radius)]
    tie = ties(distances[row] for row in live)
    rows = sorted(live, key=lambda row: (tie[distances[row]], row))
    if radius is not None or not rows:
        return rows
    return [row for row in rows if tie[distances[row]] <= distances[rows[min(k, len(rows)) - 1]]]


def check(index, points, metric, queries, k, *, targets=None, classes=False, leave_out=None, deleted=()):
    """Assert that `index` lists the right rows and finds the right voters. Returns all that it answered."""
    ranking = index.nearest(queries, k, leave_out=leave_out)
    voters = None if targets is None else index.voters(queries, k, leave_out=leave_out)
    assert np.array_equal(np.append(0, ranking.stops), np.append(ranking.starts, len(ranking.rows)))
    for query in range(len(queries)):
        distances = distances_from(points, metric, queries[query : query + 1])
        live = set(range(len(points))) - {*deleted, -1 if leave_out is None else leave_out[query]}
        rows = ranked_with_ties(distances, live, k)
        own = slice(ranking.starts[query], ranking.stops[query])
        assert ranking.rows[own].tolist() == rows[:k]
        assert_close(metric, ranking.distances[own], distances[rows[:k]])
        if voters is None:
            continue
        own = slice(voters.starts[query], voters.stops[query])
        counts = voters.counts[own].astype(int)
        each = np.repeat(voters.distances[own], counts)
        assert_close(metric, each, np.sort(distances[rows]))
        if classes:
            assert Counter(np.repeat(voters.targets[own], counts)) == Counter(targets[rows])
        weights = [1 / (1 + found) for found in (voters.distances[own], distances[rows])]
        assert math.isclose(
            voters.targets[own] * counts @ weights[0], targets[rows] @ weights[1], rel_tol=1e-8
        )
    return flattened(ranking, voters)


def flattened(ranking, voters):
    found = [ranking.stops, ranking.distances, ranking.rows]
    if voters is not None:
        entries = [entry for span in zip(voters.starts, voters.stops, strict=True) for entry in range(*span)]
        found += [voters.distances[entries], voters.targets[entries], voters.counts[entries]]
    return found


def check_every_path(points, metric, queries, k, *, targets=None, classes=False, leave_out=None, deleted=()):
    """Assert that the numpy search is right, and that every compiled path agrees with it to the last bit."""

    def index(algorithm):
        whole = Index(points, metric, targets=targets, classes=classes, algorithm=algorithm)
        return whole.without(deleted) if len(deleted) else whole

    with patch.object(jit_policy, "budget", math.inf):
        given = {"targets": targets, "classes": classes, "leave_out": leave_out, "deleted": deleted}
        right = check(index("auto"), points, metric, queries, k, **given)
    paths = [("brute", stage) for stage in Stage] + [("kd_tree", Stage.FULL), ("ball_tree", Stage.FULL)]
    for algorithm, stage in paths:
        forced = index(algorithm)
        for mode in Mode:  # even where every estimate must fail
            with (
                patch.object(Planner, "best_stage", return_value=stage),
                patch.object(SketchIndex, "preferred_mode", return_value=mode),
            ):
                voters = None if targets is None else forced.voters(queries, k, leave_out=leave_out)
                found = flattened(forced.nearest(queries, k, leave_out=leave_out), voters)
            for ours, theirs in zip(found, right, strict=True):
                np.testing.assert_array_equal(ours, theirs, f"{algorithm}, {stage.name}, {mode.name}")
