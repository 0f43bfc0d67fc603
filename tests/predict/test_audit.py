"""Suspect labels, conflicting duplicates and outliers among points."""

import numpy as np
import pytest

from pgknn.predict.audit import Auditor
from pgknn.predict.voting import REGRESSION
from pgknn.search.duplicates import first_equal_rows
from tests.search.oracle import metric_for, points_of


def audit(numbers, targets, classes=0, min_score=0.5):
    """The findings of each kind, highest score first."""
    points = points_of(np.reshape(numbers, (len(targets), -1)))
    weights = np.ones(classes) if classes else REGRESSION
    auditor = Auditor(points, np.array(targets, float), metric_for(points), weights)
    stats = auditor.neighbor_stats(np.arange(len(points)))
    found = auditor.findings(stats, first_equal_rows(points), min_score)
    return {kind: scored.highest(len(points)) for kind, scored in found.items()}


def test_a_wrong_value_is_found_where_the_noise_is_low_and_noise_is_not():
    x = np.linspace(0, 10, 1000)
    values = x + np.random.default_rng(0).normal(size=1000) * np.where(x < 8, 0.05, 3)
    values[[100, 400]] += [2, -5]
    suspects = audit(x, values)["suspect_label"]
    assert suspects.rows[:2].tolist() == [400, 100]
    assert suspects.suggested[:2].tolist() == pytest.approx([4, 1], abs=0.1)
    assert len(suspects.rows) < 10


def test_a_lower_min_score_lists_more_in_the_same_order():
    random = np.random.default_rng(0)
    numbers = random.uniform(size=(200, 2))
    labels = numbers[:, 1] + random.normal(0, 0.2, 200) > 0.5
    usual, everything = (audit(numbers, labels, 2, least)["suspect_label"].rows for least in (0.5, 0))
    assert 0 < len(usual) < len(everything) == 200
    assert everything[: len(usual)].tolist() == usual.tolist()


def test_among_duplicates_the_minority_label_scores_highest_and_is_told_the_majoritys():
    conflicts = audit([0, 0, 0, 0, 5, 5], [0, 0, 0, 1, 1, 1], 2)["conflicting_duplicate"]
    assert (conflicts.rows[0], conflicts.suggested[0]) == (3, 0)
    assert conflicts.scores.tolist() == [0.75, 0.25, 0.25, 0.25]
    assert np.isnan(conflicts.suggested[1:]).all()
