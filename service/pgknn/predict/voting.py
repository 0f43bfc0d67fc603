"""The k-NN vote. This one routine serves prediction, tuning and everything built on them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.settings import CHOICES, Settings, label_text
from pgknn.predict.neighbor_lists import entry_positions
from pgknn.predict.plain_votes import count_whole_votes
from pgknn.search import threads
from pgknn.search.jit import inline, kernel
from pgknn.search.jit_policy import JitPolicy
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters
from pgknn.search.ties import TIE

DISTANCE, GAUSSIAN, SOFTMAX = map(CHOICES["weights"].index, ("distance", "gaussian", "softmax"))
QUERIES_PER_THREAD = 8192
MIN_NUMPY_ENTRIES = 32
REGRESSION = np.empty(0)
"""The class weights of a vote that has no classes, and so averages."""

_jit_policy = JitPolicy(__name__, budget=1.5e8, compile_cost=3e9)


@dataclass(frozen=True)
class SparseShares:
    """Shares of the vote as a sparse matrix for each k: an entry for each class among a query's voters."""

    classes: int
    queries: Integers
    labels: Integers  # class numbers
    values: Floats  # (ks, entries)

    def select(self, kept: NDArray[np.bool_]) -> "SparseShares":
        entries = np.flatnonzero(kept)
        return SparseShares(
            self.classes, self.queries[entries], self.labels[entries], self.values.take(entries, 1)
        )


@dataclass(frozen=True)
class Votes:
    answers: Floats  # (ks, queries): a class number or a value; NaN where no row voted
    sparse: SparseShares | None = None  # if shares were asked for

    @property
    def shares(self) -> Floats:
        """As (ks, queries, classes), with NaN where no row voted. No classes unless they were asked for."""
        if (sparse := self.sparse) is None:
            return np.empty((*self.answers.shape, 0))
        dense = np.zeros((*self.answers.shape, sparse.classes))
        cells = sparse.queries * sparse.classes + sparse.labels
        for matrix, values in zip(dense, sparse.values, strict=True):
            matrix.ravel()[cells] = values
        dense[np.isnan(self.answers)] = np.nan
        return dense

    def __getitem__(self, queries: slice | Integers) -> "Votes":
        """`queries` ascend."""
        answers = self.answers[:, queries]
        if self.sparse is None or answers.shape == self.answers.shape:
            return Votes(answers, self.sparse)
        places = np.full(self.answers.shape[1], -1)
        places[queries] = np.arange(answers.shape[1])
        moved = replace(self.sparse, queries=places[self.sparse.queries])
        return Votes(answers, moved.select(moved.queries >= 0))

    def renumbered(self, numbers: Integers, classes: int) -> "Votes":
        """With `numbers[i]` in place of class number `i`, out of so many `classes`."""
        answers, sparse = self.answers, self.sparse
        answers = np.append(numbers, np.nan)[np.where(np.isnan(answers), -1, answers).astype(np.int64)]
        return Votes(answers, sparse and replace(sparse, classes=classes, labels=numbers[sparse.labels]))

    @classmethod
    def concatenate(cls, blocks: Sequence["Votes"]) -> "Votes":
        """The votes on several blocks of queries, one after another."""
        if len(blocks) == 1:
            return blocks[0]
        answers, parts = (
            np.hstack([each.answers for each in blocks]),
            [each.sparse for each in blocks if each.sparse],
        )
        if not parts:
            return cls(answers)
        starts = np.cumsum([0, *(each.answers.shape[1] for each in blocks[:-1])])
        queries = np.concatenate([part.queries + start for part, start in zip(parts, starts, strict=True)])
        labels, values = (
            np.concatenate([part.labels for part in parts]),
            np.hstack([part.values for part in parts]),
        )
        return cls(answers, SparseShares(parts[0].classes, queries, labels, values))


def vote(
    voters: Voters, ks: Sequence[int], settings: Settings, class_weights: Floats, *, shares: bool = False
) -> Votes:
    """The weighted majority class or mean value for each of the ascending `ks`.

    `voters` were found for the largest k. With `shares`, the result also has each class's share of the vote.
    """
    shape = (len(ks), len(voters.starts))
    capacity = share_starts = labels = np.empty(0, np.int64)
    if shares:  # a query has no more classes than voters
        capacity = np.minimum(voters.stops - voters.starts, len(class_weights), dtype=np.int64)
        share_starts, labels = capacity.cumsum() - capacity, np.full(capacity.sum(), -1)
    answers, values = np.empty(shape), np.zeros((len(ks), len(labels)))
    queries, entries = np.arange(shape[1]), len(voters.distances)
    if len(ks) == 1 and entries > MIN_NUMPY_ENTRIES and _jit_policy.use_python(1e5 + 100 * entries):
        outputs = answers[0], share_starts, labels, values[0]
        queries = count_whole_votes(voters, ks[0], settings, class_weights, *outputs)
        entries = int((voters.stops - voters.starts)[queries].sum())
    # The kernel runs as plain Python until that has cost about as much as loading its compiled form would.
    in_python = not len(queries) or _jit_policy.use_python(2500 * (entries * (1 + len(ks)) + 100))
    count = partial(
        _count_votes.py_func if in_python else _count_votes,
        voters.starts,
        voters.stops,
        voters.distances,
        voters.targets,
        voters.counts,
        np.array(ks, dtype=np.int64),
        CHOICES["weights"].index(settings.weights),
        settings.ties == "share",
        class_weights,
        answers,
        share_starts,
        labels,
        values,
    )
    if len(queries) <= QUERIES_PER_THREAD:
        count(queries)
    else:  # read entries in the order in which they lie, unless there are more answers to write
        order = queries[np.argsort(voters.starts[queries])] if len(ks) < 4 else queries
        threads.map(lambda span: count(order[span]), threads.spans(len(order), QUERIES_PER_THREAD))
    if not shares:
        return Votes(answers)
    sparse = SparseShares(len(class_weights), np.arange(shape[1]).repeat(capacity), labels, values)
    return Votes(answers, sparse.select(labels >= 0))


def adjusted(voters: Voters, g: Floats | None) -> Voters:
    """Voters whose targets are y - g(row), with each query's own `g` added. None adjusts nothing."""
    if g is None:
        return voters
    sizes, targets = voters.stops - voters.starts, voters.targets.copy()
    targets[entry_positions(voters.starts, sizes)] += g.repeat(sizes)
    return replace(voters, targets=targets)


def weigh_classes(settings: Settings, classes: Collection[Any], counts: NDArray[Any]) -> Floats:
    """A weight for each of `classes`, which `counts` training rows have."""
    if settings.class_weight is None:
        return np.ones(len(classes))
    if isinstance(settings.class_weight, str):
        return np.asarray(counts.sum() / np.maximum(np.count_nonzero(counts) * counts, 1))
    return np.array(
        [settings.class_weight.get(label_text(label), 1.0) for label in classes], dtype=np.float64
    )


def voter_weights(voters: Voters, k: int, settings: Settings) -> Floats:
    """Each entry's share of one query's vote, before class weights."""
    entries = len(voters.distances)
    alone = replace(voters, targets=np.arange(entries, dtype=np.float64))  # each as its own class
    return np.asarray(vote(alone, [k], settings, np.ones(entries), shares=True).shares[0, 0])


def warm() -> None:
    """Compile the kernel now, or load it from the cache."""
    _jit_policy.budget = 0
    one = Voters(np.array([0]), np.array([1]), np.zeros(1), np.zeros(1), np.ones(1))
    vote(one, [1], Settings(), REGRESSION)


@kernel
def _count_votes(
    starts: Integers,
    stops: Integers,
    distances: Floats,
    targets: Floats,
    counts: Floats,
    ks: Integers,
    weighting: int,
    share_ties: bool,
    class_weights: Floats,
    answers: Floats,
    share_starts: Integers,
    share_labels: Integers,
    shares: Floats,
    queries: Integers,
) -> None:
    """Fill `answers` for `queries`, and any `shares` and `share_labels` from each query's `share_starts` on.

    Invariant: entries before `inside` are nearer than the k-th place and vote in full, and the `inside_`
    arrays hold their totals. Those only grow with k, so they are carried from one k to the next, and each k
    costs no more than its tie and the labels seen. Entries from `inside` to `end` share the places left.
    """
    classes = len(class_weights)
    slots = max(classes, 1)
    # By class, the weight and the weighted sum of distances (for regression, of targets).
    inside_weight, inside_sum = np.zeros(slots), np.zeros(slots)
    weight, weighted_sum = np.zeros(slots), np.zeros(slots)
    # The first `labels` of `seen` are the classes met in this query, so that no loop runs over all classes.
    seen, seen_for = np.empty(slots, np.int64), np.full(slots, -1)

    for query in queries:
        start, stop = starts[query], stops[query]
        if start == stop:
            answers[:, query] = np.nan
            continue
        nearest = distances[start]
        labels, last, rows, inside, inside_rows = 0, start, counts[start], start, 0.0

        for k_index in range(len(ks)):
            while rows < ks[k_index] and last + 1 < stop:
                last += 1
                rows += counts[last]
            kth_distance = distances[last]
            if weighting == GAUSSIAN:  # its weights depend on the k-th distance, so nothing carries over
                inside, inside_rows = start, 0.0
                for slot in range(labels):
                    inside_weight[seen[slot]] = inside_sum[seen[slot]] = 0.0

            entry, end = inside, last + 1
            while inside < last and (not share_ties or distances[inside] < kth_distance):
                inside_rows += counts[inside]
                inside += 1
            while share_ties and end < stop and distances[end] == kth_distance:
                end += 1
            tied_rows = 0.0
            for tied in range(inside, end):
                tied_rows += counts[tied]
            portion = min(1.0, (ks[k_index] - inside_rows) / tied_rows)

            while entry < end:
                if entry == inside:
                    for slot in range(labels):
                        weight[seen[slot]] = inside_weight[seen[slot]]
                        weighted_sum[seen[slot]] = inside_sum[seen[slot]]
                distance, vote_weight = distances[entry], counts[entry]
                if weighting == DISTANCE and distance > 0:
                    vote_weight *= nearest / distance  # 1/d rescaled: no overflow, and 0 once a row is at 0
                elif weighting == GAUSSIAN and kth_distance > 0:
                    ratio = distance / kth_distance
                    vote_weight *= math.exp(-2.0 * ratio * ratio)
                elif weighting == SOFTMAX and distance > nearest:
                    vote_weight *= math.exp(nearest - distance)  # exp(-d) rescaled, so that not all underflow
                label, value = (int(targets[entry]), distance) if classes else (0, targets[entry])
                if classes:
                    vote_weight *= class_weights[label]
                if seen_for[label] != query:
                    seen_for[label], seen[labels] = query, label
                    labels += 1
                    inside_weight[label] = inside_sum[label] = weight[label] = weighted_sum[label] = 0.0
                if entry < inside:
                    inside_weight[label] += vote_weight
                    inside_sum[label] += vote_weight * value
                else:
                    weight[label] += vote_weight * portion
                    weighted_sum[label] += vote_weight * portion * value
                entry += 1

            if not classes:
                answers[k_index, query] = weighted_sum[0] / weight[0]
                continue
            total, most, second, winner = 0.0, 0.0, 0.0, 0
            for slot in range(labels):
                own = weight[seen[slot]]
                winner = seen[slot] if own > most else winner
                total, most, second = total + own, max(most, own), max(second, min(most, own))
            if most - second <= TIE * most:
                winner = _break_tie(seen, labels, weight, weighted_sum, most, share_ties)
            answers[k_index, query] = winner
            for slot in range(labels if len(share_labels) else 0):
                share_labels[share_starts[query] + slot] = seen[slot]
                shares[k_index, share_starts[query] + slot] = weight[seen[slot]] / total


@inline
def _break_tie(
    seen: Integers, labels: int, weight: Floats, weighted_sum: Floats, most: float, share_ties: bool
) -> int:
    """Of the heaviest labels: with `share_ties`, those whose voters are nearest; then the first."""
    closest, winner = np.inf, len(weight)
    for slot in range(labels if share_ties else 0):
        label = seen[slot]
        if most - weight[label] <= TIE * most:
            closest = min(closest, weighted_sum[label] / weight[label])
    for slot in range(labels):
        label = seen[slot]
        if most - weight[label] <= TIE * most and weighted_sum[label] / weight[label] * (1 - TIE) <= closest:
            winner = min(winner, label)
    return winner
