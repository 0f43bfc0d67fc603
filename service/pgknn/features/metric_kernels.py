"""The kernels of one step of metric learning. All is float32 and finite, so sums may be reordered."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgknn.search import simd
from pgknn.search.jit import Kernel, no_alloc_kernel
from pgknn.search.points import Integers, Positions
from pgknn.search.sketches import BLOCK

P = ParamSpec("P")
R = TypeVar("R")
Singles = NDArray[np.float32]

F = np.float32
FAR = F(1e6)  # the distance to a row that may not be a neighbour
SMOOTHING = F(1e-2)  # added to a squared distance, whose root has no slope at 0
MIN_PROBABILITY = F(1e-3)


def warm() -> None:
    """Compile the kernels now, or load them from the cache."""
    table, none, keys = np.zeros((0, BLOCK), F), np.zeros(0, F), np.zeros(0, np.int32)
    for each in (look_up, scatter):
        each(table, keys[:, None], table, np.zeros(0, np.int64), table)
    vote_gradient(table, none, keys, none, none, False, 1.0, none, none)


def _vectorised(function: Callable[P, R]) -> Kernel[P, R]:
    return Kernel(function, fastmath=True)


@no_alloc_kernel
def look_up(table: Singles, slots: Positions, shares: Singles, rows: Integers, sums: Singles) -> None:
    """For each of `rows`, the sum of its slots' rows of `table`, each moved its share toward the next."""
    width = table.shape[1]
    for place, row in enumerate(rows):
        for lane in range(0, width, BLOCK):
            total = simd.zeros(np.float32, BLOCK)
            for column in range(slots.shape[1]):
                start = slots[row, column] * width + lane
                low = simd.load(table, start)
                total = total + (low + (simd.load(table, start + width) - low) * shares[row, column])
            simd.store(sums, place * width + lane, total)


@no_alloc_kernel
def scatter(table: Singles, slots: Positions, shares: Singles, rows: Integers, sums: Singles) -> None:
    """The transpose of `look_up`: adds the gradient in `sums` to the gradient in `table`."""
    width = table.shape[1]
    for place, row in enumerate(rows):
        for lane in range(0, width, BLOCK):
            whole = simd.load(sums, place * width + lane)
            for column in range(slots.shape[1]):
                start, part = slots[row, column] * width + lane, whole * shares[row, column]
                simd.store(table, start, simd.load(table, start) + (whole - part))
                simd.store(table, start + width, simd.load(table, start + width) + part)


@_vectorised
def vote_gradient(
    pairs: Singles,
    norms: Singles,
    keys: Positions,
    targets: Singles,
    masses: Singles,
    has_classes: bool,
    huber: float,
    pulls: Singles,
    target_gradient: Singles,
) -> None:
    """The gradient of the loss of a softmax vote, in which the first rows are predicted from all.

    `pairs` comes as the dot products of those queries with the rows, and leaves as c, such that the gradient
    in a row's vector z is the sum of c * (z - other). `pulls` gains each row's sum of c. The loss is log
    loss, or Huber's. A row votes if its key has the query's upper half, and is more than 1 away from it.
    """
    queries, rows = pairs.shape
    distances, weights, values = np.empty(rows, F), np.empty(rows, F), targets.copy()
    for query in range(queries):
        own, key, truth, norm = pairs[query], keys[query], targets[query], norms[query]
        least = np.int32(2**31 - 1)
        for row in range(rows):
            distance = np.sqrt(max(norm + norms[row] - F(2) * own[row], F(0)) + SMOOTHING)
            apart = np.int32(keys[row] - key)
            votes = ((apart > 1) | (apart < -1)) & (np.int32((keys[row] ^ key) >> 16) == 0)
            distances[row] = distance if votes else FAR
        bits = distances.view(np.int32)  # positive floats order as their bits do, whose least vectorises
        for row in range(rows):
            least = min(least, bits[row])
        nearest = np.int32(least).view(F)
        if nearest >= FAR:
            own[:] = 0
            continue
        if has_classes:
            for row in range(rows):
                values[row] = F(targets[row] == truth)
        total, mean = F(0), F(0)
        for row in range(rows):
            excess = distances[row] - nearest
            x = min(excess, F(16)) * F(1 / 32)
            weight = F(1) - x * (F(1) - x * (F(1 / 2) - x * F(1 / 6)))  # exp(-x), then to the power of 32
            weight *= weight
            weight *= weight
            weight *= weight
            weight *= weight
            weight *= weight * (masses[row] if excess < F(16) else F(0))
            weights[row] = weight
            total += weight
            mean += weight * values[row]
        mean /= total
        slope = (
            -F(1) / (mean + MIN_PROBABILITY) if has_classes else min(max(mean - truth, F(-huber)), F(huber))
        )
        slope *= masses[query]
        target_gradient[query] -= slope
        slope /= total
        pull = F(0)
        for row in range(rows):
            share = slope * weights[row]
            target_gradient[row] += share
            own[row] = coefficient = share * (mean - values[row]) / distances[row]
            pulls[row] += coefficient
            pull += coefficient
        pulls[query] += pull
