"""Finds suspect labels, conflicting duplicates and outliers among stored rows, by leave-one-out search.

Every score runs from 0 to 1, and passes 0.5 where a row becomes doubtful.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from pgknn.caching import cached_property
from pgknn.features.settings import Settings, Ties
from pgknn.features.space import Placed, euclidean
from pgknn.predict.outliers import outlier_threshold
from pgknn.predict.voting import REGRESSION, adjusted, vote
from pgknn.predict.weighted_voting import exponential_vote
from pgknn.search.index import Index
from pgknn.search.partitions import positions_by_partition
from pgknn.search.points import Floats, Integers, Metric, Points
from pgknn.search.results import Voters

LABEL_NEIGHBORS = 200
VALUE_NEIGHBORS = 12
OUTLIER_NEIGHBORS = 5
SMOOTHING = 1e-3  # added to both shares, so that labels which no neighbour has rank by their rival's lead
SPREADS_ALLOWED = 3.5  # a value this many spreads from its neighbours' median scores 0.5


@dataclass(frozen=True)
class NeighborStats:
    """A summary of each row's neighbours, itself left out. What does not apply to a row is NaN."""

    mean_distance: Floats  # to the nearest few
    suggested: Floats  # the strongest other class, or the neighbours' median value
    rival_share: Floats  # classification: that class's share, over the sum of it and the row's own class's
    spread: Floats  # regression: how far the neighbours' values lie from their median


@dataclass(frozen=True)
class ScoredRows:
    rows: Integers
    scores: Floats
    suggested: Floats  # a target for each row; NaN where there is none to suggest

    def above(self, min_score: float) -> "ScoredRows":
        return self._take(np.flatnonzero(self.scores > min_score))

    def highest(self, limit: int) -> "ScoredRows":
        return self._take(np.argsort(-self.scores, kind="stable")[:limit])

    def _take(self, positions: Integers) -> "ScoredRows":
        return ScoredRows(self.rows[positions], self.scores[positions], self.suggested[positions])


@dataclass(frozen=True)
class Auditor:
    points: Points
    targets: Floats  # NaN where a row has none
    metric: Metric
    class_weights: Floats  # REGRESSION if there are no classes
    learned: Placed | None = None  # the rows in a learned space. It judges targets, but would hide outliers.

    def neighbor_stats(self, rows: Integers) -> NeighborStats:
        """Search for each of `rows` among the others. This is the costly step, and can be done in blocks."""
        stats = NeighborStats(*np.full((4, len(rows)), np.nan))
        labelled = ~np.isnan(self.targets[rows])
        voters = None
        if labelled.any() and len(self._labelled) > 1:
            if self._has_classes:
                voters, stats.suggested[labelled], stats.rival_share[labelled] = self._rivals(rows[labelled])
            else:
                voters, stats.suggested[labelled], stats.spread[labelled] = self._medians(rows[labelled])
        if voters is None or self.learned or len(self._labelled) < len(self.points):
            nearest = self._all_rows_index.nearest(self.points[rows], OUTLIER_NEIGHBORS, leave_out=rows)
            voters = nearest.as_voters(self.targets)
        by_distance = replace(voters, targets=voters.distances)
        stats.mean_distance[:] = vote(by_distance, [OUTLIER_NEIGHBORS], Settings(), REGRESSION).answers[0]
        return stats

    def findings(self, stats: NeighborStats, duplicates: Integers, min_score: float) -> dict[str, ScoredRows]:
        """The doubtful rows by kind of finding. A conflict is listed whatever its score.

        `stats` covers every row, and `duplicates` has the same number for rows with identical features.
        """
        suspects, distances = self._suspect_labels(stats), stats.mean_distance
        outlier_scores = _share_of_sum(distances, outlier_threshold(distances, self.points, self.metric))
        outliers = ScoredRows(np.arange(len(distances)), outlier_scores, np.full(len(distances), np.nan))
        return {
            "suspect_label": suspects.above(min_score),
            "conflicting_duplicate": self._conflicting_duplicates(duplicates, suspects),
            "outlier": outliers.above(min_score),
        }

    def _rivals(self, rows: Integers) -> tuple[Voters, Floats, Floats]:
        """The voters, and `suggested` and `rival_share`."""
        voters = self._voters(rows, LABEL_NEIGHBORS, "share")
        shares = exponential_vote(voters, self.metric.name, self.class_weights).shares[0]
        own_cells = np.arange(len(rows)), self.targets[rows].astype(np.int64)
        own = shares[own_cells]
        shares[own_cells] = 0
        rival = shares.max(axis=1)
        suggested = np.where(rival > 0, shares.argmax(axis=1), np.nan)
        return voters, suggested, _share_of_sum(rival + SMOOTHING, own + SMOOTHING)

    def _medians(self, rows: Integers) -> tuple[Voters, Floats, Floats]:
        """The voters, and `suggested` and `spread`."""
        voters = self._voters(rows, VALUE_NEIGHBORS, "first")
        values = voters.targets.reshape(len(rows), -1)
        medians = np.median(values, axis=1)
        # The upper quartile of the absolute deviations, which a few wrong values do not move.
        return voters, medians, np.quantile(abs(values - medians[:, None]), 0.75, axis=1)

    def _voters(self, rows: Integers, k: int, ties: Ties) -> Voters:
        points, g = self._placed.take(rows)
        own = self._labelled.searchsorted(rows)
        return adjusted(self._labelled_index.voters(points, k, ties=ties, leave_out=own), g)

    def _suspect_labels(self, stats: NeighborStats) -> ScoredRows:
        """Every row with a target, scored by how firmly its neighbours contradict it."""
        rows = np.flatnonzero(~np.isnan(stats.rival_share if self._has_classes else stats.spread))
        suggested = stats.suggested[rows]
        if self._has_classes:
            return ScoredRows(rows, stats.rival_share[rows], suggested)
        errors = abs(self.targets[rows] - suggested)
        allowed = SPREADS_ALLOWED * np.hypot(stats.spread[rows], _typical_error(errors))
        return ScoredRows(rows, _share_of_sum(errors, allowed), suggested)

    def _conflicting_duplicates(self, duplicates: Integers, suspects: ScoredRows) -> ScoredRows:
        """Every row that has a duplicate with another target. A group's least suspect row is suggested."""
        rows = suspects.rows[np.lexsort((suspects.scores, duplicates[suspects.rows]))]
        own = self.targets[rows]
        _, firsts, groups, sizes = np.unique(
            duplicates[rows], return_index=True, return_inverse=True, return_counts=True
        )
        trusted = own[firsts][groups]
        if self._has_classes:
            _, alike, counts = np.unique(own * len(sizes) + groups, return_inverse=True, return_counts=True)
            scores = 1 - counts[alike] / sizes[groups]
        else:
            typical_error = _typical_error(abs(self.targets[suspects.rows] - suspects.suggested))
            scores = _share_of_sum(abs(own - trusted), SPREADS_ALLOWED * typical_error)
        conflicts = np.bincount(groups, own != trusted)[groups] > 0
        suggested = np.where(own == trusted, np.nan, trusted)
        return ScoredRows(rows[conflicts], scores[conflicts], suggested[conflicts])

    @property
    def _has_classes(self) -> bool:
        return len(self.class_weights) > 0

    @property
    def _placed(self) -> Placed:
        return self.learned or Placed(self.points)

    @cached_property
    def _labelled(self) -> Integers:
        return np.flatnonzero(~np.isnan(self.targets))

    @cached_property
    def _labelled_index(self) -> Index:
        rows = self._labelled if len(self._labelled) < len(self.points) else slice(None)
        placed, metric = self._placed.take(rows), self.metric
        metric = euclidean(placed.points.width) if self.learned else metric
        targets = placed.residuals(self.targets[rows])
        return Index(placed.points, metric, targets=targets, classes=self._has_classes)

    @cached_property
    def _all_rows_index(self) -> Index:
        return Index(self.points, self.metric)


@dataclass(frozen=True)
class PartitionedAuditor:
    """Audits each partition by itself, so each has its own idea of what is far and of a usual error."""

    points: Points
    targets: Floats
    metric: Metric
    class_weights: Floats
    partitions: Integers  # ascending
    is_balanced: bool  # within each partition, in place of `class_weights`
    learned: Placed | None = None
    _latest: dict[int, tuple[Auditor, Floats]] = field(default_factory=dict)

    def neighbor_stats(self, rows: Integers) -> NeighborStats:
        stats = NeighborStats(*np.full((4, len(rows)), np.nan))
        for number, asked in positions_by_partition(self.partitions[rows]):
            if (span := self._span(number)).stop - span.start > 1:
                auditor, classes = self._auditor(number)
                own = auditor.neighbor_stats(rows[asked] - span.start)
                for name, values in vars(
                    replace(own, suggested=_original_classes(own.suggested, classes))
                ).items():
                    getattr(stats, name)[asked] = values
        return stats

    def findings(self, stats: NeighborStats, duplicates: Integers, min_score: float) -> dict[str, ScoredRows]:
        nothing = np.empty(0, np.int64), np.empty(0), np.empty(0)
        found = {kind: [nothing] for kind in ("suspect_label", "conflicting_duplicate", "outlier")}
        for number, rows in positions_by_partition(self.partitions):
            if len(rows) > 1:
                span = self._span(number)
                auditor = Auditor(self.points[span], self.targets[span], self.metric, self.class_weights)
                own = NeighborStats(**{name: values[span] for name, values in vars(stats).items()})
                for kind, scored in auditor.findings(own, duplicates[span], min_score).items():
                    found[kind].append((rows[scored.rows], scored.scores, scored.suggested))
        return {
            kind: ScoredRows(*map(np.concatenate, zip(*parts, strict=True))) for kind, parts in found.items()
        }

    def _span(self, number: int) -> slice:
        return slice(*self.partitions.searchsorted([number, number + 1]))

    def _auditor(self, number: int) -> tuple[Auditor, Floats]:
        """With class numbers of its own, and what those stand for. A large partition serves many blocks."""
        if number not in self._latest:
            span = self._span(number)
            targets, weights, classes = self.targets[span], self.class_weights, np.empty(0)
            if len(weights) and (labelled := ~np.isnan(targets)).any():
                classes, counts = np.unique(targets[labelled], return_counts=True)
                targets = np.where(labelled, classes.searchsorted(targets), np.nan)
                weights = 1 / counts if self.is_balanced else weights[classes.astype(np.int64)]
            self._latest.clear()
            learned = self.learned and self.learned.take(span)
            self._latest[number] = Auditor(self.points[span], targets, self.metric, weights, learned), classes
        return self._latest[number]


def _original_classes(suggested: Floats, classes: Floats) -> Floats:
    """A partition's own class numbers as the dataset's. Values, which have no `classes`, stay."""
    if not len(classes):
        return suggested
    return np.asarray(np.append(classes, np.nan)[np.nan_to_num(suggested, nan=-1).astype(np.int64)])


def _typical_error(errors: Floats) -> float:
    """The median error, or the mean where most rows have none."""
    return float(np.median(errors) or errors.mean()) if len(errors) else 0.0


def _share_of_sum(amount: Floats, other: Floats | float) -> Floats:
    """amount / (amount + other), and 0 where `amount` is."""
    return np.asarray(np.divide(amount, amount + other, out=np.zeros(len(amount)), where=amount > 0))
