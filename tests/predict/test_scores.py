"""Scores that are added up from the tallies of blocks."""

import numpy as np
import pytest
from sklearn import metrics

from pgknn.predict.scores import Scoring, score_notes
from pgknn.predict.voting import SparseShares, Votes

CLASS_METRICS = {
    "accuracy": lambda truth, shares: metrics.accuracy_score(truth, shares.argmax(1)),
    "balanced_accuracy": lambda truth, shares: metrics.balanced_accuracy_score(truth, shares.argmax(1)),
    "f1_macro": lambda truth, shares: metrics.f1_score(truth, shares.argmax(1), average="macro"),
    "log_loss": metrics.log_loss,
    "roc_auc": lambda truth, shares: metrics.roc_auc_score(truth, shares, multi_class="ovr"),
}
VALUE_METRICS = {
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


def score_in_blocks(scoring, truth, votes):
    blocks = [slice(0, 7), slice(7, None)] if scoring.is_additive else [slice(None)]
    return scoring.from_tally(sum(scoring.tally(truth[block], votes[block]) for block in blocks))[0]


@pytest.mark.parametrize("name", CLASS_METRICS)
def test_class_scores_are_scikit_learns(name):
    random = np.random.default_rng(0)
    truth = random.integers(4, size=200)
    shares = np.array([random.multinomial(5, (1 + np.eye(4)[label]) / 5) / 5 for label in truth])
    queries, labels = np.nonzero(shares)
    sparse = SparseShares(4, queries, labels, shares[None, queries, labels])
    votes = Votes(shares.argmax(1)[None].astype(float), sparse)
    found = score_in_blocks(Scoring(name, 4), truth.astype(float), votes)
    assert found == pytest.approx(CLASS_METRICS[name](truth, shares))


@pytest.mark.parametrize("name", VALUE_METRICS)
def test_value_scores_are_scikit_learns_even_far_from_zero(name):
    signal, noise = np.random.default_rng(0).normal(size=(2, 200))
    truth, answers = 1e9 + signal + noise, 1e9 + signal
    found = score_in_blocks(Scoring(name, center=1e9), truth, Votes(answers[None]))
    assert found == pytest.approx(VALUE_METRICS[name](truth, answers))


@pytest.mark.parametrize(("score", "words"), [(0.91, "barely beats"), (0.9, "does not beat"), (0.95, None)])
def test_a_score_near_the_baseline_gets_a_note(score, words):
    notes = score_notes(Scoring("accuracy", 2), score, 0.9, {})
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.parametrize("seed", range(10))
def test_answering_the_mean_explains_exactly_nothing(seed):
    truth = np.random.default_rng(seed).normal(35, 17, size=1030)
    r2 = Scoring("r2", center=30)
    assert r2.score(truth, r2.baseline(truth, mean=truth.mean())) == [0]
