"""The result of a neighbour search."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.search.points import Floats, Integers
from pgknn.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd

RowReader = Callable[[NDArray[Any]], pa.Table]
"""Reads stored rows by id."""


class Neighbors(tuple[Floats, NDArray[Any]]):
    """The pair `(distances, ids)` that `Dataset.neighbors` returns. It pickles as a plain tuple.

    Examples
    --------
    >>> distances, ids = penguins.neighbors_of([17, 200], k=3)
    >>> distances.shape, ids.shape
    ((2, 3), (2, 3))
    """

    _read_rows: RowReader

    def __new__(cls, distances: Floats, ids: NDArray[Any], read_rows: RowReader) -> Self:
        pair = super().__new__(cls, (distances, ids))
        pair._read_rows = read_rows
        return pair

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # a connection cannot be pickled

    @property
    def distances(self) -> Floats:
        """Of shape (n_queries, k), nearest first.

        Examples
        --------
        >>> penguins.neighbors_of(17, k=3).distances.round(2)
        array([[0.06, 0.08, 0.1 ]])
        """
        return self[0]

    @property
    def ids(self) -> NDArray[Any]:
        """Of shape (n_queries, k), in the order of `distances`.

        Examples
        --------
        >>> penguins.neighbors_of(17, k=3).ids
        array([[113, 115,  81]])
        """
        return self[1]

    def to_frame(self) -> "pd.DataFrame":
        """Read the neighbours' stored columns, as they are now.

        Returns
        -------
        DataFrame with a row for each neighbour
            `query` (its position from 0), `rank`, `distance`, then the stored columns. A row that has since
            been deleted has only its id.

        Examples
        --------
        >>> penguins.neighbors_of(17, k=2).to_frame()[["query", "rank", "id", "species"]]
           query  rank   id species
        0      0     1  113  Adelie
        1      0     2  115  Adelie
        """
        is_listed = np.not_equal(self.ids, np.array(None))
        rows = self._read_rows(self.ids[is_listed])
        return to_frame(neighbor_table(is_listed.sum(axis=1), self.distances[is_listed], rows))


def neighbor_table(sizes: Integers, distances: Floats, rows: pa.Table) -> pa.Table:
    """`query`, `rank` and `distance` before the neighbours' `rows`, of which each query has `sizes`.

    If a stored column has one of those names it keeps it, and the added one gets the prefix `knn_`.
    """
    queries = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.arange(len(queries)) - np.searchsorted(queries, queries) + 1
    for name, values in (("distance", distances), ("rank", ranks), ("query", queries)):
        while name in rows.column_names:
            name = f"knn_{name}"
        rows = rows.add_column(0, name, pa.array(values))
    return rows
