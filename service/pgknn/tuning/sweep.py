"""One search of a fold's training rows, and every vote that it can serve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.settings import Settings, Ties
from pgknn.features.space import fit_space
from pgknn.predict.scores import MANY_CLASSES, Scoring
from pgknn.predict.voting import REGRESSION, Votes, vote, weigh_classes
from pgknn.search import threads
from pgknn.search.index import Index
from pgknn.search.points import Floats
from pgknn.search.results import Voters

NUMBERS_AT_ONCE = 1 << 21  # in the neighbours and votes of one block of queries
VOTES_AT_ONCE = 1 << 24  # a fraction of a second, after which the job may have been cancelled
SHARES_AT_ONCE = 1 << 24  # for a score that needs all of a fold's votes together


@dataclass(frozen=True)
class Tallies:
    """Both add up over blocks of queries."""

    terms: Floats  # (ballots, bands, ks, terms), as `Scoring.tally` gives them for each band
    right: Floats  # (ballots, ks, classes): the rows of each class answered correctly, if classes are few


class Sweep:
    """Statistics, fill values and class weights all come from `training` alone."""

    def __init__(
        self,
        layout: Layout,
        training: EncodedRows,
        ballots: Sequence[Settings],
        labels: NDArray[Any] | None,
        scoring: Scoring,
        check: Callable[[], None],
    ) -> None:
        """`ballots` share one feature space. `labels` is None for regression. `check` may raise to stop."""
        settings = ballots[0]
        self._space = fit_space(layout, layout.summarise(training.points, settings.scaling), settings)
        self._targets, self._ballots, self._scoring, self._check = training.targets, ballots, scoring, check
        points, metric = self._space.fill(training.points), self._space.metric
        self._index = Index(points, metric, targets=training.targets, classes=labels is not None)
        self._class_weights = [REGRESSION] * len(ballots)
        if labels is not None:
            counts = np.bincount(training.targets.astype(np.int64), minlength=len(labels))
            self._class_weights = [weigh_classes(ballot, labels, counts) for ballot in ballots]

    def tally(
        self, queries: EncodedRows, ks: list[int], bands: list[slice], *, leave_out: bool = False
    ) -> Tallies:
        """Tally each band of `queries`. With `leave_out`, their ids are places among the training rows."""
        if self._scoring.adds_up:
            blocks = self._polls(queries, ks, leave_out)
            total = self._mark(*next(blocks), bands)
            for truth, votes in blocks:
                more = self._mark(truth, votes, bands)
                total = Tallies(total.terms + more.terms, total.right + more.right)
            return total
        runs = []
        per_k = len(self._ballots) * len(queries) * self._numbers_a_vote(ks)
        for span in threads.spans(len(ks), SHARES_AT_ONCE // per_k):
            polls = [votes for _, votes in self._polls(queries, ks[span], leave_out)]
            runs.append(
                self._mark(queries.targets, [Votes.joined(each) for each in zip(*polls, strict=True)], bands)
            )
        return Tallies(np.concatenate([run.terms for run in runs], 2), np.hstack([run.right for run in runs]))

    def _numbers_a_vote(self, ks: list[int]) -> int:
        """The answer, and any shares."""
        return 1 + self._scoring.needs_shares * min(self._scoring.classes, ks[-1])

    def _polls(
        self, queries: EncodedRows, ks: list[int], leave_out: bool
    ) -> Iterator[tuple[Floats, list[Votes]]]:
        """For each block of queries, the truth and each ballot's votes."""
        shares = self._scoring.needs_shares
        per_query = 3 * ks[-1] + len(self._ballots) * len(ks) * self._numbers_a_vote(ks)
        size = min(NUMBERS_AT_ONCE // per_query, VOTES_AT_ONCE // votes_counted(self._ballots, ks))
        for span in threads.spans(len(queries), size):
            block = queries[span]
            rules = {ballot.ties for ballot in self._ballots}
            found = {ties: self._voters(block, ks[-1], ties, leave_out) for ties in rules}

            def poll(place: int, found: dict[Ties, Voters] = found) -> Votes:
                self._check()
                ballot = self._ballots[place]
                return vote(found[ballot.ties], ks, ballot, self._class_weights[place], shares=shares)

            yield block.targets, threads.map(poll, range(len(self._ballots)))

    def _voters(self, block: EncodedRows, k: int, ties: Ties, leave_out: bool) -> Voters:
        points, own = self._space.fill(block.points), block.ids if leave_out else None
        return self._index.voters(points, k, ties=ties, leave_out=own, progress=lambda _: self._check())

    def _mark(self, truth: Floats, polls: list[Votes], bands: list[slice]) -> Tallies:
        terms = []
        for votes in polls:
            self._check()
            terms.append([self._scoring.tally(truth[band], votes[band]) for band in bands])
        return Tallies(np.array(terms), np.array([self._right(truth, votes.answers) for votes in polls]))

    def _right(self, truth: Floats, answers: Floats) -> Floats:
        classes = self._scoring.classes if self._scoring.classes <= MANY_CLASSES else 0
        right = np.zeros((len(answers), classes))
        if classes:
            order = np.argsort(truth)
            present, starts = np.unique(truth[order].astype(np.int64), return_index=True)
            right[:, present] = np.add.reduceat((answers == truth)[:, order], starts, axis=1, dtype=np.int32)
        return right


def votes_counted(ballots: Sequence[Mapping[str, Any]], ks: list[int]) -> int:
    """For one query. Gaussian weights depend on k, so each k is counted afresh."""
    return sum(sum(ks) if ballot["weights"] == "gaussian" else ks[-1] for ballot in ballots)
