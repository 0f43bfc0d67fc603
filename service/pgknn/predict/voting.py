"""Neighbours into answers. This one routine serves prediction, sweeps and everything built on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.settings import CHOICES, Settings, label_text
from pgknn.search import threads
from pgknn.search.jit import inline, kernel
from pgknn.search.jit_policy import JitPolicy
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters
from pgknn.search.ties import TIE

DISTANCE, GAUSSIAN = map(CHOICES["weights"].index, ("distance", "gaussian"))
QUERIES_A_THREAD = 8192
REGRESSION = np.empty(0)
"""The class weights of a vote that has no classes, and so averages."""

_jit_policy = JitPolicy(__name__, budget=1.5e8)


@dataclass(frozen=True)
class Shares:
    """Shares of the vote as a sparse matrix for each k: an entry for each class among a query's voters."""

    classes: int
    queries: Integers
    labels: Integers  # class numbers
    values: Floats  # (ks, entries)

    def only(self, kept: NDArray[np.bool_]) -> "Shares":
        entries = np.flatnonzero(kept)
        return Shares(self.classes, self.queries[entries], self.labels[entries], self.values.take(entries, 1))


@dataclass(frozen=True)
class Votes:
    answers: Floats  # (ks, queries): a class number or a value; NaN where no row voted
    sparse: Shares | None = None  # if shares were asked for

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

    def __getitem__(self, queries: slice) -> "Votes":
        answers = self.answers[:, queries]
        if self.sparse is None or answers.shape == self.answers.shape:
            return Votes(answers, self.sparse)
        places = np.full(self.answers.shape[1], -1)
        places[queries] = np.arange(answers.shape[1])
        moved = replace(self.sparse, queries=places[self.sparse.queries])
        return Votes(answers, moved.only(moved.queries >= 0))

    @classmethod
    def joined(cls, blocks: Sequence["Votes"]) -> "Votes":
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
        return cls(answers, Shares(parts[0].classes, queries, labels, values))


def vote(
    voters: Voters, ks: Sequence[int], settings: Settings, class_weights: Floats, *, shares: bool = False
) -> Votes:
    """Hold a vote for each of the ascending `ks`, among voters found for the largest."""
    shape = (len(ks), len(voters.starts))
    room = firsts = labels = np.empty(0, np.int64)
    if shares:  # a query has no more classes than voters
        room = np.minimum(voters.stops - voters.starts, len(class_weights), dtype=np.int64)
        firsts, labels = room.cumsum() - room, np.full(room.sum(), -1)
    answers, values = np.empty(shape), np.zeros((len(ks), len(labels)))
    count = partial(
        _counter(len(voters.distances) * len(ks)),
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
        firsts,
        labels,
        values,
    )
    if shape[1] <= QUERIES_A_THREAD:
        count(np.arange(shape[1]))
    else:  # read entries in the order in which they lie, unless there are more answers to write
        order = np.argsort(voters.starts) if len(ks) < 4 else np.arange(shape[1])
        threads.map(lambda span: count(order[span]), threads.spans(shape[1], QUERIES_A_THREAD))
    if not shares:
        return Votes(answers)
    sparse = Shares(len(class_weights), np.arange(shape[1]).repeat(room), labels, values)
    return Votes(answers, sparse.only(labels >= 0))


def weigh_classes(settings: Settings, classes: NDArray[Any], counts: NDArray[Any]) -> Floats:
    """A weight for each of `classes`, which `counts` training rows have."""
    if settings.class_weight is None:
        return np.ones(len(classes))
    if isinstance(settings.class_weight, str):
        return np.asarray(counts.sum() / np.maximum(np.count_nonzero(counts) * counts, 1))
    return np.array(
        [settings.class_weight.get(label_text(label), 1.0) for label in classes], dtype=np.float64
    )


def voter_weights(voters: Voters, k: int, settings: Settings) -> Floats:
    """Each entry's share of one query's vote, before class weights: the result were each its own class."""
    entries = len(voters.distances)
    alone = replace(voters, targets=np.arange(entries, dtype=np.float64))
    return np.asarray(vote(alone, [k], settings, np.ones(entries), shares=True).shares[0, 0])


def warm() -> None:
    """Compile the count now, or load it from the cache."""
    _jit_policy.budget = 0
    one = Voters(np.array([0]), np.array([1]), np.zeros(1), np.zeros(1), np.ones(1))
    vote(one, [1], Settings(), REGRESSION)


def _counter(entries: int) -> Callable[..., None]:
    """The count as plain Python, until that has cost about as much as loading its compiled form would."""
    return _count.py_func if _jit_policy.use_python(7500 * (entries + 100)) else _count


@kernel
def _count(
    starts: Integers,
    stops: Integers,
    distances: Floats,
    targets: Floats,
    counts: Floats,
    ks: Integers,
    weighting: int,
    sharing: bool,
    class_weights: Floats,
    answers: Floats,
    firsts: Integers,
    share_labels: Integers,
    shares: Floats,
    queries: Integers,
) -> None:
    """Fill `answers` for some queries, and any `shares` and their labels from each query's first entry on.

    Entries before `inside` are nearer than the k-th place and vote whole. Their totals only grow with k, so
    they are carried from one k to the next, and each k costs no more than its tie and the labels seen.
    """
    classes = len(class_weights)
    slots = max(classes, 1)
    # Weight, and weighted distance (for regression, weighted target): of the rows inside, then of all.
    inside_weight, inside_moment = np.zeros(slots), np.zeros(slots)
    weight, moment = np.zeros(slots), np.zeros(slots)
    seen, seen_for = np.empty(slots, np.int64), np.full(slots, -1)

    for query in queries:
        start, stop = starts[query], stops[query]
        if start == stop:
            answers[:, query] = np.nan
            continue
        nearest = distances[start]
        labels, last, rows, inside, inside_rows = 0, start, counts[start], start, 0.0

        for place in range(len(ks)):
            while rows < ks[place] and last + 1 < stop:
                last += 1
                rows += counts[last]
            reach = distances[last]
            if weighting == GAUSSIAN:  # its weights depend on the reach, so nothing carries over
                inside, inside_rows = start, 0.0
                for slot in range(labels):
                    inside_weight[seen[slot]] = inside_moment[seen[slot]] = 0.0

            entry, end = inside, last + 1
            while inside < last and (not sharing or distances[inside] < reach):
                inside_rows += counts[inside]
                inside += 1
            while sharing and end < stop and distances[end] == reach:
                end += 1
            tied_rows = 0.0
            for tied in range(inside, end):
                tied_rows += counts[tied]
            portion = min(1.0, (ks[place] - inside_rows) / tied_rows)

            while entry < end:
                if entry == inside:
                    for slot in range(labels):
                        weight[seen[slot]] = inside_weight[seen[slot]]
                        moment[seen[slot]] = inside_moment[seen[slot]]
                distance, say = distances[entry], counts[entry]
                if weighting == DISTANCE and distance > 0:
                    say *= nearest / distance  # 1/d rescaled: no overflow, and 0 once a row is at 0
                elif weighting == GAUSSIAN and reach > 0:
                    say *= np.exp(-2.0 * (distance / reach) ** 2)
                label, value = (int(targets[entry]), distance) if classes else (0, targets[entry])
                if classes:
                    say *= class_weights[label]
                if seen_for[label] != query:
                    seen_for[label], seen[labels] = query, label
                    labels += 1
                    inside_weight[label] = inside_moment[label] = weight[label] = moment[label] = 0.0
                if entry < inside:
                    inside_weight[label] += say
                    inside_moment[label] += say * value
                else:
                    weight[label] += say * portion
                    moment[label] += say * portion * value
                entry += 1

            if not classes:
                answers[place, query] = moment[0] / weight[0]
                continue
            total, most, second, winner = 0.0, 0.0, 0.0, 0
            for slot in range(labels):
                own = weight[seen[slot]]
                winner = seen[slot] if own > most else winner
                total, most, second = total + own, max(most, own), max(second, min(most, own))
            if most - second <= TIE * most:
                winner = _break_tie(seen, labels, weight, moment, most, sharing)
            answers[place, query] = winner
            for slot in range(labels if len(share_labels) else 0):
                share_labels[firsts[query] + slot] = seen[slot]
                shares[place, firsts[query] + slot] = weight[seen[slot]] / total


@inline
def _break_tie(
    seen: Integers, labels: int, weight: Floats, moment: Floats, most: float, sharing: bool
) -> int:
    """Of the labels with the most weight: if `sharing`, those whose voters are nearest; then the first."""
    closest, winner = np.inf, len(weight)
    for slot in range(labels if sharing else 0):
        label = seen[slot]
        if most - weight[label] <= TIE * most:
            closest = min(closest, moment[label] / weight[label])
    for slot in range(labels):
        label = seen[slot]
        if most - weight[label] <= TIE * most and moment[label] / weight[label] * (1 - TIE) <= closest:
            winner = min(winner, label)
    return winner
