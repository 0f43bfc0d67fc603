"""Search over the rows of a plain matrix, under a metric named as scikit-learn names it."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, starts_and_stops
from pgknn.search.index import Index
from pgknn.search.points import Floats, Metric, Points
from pgknn.search.results import Ranking
from pgknn.search.threads import spans

METRICS = {
    **dict.fromkeys(["euclidean", "l2", "sqeuclidean", "seuclidean", "learned"], "euclidean"),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], "manhattan"),
    **dict.fromkeys(["chebyshev", "infinity"], "chebyshev"),
    **dict.fromkeys(["minkowski", "p"], "minkowski"),
    "cosine": "cosine",
    "hamming": "hamming",
}
METRIC_PARAMS = {"minkowski": {"p", "w"}, "p": {"p", "w"}, "seuclidean": {"V"}}


@dataclass(eq=False)
class MatrixIndex:
    """The rows of a matrix, searched in float32 if they and the queries are, and otherwise in float64."""

    rows: NDArray[Any]
    metric: Metric
    algorithm: str
    squared: bool
    _indexes: dict[np.dtype[Any], Index] = field(default_factory=dict)

    def nearest(self, queries: NDArray[Any] | None, k: int) -> Iterator[Ranking]:
        """A ranking for each block of queries. With none, each row is searched for among the others."""
        leave_one_out = queries is None
        queries = self.rows if queries is None else queries
        dtype = np.result_type(self.rows, queries)
        for span in spans(len(queries), NEIGHBORS_AT_ONCE // k):
            leave_out = np.arange(span.start, span.stop) if leave_one_out else None
            found = self._index(dtype).nearest(_as_points(queries[span], dtype), k, leave_out=leave_out)
            yield replace(found, distances=found.distances**2) if self.squared else found

    def within(self, queries: NDArray[Any] | None, radius: float) -> Ranking:
        """The rows no farther than `radius`. With no queries, from each row and other than itself."""
        asked = self.rows if queries is None else queries
        dtype = np.result_type(self.rows, asked)
        found = self._index(dtype).within(_as_points(asked, dtype), radius**0.5 if self.squared else radius)
        if queries is None:
            owners = np.arange(len(asked)).repeat(found.stops - found.starts)
            kept = found.rows != owners
            bounds = starts_and_stops(np.bincount(owners[kept], minlength=len(asked)))
            found = Ranking(*bounds, found.distances[kept], found.rows[kept])
        return replace(found, distances=found.distances**2) if self.squared else found

    def _index(self, dtype: np.dtype[Any]) -> Index:
        if dtype not in self._indexes:
            self._indexes[dtype] = Index(_as_points(self.rows, dtype), self.metric, algorithm=self.algorithm)
        return self._indexes[dtype]

    def to_state(self) -> dict[str, Any]:
        """Plain values and arrays, with no search structure. Users store these, so the keys must stay."""
        return {
            "rows": self.rows,
            "metric": self.metric.name,
            "p": self.metric.p,
            "factors": self.metric.factors,
            "algorithm": self.algorithm,
            "squared": self.squared,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "MatrixIndex":
        metric = _numeric_metric(state["metric"], state["p"], state["factors"])
        return MatrixIndex(state["rows"], metric, state["algorithm"], squared=state["squared"])


# Release 0.1 pickled the fields above as a `pgknn.model.matrix.Matrix`. Such a pickle names its estimator
# first, which imports this module.
Matrix = MatrixIndex
sys.modules["pgknn.model.matrix"] = sys.modules[__name__]


def parse_metric(name: object, p: object, params: dict[str, Any], width: int) -> Metric:
    """The metric that scikit-learn's `metric`, `p` and `metric_params` describe."""
    if not isinstance(name, str) or name not in METRICS:
        raise InputError(f"metric {name!r} is not supported. Choose from: {', '.join(METRICS)}.")
    if extra := params.keys() - METRIC_PARAMS.get(name, set()):
        raise InputError(
            f"metric_params {sorted(extra)} are not supported with metric {name!r}. Leave them out."
        )
    kind, factors = METRICS[name], np.ones(width)
    p = params.get("p", p) if kind == "minkowski" else 2
    if not isinstance(p, Real) or not float(p) >= 1:
        raise InputError(f"p must be a number of at least 1, not {p!r}.")
    if kind == "hamming":
        factors /= width
    elif name == "seuclidean":
        variances = _feature_param("V", params.get("V"), width)
        if not variances.all():
            raise InputError("metric_params['V'] holds a variance of 0. Leave that feature out.")
        factors = variances**-0.5
    elif params.get("w") is not None:
        weights = _feature_param("w", params["w"], width)
        factors = np.where(weights > 0, weights ** (1 / float(p)), 0)
    return _numeric_metric(kind, float(p), factors)


def _numeric_metric(name: str, p: float, factors: Floats) -> Metric:
    return Metric(name, p, centers=np.zeros(len(factors)), factors=factors, penalties=np.empty(0))


def _feature_param(name: str, given: Any, width: int) -> Floats:
    values = np.asarray(given, dtype=np.float64)
    if values.shape != (width,) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"metric_params[{name!r}] must hold {width} finite numbers, none below 0.")
    return values


def _as_points(rows: NDArray[Any], dtype: np.dtype[Any]) -> Points:
    numbers, vectors, codes = (np.empty((len(rows), 0), each) for each in (np.float64, np.float32, np.int32))
    if dtype == np.float32:
        return Points(numbers, rows, codes)
    return Points(rows.astype(np.float64, copy=False), vectors, codes)
