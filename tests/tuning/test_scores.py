"""A tune's trials, against scikit-learn's grid search."""

import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from pgknn.tuning import parts, sweep
from tests.tuning.grid_search import THEIR_SCORING, assert_equals_grid_search
from tests.tuning.in_memory import FEATURES, InMemory, table, trials_of


@pytest.mark.parametrize("scoring", THEIR_SCORING)
@pytest.mark.slow
def test_every_score_equals_grid_search_over_a_scaler_pipeline(scoring):
    is_regression = scoring in ("rmse", "mae", "r2")
    frame = table(classes=0 if is_regression else 3)
    dataset = InMemory(frame, ties="first")
    ks = range(1, 21) if scoring == "accuracy" else [1, 4, 9]
    result = dataset.tune(k=ks, weights=["uniform", "distance"], folds="fold", scoring=scoring)
    folds = PredefinedSplit(frame["fold"])
    assert len(trials_of(result)) == 2 * len(ks)
    assert_equals_grid_search(trials_of(result), frame, scoring, folds, StandardScaler())
    idle = DummyRegressor() if is_regression else DummyClassifier()
    theirs = cross_val_score(idle, frame[FEATURES], frame["y"], scoring=THEIR_SCORING[scoring], cv=folds)
    assert abs(result.baseline) == pytest.approx(abs(theirs.mean()))
    lower_is_better = THEIR_SCORING[scoring].startswith("neg_")
    assert result.best_score == trials_of(result)["score"].agg("min" if lower_is_better else "max")


def test_p_multiplies_minkowski_alone_and_each_space_equals_grid_search():
    frame = table(classes=0)
    dataset = InMemory(frame, scaling="minmax")
    trials = trials_of(
        dataset.tune(k=4, metric=["manhattan", "minkowski", "chebyshev"], p=[1.5, 3], folds="fold")
    )
    assert list(trials["metric"]) == ["manhattan", "minkowski", "minkowski", "chebyshev"]
    unshared = trials[trials["metric"] != "chebyshev"]  # filled values make chebyshev distances tie
    assert_equals_grid_search(unshared, frame, "rmse", PredefinedSplit(frame["fold"]), MinMaxScaler())


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "log_loss", "roc_auc"])
def test_blocks_and_slices_change_no_score(scoring, monkeypatch):
    dataset = InMemory(table())
    options = {"k": range(1, 9), "weights": ["uniform", "distance"], "cv": 2, "scoring": scoring}
    whole = dataset.tune(**options)
    monkeypatch.setattr(parts, "SLICE_ROWS", 20)
    monkeypatch.setattr(sweep, "NUMBERS_AT_ONCE", 500)
    monkeypatch.setattr(sweep, "SHARES_AT_ONCE", 1000)
    cut = dataset.tune(**options)
    pd.testing.assert_frame_equal(trials_of(cut), trials_of(whole), rtol=1e-12)
    assert cut.notes == whole.notes


def test_scaling_is_fitted_inside_the_fold():
    rows = {"x": [0, 10, 3, 0], "z": [0, 1, 0.9, 100], "y": list("abbb"), "fold": [None, None, 1, 1]}
    dataset = InMemory(pd.DataFrame(rows))
    assert dataset.tune(k=1, scaling="minmax", folds="fold").best_score == 1


def test_folds_keep_their_order_however_parts_are_dealt_out():
    dataset = InMemory(table(classes=0))
    options = {"k": range(1, 30), "metric": ["euclidean", "manhattan", "chebyshev"], "select": "one_se"}
    alone, shared = (dataset.tune(workers=workers, **options) for workers in (1, 5))
    assert (alone.trials, alone.best) == (shared.trials, shared.best)


def test_trials_are_the_same_to_the_last_bit_for_any_number_of_workers(monkeypatch):
    monkeypatch.setattr(parts, "SLICE_ROWS", 10)
    dataset, options = InMemory(table(classes=0)), {"k": [1, 8], "weights": "distance", "cv": 2}
    assert dataset.tune(workers=1, **options).trials == dataset.tune(workers=5, **options).trials
