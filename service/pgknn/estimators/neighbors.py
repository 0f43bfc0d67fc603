"""The estimators that have no target: they list neighbours, or give them as a sparse graph."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pgknn.errors import InputError
from pgknn.estimators.base import NeighborsBase, check_mode
from pgknn.estimators.matrix import MatrixIndex, parse_metric
from pgknn.estimators.validation import checked_rows
from pgknn.features.settings import LEARNED
from pgknn.search.points import Floats
from pgknn.search.results import Ranking


class _Unsupervised(NeighborsBase):
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """`X` is (rows, features). `y` is ignored."""
        self._check_parameters()
        if self.metric == LEARNED:
            raise InputError(
                f"A metric is learned from a target, and {type(self).__name__} has none. "
                "Use the kneighbors of KNNClassifier or KNNRegressor."
            )
        rows = checked_rows(self, X, fitting=True)
        metric = parse_metric(self.metric, self.p, self.metric_params or {}, rows.shape[1])
        self._matrix = MatrixIndex(rows, metric, self.algorithm, squared=self.metric == "sqeuclidean")
        self.n_samples_fit_ = len(rows)
        return self


class NearestNeighbors(_Unsupervised):
    """scikit-learn's `NearestNeighbors`: the same parameters, defaults and answers. See `KNNClassifier`.

    >>> NearestNeighbors(radius=1.5).fit([[0], [1], [3]]).radius_neighbors([[2]], return_distance=False)[0]
    array([1, 2])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[NDArray[Any], NDArray[Any]] | NDArray[Any]:
        """For each query an array of distances and one of training row numbers, within `radius` or at it.

        They are nearest first whatever `sort_results` says. With no `X`, those of each training row, itself
        left out.
        """
        found = self._within(X, radius)
        rows = _by_query(found, found.rows)
        return (_by_query(found, found.distances), rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """As `kneighbors_graph`, for the rows of `radius_neighbors`."""
        check_mode(mode)
        found = self._within(X, radius)
        return self._graph(np.append(0, found.stops), found.distances, found.rows, mode)

    def _within(self, X: ArrayLike | None, radius: float | None) -> Ranking:
        queries = self._queries(X)
        radius = _checked_radius(self.radius if radius is None else radius)
        return self._matrix.within(queries.vectors if queries else None, radius)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.radius is not None:
            _checked_radius(self.radius)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unsupervised):  # type: ignore[misc]
    """scikit-learn's `KNeighborsTransformer`: a sparse graph for steps that take `metric="precomputed"`.

    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [3]]).data
    array([0., 1., 0., 1., 0., 2.])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def transform(self, X: ArrayLike) -> Any:
        """As `kneighbors_graph`. Distances come for one more neighbour, since a training row finds itself."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_mode(self.mode)


def _checked_radius(radius: object) -> float:
    if not isinstance(radius, Real) or not float(radius) >= 0:
        raise InputError(f"radius must be a number of at least 0, not {radius!r}.")
    return float(radius)


def _by_query(found: Ranking, values: Floats | NDArray[np.int64]) -> NDArray[Any]:
    spans = zip(found.starts.tolist(), found.stops.tolist(), strict=True)
    return np.fromiter((values[start:stop] for start, stop in spans), object, len(found.starts))
