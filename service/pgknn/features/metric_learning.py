"""Learns a `LearnedMetric` by neighbourhood components analysis on an additive map.

Each step draws some rows, predicts the first of them from the others by a softmax vote, and moves the map
by AdamW. Held-out rows stop it early and choose the temperature.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features import metric_kernels
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.metric_basis import Basis, Prior
from pgknn.features.metric_kernels import Singles
from pgknn.features.sampling import MIN_ROWS, sample_rows, sorted_by_name, time_periods
from pgknn.features.settings import Settings
from pgknn.features.space import axis_weights
from pgknn.search import threads
from pgknn.search.partitions import PartitionedIndex
from pgknn.search.points import Floats, Integers, Metric, Points

OUTPUTS = 32
BATCH, QUERIES = 2_048, 256
STEPS, CHECK_EVERY, PATIENCE = 400, 20, 4
RATE, DECAY, AVERAGING = 0.01, 0.05, 0.9
HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 1_000
NEIGHBORS = 100
"""How many neighbours the temperature is chosen for."""
HUBER = 3.0


def can_learn_metric(rows: int) -> bool:
    """Whether this many rows with a target are enough."""
    return rows >= MIN_ROWS


def learn_metric(
    layout: Layout,
    rows: EncodedRows,
    has_classes: bool,
    settings: Settings,
    seed: int = 0,
    check_cancelled: Callable[[], None] = lambda: None,
    *,
    codebook: Codebook,
    times: NDArray[Any] | None = None,
    partitions: Integers | None = None,
    class_weights: Floats | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> LearnedMetric:
    """The metric for `rows`, whose categories `codebook` encoded. It learns from at most `MAX_ROWS` of them.

    A feature whose weight in `settings.feature_weights` is 0 gets no term. With the rows' `times`, neighbours
    come from other periods, and with `partitions` from a row's own. `class_weights` are by class number.
    `progress` is told the share that is done, from 0 to 1.
    """
    labelled = ~np.isnan(rows.targets)
    if not can_learn_metric(count := int(labelled.sum())):
        raise InputError(
            f"A metric is learned from at least {MIN_ROWS} rows with a target, and there are only {count}. "
            "Add rows, or choose another metric, such as 'euclidean'."
        )
    by_name = sorted_by_name(layout)
    given = settings.feature_weights if isinstance(settings.feature_weights, dict) else None
    weights = axis_weights(by_name, replace(settings, feature_weights=given))
    used = {name for name, axes in by_name.axes.items() if weights[axes].any()}
    partitions = None if partitions is None else partitions[labelled]
    sample = sample_rows(layout, by_name, rows.labelled(), partitions, seed)
    groups = np.zeros(len(sample), np.int64)
    if partitions is not None:
        groups = np.unique(partitions[sample.ids], return_inverse=True)[1]
    periods = None if times is None else time_periods(times[labelled][sample.ids])
    targets, spread = sample.targets.astype(np.float64), 1.0
    masses = np.ones(len(sample))
    if not has_classes:
        spread = float(targets.std()) or 1.0
        targets = (targets - targets.mean()) / spread
    elif class_weights is not None:
        masses = class_weights[targets.astype(np.int64)]
    with threads.serial_blas():
        basis = Basis(by_name, sample.points, used)
        dims = OUTPUTS - (not has_classes)
        if not basis.inputs:
            return LearnedMetric(1, not has_classes, {})
        task = _Task(
            basis,
            targets.astype(np.float32),
            (masses / masses.mean()).astype(np.float32),
            has_classes,
            groups,
            periods,
        )

        def report(share: float) -> None:
            check_cancelled()
            progress(share)

        coefficients = _train(task, np.random.default_rng(seed), report).astype(np.float64)
        coefficients[:, dims:] *= spread
        return LearnedMetric(dims, not has_classes, basis.terms(coefficients, codebook))


@dataclass(frozen=True)
class _Task:
    basis: Basis
    targets: Singles
    masses: Singles
    has_classes: bool
    groups: Integers
    periods: Integers | None

    def gradient(self, coefficients: Singles, rows: Integers) -> Singles:
        vectors, targets = self.basis.map(coefficients, rows), self.targets[rows]
        if not self.has_classes:
            targets -= vectors[:, -1]
            vectors[:, -1] = 0
        queries = vectors[:QUERIES]
        places = 2 * np.arange(len(rows)) if self.periods is None else self.periods[rows]
        keys = (np.unique(self.groups[rows], return_inverse=True)[1] << 16 | places).astype(np.int32)
        pairs, norms = queries @ vectors.T, np.einsum("ij,ij->i", vectors, vectors)
        pulls, by_target = np.zeros((2, len(rows)), np.float32)
        metric_kernels.vote_gradient(
            pairs, norms, keys, targets, self.masses[rows], self.has_classes, HUBER, pulls, by_target
        )
        by_row = pulls[:, None] * vectors - pairs.T @ queries
        by_row[:QUERIES] -= pairs @ vectors
        if not self.has_classes:
            by_row[:, -1] = -by_target
        return self.basis.gradient(by_row, rows) / np.float32(len(queries))

    def validate(self, coefficients: Singles, known: Integers, asked: Integers) -> tuple[float, float]:
        """The least loss over some factors for the distances, and that factor."""
        vectors, targets = self.basis.map(coefficients, np.arange(len(self.targets))), self.targets.copy()
        if not self.has_classes:
            targets -= vectors[:, -1]
            vectors[:, -1] = 0
        width = vectors.shape[1]
        points = Points(np.empty((len(vectors), 0)), vectors, np.empty((len(vectors), 0), np.int32))
        metric = Metric("euclidean", 2.0, np.zeros(width), np.ones(width), np.empty(0))
        found = PartitionedIndex(points[known], metric, self.groups[known]).nearest(
            points[asked], self.groups[asked], min(NEIGHBORS, len(known))
        )
        sizes = found.stops - found.starts
        if not sizes.any():
            return 0.0, 1.0
        asked, starts, sizes = asked[sizes > 0], found.starts[sizes > 0], sizes[sizes > 0]
        places = starts[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        voters, distances = known[found.rows[places]], found.distances[places].astype(np.float32)
        masses = self.masses[voters] * (np.arange(sizes.max()) < sizes[:, None])
        values = (
            targets[voters] == targets[asked, None]
            if self.has_classes
            else targets[voters] - targets[asked, None]
        )
        losses = {}
        for factor in 2 ** np.arange(-1, 2.1, 0.25):
            weights = masses * np.exp(np.float32(factor) * (distances[:, :1] - distances))
            means = (weights * values).sum(axis=1) / weights.sum(axis=1)
            losses[float(self.masses[asked] @ (-np.log(means + 1e-2) if self.has_classes else means**2))] = (
                float(factor)
            )
        return min(losses.items())


def _start(prior: Prior, random: np.random.Generator) -> Singles:
    started = np.flatnonzero(prior.start)
    size = max(len(started), OUTPUTS)
    coefficients = np.zeros((len(prior.start), OUTPUTS), np.float32)
    coefficients[started] = np.linalg.qr(random.standard_normal((size, OUTPUTS)))[0][: len(started)]
    return coefficients * np.float32(np.sqrt(size / OUTPUTS))


def _train(task: _Task, random: np.random.Generator, report: Callable[[float], None]) -> Singles:
    rows = len(task.targets)
    order = np.arange(rows) if task.periods is None else task.periods.argsort(kind="stable")[::-1].copy()
    asked, known = np.split(order, [min(int(HELD_OUT_SHARE * rows), MAX_HELD_OUT)])
    prior, dims = task.basis.prior(), OUTPUTS - (not task.has_classes)
    parameters = np.column_stack([_start(prior, random), np.zeros(len(prior.start), np.float32)])
    parameters[:, dims:] = 0
    first, second, average = np.zeros_like(parameters), np.zeros_like(parameters), parameters[:, :-1].copy()
    best, best_step, kept = np.inf, 0, average
    for step in range(1, STEPS + 1):
        gains = np.exp(parameters[:, -1:])
        coefficients = parameters[:, :-1] * gains
        batch = random.permutation(known)
        if task.groups.any():
            batch = batch[
                random.permutation(task.groups.max() + 1)[task.groups[batch]].argsort(kind="stable")
            ]
        gradient = task.gradient(coefficients, random.permutation(batch[:BATCH]))
        gradient = np.column_stack([gradient * gains, (gradient * coefficients).sum(axis=1)])
        first += 0.1 * (gradient - first)
        second += 0.01 * (gradient**2 - second)
        parameters *= 1 - RATE * DECAY
        parameters -= RATE * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-7)
        average += max(1 - AVERAGING, 1 / step) * (coefficients - average)
        if step % CHECK_EVERY == 0:
            report(step / STEPS)
            loss, factor = task.validate(average, known, asked)
            if loss < best:
                best, best_step, kept = loss, step, average.copy()
                kept[:, :dims] *= factor
            elif step - best_step >= PATIENCE * CHECK_EVERY:
                break
    report(1.0)
    return kept
