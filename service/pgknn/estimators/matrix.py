"""Search over the rows of a plain matrix, under a metric named as scikit-learn names it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.schema import MAX_MAGNITUDE
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE
from pgknn.search.index import Index
from pgknn.search.points import Floats, Metric, Points
from pgknn.search.results import Ranking
from pgknn.search.threads import spans

METRICS = {
    **dict.fromkeys(["euclidean", "l2", "sqeuclidean", "seuclidean"], "euclidean"),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], "manhattan"),
    **dict.fromkeys(["chebyshev", "infinity"], "chebyshev"),
    **dict.fromkeys(["minkowski", "p"], "minkowski"),
    "cosine": "cosine",
    "hamming": "hamming",
}
METRIC_PARAMS = {"minkowski": {"p", "w"}, "p": {"p", "w"}, "seuclidean": {"V"}}


@dataclass
class Matrix:
    """Rows, searched at the precision that a query needs. The indexes are not pickled."""

    rows: NDArray[Any]
    metric: Metric
    algorithm: str
    squared: bool
    _indexes: dict[np.dtype[Any], Index] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_indexes": {}}

    def nearest(self, queries: NDArray[Any] | None, k: int) -> Iterator[Ranking]:
        """A block of queries at a time. With none, each row is searched for among the others."""
        asked = self.rows if queries is None else queries
        precision = np.result_type(self.rows, asked)
        if precision not in self._indexes:
            self._indexes[precision] = Index(
                _points(self.rows, precision), self.metric, algorithm=self.algorithm
            )
        for block in spans(len(asked), NEIGHBORS_AT_ONCE // k):
            leave_out = np.arange(block.start, block.stop) if queries is None else None
            found = self._indexes[precision].nearest(_points(asked[block], precision), k, leave_out=leave_out)
            yield replace(found, distances=found.distances**2) if self.squared else found


def named_metric(name: object, p: Any, params: dict[str, Any], width: int) -> Metric:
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
        variances = _per_feature("V", params.get("V"), width)
        if not variances.all():
            raise InputError("metric_params['V'] holds a variance of 0. Leave that feature out.")
        factors = variances**-0.5
    elif params.get("w") is not None:
        weights = _per_feature("w", params["w"], width)
        factors = np.where(weights > 0, weights ** (1 / float(p)), 0)
    return Metric(kind, float(p), np.zeros(width), factors, np.empty(0))


def _per_feature(name: str, given: Any, width: int) -> Floats:
    values = np.asarray(given, dtype=np.float64)
    if values.shape != (width,) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"metric_params[{name!r}] must hold {width} finite numbers, none below 0.")
    return values


def _points(rows: NDArray[Any], precision: np.dtype[Any]) -> Points:
    numbers, vectors, codes = (np.empty((len(rows), 0), each) for each in (np.float64, np.float32, np.int32))
    if precision == np.float32:
        return Points(numbers, rows, codes)
    return Points(rows.astype(np.float64, copy=False), vectors, codes)


def in_range(rows: NDArray[Any]) -> NDArray[Any]:
    if rows.dtype == np.float64 and max(rows.max(), -rows.min()) > MAX_MAGNITUDE:
        raise InputError(f"X holds a value beyond ±{MAX_MAGNITUDE:g}. Scale it down.")
    return rows
