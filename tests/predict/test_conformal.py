"""Calibration, on scores drawn from known distributions."""

import numpy as np
import pytest

from pgknn.predict import conformal
from pgknn.predict.calibration import Calibration
from pgknn.predict.neighbor_lists import NeighborLists
from pgknn.predict.probability import fit_knots


def calibration(**fitted):
    return Calibration(rows=0, threshold=None, open_features=[], **fitted)


def test_the_quantile_allows_for_the_new_row():
    fitted = calibration(cutoffs=conformal.quantiles(np.arange(1.0, 20)).tolist())
    assert [fitted.cutoff(level) for level in (0.5, 0.9, 0.91, 0.95, 0.951)] == [10, 18, 19, 19, None]
    assert [conformal.rows_needed(level) for level in (0.5, 0.8, 0.9, 0.95, 0.99)] == [1, 4, 9, 19, 99]


def test_a_set_admits_the_true_label_as_often_as_asked():
    held_out, new = np.random.default_rng(0).beta(5, 2, size=(2, 20_000))
    fitted = calibration(cutoffs=conformal.set_cutoffs(held_out))
    assert fitted.admits(new, 0.9).mean() == pytest.approx(0.9, abs=0.01)


def test_margins_cover_as_asked_and_grow_with_the_spread():
    random, zeros = np.random.default_rng(0), np.zeros(20_000)
    spreads = random.uniform(1, 10, size=(2, 20_000))
    errors = abs(random.normal(scale=spreads))
    cutoffs, floor = conformal.interval_scales(errors[0], spreads[0])
    _, margins = calibration(cutoffs=cutoffs, floor=floor).interval(zeros, spreads[1], zeros, 0.9)
    assert (errors[1] <= margins).mean() == pytest.approx(0.9, abs=0.01)
    assert (np.diff(margins[np.argsort(spreads[1])]) >= 0).all()


def test_the_spread_is_zero_where_neighbors_agree_and_weighs_the_nearest_most():
    targets = np.array([0.1 + 0.2, 0.1 + 0.2, 3, 0, 0, 3, 5])
    lists = NeighborLists(np.array([2, 2, 2, 1]), np.zeros(7), np.arange(7), targets)
    spreads, least = conformal.spread_and_least(lists, np.array([0.3, 0, 0, 5]))
    assert spreads.tolist() == pytest.approx([0, 2, 1, 0], abs=0)
    assert least.tolist() == [0.3, 0, 0, 5]


def test_the_probability_follows_the_true_chance():
    random = np.random.default_rng(0)
    supports = random.uniform(0.2, 0.98, 20_000)
    fitted = calibration(knots=fit_knots(supports, random.uniform(size=20_000) < supports**2))
    asked = np.array([0.3, 0.5, 0.7, 0.9])
    assert fitted.probability(asked) == pytest.approx(asked**2, abs=0.04)


def test_a_vote_closer_than_any_that_was_seen_is_not_called_certain():
    fitted = calibration(knots=fit_knots(np.full(500, 0.98), np.ones(500, bool)))
    sure, split = fitted.probability(np.array([0.98, 0.5]))
    assert 0.99 < sure < 1
    assert split == pytest.approx(0.5, abs=0.02)
