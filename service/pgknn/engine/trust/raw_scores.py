"""What one search shows of each query, before any calibration. `knn._raw_scores_of` does the same in SQL."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.calls.searcher import BlockVotes, Searcher
from pgknn.engine.memory.paths import PostgresPath, Queries, take_queries
from pgknn.features.arrays import as_targets, classes_in
from pgknn.features.settings import LEARNED
from pgknn.predict import conformal
from pgknn.predict.constants import SET_NEIGHBORS, SPREAD_NEIGHBORS
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, NeighborLists
from pgknn.predict.probability import support
from pgknn.predict.voting import REGRESSION, SparseShares, vote
from pgknn.predict.weighted_voting import soft_voters
from pgknn.search.points import Floats, Integers
from pgknn.search.ties import within_lookahead
from pgknn.tables import row_slices


@dataclass(frozen=True)
class ClassScores:
    """Of one block of queries, with an entry for each label among a query's neighbours."""

    queries: slice
    classes: pa.Array  # what the class numbers here stand for
    nearest: Floats  # NaN where no row voted, like the next two
    answers: Floats  # class numbers
    support: Floats
    tied_rows: Floats  # how many share the whole vote by being equally near; 0 for any other vote
    owners: Integers  # of the entries, counted within the block
    labels: Integers  # class numbers
    shares: Floats
    conformity: Floats


@dataclass(frozen=True)
class ValueScores:
    """All is NaN where no row voted."""

    nearest: Floats
    predictions: Floats
    spreads: Floats
    least_targets: Floats


def score_classes(
    searcher: Searcher, queries: Queries, leave_out: pa.Array | None = None
) -> Iterator[ClassScores]:
    ks, settings = [searcher.k()], searcher.settings
    for wide in searcher.vote(queries, ks, shares=True, leave_out=leave_out, search_k=SET_NEIGHBORS):
        voted, classes, block = wide, wide.classes, wide.queries
        assert classes is not None
        if _is_approximate(searcher):
            left_out = None if leave_out is None else leave_out[block]
            (voted,) = searcher.vote(queries[block], ks, shares=True, leave_out=left_out)
            classes = classes_in(pa.chunked_array([classes, voted.classes]))
        polls = [voted]
        if settings.class_weight is not None:  # it tells what a miss costs, not how likely it is
            ones = np.ones(len(voted.class_weights))
            polls.append(replace(voted, votes=vote(voted.voters, ks, settings, ones, shares=True)))
        votes = [each.votes if each.classes is classes else each.renumbered(classes) for each in polls]
        soft, nearest, rows, tied = _soft_vote(wide, classes, settings.metric)
        owners, labels, (soft_shares, shares, *unweighted) = conformal.side_by_side(
            [soft, *(each.sparse for each in votes if each.sparse)]
        )
        answers = votes[0].answers[0]
        is_answer = labels == answers[owners]
        supports, answered = answers.copy(), owners[is_answer]
        own = (unweighted[0] if unweighted else shares)[is_answer]
        supports[answered] = support(own, soft_shares[is_answer], rows[answered])
        scores = conformal.conformity(shares, soft_shares, is_answer)
        tied *= ((tied > ks[0]) | (tied == rows)) & (settings.ties == "share")
        yield ClassScores(block, classes, nearest, answers, supports, tied, owners, labels, shares, scores)


def score_values(searcher: Searcher, queries: Queries, leave_out: pa.Array | None = None) -> ValueScores:
    """Voters come in groups that hide their spread, so the rows are listed.

    The same list gives the prediction, unless a tie for the k-th place runs past its end.
    """
    k, settings = searcher.k(), searcher.settings
    search_k = max(k + 5, SPREAD_NEIGHBORS)
    scores = np.full((4, len(queries)), np.nan)
    for block in row_slices(queries, NEIGHBORS_AT_ONCE // search_k):
        left_out = None if leave_out is None else leave_out[block]
        lists = searcher.nearest(queries[block], search_k, left_out)
        if not len(lists.distances):
            continue
        voters = lists.as_sharing_voters(k) if settings.ties == "share" else lists.as_voters()
        answers = vote(voters, [k], settings, REGRESSION).answers[0]
        if len(again := np.flatnonzero(_is_cut_short(lists, k, search_k) | _is_approximate(searcher))):
            asked = take_queries(queries[block], again)
            voted = searcher.vote(asked, [k], leave_out=None if left_out is None else left_out.take(again))
            answers[again] = np.concatenate([each.votes.answers[0] for each in voted])
        scores[:, block] = lists.least_distances(), answers, *conformal.spread_and_least(lists, answers)
    if settings.metric == LEARNED:  # an adjusted target below 0 is no stored one
        scores[3] *= 0
    return ValueScores(*scores)


def _soft_vote(
    wide: BlockVotes, classes: pa.Array, metric: str
) -> tuple[SparseShares, Floats, Floats, Floats]:
    """Each voter's share of it; each query's least distance; its rows, and how many of them are that near."""
    voters, queries = wide.voters, len(wide.voters.starts)
    owners, entries, weights = soft_voters(voters, metric)
    labels = voters.targets[entries].astype(np.int64)
    if wide.classes is not classes:
        labels = as_targets(wide.classes, classes).astype(np.int64)[labels]
    shares = weights / np.bincount(owners, weights, queries)[owners]
    nearest = np.full(queries, np.nan)
    nearest[owners] = voters.distances[voters.starts[owners]]
    rows = np.bincount(owners, voters.counts[entries], queries).astype(np.float64, copy=False)
    is_tied = within_lookahead(nearest[owners], voters.distances[entries])
    tied = np.bincount(owners, voters.counts[entries] * is_tied, queries).astype(np.float64, copy=False)
    return SparseShares(len(classes), owners, labels, shares[None]), nearest, rows, tied


def _is_cut_short(lists: NeighborLists, k: int, search_k: int) -> NDArray[np.bool_]:
    last = lists.sizes.cumsum() - 1
    kth = np.maximum(last - (search_k - k), 0)
    return np.asarray(
        (lists.sizes == search_k) & within_lookahead(lists.distances[kth], lists.distances[last])
    )


def _is_approximate(searcher: Searcher) -> bool:
    """Whether a wider search might find nearer rows than `predict` does, and so another answer."""
    return isinstance(searcher.path, PostgresPath) and not searcher.path.exact
