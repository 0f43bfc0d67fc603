"""numpy's votes are the kernel's."""

import numpy as np
import pytest

from pgknn.features.settings import Settings
from pgknn.predict.plain_votes import count_whole_votes
from pgknn.predict.voting import REGRESSION, vote
from pgknn.search.jit_policy import JitPolicy
from pgknn.search.results import Voters


@pytest.mark.parametrize("classes", [0, 2, 7])
@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian", "softmax"])
def test_numpy_counts_as_the_kernel_does(weights, ties, classes):
    rng, k, settings = np.random.default_rng(classes), 6, Settings(weights=weights, ties=ties)
    sizes = rng.integers(8, size=200)
    stops, entries = sizes.cumsum(), sizes.sum()
    distances = np.concatenate([np.sort(rng.choice([0, 0.1, 0.2, 0.3, 7], size)) for size in sizes])
    targets = rng.integers(classes, size=entries) * 1.0 if classes else rng.normal(size=entries)
    voters = Voters(stops - sizes, stops, distances, targets, rng.choice([1.0, 1, 1, 2], entries))
    class_weights = rng.choice([1, 1, 0.3], classes)
    right = vote(voters, [k, k], settings, class_weights, shares=bool(classes))  # several ks need the kernel

    answers, labels, shares = np.empty(200), np.full(200 * classes, -1), np.zeros(200 * classes)
    left = count_whole_votes(
        voters, k, settings, class_weights, answers, np.arange(200) * classes, labels, shares
    )
    counted = np.setdiff1d(np.arange(200), left)
    assert 100 < len(counted) < 200
    np.testing.assert_array_equal(answers[counted], right.answers[0, counted])
    if classes:
        sparse = right[counted].sparse
        assert labels[labels >= 0].tolist() == sparse.labels.tolist()
        np.testing.assert_array_equal(shares[labels >= 0], sparse.values[0])


@pytest.mark.parametrize("weights", ["gaussian", "softmax"])
def test_weights_have_the_same_bits_in_numpy_in_python_and_compiled(monkeypatch, weights):
    rng, starts = np.random.default_rng(0), np.arange(0, 5000, 5)
    distances = np.sort(rng.exponential(size=(1000, 5))).ravel()
    voters, answers = Voters(starts, starts + 5, distances, rng.normal(size=5000), np.ones(5000)), []
    for in_python, ks in [(True, [5]), (True, [5, 5]), (False, [5])]:
        monkeypatch.setattr(JitPolicy, "use_python", lambda *_, chosen=in_python: chosen)
        answers.append(vote(voters, ks, Settings(weights=weights), REGRESSION).answers[0].tolist())
    assert answers[0] == answers[1] == answers[2]
