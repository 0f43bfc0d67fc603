"""What `Dataset.to_estimator` returns. Pickles name this module and its classes, so those stay."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.session import Session
from pgknn.engine.snapshot import Snapshot, Template
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels
from pgknn.features.settings import LEARNED, NAMES, Settings
from pgknn.search.points import Floats
from pgknn.tables import shown_ids

PARAMETERS = tuple(name for name in NAMES if name != "memory_limit")
VOTE_SETTINGS = ("k", "weights", "ties", "class_weight", "algorithm")  # they need no new fit


class DatasetNeighbors(BaseEstimator):  # type: ignore[misc]
    """A copy of a dataset that needs no database. Get one from `Dataset.to_estimator`.

    `template` tells how the dataset's columns are read. The other parameters are its `Settings`, where None
    is the default. `X` is whatever `Dataset.predict` takes, but for a `Query`.
    """

    def __init__(
        self,
        template: Template,
        *,
        k: int | None = None,
        metric: str = "euclidean",
        p: float = 2,
        weights: str | None = None,
        scaling: str = "auto",
        ties: str = "share",
        class_weight: Any = None,
        feature_weights: Any = None,
        algorithm: str = "auto",
    ) -> None:
        self.template = template
        self.k = k
        self.metric = metric
        self.p = p
        self.weights = weights
        self.scaling = scaling
        self.ties = ties
        self.class_weight = class_weight
        self.feature_weights = feature_weights
        self.algorithm = algorithm

    def fit(self, X: Any, y: Any = None) -> Self:
        """Replace the rows, and take the scaling and whatever is learned from the new ones alone.

        `y` is the targets or their column's name. By default `X` has the dataset's target column.
        """
        return self._holding(Snapshot.fit(self.template, self._settings(), X, y))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, NDArray[Any]] | NDArray[Any]:
        """Distances and ids, as `Dataset.neighbors` gives them. After `fit`, ids are positions in its `X`.

        With no `X`, the neighbours of each row in id order, itself left out.
        """
        searcher, snapshot = self._searcher(voting=False, k=n_neighbors), self._snapshot
        schema = snapshot.info.schema
        if X is None:
            own = snapshot.rows[schema.id].combine_chunks()
            distances, ids = searcher.neighbors(snapshot.rows.select(schema.query_columns), own)
        else:
            distances, ids = searcher.neighbors(snapshot.queries(X))
        ids = shown_ids(ids, schema)
        return (distances, ids) if return_distance else ids

    def __repr__(self) -> str:
        changed = (
            f", {name}={value!r}"
            for name in PARAMETERS
            if (value := getattr(self, name)) is not None and value != Settings()[name]
        )
        return f"{type(self).__name__}(<{self.template['name']}>{''.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_snapshot" in state:
            state["_snapshot"] = self._snapshot.to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if stored := state.get("_snapshot"):
            self._snapshot = Snapshot(**stored)

    def _holding(self, snapshot: Snapshot) -> Self:
        self._snapshot, self.n_samples_fit_ = snapshot, len(snapshot.rows)
        self.feature_names_in_ = np.array(snapshot.info.schema.query_columns, object)
        self.n_features_in_ = len(self.feature_names_in_)
        if snapshot.counts.classes is not None:
            self.classes_ = as_labels(snapshot.counts.classes)
        return self

    def _settings(self) -> Settings:
        return Settings().changed({name: getattr(self, name) for name in PARAMETERS})

    def _searcher(self, *, voting: bool, k: int | None = None) -> Searcher:
        check_is_fitted(self, "n_samples_fit_")
        changes = {name: getattr(self, name) for name in VOTE_SETTINGS} | ({} if k is None else {"k": k})
        return self._snapshot.searcher(self._snapshot.info.settings.changed(changes), voting=voting)


class _Predictor(DatasetNeighbors):
    def predict(self, X: Any) -> NDArray[Any]:
        """As `Dataset.predict`."""
        return self._searcher(voting=True).predict(self._snapshot.queries(X))

    def _judged(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> tuple[Any, Any, Floats | None]:
        """The truth, predictions and weights of the rows that have a target and a neighbour."""
        import pandas as pd

        searcher, rows = self._searcher(voting=True), self._snapshot.labelled_queries(X, y)
        truth, predictions = rows[self.template["target"]], searcher.predict(rows)
        has_target = as_labels(truth.is_valid())
        kept = has_target & ~pd.isna(predictions)
        if not kept.any():
            raise InputError("No row has both a target and a neighbour, so there is nothing to score.")
        if unanswered := int(has_target.sum() - kept.sum()):
            warn([f"{unanswered:,} of the rows have no neighbour, and are left out of the score."])
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)[kept]
        return as_labels(truth.filter(kept)), predictions[kept], weights


class DatasetClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """A copy of a classification dataset. See `DatasetNeighbors`."""

    def predict_proba(self, X: Any) -> Floats:
        """Shares of the vote as (rows, classes), in the order of `classes_`."""
        return self._searcher(voting=True).predict_proba(self._snapshot.queries(X))

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. `y` is as for `fit`."""
        truth, predictions, weights = self._judged(X, y, sample_weight)
        return float(np.average(truth == predictions, weights=weights))


class DatasetRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """A copy of a regression dataset. See `DatasetNeighbors`."""

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """R², since scikit-learn takes the greater score for the better. `y` is as for `fit`."""
        truth, predictions, weights = self._judged(X, y, sample_weight)
        return float(r2_score(truth, predictions, sample_weight=weights))


def estimator_of(session: Session) -> DatasetNeighbors:
    snapshot, info, asked = Snapshot.of(session), session.info, session.options.settings
    settings = session.settings
    # Weights that were learned from these rows would leak them into the folds of a cross-validation.
    if asked.get("feature_weights", LEARNED if info.weights_were_learned else None) == LEARNED:
        settings = replace(settings, feature_weights=LEARNED)
    parameters = {name: settings[name] for name in PARAMETERS}
    if settings.weights == Settings().changed({"metric": settings.metric}).weights:
        parameters["weights"] = None  # so that it follows another metric
    kinds = {"classification": DatasetClassifier, "regression": DatasetRegressor, "search": DatasetNeighbors}
    return kinds[info.schema.task](snapshot.template, **parameters)._holding(snapshot)
