"""Scoring metrics. Each is computed from a tally: sufficient statistics that add up over blocks of rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from pgknn.choices import ClassificationScoring, RegressionScoring
from pgknn.errors import InputError, unknown
from pgknn.features.schema import Task
from pgknn.features.settings import label_text
from pgknn.predict.voting import SparseShares, Votes
from pgknn.search.points import Floats, Integers

SCORINGS: dict[Task, tuple[str, ...]] = {  # the default comes first
    "classification": get_args(ClassificationScoring),
    "regression": get_args(RegressionScoring),
}
MACRO_SCORINGS = ("balanced_accuracy", "f1_macro")
ROUNDING = 1e-12
MANY_CLASSES = 1_000
"""With more, nothing is kept for each class and candidate, or for each pair of classes."""

BARELY_BETTER = 0.85
"""A model that keeps this share of the baseline's error barely beats it."""


@dataclass(frozen=True)
class Scoring:
    name: str
    classes: int = 0
    center: float = 0.0  # near the targets' mean, so that r2 survives large offsets
    costs: Floats | None = None  # of missing a row of each class, which `cost` needs

    @property
    def higher_is_better(self) -> bool:
        return self.name not in ("cost", "log_loss", "rmse", "mae")

    @property
    def needs_shares(self) -> bool:
        return self.name in ("log_loss", "roc_auc")

    @property
    def is_additive(self) -> bool:
        """Whether the tallies of blocks sum to the tally of all their rows."""
        return self.name != "roc_auc" and (self.name not in MACRO_SCORINGS or self._tallies_classes)

    @property
    def _tallies_classes(self) -> bool:
        return self.name in MACRO_SCORINGS and self.classes <= MANY_CLASSES

    def score(self, truth: Floats, votes: Votes) -> Floats:
        """One score for each k that was voted on."""
        return self.from_tally(self.tally(truth, votes))

    def tally(self, truth: Floats, votes: Votes) -> Floats:
        """An array of (ks, terms). `truth` holds class numbers or values."""
        if self._tallies_classes:
            return np.array([self._class_counts(truth, answers) for answers in votes.answers])
        if self.name in MACRO_SCORINGS:
            counts = (self._class_counts(truth, answers) for answers in votes.answers)
            summed = np.array(
                [self._macro_average(each) * len(truth) if len(truth) else 0 for each in counts]
            )
        elif self.name == "accuracy":
            summed = np.count_nonzero(votes.answers == truth, axis=1).astype(np.float64)
        elif self.name == "cost":
            assert self.costs is not None
            summed = np.where(votes.answers == truth, 0, self.costs[truth.astype(np.int64)]).sum(axis=1)
        elif self.name == "log_loss":
            shares = np.maximum(_true_class_shares(truth, votes), np.finfo(np.float64).eps)
            summed = -np.log(shares).sum(axis=1)
        elif self.name == "roc_auc":
            summed = _roc_auc(truth, votes) * len(truth)
        else:
            summed = (abs(votes.answers - truth) ** (1 if self.name == "mae" else 2)).sum(axis=1)
        centered = truth - self.center
        return np.stack(np.broadcast_arrays(summed, len(truth), centered.sum(), (centered**2).sum()), axis=1)

    def from_tally(self, tally: Floats) -> Floats:
        """Scores from a tally, or from a sum of tallies."""
        if self._tallies_classes:
            return self._macro_average(tally)
        summed, rows, total, total_of_squares = np.moveaxis(tally, -1, 0)
        if self.name == "r2":
            spread = total_of_squares - total**2 / rows
            varies = spread > ROUNDING * total_of_squares
            explained = np.where(varies, 1 - summed / np.where(varies, spread, 1), summed == 0)
            return np.where(abs(explained) < ROUNDING, 0.0, explained)
        return np.asarray(np.sqrt(summed / rows) if self.name == "rmse" else summed / rows)

    def baseline(self, truth: Floats, *, counts: Integers | None = None, mean: float = 0.0) -> Votes:
        """The answers of a model that ignores the features.

        That is the commonest class by `counts`, or for `cost` the costliest to miss; without counts, `mean`.
        """
        if counts is None:
            return Votes(np.full((1, len(truth)), mean))
        answer = (counts * self.costs if self.name == "cost" and self.costs is not None else counts).argmax()
        # All rows get the same shares: log_loss reads only their own class's, and for roc_auc they all tie.
        rows = np.arange(len(truth) if self.name == "log_loss" else 0)
        labels = truth[rows].astype(np.int64)
        shares = SparseShares(len(counts), rows, labels, counts[None, labels] / counts.sum())
        return Votes(np.full((1, len(truth)), float(answer)), shares)

    def _macro_average(self, counts: Floats) -> Floats:
        correct, actual, predicted = np.split(counts, 3, axis=-1)
        out_of = actual if self.name == "balanced_accuracy" else (actual + predicted) / 2
        return np.asarray((correct / np.where(out_of, out_of, 1)).sum(-1) / np.count_nonzero(out_of, axis=-1))

    def _class_counts(self, truth: Floats, answers: Floats) -> Floats:
        """The correct, actual and predicted rows of each class, end to end."""
        groups = (truth[truth == answers], truth, answers)
        counts = [np.bincount(group.astype(np.int64), minlength=self.classes) for group in groups]
        return np.concatenate(counts).astype(np.float64)


def scoring_name(name: str | None, task: Task, class_weight: Any = None) -> str:
    """`name` checked against the task. The default follows `class_weight`, which states what a miss costs."""
    if task not in SCORINGS:
        raise InputError("A dataset with no target has nothing to score. Create it with target=.")
    if name is not None and name not in SCORINGS[task]:
        raise unknown(f"scoring for {task}:", name, SCORINGS[task])
    if name is None and class_weight and task == "classification":
        return "balanced_accuracy" if class_weight == "balanced" else "cost"
    return name or SCORINGS[task][0]


def score_notes(scoring: Scoring, score: float, baseline: float, recall: Mapping[Any, float]) -> list[str]:
    """Warnings that the model barely beats the baseline, or that it misses most rows of some classes."""
    notes = []
    perfect = float(scoring.higher_is_better)
    if abs(perfect - score) >= BARELY_BETTER * abs(perfect - baseline) > 0:
        verdict = "barely beats" if abs(perfect - score) < abs(perfect - baseline) else "does not beat"
        notes.append(
            f"{scoring.name} {score:.4g} {verdict} {baseline:.4g}, the score of ignoring the features."
        )
    if missed := sorted((share, label_text(label)) for label, share in recall.items() if share < 0.5):
        listed = ", ".join(f"{label!r} ({share:.0%} found)" for share, label in missed[:5])
        more = f" and {len(missed) - 5} more classes" if len(missed) > 5 else ""
        can_trade = scoring.name != "cost" and len(missed) < len(recall)
        remedy = " class_weight='balanced' trades accuracy for recall." if can_trade else ""
        notes.append(f"Most rows of {listed}{more} are missed.{remedy}")
    return notes


def brier_sums(truth: Floats, votes: Votes) -> Floats:
    """For each k, the sum over rows of the squared distance between the vote's shares and the truth."""
    assert votes.sparse is not None
    sparse = votes.sparse
    is_true = sparse.labels == truth[sparse.queries]
    unlisted = len(truth) - np.count_nonzero(is_true)  # rows whose own class got no vote
    return np.asarray(((sparse.values - is_true) ** 2).sum(axis=1) + unlisted)


def _true_class_shares(truth: Floats, votes: Votes) -> Floats:
    """The share of each row's true class, as (ks, rows)."""
    assert votes.sparse is not None
    own = votes.sparse.select(votes.sparse.labels == truth[votes.sparse.queries])
    shares = np.zeros(votes.answers.shape)
    shares[:, own.queries] = own.values
    return shares


def _roc_auc(truth: Floats, votes: Votes) -> Floats:
    """One-vs-rest ROC AUC for each k, by the Mann-Whitney count, averaged over the classes present.

    NaN if there is only one.
    """
    assert votes.sparse is not None
    sparse, order = votes.sparse, np.argsort(truth)
    labels = truth[order].astype(np.int64)
    present, firsts, rows = np.unique(labels, return_index=True, return_counts=True)
    if len(present) < 2:
        return np.full(len(votes.answers), np.nan)

    def keys(classes: Integers, shares: Floats) -> Integers:
        """Sorted by class and then share, to 12 digits: equal shares may differ by rounding."""
        return np.sort((classes << 40) + np.rint(shares * 1e12).astype(np.int64))

    # Twice the pairs in which a class's row has the higher share, a tie counting half. Among its own, n².
    areas, entries = [], np.bincount(sparse.labels, minlength=sparse.classes)
    unlisted, before = (len(labels) - entries)[labels], (entries.cumsum() - entries)[labels]
    for shares, own_shares in zip(sparse.values, _true_class_shares(truth, votes), strict=True):
        every, own = keys(sparse.labels, shares), keys(labels, own_shares[order])
        wins = every.searchsorted(own, "left") + every.searchsorted(own, "right") - 2 * before
        wins += unlisted * (1 + (own > labels << 40))  # a row with no entry has a share of 0
        areas.append(np.mean((np.add.reduceat(wins, firsts) - rows**2) / (2 * rows * (len(labels) - rows))))
    return np.array(areas)
