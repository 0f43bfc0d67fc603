"""scikit-learn's grid search, as the oracle for a tune's trials."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline

from tests.tuning.in_memory import FEATURES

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
