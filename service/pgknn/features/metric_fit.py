"""One run of AdamW on the coefficients of a learned metric."""

import numpy as np

from pgknn.features.metric_kernels import Singles
from pgknn.features.metric_objective import Objective
from pgknn.search.points import Integers

RATE, FEATURE_RATE = 0.02, 0.04
DECAY, G_DECAY = 0.05, 0.3
LEVEL_DECAY = 50.0  # more for a level, over its rows: or a rare one would only remember their targets
SHRINKAGE = 0.04  # a group lasso on each input's coefficients, in units of the rate
MOMENTUM, MEMORY = 0.8, 0.99
AVERAGED_SHARE = 0.15  # of the steps so far, about: those that the average spans
DROPOUT = 0.05  # the chance that a step leaves a feature out, as a partial query does
NOISE = 0.2  # of each input's scale in a step
G_GAIN = 0.6
MINOR_START = 0.5  # the length of the first coefficients of an input that does not lead
START_ROWS, START_ITERATIONS = 2_000, 3


class Fit:
    """Coefficients are weights times three scales, learned as logs: an input's, a feature's and one for all.

    The scales let a feature grow or vanish in a few steps, which its weights alone could not.
    """

    def __init__(self, objective: Objective, outputs: int, random: np.random.Generator) -> None:
        self._objective, self._random, basis = objective, random, objective.basis
        self._dims, self._inputs = outputs - (not objective.has_classes), len(basis.gains)
        self._features = int(basis.owners.max()) + 1
        self._parameters = np.zeros(self._inputs * (outputs + 1) + self._features + 1, np.float32)
        self._first, self._second, self._rates, self._decays = np.zeros(
            (4, len(self._parameters)), np.float32
        )
        self._rates[:], self._decays[:-1] = RATE, DECAY
        self._split(self._rates)[2][:] = FEATURE_RATE
        self._split(self._decays)[0][:, self._dims :] = G_DECAY
        self._split(self._decays)[0][:] += (LEVEL_DECAY / basis.level_rows)[:, None]
        self._split(self._parameters)[0][:, : self._dims] = self._start(outputs)
        self._steps = 0
        self.average = self._split(self._parameters)[0] * self._scales()
        """Of the latest coefficients, which is steadier than the last."""

    def state(self) -> tuple[int, Singles, Singles, Singles, Singles]:
        """A copy, for `restore`."""
        return (
            self._steps,
            self._parameters.copy(),
            self._first.copy(),
            self._second.copy(),
            self.average.copy(),
        )

    def restore(self, state: tuple[int, Singles, Singles, Singles, Singles]) -> None:
        self._steps, self._parameters, self._first, self._second, self.average = state

    def step(self, pool: Integers, pace: float = 1) -> None:
        """Learn from a batch of the rows in `pool`, at `pace` times the usual rate."""
        random, owners, dims = self._random, self._objective.basis.owners, self._dims
        weights, scales = self._split(self._parameters)[0], self._scales()
        self._steps += 1
        self.average += (weights * scales - self.average) / np.float32(1 + AVERAGED_SHARE * self._steps)

        kept = (random.random(self._features) >= DROPOUT)[owners]
        scales *= (kept * (1 + NOISE * random.standard_normal(self._inputs, np.float32)))[:, None]
        by_coefficient = self._objective.gradient(weights * scales, self._objective.batch(pool, random))
        gradient = np.empty_like(self._parameters)
        by_weight, by_input, by_feature = self._split(gradient)
        np.multiply(by_coefficient, scales, out=by_weight)
        by_input[:] = np.einsum("ij,ij->i", by_weight, weights)
        by_feature[:] = np.bincount(owners, by_input)
        gradient[-1] = np.einsum("ij,ij->", by_weight[:, :dims], weights[:, :dims])

        self._first += (1 - MOMENTUM) * (gradient - self._first)
        self._second += (1 - MEMORY) * (gradient * gradient - self._second)
        unbiased = float(np.sqrt(1 - MEMORY**self._steps) / (1 - MOMENTUM**self._steps))
        move = unbiased * self._first / (np.sqrt(self._second) + 1e-9) + self._decays * self._parameters
        self._parameters -= pace * self._rates * move
        sizes = np.sqrt(np.einsum("ij,ij->i", weights[:, :dims], weights[:, :dims]) / dims)
        weights[:, :dims] *= np.maximum(1 - SHRINKAGE * RATE * pace / (sizes + 1e-9), 0)[:, None]

    def _split(self, flat: Singles) -> tuple[Singles, Singles, Singles]:
        """Views of the weights, the inputs' scales and the features'. The scale of all comes last."""
        features = len(flat) - 1 - self._features
        inputs = features - self._inputs
        return flat[:inputs].reshape(self._inputs, -1), flat[inputs:features], flat[features:-1]

    def _scales(self) -> Singles:
        basis, (weights, by_input, by_feature) = self._objective.basis, self._split(self._parameters)
        by_output = np.full(weights.shape[1], G_GAIN, np.float32)
        by_output[: self._dims] = np.exp(self._parameters[-1])
        return np.outer(basis.gains * np.exp(by_input + by_feature[basis.owners]), by_output)

    def _start(self, outputs: int) -> Singles:
        """The leading inputs' principal subspace, found by iteration, so about the standardised distance."""
        basis, dims = self._objective.basis, self._dims
        rows, gains = np.arange(min(len(self._objective.targets), START_ROWS)), basis.gains[:, None]
        noise = self._random.standard_normal((self._inputs, outputs), np.float32)
        turn = np.linalg.qr(self._random.standard_normal((dims, dims), np.float32))[0]
        span = noise
        if np.count_nonzero(basis.leads) > dims:
            for _ in range(START_ITERATIONS):
                span = span * basis.leads[:, None]
                span[basis.leads, :dims] = np.linalg.qr(span[basis.leads, :dims])[0]
                vectors = basis.map(span * gains, rows)
                span = basis.gradient(vectors - vectors.mean(axis=0), rows) * gains
        start = noise[:, :dims] * np.float32(MINOR_START / np.sqrt(dims))
        axes = np.linalg.qr(span[basis.leads, :dims])[0]
        start[basis.leads] = axes @ turn[: axes.shape[1]]
        return start
