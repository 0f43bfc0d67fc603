"""`metric="learned"` for the rows of a plain matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.errors import InputError
from pgknn.features.codebook import Codebook
from pgknn.features.encoded import EncodedRows
from pgknn.features.layout import Layout
from pgknn.features.learned_metric import LearnedMetric, MappedRows, MetricMap
from pgknn.features.schema import Column
from pgknn.features.settings import Settings
from pgknn.search.points import Floats, Points

MAX_CURVES = 128  # a wider matrix is taken for an embedding or an image


@dataclass(frozen=True, eq=False)
class LearnedMap:
    """From a matrix to the learned space. Each column has a curve, unless all are one vector."""

    metric: LearnedMetric
    width: int
    is_vector: bool

    @classmethod
    def learn(cls, rows: NDArray[Any], targets: Floats, *, has_classes: bool) -> "LearnedMap":
        from pgknn.features.metric_learning import learn_metric

        width = rows.shape[1]
        is_vector = width > MAX_CURVES
        training = EncodedRows(range(len(rows)), _points(rows, is_vector), targets)
        metric = learn_metric(
            _layout(width, is_vector), training, has_classes, Settings(), codebook=Codebook()
        )
        return cls(metric, width, is_vector)

    def __call__(self, rows: NDArray[Any]) -> MappedRows:
        return self._metric_map(_points(rows, self.is_vector))

    def to_state(self) -> dict[str, Any]:
        """Plain values. Users store these, so the keys must stay."""
        return {"metric": self.metric.to_json(), "width": self.width, "is_vector": self.is_vector}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LearnedMap":
        return cls(LearnedMetric.from_json(state["metric"]), state["width"], state["is_vector"])

    @cached_property
    def _metric_map(self) -> MetricMap:
        return self.metric.bind(_layout(self.width, self.is_vector), Codebook())


def _layout(width: int, is_vector: bool) -> Layout:
    if is_vector:
        return Layout((Column("x", "vector", "vector", width),))
    return Layout(tuple(Column(f"x{place:03}", "float", "number") for place in range(width)))


def _points(rows: NDArray[Any], is_vector: bool) -> Points:
    numbers, vectors = (rows[:, :0], rows) if is_vector else (rows, rows[:, :0])
    if vectors.size and abs(vectors).max() > np.finfo(np.float32).max:
        raise InputError(
            f"With over {MAX_CURVES} columns, metric 'learned' takes X as float32. Scale it down."
        )
    codes = np.empty((len(rows), 0), np.int32)
    return Points(numbers.astype(np.float64, copy=False), vectors.astype(np.float32, copy=False), codes)
