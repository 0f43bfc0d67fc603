"""scikit-learn estimators on pgknn's search and voting. They need no database."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgknn.errors import InputError
from pgknn.estimators.learned import LearnedMap
from pgknn.estimators.matrix import MatrixIndex, parse_metric
from pgknn.features.settings import LEARNED, Settings, Weighting
from pgknn.predict.voting import REGRESSION, Votes, vote
from pgknn.predict.weighted_voting import weighted_vote
from pgknn.search.points import Floats

try:
    from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import column_or_1d
except ImportError as error:
    raise ImportError(
        "pgknn.estimators needs scikit-learn 1.6 or later. Install it with: pip install 'pgknn[sklearn]'"
    ) from error

# They import scikit-learn too, so they come after the message for its absence.
from pgknn.estimators.base import NeighborsBase
from pgknn.estimators.neighbors import KNeighborsTransformer, NearestNeighbors
from pgknn.estimators.validation import checked_training, coded_labels

__all__ = ["KNNClassifier", "KNNRegressor", "KNeighborsTransformer", "NearestNeighbors"]

WEIGHTINGS: tuple[Weighting, ...] = ("uniform", "distance", "softmax")


class _KNNBase(MultiOutputMixin, NeighborsBase):  # type: ignore[misc]
    """The parameters and vote that the classifier and regressor share.

    Users keep pickles of the fitted attributes, so their names must stay. Besides `_matrix`, `fit` sets
    `_outputs`: for each column of `y`, its targets and its class weights. Under a learned metric, `_matrix`
    has the rows in the learned space, and a regression's targets are y - g.
    """

    _g: Floats | None = None  # of the training rows

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Floats], ArrayLike] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _validate(self, X: ArrayLike, y: ArrayLike, *, numeric: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """Check the parameters, and return a copy of `X` and `y`, both validated."""
        self._check_parameters()
        self._vote_settings()
        return checked_training(self, X, y, numeric=numeric)

    def _fit(self, rows: NDArray[Any], outputs: list[tuple[Floats, Floats]]) -> None:
        metric = parse_metric(self.metric, self.p, self.metric_params or {}, rows.shape[1])
        learned = g = None
        if self.metric == LEARNED:
            if len(outputs) > 1:
                raise InputError(
                    f"A metric is learned from one target, and y has {len(outputs)} columns. "
                    "Fit an estimator for each, as MultiOutputRegressor and MultiOutputClassifier do."
                )
            ((targets, class_weights),) = outputs
            learned = LearnedMap.learn(rows, targets, has_classes=len(class_weights) > 0)
            rows, g = learned(rows)
            metric = parse_metric("euclidean", 2, {}, rows.shape[1])
            outputs = [(targets if g is None else targets - g, class_weights)]
        self._matrix = MatrixIndex(rows, metric, self.algorithm, squared=self.metric == "sqeuclidean")
        self._learned, self._g, self._outputs, self.n_samples_fit_ = learned, g, outputs, len(rows)

    def _vote_settings(self) -> Settings:
        if not callable(self.weights) and self.weights not in (None, *WEIGHTINGS):
            raise InputError(
                f"weights must be 'uniform', 'distance', 'softmax' or a function, not {self.weights!r}."
            )
        named = (each for each in WEIGHTINGS if each == self.weights)
        return Settings(weights=next(named, WEIGHTINGS[0]), ties="first")

    def _votes(self, X: ArrayLike | None, *, shares: bool = False) -> list[Votes]:
        """The votes for each output, from one search."""
        k, settings, blocks = self.n_neighbors, self._vote_settings(), []
        queries = self._queries(X)
        for found in self._nearest(queries, k):
            custom = None
            if callable(self.weights):
                custom = _custom_weights(self.weights, found.distances.reshape(-1, k))
            by_output = []
            for targets, class_weights in self._outputs:
                voters = found.as_voters(targets)
                by_output.append(
                    vote(voters, [k], settings, class_weights, shares=shares)
                    if custom is None
                    else weighted_vote(voters, custom, class_weights, shares=shares)
                )
            blocks.append(by_output)
        votes = [Votes.concatenate(output) for output in zip(*blocks, strict=True)]
        g = queries.g if queries else self._g
        return votes if g is None else [Votes(votes[0].answers + g)]


class KNNClassifier(ClassifierMixin, _KNNBase):  # type: ignore[misc]
    """scikit-learn's `KNeighborsClassifier`: the same parameters, defaults and answers.

    `leaf_size` and `n_jobs` are accepted and have no effect: the search sizes its own leaves, and uses every
    core unless PGKNN_THREADS says otherwise. It also takes `weights="softmax"` and `metric="learned"`, which
    `fit` trains. Those two go together, with about 100 neighbours.

    >>> KNNClassifier(3).fit([[7, 7], [7, 4], [3, 4], [1, 4]], [0, 0, 1, 1]).predict([[3, 7]])
    array([1])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`X` is (rows, features), and `y` is (rows,) or (rows, outputs)."""
        rows, labels = self._validate(X, y, numeric=False)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        if labels.ndim == 2 and not self.outputs_2d_:
            labels = column_or_1d(labels, warn=True)
        coded = coded_labels(labels)
        self._fit(rows, [(numbers.astype(np.float64), np.ones(len(classes))) for classes, numbers in coded])
        self.classes_: Any = [classes for classes, _ in coded] if self.outputs_2d_ else coded[0][0]
        return self

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        """A label for each row (and output). `X=None` predicts each training row from the others."""
        numbers = [votes.answers[0].astype(np.int64) for votes in self._votes(X)]
        if not self.outputs_2d_:
            return np.asarray(self.classes_[numbers[0]])
        return np.column_stack([classes[each] for classes, each in zip(self.classes_, numbers, strict=True)])

    def predict_proba(self, X: ArrayLike | None) -> Floats | list[Floats]:
        """Shares of the vote as (rows, classes), in the order of `classes_`; a list for several outputs."""
        shares: list[Floats] = [votes.shares[0] for votes in self._votes(X, shares=True)]
        return shares if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNNRegressor(RegressorMixin, _KNNBase):  # type: ignore[misc]
    """scikit-learn's `KNeighborsRegressor`: the same parameters, defaults and answers. See `KNNClassifier`.

    >>> KNNRegressor(2).fit([[1], [1.2], [3.2], [4], [5.1]], [23, 17, 12, 27, 8]).predict([[6.5]])
    array([17.5])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`X` is (rows, features), and `y` is (rows,) or (rows, outputs)."""
        rows, values = self._validate(X, y, numeric=True)
        self._flat = values.ndim == 1
        self._fit(
            rows, [(column.astype(np.float64), REGRESSION) for column in values.reshape(len(values), -1).T]
        )
        return self

    def predict(self, X: ArrayLike | None) -> Floats:
        """A value for each row (and output). `X=None` predicts each training row from the others."""
        values: list[Floats] = [votes.answers[0] for votes in self._votes(X)]
        return values[0] if self._flat else np.column_stack(values)


def _custom_weights(function: Callable[[Floats], ArrayLike], distances: Floats) -> Floats:
    """The user's weights, checked, flattened, and scaled so that each query's largest is 1."""
    weights = np.broadcast_to(np.asarray(function(distances), dtype=np.float64), distances.shape)
    largest = weights.max(axis=1, keepdims=True)
    if not (weights.min() >= 0 and np.isfinite(largest).all() and largest.all()):
        raise InputError(
            "The weights function must return finite weights of 0 or more, and not all 0 for any row."
        )
    return np.asarray(weights / largest).ravel()
