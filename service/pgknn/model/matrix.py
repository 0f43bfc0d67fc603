"""The class that estimators pickled by release 0.1 refer to. Nothing imports it but `pickle`."""

from typing import Any

from numpy.typing import NDArray

from pgknn.search.points import Metric


class Matrix:
    """Receives the pickled attributes. The estimator's `__setstate__` then replaces it."""

    rows: NDArray[Any]
    metric: Metric
    algorithm: str
    squared: bool

    def to_state(self) -> dict[str, Any]:
        """What `MatrixIndex.from_state` takes."""
        return {**vars(self), "metric": self.metric.name, "p": self.metric.p, "factors": self.metric.factors}
