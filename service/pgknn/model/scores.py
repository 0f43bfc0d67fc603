"""How good answers are. Scores are built from tallies that add up over blocks of rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgknn.errors import InputError, unknown
from pgknn.model.schema import Task
from pgknn.model.settings import label_text
from pgknn.model.voting import Votes
from pgknn.search.points import Floats, Integers

SCORINGS: dict[Task, tuple[str, ...]] = {  # the default comes first
    "classification": ("accuracy", "balanced_accuracy", "f1_macro", "log_loss", "roc_auc"),
    "regression": ("rmse", "mae", "r2"),
}
ROUNDING = 1e-12
BARELY = 0.85
"""A model that keeps this share of the baseline's error barely beats it."""


@dataclass(frozen=True)
class Scoring:
    name: str
    classes: int = 0
    center: float = 0.0  # near the targets' mean, so that r2 survives large offsets

    @property
    def higher_is_better(self) -> bool:
        return self.name not in ("log_loss", "rmse", "mae")

    @property
    def needs_shares(self) -> bool:
        return self.name in ("log_loss", "roc_auc")

    @property
    def adds_up(self) -> bool:
        """Whether the tallies of blocks sum to the tally of all their rows."""
        return self.name != "roc_auc"

    def score(self, truth: Floats, votes: Votes) -> Floats:
        """One score for each k that was voted on."""
        return self.finish(self.tally(truth, votes))

    def tally(self, truth: Floats, votes: Votes) -> Floats:
        """An array of (ks, terms). `truth` holds class numbers or values."""
        if self.name in ("balanced_accuracy", "f1_macro"):
            return np.array([self._by_class(truth, answers) for answers in votes.answers])
        if self.name == "accuracy":
            summed = np.count_nonzero(votes.answers == truth, axis=1).astype(np.float64)
        elif self.name == "log_loss":
            given = votes.shares[:, np.arange(len(truth)), truth.astype(np.int64)]
            summed = -np.log(np.maximum(given, np.finfo(np.float64).eps)).sum(axis=1)
        elif self.name == "roc_auc":
            summed = np.array([_area_under_curve(truth, shares) for shares in votes.shares]) * len(truth)
        else:
            summed = (abs(votes.answers - truth) ** (1 if self.name == "mae" else 2)).sum(axis=1)
        centred = truth - self.center
        return np.stack(np.broadcast_arrays(summed, len(truth), centred.sum(), (centred**2).sum()), axis=1)

    def finish(self, tally: Floats) -> Floats:
        """Scores from a tally, or from a sum of tallies."""
        if self.name in ("balanced_accuracy", "f1_macro"):
            right, actual, predicted = np.split(tally, 3, axis=-1)
            out_of = actual if self.name == "balanced_accuracy" else (actual + predicted) / 2
            return np.asarray(
                (right / np.where(out_of, out_of, 1)).sum(-1) / np.count_nonzero(out_of, axis=-1)
            )
        summed, rows, first, second = np.moveaxis(tally, -1, 0)
        if self.name == "r2":
            spread = second - first**2 / rows
            varies = spread > ROUNDING * second
            explained = np.where(varies, 1 - summed / np.where(varies, spread, 1), summed == 0)
            return np.where(abs(explained) < ROUNDING, 0.0, explained)
        return np.asarray(np.sqrt(summed / rows) if self.name == "rmse" else summed / rows)

    def _by_class(self, truth: Floats, answers: Floats) -> Floats:
        groups = (truth[truth == answers], truth, answers)
        counts = [np.bincount(group.astype(np.int64), minlength=self.classes) for group in groups]
        return np.concatenate(counts).astype(np.float64)


def scoring_name(name: str | None, task: Task) -> str:
    """`name` checked against the task, or the task's default."""
    if task not in SCORINGS:
        raise InputError("A dataset with no target has nothing to score. Create it with target=.")
    if name is not None and name not in SCORINGS[task]:
        raise unknown(f"scoring for {task}:", name, SCORINGS[task])
    return name or SCORINGS[task][0]


def baseline(queries: int, *, counts: Integers | None = None, mean: float = 0.0) -> Votes:
    """The answers of a model that ignores the features: the commonest class by `counts`, or else `mean`."""
    if counts is None:
        return Votes(np.full((1, queries), mean), np.empty((1, queries, 0)))
    shares = np.broadcast_to(counts / counts.sum(), (1, queries, len(counts)))
    return Votes(np.full((1, queries), float(counts.argmax())), shares)


def doubts(scoring: Scoring, score: float, idle_score: float, recall: Mapping[Any, float]) -> list[str]:
    """What a headline score would hide: that doing nothing is about as good, or that classes are missed."""
    notes = []
    perfect = float(scoring.higher_is_better)
    if abs(perfect - score) >= BARELY * abs(perfect - idle_score) > 0:
        verdict = "barely beats" if abs(perfect - score) < abs(perfect - idle_score) else "does not beat"
        notes.append(
            f"{scoring.name} {score:.4g} {verdict} {idle_score:.4g}, the score of ignoring the features."
        )
    if missed := sorted((share, label_text(label)) for label, share in recall.items() if share < 0.5):
        listed = ", ".join(f"{label!r} ({share:.0%} found)" for share, label in missed[:5])
        more = f" and {len(missed) - 5} more classes" if len(missed) > 5 else ""
        notes.append(
            f"Most rows of {listed}{more} are missed. class_weight='balanced' trades accuracy for recall."
        )
    return notes


def _area_under_curve(truth: Floats, shares: Floats) -> float:
    """Each class against the rest, averaged over the classes present; NaN with only one."""
    labels = truth.astype(np.int64)
    counts = np.bincount(labels)
    present = np.flatnonzero(counts)
    if len(present) < 2:
        return np.nan
    given = shares.round(12)  # equal shares may differ by rounding
    owns = np.split(given[np.arange(len(labels)), labels][np.argsort(labels)], np.cumsum(counts))
    ordered = np.sort(given.T[present])
    # Twice the pairs in which a class's row has the higher share, a tie counting half. Among its own, n².
    wins = [
        every.searchsorted(owns[label], "left").sum() + every.searchsorted(owns[label], "right").sum()
        for label, every in zip(present, ordered, strict=True)
    ]
    rows = counts[present]
    return float(np.mean((wins - rows**2) / (2 * rows * (len(labels) - rows))))
