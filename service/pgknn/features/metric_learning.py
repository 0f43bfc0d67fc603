"""Learns a `LearnedMetric` by neighbourhood components analysis (NCA) on an additive map.

Each step draws some rows, and predicts the first of them from the others by a softmax vote. Held-out rows
stop training early and choose the temperature, and then join the last steps. Few rows make a fit unsteady and
also cheap, so several fits each hold out other rows, stop together, and pool their squared distances.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.codebook import Codebook
from pgknn.features.curve_shapes import winsorised
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.metric_basis import Basis
from pgknn.features.metric_extension import extended
from pgknn.features.metric_fit import Fit
from pgknn.features.metric_kernels import Singles
from pgknn.features.metric_objective import FACTORS, Objective
from pgknn.features.sampling import MIN_ROWS, draw_sample, sorted_by_name, time_periods
from pgknn.features.settings import Settings
from pgknn.features.space import axis_weights, given_weights
from pgknn.search import threads
from pgknn.search.points import Floats, Integers
from pgknn.search.sketches import BLOCK

OUTPUTS, WIDE_OUTPUTS = BLOCK, 2 * BLOCK  # the latter where vectors have more components than that
MAX_FITS, ROWS_OF_FITS = 4, 9_000  # fits times rows
HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 1_000
CHECKS = (12, 20, 32, 50, 80, 125, 200, 300)  # the steps after which held-out rows are predicted
MIN_STEPS_BY_ROOT, MAX_STEPS_BY_ROOT = 0.3, 4.0  # times the square root of the number of rows
PATIENCE = 1  # checks
TOLERANCE = 1.0  # in standard errors: a later check is kept unless it is worse than the best by more
LAST_STEPS = 0.3  # as a share of those before
MEASURED_ROWS = 2_000
RESIDUAL_ROWS, MIN_RESIDUAL = 300, 0.02  # the latter in standard deviations of the target
MIN_SPREAD = 0.01  # of a dimension that is kept; a distance of 1 changes a vote by a factor of e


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
    if (count := np.count_nonzero(~np.isnan(rows.targets))) < MIN_ROWS:
        raise InputError(
            f"A metric is learned from at least {MIN_ROWS} rows with a target, and there are only {count}. "
            "Add rows, or choose another metric, such as 'euclidean'."
        )
    by_name = sorted_by_name(layout)
    weights = axis_weights(by_name, replace(settings, feature_weights=given_weights(settings)))
    used = {name for name, axes in by_name.axes.items() if weights[axes].any()}
    sample, times, partitions = draw_sample(layout, rows, times, partitions, seed)
    targets, spread, masses = sample.targets.astype(np.float64), 1.0, np.ones(len(sample))
    if not has_classes:
        targets = winsorised(targets)
        spread = float(targets.std()) or 1.0
        targets = (targets - targets.mean()) / spread
    elif class_weights is not None:  # in full, a few rows of a rare class would decide each step
        masses = np.sqrt(class_weights[targets.astype(np.int64)])

    def report(share: float) -> None:
        check_cancelled()
        progress(share)

    metric = LearnedMetric(1, not has_classes, {}, len(sample))
    with threads.serial_blas():
        basis = Basis(by_name, sample.points, used)
        if len(basis.gains):
            objective = Objective(
                basis,
                targets.astype(np.float32),
                has_classes,
                (masses / masses.mean()).astype(np.float32),
                np.zeros(len(sample), np.int64)
                if partitions is None
                else np.unique(partitions, return_inverse=True)[1],
                None if times is None else time_periods(times),
            )
            fits = _train(objective, times, seed, report)
            vectors, g = _merged(objective, fits)
            terms = basis.terms(np.hstack([vectors, g * spread]), codebook)
            metric = extended(
                replace(metric, dims=vectors.shape[1], terms=terms).bind(by_name, codebook),
                sample.points[:MEASURED_ROWS],
                1.0 if has_classes else spread * _residual(objective, fits[0]),
                fits[0].shape[1] - metric.adjusts,
            )
    report(1.0)
    return metric


def _train(
    objective: Objective, times: NDArray[Any] | None, seed: int, report: Callable[[float], None]
) -> list[Singles]:
    """The coefficients of each fit, at the temperature that suits them."""
    every = np.arange(len(objective.targets))
    outputs = WIDE_OUTPUTS if objective.basis.components > WIDE_OUTPUTS else OUTPUTS
    dims = outputs - (not objective.has_classes)
    splits = _splits(len(every), times)
    fits = [Fit(objective, outputs, np.random.default_rng([seed, each])) for each in range(len(splits))]
    checks = [step for step in CHECKS if MIN_STEPS_BY_ROOT <= step / np.sqrt(len(every)) <= MAX_STEPS_BY_ROOT]

    least, best, factor, states = None, 0, 1.0, []
    for check, (start, stop) in enumerate(zip([0, *checks], checks, strict=False)):
        for step in range(start, stop):
            report(step / checks[-1] / (1 + LAST_STEPS))
            for fit, (known, _) in zip(fits, splits, strict=True):
                fit.step(known)
        errors = np.hstack(
            [objective.errors(fit.average, *split) for fit, split in zip(fits, splits, strict=True)]
        )
        choice = np.argmin((errors.mean(axis=1) + 1e-9) * (1 + 1e-4 * abs(np.log(FACTORS))))  # 1, if all tie
        if least is None or errors[choice].mean() < least.mean():
            least = errors[choice]
        excess = errors[choice] - least
        if excess.mean() <= TOLERANCE * excess.std() / np.sqrt(len(excess)):
            best, factor, states = check, FACTORS[choice], [fit.state() for fit in fits]
        elif check - best >= PATIENCE:
            break

    last_steps, finished = round(LAST_STEPS * checks[best]), []
    for number, (fit, state) in enumerate(zip(fits, states, strict=True)):
        fit.restore(state)
        size = _vectors(objective, fit.average, dims).std()
        for step in range(last_steps):
            report((1 + LAST_STEPS * (number + step / last_steps) / len(fits)) / (1 + LAST_STEPS))
            fit.step(every, 1 - step / last_steps)
        fit.average[:, :dims] *= factor * size / (_vectors(objective, fit.average, dims).std() or 1)
        finished.append(fit.average)
    return finished


def _splits(rows: int, times: NDArray[Any] | None) -> list[tuple[Integers, Integers]]:
    """The rows that each fit learns from, and those that it holds out: in time order, the latest."""
    held_out = min(int(HELD_OUT_SHARE * rows), MAX_HELD_OUT)
    fits = min(max(ROWS_OF_FITS // rows, 1), MAX_FITS)
    if times is not None:
        order = times.argsort(kind="stable")
        return [(order[:-held_out], order[-held_out:])] * fits
    orders = (np.roll(np.arange(rows), fit * held_out) for fit in range(fits))
    return [(order[held_out:], order[:held_out]) for order in orders]


def _residual(objective: Objective, coefficients: Singles) -> float:
    """A regression's RMSE on some of its rows, predicted from the rest."""
    every = np.arange(len(objective.targets))
    asked = min(int(HELD_OUT_SHARE * len(every)), RESIDUAL_ROWS)
    errors = objective.errors(coefficients, every[asked:], every[:asked])
    return max(float(np.sqrt(errors.mean(axis=1).min())), MIN_RESIDUAL)


def _vectors(objective: Objective, coefficients: Singles, dims: int) -> Singles:
    """Those of some rows, centred."""
    rows = np.arange(min(len(objective.targets), MEASURED_ROWS))
    vectors = objective.basis.map(coefficients, rows)[:, :dims]
    return np.asarray(vectors - vectors.mean(axis=0))


def _merged(objective: Objective, fits: list[Singles]) -> tuple[Floats, Floats]:
    """The coefficients of the principal axes of the fits' vectors side by side, and those of their mean g."""
    dims = fits[0].shape[1] - (not objective.has_classes)
    vectors = np.hstack([_vectors(objective, each, dims) for each in fits], dtype=np.float64)
    variances, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors) / len(fits))
    kept = min(max(np.count_nonzero(variances > MIN_SPREAD**2), 1), dims)
    joined = np.hstack([each[:, :dims] for each in fits]) @ axes[:, ::-1][:, :kept] / np.sqrt(len(fits))
    return joined, np.array(fits, np.float64)[:, :, dims:].mean(axis=0)
