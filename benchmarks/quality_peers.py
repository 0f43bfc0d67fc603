"""The peers at their ordinary best: scikit-learn's tuned k-NN, and its boosting and CatBoost by default."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

LARGEST_K = 50


def tuned_knn(features: pd.DataFrame, targets: pd.Series, has_classes: bool, *, in_time_order: bool) -> Any:
    """The pipeline that a five-fold grid search over K, weights and metric picks, with one search a fold."""
    truth = np.unique(targets, return_inverse=True)[1] if has_classes else targets.to_numpy(np.float64)
    folds = (StratifiedKFold if has_classes else KFold)(5, shuffle=True, random_state=0)
    folds = TimeSeriesSplit(5) if in_time_order else folds
    errors: defaultdict[tuple[str, str], Any] = defaultdict(float)
    for training, validation in folds.split(features, truth):
        encoder = _encoder()
        known = encoder.fit_transform(features.iloc[training])
        asked = encoder.transform(features.iloc[validation])
        for metric in ("euclidean", "manhattan"):
            search = NearestNeighbors(n_neighbors=LARGEST_K, metric=metric).fit(known)
            distances, rows = search.kneighbors(asked)
            with np.errstate(divide="ignore"):
                inverse = np.where(distances[:, :1] == 0, distances == 0, 1 / distances)
            for weights, say in (("uniform", np.ones_like(distances)), ("distance", inverse)):
                errors[metric, weights] += _errors(truth[training][rows], say, truth[validation], has_classes)
    metric, weights = min(errors, key=lambda choice: errors[choice].min())
    model = KNeighborsClassifier if has_classes else KNeighborsRegressor
    best = model(int(errors[metric, weights].argmin()) + 1, weights=weights, metric=metric)
    return make_pipeline(_encoder(), best).fit(features, targets)


def boosting(features: pd.DataFrame, targets: pd.Series, has_classes: bool) -> Any:
    categories = list(features.select_dtypes(exclude="number"))
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    encoder = make_column_transformer((ordinal, categories), remainder="passthrough")
    model = HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
    trees = model(categorical_features=list(range(len(categories))) or None, random_state=0)
    return make_pipeline(encoder, trees).fit(features, targets)


def catboost(features: pd.DataFrame, targets: pd.Series, has_classes: bool) -> Any:
    categories = list(features.select_dtypes(exclude="number"))
    as_text = FunctionTransformer(
        lambda rows: rows.assign(**{name: rows[name].map(str) for name in categories})
    )
    model = CatBoostClassifier if has_classes else CatBoostRegressor
    trees = model(cat_features=categories, verbose=False, allow_writing_files=False)
    return make_pipeline(as_text, trees).fit(features, targets)


def _encoder() -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (categories, make_column_selector(dtype_exclude="number")),
    )


def _errors(voters: np.ndarray, say: np.ndarray, truth: np.ndarray, has_classes: bool) -> np.ndarray:
    """The error for each K."""
    if not has_classes:
        means = np.cumsum(voters * say, axis=1) / np.cumsum(say, axis=1)
        return np.asarray(np.sqrt(np.mean((means - truth[:, None]) ** 2, axis=0)))
    votes = np.cumsum((voters[..., None] == np.arange(voters.max() + 1)) * say[..., None], axis=1)
    return np.asarray(np.mean(votes.argmax(axis=2) != truth[:, None], axis=0))
