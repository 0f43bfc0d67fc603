"""The result of a neighbour search."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.search.points import Floats
from pgknn.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd


class Neighbors(tuple[Floats, NDArray[Any]]):
    """`(distances, ids)`, each of shape (queries, k), nearest first."""

    _stored: Callable[[NDArray[Any]], pa.Table]

    def __new__(
        cls, distances: Floats, ids: NDArray[Any], stored: Callable[[NDArray[Any]], pa.Table]
    ) -> Self:
        pair = super().__new__(cls, (distances, ids))
        pair._stored = stored
        return pair

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # the connection stays behind

    @property
    def distances(self) -> Floats:
        return self[0]

    @property
    def ids(self) -> NDArray[Any]:
        return self[1]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each neighbour: `query`, `rank`, `distance`, then its columns as they are stored now."""
        queries, k = self.ids.shape
        return to_frame(beside(np.full(queries, k), self.distances.ravel(), self._stored(self.ids.ravel())))


def beside(sizes: NDArray[Any], distances: Floats, stored: pa.Table) -> pa.Table:
    """Each query's neighbours in turn, with their stored columns. A stored column keeps a contested name."""
    queries = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.arange(len(queries)) - np.searchsorted(queries, queries) + 1
    for name, values in (("distance", distances), ("rank", ranks), ("query", queries)):
        while name in stored.column_names:
            name = f"knn_{name}"
        stored = stored.add_column(0, name, pa.array(values))
    return stored
