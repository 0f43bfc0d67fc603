"""Scores every k and vote setting from one search of a fold's training rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric
from pgknn.features.scaling import Statistics
from pgknn.features.settings import Settings, Ties
from pgknn.features.space import fit_space
from pgknn.predict.partitions import LocalClasses
from pgknn.predict.scores import MANY_CLASSES, Scoring, brier_sums
from pgknn.predict.voting import REGRESSION, Votes, adjusted, vote, weigh_classes
from pgknn.search import threads
from pgknn.search.partitions import PartitionedIndex
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters

NUMBERS_AT_ONCE = 1 << 21  # in the neighbours and votes of one block of queries
VOTES_AT_ONCE = 1 << 24  # a fraction of a second, after which the job may have been cancelled
SHARES_AT_ONCE = 1 << 24  # for a score that needs all of a fold's votes together


@dataclass(frozen=True)
class Tallies:
    """All add up over blocks of queries."""

    terms: Floats  # (settings, subsets, ks, terms), as `Scoring.tally` gives them for each subset
    correct: Floats  # (settings, ks, classes): the rows of each class answered correctly, if classes are few
    brier: Floats  # (settings, ks): the sum of the rows' Brier scores, or 0 if it was not asked for


class Sweep:
    """Statistics, fill values and class weights come from `training` alone, unless they are given."""

    def __init__(
        self,
        layout: Layout,
        training: EncodedRows,
        settings: Sequence[Settings],
        labels: Sequence[str] | None,
        scoring: Scoring,
        check_cancelled: Callable[[], None],
        codebook: Codebook,
        learned: LearnedMetric | None = None,
        statistics: Mapping[str, Statistics] = {},
        class_counts: Integers | None = None,
        partitions: Integers | None = None,
    ) -> None:
        """All of `settings` share one feature space. `labels` is None for regression.

        `partitions` are indexed by the rows' ids, and with them so are `class_counts`: for each row, how many
        of its partition have its class.
        """
        scaling = settings[0].scaling
        fitted = statistics[scaling] if statistics else layout.summarise(training.points, scaling)
        self._space = fit_space(layout, fitted, settings[0], learned)
        self._settings, self._scoring, self._check_cancelled = settings, scoring, check_cancelled
        self._codebook, placed = codebook, self._space.place(training.points, codebook)
        points, metric, targets = placed.points, self._space.metric, placed.residuals(training.targets)
        own = None if partitions is None else partitions[training.ids]
        self._partitions, self._class_weights = partitions, [REGRESSION] * len(settings)
        self._local_classes: Integers | None = None  # the class that each number in the index stands for
        if labels is not None:
            counts = np.bincount(targets.astype(np.int64), minlength=len(labels))
            if own is None and class_counts is not None:
                counts = class_counts
            elif own is not None and any(each.class_weight == "balanced" for each in settings):
                local = LocalClasses.of(own, targets)
                self._local_classes, targets, counts = local.classes, local.of_rows, local.counts.copy()
                labels = [labels[number] for number in local.classes]
                if class_counts is not None:
                    counts[local.of_rows] = class_counts[training.ids]
            self._class_weights = [weigh_classes(setting, labels, counts) for setting in settings]
        self._index = PartitionedIndex(points, metric, own, targets=targets, classes=labels is not None)

    def tally(
        self,
        queries: EncodedRows,
        ks: list[int],
        subsets: list[slice],
        *,
        leave_out: bool = False,
        brier: bool = False,
    ) -> Tallies:
        """Tally each subset of `queries`. With `leave_out`, their ids are training rows' positions."""
        shares = brier or self._scoring.needs_shares
        if self._scoring.is_additive:
            blocks = self._vote_blocks(queries, ks, leave_out, shares)
            total = self._tally_votes(*next(blocks), subsets, brier)
            for truth, votes in blocks:
                more = self._tally_votes(truth, votes, subsets, brier)
                total = Tallies(
                    total.terms + more.terms, total.correct + more.correct, total.brier + more.brier
                )
            return total
        runs = []
        per_k = len(self._settings) * len(queries) * self._numbers_per_vote(ks, shares)
        for span in threads.spans(len(ks), SHARES_AT_ONCE // max(per_k, 1)):
            votes_by_setting = [votes for _, votes in self._vote_blocks(queries, ks[span], leave_out, shares)]
            runs.append(
                self._tally_votes(
                    queries.targets,
                    [Votes.concatenate(each) for each in zip(*votes_by_setting, strict=True)],
                    subsets,
                    brier,
                )
            )
        return Tallies(
            np.concatenate([run.terms for run in runs], 2),
            np.hstack([run.correct for run in runs]),
            np.hstack([run.brier for run in runs]),
        )

    def _numbers_per_vote(self, ks: list[int], shares: bool) -> int:
        """The answer, and any shares."""
        return 1 + shares * min(self._scoring.classes, ks[-1])

    def _vote_blocks(
        self, queries: EncodedRows, ks: list[int], leave_out: bool, shares: bool
    ) -> Iterator[tuple[Floats, list[Votes]]]:
        """For each block of queries, the truth and the votes under each of the settings."""
        per_query = 3 * ks[-1] + len(self._settings) * len(ks) * self._numbers_per_vote(ks, shares)
        size = min(NUMBERS_AT_ONCE // per_query, VOTES_AT_ONCE // vote_cost(self._settings, ks))
        for span in threads.spans(len(queries), size) or [slice(0)]:
            block = queries[span]
            rules = {setting.ties for setting in self._settings}
            found = {ties: self._voters(block, ks[-1], ties, leave_out) for ties in rules}

            def vote_with(position: int, found: dict[Ties, Voters] = found) -> Votes:
                self._check_cancelled()
                setting = self._settings[position]
                votes = vote(found[setting.ties], ks, setting, self._class_weights[position], shares=shares)
                local = self._local_classes
                return votes if local is None else votes.renumbered(local, self._scoring.classes)

            yield block.targets, threads.map(vote_with, range(len(self._settings)))

    def _voters(self, block: EncodedRows, k: int, ties: Ties, leave_out: bool) -> Voters:
        (points, g), own = self._space.place(block.points, self._codebook), block.ids if leave_out else None
        partitions = None if self._partitions is None else self._partitions[block.ids]
        found = self._index.voters(
            points, partitions, k, ties=ties, leave_out=own, progress=lambda _: self._check_cancelled()
        )
        return adjusted(self._space.measured(found), g)

    def _tally_votes(
        self, truth: Floats, votes_by_setting: list[Votes], subsets: list[slice], brier: bool
    ) -> Tallies:
        terms = []
        for votes in votes_by_setting:
            self._check_cancelled()
            terms.append([self._scoring.tally(truth[subset], votes[subset]) for subset in subsets])
        return Tallies(
            np.array(terms),
            np.array([self._correct_by_class(truth, votes.answers) for votes in votes_by_setting]),
            np.array(
                [
                    brier_sums(truth, each) if brier else np.zeros(len(each.answers))
                    for each in votes_by_setting
                ]
            ),
        )

    def _correct_by_class(self, truth: Floats, answers: Floats) -> Floats:
        classes = self._scoring.classes if self._scoring.classes <= MANY_CLASSES else 0
        correct = np.zeros((len(answers), classes))
        if classes and len(truth):
            order = np.argsort(truth)
            present, starts = np.unique(truth[order].astype(np.int64), return_index=True)
            correct[:, present] = np.add.reduceat(
                (answers == truth)[:, order], starts, axis=1, dtype=np.int32
            )
        return correct


def vote_cost(settings: Sequence[Mapping[str, Any]], ks: list[int]) -> int:
    """Neighbours counted for one query. Gaussian weights depend on k, so each k is counted afresh."""
    return sum(sum(ks) if setting["weights"] == "gaussian" else ks[-1] for setting in settings)
