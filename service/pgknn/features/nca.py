"""The objective of diagonal neighbourhood components analysis, and its minimisation by L-BFGS-B.

Each query is predicted by a softmax over its neighbours' distances, and the loss is the squared error: the
Brier score for classes. The parameters are the log of each weight, then the log of the softmax's sharpness.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgknn.imports import importing
from pgknn.search import threads
from pgknn.search.jit import kernel
from pgknn.search.points import Floats

INITIAL_SHARPNESS = 8.0
MAX_STEP = 1.0  # of a parameter in one round, past which the neighbours would be stale
ITERATIONS = 15
REGULARIZATION = 1.0  # the pull toward equal weights, which fades as the queries grow in number
MIN_ERROR = 1e-4
QUERIES_AT_ONCE = 1_000


@dataclass(frozen=True)
class Neighborhoods:
    terms: NDArray[np.float32]  # (queries, weights, neighbours): differences, raised to `power`
    targets: Floats  # (queries, neighbours): class numbers, or values of variance 1
    truth: Floats  # (queries,)
    classes: int  # 0 for regression
    power: int  # 1 for manhattan, 2 for euclidean


def initial_parameters(weights: int) -> Floats:
    """Equal weights."""
    return np.append(np.zeros(weights), np.log(INITIAL_SHARPNESS))


def improve(neighborhoods: Neighborhoods, parameters: Floats, check_cancelled: Callable[[], None]) -> Floats:
    """Parameters with a lower loss, within MAX_STEP of those given."""
    with importing():
        from scipy.optimize import minimize

    result = minimize(
        lambda moved: objective(neighborhoods, moved),
        parameters,
        jac=True,
        method="L-BFGS-B",
        bounds=np.stack([parameters - MAX_STEP, parameters + MAX_STEP], axis=1),
        callback=lambda _: check_cancelled(),
        options={"maxiter": ITERATIONS, "ftol": 1e-5},
    )
    return np.asarray(result.x)


def objective(neighborhoods: Neighborhoods, parameters: Floats) -> tuple[float, Floats]:
    """The logarithm of the vote's squared error plus a penalty on unequal weights, and its gradient."""
    queries = len(neighborhoods.truth)
    powered_weights, sharpness = (
        np.exp(neighborhoods.power * parameters[:-1]).astype(np.float32),
        float(np.exp(parameters[-1])),
    )

    def measure(span: slice) -> Floats:
        rows = neighborhoods.terms[span], neighborhoods.targets[span], neighborhoods.truth[span]
        return _error_and_gradient(
            *rows, neighborhoods.classes, neighborhoods.power, powered_weights, sharpness
        )

    summed = np.sum(threads.map(measure, threads.spans(queries, QUERIES_AT_ONCE)), axis=0)
    error = summed[-1] + MIN_ERROR * queries
    # The penalty is bounded as a weight falls to 0, so a useless feature can be dropped altogether.
    relative = np.exp(parameters[:-1]) / np.exp(parameters[:-1]).mean()
    pull = 2 * (relative - 1) * relative
    penalty, gradient = ((relative - 1) ** 2).sum(), np.append(pull - relative * pull.mean(), 0)
    strength = REGULARIZATION / queries
    return np.log(error / queries) + strength * penalty, summed[:-1] / error + strength * gradient


def warm() -> None:
    """Compile the kernel now, or load it from the cache."""
    pair = Neighborhoods(np.ones((1, 1, 2), np.float32), np.zeros((1, 2)), np.zeros(1), 0, 1)
    improve(pair, initial_parameters(1), lambda: None)


@kernel
def _error_and_gradient(
    terms: NDArray[np.float32],
    targets: Floats,
    truth: Floats,
    classes: int,
    power: int,
    powered_weights: NDArray[np.float32],
    sharpness: float,
) -> Floats:
    """The squared error's gradient in the parameters, followed by the error itself.

    A neighbour weighs exp(-sharpness * d / mean d). So, as in a vote of k rows, scaling every weight alike
    changes nothing, and the gradient along that direction is 0.
    """
    queries, weights, neighbors = terms.shape
    result = np.zeros(weights + 2)
    summed, gradient = np.empty(neighbors, np.float32), np.empty(neighbors, np.float32)
    distance, softmax, upstream = np.empty(neighbors), np.empty(neighbors), np.empty(neighbors)
    residuals, gradient_terms = np.zeros(max(classes, 1)), np.zeros((weights, neighbors), np.float32)
    for query in range(queries):
        summed[:] = 1e-20
        for weight in range(weights):
            for row in range(neighbors):
                summed[row] += powered_weights[weight] * terms[query, weight, row]
        for row in range(neighbors):
            distance[row] = summed[row] if power == 1 else np.sqrt(summed[row])
        mean, nearest = distance.mean(), distance.min()
        for row in range(neighbors):
            softmax[row] = np.exp(sharpness * (nearest - distance[row]) / mean)
        softmax *= 1 / softmax.sum()

        # `upstream` is the error's gradient in each softmax weight, then in each distance at a fixed mean.
        residuals[:] = 0
        residuals[int(truth[query]) if classes else 0] = -1.0 if classes else -truth[query]
        for row in range(neighbors):
            target = targets[query, row]
            residuals[int(target) if classes else 0] += softmax[row] if classes else softmax[row] * target
        for residual in residuals:
            result[-1] += residual * residual
        expected, sharpness_gradient = 0.0, 0.0
        for row in range(neighbors):
            target = targets[query, row]
            upstream[row] = 2 * (residuals[int(target)] if classes else residuals[0] * target)
            expected += softmax[row] * upstream[row]
        for row in range(neighbors):
            upstream[row] = sharpness / mean * softmax[row] * (expected - upstream[row])
            sharpness_gradient += upstream[row] * distance[row]
        result[-2] += sharpness_gradient
        for row in range(neighbors):
            gradient[row] = (
                (upstream[row] - sharpness_gradient / mean / neighbors) * distance[row] / summed[row]
            )
        for weight in range(weights):
            for row in range(neighbors):
                gradient_terms[weight, row] += gradient[row] * terms[query, weight, row]
    for weight in range(weights):
        result[weight] = powered_weights[weight] * gradient_terms[weight].sum()
    return result
