"""What metric learning minimises: the error of a softmax vote, in training and on held-out rows."""

from dataclasses import dataclass

import numpy as np

from pgknn.caching import cached_property
from pgknn.features import metric_kernels
from pgknn.features.metric_basis import Basis
from pgknn.features.metric_kernels import FAR, Singles
from pgknn.search import threads
from pgknn.search.points import Floats, Integers

BATCH, QUERIES = 2_048, 256
PARTITION_BATCH = 512  # the rows that a batch takes of one partition before it turns to the next
HUBER = 0.7  # in standard deviations of the target
G_ALONE = 0.05  # the weight of g's own error, which settles its slope between rows that are not neighbours
NEIGHBORS = 100
QUERIES_AT_ONCE = 64
LEAST_EXPONENT = -40  # far above float32's subnormal numbers, which are slow
FACTORS = 2 ** np.arange(-2, 2.1, 1 / 3)
"""Of all distances: the inverse temperatures that held-out rows choose among."""


@dataclass(frozen=True)
class Objective:
    """A sample of rows. In regression the last output of the coefficients is g."""

    basis: Basis
    targets: Singles  # class numbers, or values of variance 1
    has_classes: bool
    masses: Singles  # what each row's vote and error count for
    partitions: Integers  # numbered from 0
    periods: Integers | None

    def batch(self, pool: Integers, random: np.random.Generator) -> Integers:
        """Some of `pool` in a random order. They fill few partitions, so that each row has neighbours."""
        if len(pool) <= BATCH or not self._last_partition:
            return random.choice(pool, min(len(pool), BATCH), replace=False)
        sizes = np.bincount(self.partitions[pool])
        turns = np.argsort(random.exponential(size=len(sizes)) / np.maximum(sizes, 1e-9))
        taken = np.zeros(len(sizes), np.bool_)
        taken[turns[: np.minimum(sizes[turns], PARTITION_BATCH).cumsum().searchsorted(BATCH) + 1]] = True
        pool = pool[taken[self.partitions[pool]]]
        return random.choice(pool, min(len(pool), BATCH), replace=False)

    def gradient(self, coefficients: Singles, rows: Integers) -> Singles:
        """That of the mean loss when the first of `rows` are predicted from the rest."""
        vectors, targets = self._place(coefficients, rows)
        queries = vectors[:QUERIES]
        places = 2 * np.arange(len(rows)) if self.periods is None else self.periods[rows]
        keys = (self.partitions[rows] << 16 | places).astype(np.int32)
        pairs, norms = queries @ vectors.T, np.einsum("ij,ij->i", vectors, vectors)
        pulls, by_target = np.zeros((2, len(rows)), np.float32)
        metric_kernels.vote_gradient(
            pairs, norms, keys, targets, self.masses[rows], self.has_classes, HUBER, pulls, by_target
        )
        by_row = pulls[:, None] * vectors - pairs.T @ queries
        by_row[:QUERIES] -= pairs @ vectors
        if not self.has_classes:
            alone = (targets - targets.mean()).clip(-HUBER, HUBER)
            by_row[:, -1] = -by_target - G_ALONE * len(queries) / len(rows) * alone
        return self.basis.gradient(by_row, rows) / np.float32(len(queries))

    def errors(self, coefficients: Singles, known: Integers, asked: Integers) -> Floats:
        """As (FACTORS, asked): the squared error or Brier score of each row when `known` predict it."""
        (vectors, targets), (queries, truth) = (self._place(coefficients, rows) for rows in (known, asked))
        voters, distances = _nearest(vectors, self.partitions[known], queries, self.partitions[asked])
        excess = np.multiply.outer(FACTORS, distances[:, :1] - distances, dtype=np.float32)
        weights = self.masses[known[voters]] * np.exp(np.maximum(excess, LEAST_EXPONENT))
        weights /= weights.sum(axis=2, keepdims=True)
        if self.has_classes:
            errors = _brier_scores(weights, targets[voters], truth)
        else:
            errors = np.einsum("fqk,qk->fq", weights, targets[voters] - truth[:, None]) ** 2
        return np.asarray(errors * self.masses[asked] * (distances[:, 0] < FAR / 2), np.float64)

    def _place(self, coefficients: Singles, rows: Integers) -> tuple[Singles, Singles]:
        """The rows' vectors, and their targets less g."""
        vectors, targets = self.basis.map(coefficients, rows), self.targets[rows]
        if not self.has_classes:
            targets -= vectors[:, -1]
            vectors[:, -1] = 0
        return vectors, targets

    @cached_property
    def _last_partition(self) -> int:
        return int(self.partitions.max())


def _nearest(
    vectors: Singles, partitions: Integers, queries: Singles, query_partitions: Integers
) -> tuple[Integers, Singles]:
    """Each query's NEIGHBORS, nearest first, and their distances to two digits. Other partitions are FAR.

    A squared distance gives its lower half to the row's number, so that one vectorised selection finds both.
    A sample's rows are few enough for that.
    """
    count, numbers = min(NEIGHBORS, len(vectors)), np.arange(len(vectors), dtype=np.int32)
    rows = np.vstack([-2 * vectors.T, np.ones_like(vectors[:, 0]), (vectors**2).sum(axis=1)])
    queries = np.column_stack([queries, (queries**2).sum(axis=1), np.ones_like(queries[:, 0])])
    found = np.empty((len(queries), count), np.int32)
    is_partitioned = partitions.any() or query_partitions.any()
    for span in threads.spans(len(queries), QUERIES_AT_ONCE):
        squares = queries[span] @ rows
        if is_partitioned:
            squares[query_partitions[span, None] != partitions] = FAR**2
        keys = squares.view(np.int32)
        keys &= 0x7FFF0000
        keys |= numbers
        keys.partition(count - 1)
        found[span] = keys[:, :count]
    found.sort()  # the selection's order depends on the processor
    return (found & 0xFFFF).astype(np.int64), np.sqrt((found & 0x7FFF0000).view(np.float32))


def _brier_scores(weights: Singles, labels: Singles, truth: Singles) -> Singles:
    """As (factors, queries). Only the classes that get votes are counted, since there may be very many."""
    order = (labels.argsort(axis=1) + np.arange(0, labels.size, labels.shape[1])[:, None]).ravel()
    ordered, is_first = labels.ravel()[order], np.arange(labels.size) % labels.shape[1] == 0
    runs = np.flatnonzero(is_first | (ordered != np.roll(ordered, 1)))
    shares = np.add.reduceat(weights.reshape(len(weights), -1).take(order, axis=1), runs, axis=1)
    is_right = ordered[runs] == truth[runs // labels.shape[1]]
    return 1 + np.add.reduceat(shares * (shares - 2 * is_right), np.flatnonzero(is_first[runs]), axis=1)
