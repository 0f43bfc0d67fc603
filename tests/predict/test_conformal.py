"""Conformal calibration, on scores drawn from known distributions."""

import numpy as np
import pytest

from pgknn.predict.conformal import IntervalCalibration, SetCalibration, quantile, rows_needed, spread


def test_the_quantile_allows_for_the_new_row():
    scores = np.arange(1.0, 20)
    assert [quantile(scores, level) for level in (0.5, 0.9, 0.91, 0.95, 0.951)] == [10, 18, 19, 19, np.inf]
    assert [rows_needed(level) for level in (0.5, 0.8, 0.9, 0.95, 0.99)] == [1, 4, 9, 19, 99]


def test_a_set_admits_the_true_label_as_often_as_asked():
    calibration, new = np.random.default_rng(0).beta(5, 2, size=(2, 20_000))
    assert SetCalibration(calibration).admits(new, 0.9).mean() == pytest.approx(0.9, abs=0.01)


def test_margins_cover_as_asked_and_grow_with_the_spread():
    random = np.random.default_rng(0)
    spreads = random.uniform(1, 10, size=(2, 20_000))
    errors = abs(random.normal(scale=spreads))
    margins = IntervalCalibration(errors[0], spreads[0]).margins(np.zeros(20_000), spreads[1], 0.9)
    assert (errors[1] <= margins).mean() == pytest.approx(0.9, abs=0.01)
    assert (np.diff(margins[np.argsort(spreads[1])]) >= 0).all()


def test_the_spread_is_zero_where_neighbors_agree_and_weighs_the_nearest_most():
    targets = np.array([[0.1 + 0.2] * 2, [3, 0], [0, 3]])
    assert spread(targets, np.array([0.3, 0, 0])).tolist() == pytest.approx([0, 2, 1], abs=0)
