"""Stored rows that disagree with their neighbours, with their twins, or with everything.

Every score runs from 0 to 1, and passes 0.5 where a row becomes doubtful.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgknn.features.settings import Settings
from pgknn.predict.voting import REGRESSION, vote
from pgknn.predict.weighted_voting import soft_votes
from pgknn.search.index import Index
from pgknn.search.points import Floats, Integers, Metric, Points
from pgknn.search.results import Voters

LABEL_REACH = 200
VALUE_REACH = 12
GAP_REACH = 5
DOUBT = 1e-3  # added to both shares, so that labels which no neighbour has still rank by their rival's lead
SPREADS_ALLOWED = 3.5


@dataclass(frozen=True)
class Evidence:
    """What the other rows say of each row. All but `gaps` is NaN for a row with no target."""

    gaps: Floats  # the mean distance to the nearest few rows
    suggested: Floats  # the strongest other class, or the neighbours' median
    strength: Floats  # that class's part of its own and the row's shares, or the spread around that median


@dataclass(frozen=True)
class Doubts:
    rows: Integers
    scores: Floats
    suggested: Floats  # NaN where there is nothing to suggest

    def above(self, least: float) -> "Doubts":
        return self._only(np.flatnonzero(self.scores > least))

    def worst(self, limit: int) -> "Doubts":
        return self._only(np.argsort(-self.scores, kind="stable")[:limit])

    def _only(self, places: Integers) -> "Doubts":
        return Doubts(self.rows[places], self.scores[places], self.suggested[places])


@dataclass(frozen=True)
class Inspector:
    points: Points
    targets: Floats
    metric: Metric
    class_weights: Floats

    def inspect(self, rows: Integers) -> Evidence:
        """Search for each of `rows` among the others."""
        evidence = Evidence(*np.full((3, len(rows)), np.nan))
        labelled = ~np.isnan(self.targets[rows])
        voters = None
        if labelled.any() and len(self._labelled) > 1:
            ask = self._ask_labels if len(self.class_weights) else self._ask_values
            voters, evidence.suggested[labelled], evidence.strength[labelled] = ask(rows[labelled])
        if voters is None or len(self._labelled) < len(self.points):
            found = self._everyone.nearest(self.points[rows], GAP_REACH, leave_out=rows)
            voters = found.as_voters(self.targets)
        by_distance = replace(voters, targets=voters.distances)
        evidence.gaps[:] = vote(by_distance, [GAP_REACH], Settings(), REGRESSION).answers[0]
        return evidence

    def _ask_labels(self, rows: Integers) -> tuple[Voters, Floats, Floats]:
        voters = self._voting.voters(
            self.points[rows], LABEL_REACH, leave_out=self._labelled.searchsorted(rows)
        )
        shares = soft_votes(voters, self.metric.name, self.class_weights).shares[0]
        stored = np.arange(len(rows)), self.targets[rows].astype(np.int64)
        own = shares[stored]
        shares[stored] = 0
        rival = shares.max(axis=1)
        return voters, np.where(rival > 0, shares.argmax(axis=1), np.nan), _part(rival + DOUBT, own + DOUBT)

    def _ask_values(self, rows: Integers) -> tuple[Voters, Floats, Floats]:
        voters = self._voting.voters(
            self.points[rows], VALUE_REACH, ties="first", leave_out=self._labelled.searchsorted(rows)
        )
        values = voters.targets.reshape(len(rows), -1)
        medians = np.median(values, axis=1)
        # A quartile, which a few wrong values do not move.
        spreads = np.quantile(abs(values - medians[:, None]), 0.75, axis=1)
        return voters, medians, spreads

    @cached_property
    def _labelled(self) -> Integers:
        return np.flatnonzero(~np.isnan(self.targets))

    @cached_property
    def _voting(self) -> Index:
        rows = self._labelled if len(self._labelled) < len(self.points) else slice(None)
        return Index(
            self.points[rows], self.metric, targets=self.targets[rows], classes=len(self.class_weights) > 0
        )

    @cached_property
    def _everyone(self) -> Index:
        return Index(self.points, self.metric)


def suspect_labels(targets: Floats, evidence: Evidence, *, classes: bool) -> Doubts:
    """Every row with a target, scored by how firmly its neighbours say otherwise."""
    rows = np.flatnonzero(~np.isnan(evidence.strength))
    suggested, strength = evidence.suggested[rows], evidence.strength[rows]
    if classes:
        return Doubts(rows, strength, suggested)
    errors = abs(targets[rows] - suggested)
    return Doubts(rows, _part(errors, SPREADS_ALLOWED * np.hypot(strength, _usual(errors))), suggested)


def conflicting_duplicates(targets: Floats, twins: Integers, suspects: Doubts, *, classes: bool) -> Doubts:
    """Every row that has a twin with another target. A group's least suspect row gives the suggestion."""
    order = np.lexsort((suspects.scores, twins[suspects.rows]))
    rows, usual_error = suspects.rows[order], _usual(abs(targets[suspects.rows] - suspects.suggested))
    own = targets[rows]
    _, firsts, groups, sizes = np.unique(
        twins[rows], return_index=True, return_inverse=True, return_counts=True
    )
    trusted = own[firsts][groups]
    if classes:
        _, alike, counts = np.unique(own * len(sizes) + groups, return_inverse=True, return_counts=True)
        scores = 1 - counts[alike] / sizes[groups]
    else:
        scores = _part(abs(own - trusted), SPREADS_ALLOWED * usual_error)
    torn = np.bincount(groups, own != trusted)[groups] > 0
    return Doubts(rows[torn], scores[torn], np.where(own == trusted, np.nan, trusted)[torn])


def outliers(gaps: Floats, fence: float) -> Doubts:
    """Every row, scored by how far it lies from its nearest rows."""
    return Doubts(np.arange(len(gaps)), _part(gaps, fence), np.full(len(gaps), np.nan))


def _usual(errors: Floats) -> float:
    """The median error, or the mean where most rows have none."""
    return float(np.median(errors) or errors.mean()) if len(errors) else 0.0


def _part(amount: Floats, other: Floats | float) -> Floats:
    return np.asarray(np.divide(amount, amount + other, out=np.zeros(len(amount)), where=amount > 0))
