"""A vote that is smooth in the feature weights, so that its error has a gradient to descend."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.imports import importing
from pgknn.search import threads
from pgknn.search.jit import kernel
from pgknn.search.points import Floats

FIRST_SHARPNESS = 8.0
STEP = 1.0  # the most that a logarithm moves in one round, past which the neighbours found would be stale
ITERATIONS = 15
SHRINKAGE = 1.0  # the pull toward equal weights, which fades as the queries grow in number
LEAST_ERROR = 1e-4
QUERIES_AT_ONCE = 1_000


@dataclass(frozen=True)
class Neighbourhoods:
    terms: NDArray[np.float32]  # (queries, weights, neighbours): differences, raised to `power`
    targets: Floats  # (queries, neighbours): class numbers, or values of variance 1
    truth: Floats  # (queries,)
    classes: int  # 0 for regression
    power: int  # 1 for manhattan, 2 for euclidean


def start(weights: int) -> Floats:
    """The logarithms of equal weights, followed by that of the vote's sharpness."""
    return np.append(np.zeros(weights), np.log(FIRST_SHARPNESS))


def improve(near: Neighbourhoods, logs: Floats, check: Callable[[], None]) -> Floats:
    """Logarithms within STEP of `logs` under which the vote errs less."""
    with importing():
        from scipy.optimize import minimize

    found = minimize(
        lambda moved: objective(near, moved),
        logs,
        jac=True,
        method="L-BFGS-B",
        bounds=np.stack([logs - STEP, logs + STEP], axis=1),
        callback=lambda _: check(),
        options={"maxiter": ITERATIONS, "ftol": 1e-5},
    )
    return np.asarray(found.x)


def objective(near: Neighbourhoods, logs: Floats) -> tuple[float, Floats]:
    """The logarithm of the vote's squared error plus a penalty on unequal weights, and its slope."""
    queries = len(near.truth)
    powers, sharpness = np.exp(near.power * logs[:-1]).astype(np.float32), float(np.exp(logs[-1]))

    def measure(span: slice) -> Floats:
        rows = near.terms[span], near.targets[span], near.truth[span]
        return _error(*rows, near.classes, near.power, powers, sharpness)

    summed = np.sum(threads.map(measure, threads.spans(queries, QUERIES_AT_ONCE)), axis=0)
    error = summed[-1] + LEAST_ERROR * queries
    # The penalty is bounded as a weight falls to 0, so a useless feature can be dropped altogether.
    relative = np.exp(logs[:-1]) / np.exp(logs[:-1]).mean()
    pull = 2 * (relative - 1) * relative
    penalty, slope = ((relative - 1) ** 2).sum(), np.append(pull - relative * pull.mean(), 0)
    shrinkage = SHRINKAGE / queries
    return np.log(error / queries) + shrinkage * penalty, summed[:-1] / error + shrinkage * slope


@kernel
def _error(
    terms: NDArray[np.float32],
    targets: Floats,
    truth: Floats,
    classes: int,
    power: int,
    powers: NDArray[np.float32],
    sharpness: float,
) -> Floats:
    """The squared error's slope along each log weight and the log sharpness, and then the error itself.

    A neighbour's say is exp(-sharpness * d / mean d). Like a vote of k rows, it ignores the distances' scale.
    """
    queries, weights, neighbours = terms.shape
    found = np.zeros(weights + 2)
    summed, slope = np.empty(neighbours, np.float32), np.empty(neighbours, np.float32)
    distance, say, blame = np.empty(neighbours), np.empty(neighbours), np.empty(neighbours)
    misses, slopes = np.zeros(max(classes, 1)), np.zeros((weights, neighbours), np.float32)
    for query in range(queries):
        summed[:] = 1e-20
        for weight in range(weights):
            for row in range(neighbours):
                summed[row] += powers[weight] * terms[query, weight, row]
        for row in range(neighbours):
            distance[row] = summed[row] if power == 1 else np.sqrt(summed[row])
        mean, nearest = distance.mean(), distance.min()
        for row in range(neighbours):
            say[row] = np.exp(sharpness * (nearest - distance[row]) / mean)
        say *= 1 / say.sum()

        # `blame` is first the error's slope along each say, then along each distance at a fixed mean.
        misses[:] = 0
        misses[int(truth[query]) if classes else 0] = -1.0 if classes else -truth[query]
        for row in range(neighbours):
            target = targets[query, row]
            misses[int(target) if classes else 0] += say[row] if classes else say[row] * target
        for miss in misses:
            found[-1] += miss * miss
        expected, widening = 0.0, 0.0
        for row in range(neighbours):
            target = targets[query, row]
            blame[row] = 2 * (misses[int(target)] if classes else misses[0] * target)
            expected += say[row] * blame[row]
        for row in range(neighbours):
            blame[row] = sharpness / mean * say[row] * (expected - blame[row])
            widening += blame[row] * distance[row]
        found[-2] += widening
        for row in range(neighbours):
            slope[row] = (blame[row] - widening / mean / neighbours) * distance[row] / summed[row]
        for weight in range(weights):
            for row in range(neighbours):
                slopes[weight, row] += slope[row] * terms[query, weight, row]
    for weight in range(weights):
        found[weight] = powers[weight] * slopes[weight].sum()
    return found
