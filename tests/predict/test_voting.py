"""The vote, against the slow reference, on points of a small lattice so that many distances tie."""

from dataclasses import replace

import numpy as np
import pytest

from pgknn.features.settings import CHOICES, Settings
from pgknn.predict.voting import REGRESSION, Votes, vote, weigh_classes
from pgknn.predict.weighted_voting import exponential_vote
from pgknn.search.index import Index
from pgknn.search.results import Voters
from tests.reference import Reference
from tests.search.oracle import metric_for, points_of

KS = [1, 2, 5, 12]
LABELS = ["a", "b", "c"]
RANDOM = np.random.default_rng(0)
STORED, QUERIES = RANDOM.integers(5, size=(40, 2)), RANDOM.integers(10, size=(8, 2)) / 2
CLASSES, VALUES = RANDOM.choice(3, size=40, p=[0.5, 0.3, 0.2]), RANDOM.normal(size=40)
QUERY_ROWS = [{"x": x, "z": z} for x, z in QUERIES]


def voters_of(targets, ties="share"):
    points = points_of(STORED)
    index = Index(points, metric_for(points), targets=targets.astype(float), classes=targets is CLASSES)
    return index.voters(points_of(QUERIES), KS[-1], ties=ties)


def reference(targets, task, **settings):
    rows = [{"x": x, "z": z, "y": y} for (x, z), y in zip(STORED, targets, strict=True)]
    return Reference(rows, {"x": "number", "z": "number"}, "y", task, scaling="none", **settings)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 2.0}], ids=str)
@pytest.mark.parametrize("ties", CHOICES["ties"])
@pytest.mark.parametrize("weights", CHOICES["weights"])
def test_one_pass_gives_the_references_class_and_shares_for_every_k(weights, ties, class_weight):
    given = {"weights": weights, "ties": ties, "class_weight": class_weight}
    class_weights = weigh_classes(Settings(**given), LABELS, np.bincount(CLASSES))
    votes = vote(voters_of(CLASSES, ties), KS, Settings(**given), class_weights, shares=True)
    for k, answers, shares in zip(KS, votes.answers, votes.shares, strict=True):
        slow = reference([LABELS[each] for each in CLASSES], "classification", k=k, **given)
        assert [LABELS[int(each)] for each in answers] == list(map(slow.predict, QUERY_ROWS))
        expected = [[each.get(label, 0) for label in LABELS] for each in map(slow.shares, QUERY_ROWS)]
        np.testing.assert_allclose(shares, expected, atol=1e-12)


@pytest.mark.parametrize("ties", CHOICES["ties"])
@pytest.mark.parametrize("weights", CHOICES["weights"])
def test_one_pass_gives_the_references_value_for_every_k(weights, ties):
    votes = vote(voters_of(VALUES, ties), KS, Settings(weights=weights, ties=ties), REGRESSION)
    for k, answers in zip(KS, votes.answers, strict=True):
        slow = reference(VALUES, "regression", k=k, weights=weights, ties=ties)
        np.testing.assert_allclose(answers, list(map(slow.predict, QUERY_ROWS)), atol=1e-12)


def test_a_query_with_no_voters_gets_nan():
    voters = voters_of(CLASSES)
    votes = vote(replace(voters, stops=voters.starts), KS, Settings(), np.ones(3), shares=True)
    assert np.isnan(votes.answers).all()
    assert np.isnan(votes.shares).all()


def test_votes_can_be_sliced_by_query_and_concatenated_again():
    votes = vote(voters_of(CLASSES), KS, Settings(), np.ones(3), shares=True)
    again = Votes.concatenate([votes[:3], votes[3:]])
    np.testing.assert_array_equal(again.answers, votes.answers)
    np.testing.assert_array_equal(again.shares, votes.shares)


def test_the_exponential_vote_decays_from_the_nearest_voter_to_the_farthest():
    voters = Voters(np.array([0]), np.array([3]), np.array([1.0, 2, 10]), np.arange(3.0), np.ones(3))
    weights = np.exp([0, -1, -9])
    np.testing.assert_allclose(
        exponential_vote(voters, "euclidean", np.ones(3)).shares[0, 0], weights / sum(weights)
    )
