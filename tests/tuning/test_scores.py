"""Trials beside scikit-learn's grid search and the client's own scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, PredefinedSplit, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from pgknn.predict.scores import Scoring
from pgknn.tuning import parts, sweep

THEIR_SCORING = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced_accuracy",
    "f1_macro": "f1_macro",
    "log_loss": "neg_log_loss",
    "roc_auc": "roc_auc_ovr",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "r2": "r2",
}
FEATURES = ["a", "b", "c"]


def assert_equals_grid_search(trials, frame, scoring, cv, scaler):
    model = KNeighborsRegressor() if scoring in ("rmse", "mae", "r2") else KNeighborsClassifier()
    # The scaler comes first, since statistics skip missing values.
    pipeline = Pipeline([("scale", scaler), ("fill", SimpleImputer(strategy="median")), ("knn", model)])
    names = {"k": "knn__n_neighbors", "weights": "knn__weights", "metric": "knn__metric", "p": "knn__p"}
    grid = [{theirs: [row[ours]] for ours, theirs in names.items()} for row in trials.to_dict("records")]
    search = GridSearchCV(pipeline, grid, scoring=THEIR_SCORING[scoring], cv=cv, return_train_score=True)
    found = search.fit(frame[FEATURES].to_numpy(), frame["y"]).cv_results_
    sign = -1 if THEIR_SCORING[scoring].startswith("neg_") else 1
    np.testing.assert_allclose(trials["score"], sign * found["mean_test_score"], atol=1e-9)
    np.testing.assert_allclose(trials["std"], found["std_test_score"], atol=1e-9)
    np.testing.assert_allclose(trials["train_score"], sign * found["mean_train_score"], atol=1e-9)


@pytest.mark.parametrize("scoring", THEIR_SCORING)
def test_every_score_equals_grid_search_over_a_scaler_pipeline(db, table, scoring):
    is_regression = scoring in ("rmse", "mae", "r2")
    frame = table(classes=0 if is_regression else 3)
    dataset = db.create("t", frame, target="y", ties="first")
    ks = range(1, 21) if scoring == "accuracy" else [1, 4, 9]
    result = dataset.tune(k=ks, weights=["uniform", "distance"], folds="fold", scoring=scoring).run()
    folds = PredefinedSplit(frame["fold"])
    assert len(result.trials) == 2 * len(ks)
    assert_equals_grid_search(result.trials, frame, scoring, folds, StandardScaler())
    idle = DummyRegressor() if is_regression else DummyClassifier()
    theirs = cross_val_score(idle, frame[FEATURES], frame["y"], scoring=THEIR_SCORING[scoring], cv=folds)
    assert abs(result.baseline) == pytest.approx(abs(theirs.mean()))
    lower_is_better = THEIR_SCORING[scoring].startswith("neg_")
    assert result.best_score == result.trials["score"].agg("min" if lower_is_better else "max")


def test_p_multiplies_minkowski_alone_and_each_space_equals_grid_search(db, table):
    frame = table(classes=0)
    dataset = db.create("t", frame, target="y", scaling="minmax")
    trials = (
        dataset.tune(k=4, metric=["manhattan", "minkowski", "chebyshev"], p=[1.5, 3], folds="fold")
        .run()
        .trials
    )
    assert list(trials["metric"]) == ["manhattan", "minkowski", "minkowski", "chebyshev"]
    unshared = trials[trials["metric"] != "chebyshev"]  # filled values make chebyshev distances tie
    assert_equals_grid_search(unshared, frame, "rmse", PredefinedSplit(frame["fold"]), MinMaxScaler())


def test_order_by_equals_a_time_series_split_whatever_the_stored_order(db, table):
    frame = table(rows=100, classes=0).assign(day=pd.date_range("2024-01-01", periods=100))
    dataset = db.create("t", frame.sample(frac=1, random_state=0), target="y", features=FEATURES)
    trials = dataset.tune(k=[1, 5], order_by="day", cv=3).run().trials
    assert_equals_grid_search(trials, frame, "rmse", TimeSeriesSplit(3), StandardScaler())


@pytest.mark.parametrize(("classes", "scoring"), [(3, "f1_macro"), (2, "roc_auc"), (0, "rmse")])
def test_leave_one_out_equals_the_clients_own_score(db, table, classes, scoring):
    frame = table(classes=classes).round({"a": 0, "b": -2, "c": 1}).assign(fold=lambda rows: rows["fold"] > 0)
    dataset = db.create("t", frame, target="y")
    axes = {"ties": ["share", "first"], "weights": ["uniform", "gaussian"], "metric": ["cosine", "hamming"]}
    axes |= {"class_weight": ["balanced", {1: 3}]} if classes else {"feature_weights": [None, {"a": 3}]}
    for trial in dataset.tune(k=[1, 6], cv="loo", scoring=scoring, **axes).run().candidates:
        assert trial.score == pytest.approx(dataset.score(scoring=scoring, **trial.settings)), trial
        assert trial.std > 0


def test_balanced_weights_come_from_the_folds_training_rows(db, table):
    frame = table()
    frame["fold"] = np.where((frame["y"] == 2) & (frame.index % 5 > 0) | (frame.index % 4 == 0), 0, np.nan)
    result = db.create("t", frame, target="y").tune(k=9, class_weight="balanced", folds="fold").run()
    known, held = frame[frame["fold"].isna()], frame[frame["fold"] == 0]
    alone = db.create("known", known, target="y", features=FEATURES, k=9, class_weight="balanced")
    assert result.best_score == pytest.approx(alone.score(held, scoring="balanced_accuracy"))


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "log_loss", "roc_auc"])
def test_blocks_and_slices_change_no_score(db, table, scoring, monkeypatch):
    dataset = db.create("t", table(), target="y")
    options = {"k": range(1, 9), "weights": ["uniform", "distance"], "cv": 2, "scoring": scoring}
    whole = dataset.tune(**options).run()
    monkeypatch.setattr(parts, "SLICE_ROWS", 20)
    monkeypatch.setattr(sweep, "NUMBERS_AT_ONCE", 500)
    monkeypatch.setattr(sweep, "SHARES_AT_ONCE", 1000)
    cut = dataset.tune(**options).run()
    pd.testing.assert_frame_equal(cut.trials, whole.trials, rtol=1e-12)
    assert cut.notes == whole.notes


def test_scaling_is_fitted_inside_the_fold(db):
    rows = {"x": [0, 10, 3, 0], "z": [0, 1, 0.9, 100], "y": list("abbb"), "fold": [None, None, 1, 1]}
    dataset = db.create("t", pd.DataFrame(rows), target="y")
    assert dataset.tune(k=1, scaling="minmax", folds="fold").run().best_score == 1


@pytest.mark.parametrize("seed", range(10))
def test_answering_the_mean_explains_exactly_nothing(seed):
    truth = np.random.default_rng(seed).normal(35, 17, size=1030)
    r2 = Scoring("r2", center=30)
    assert r2.score(truth, r2.baseline(truth, mean=truth.mean())) == [0]
