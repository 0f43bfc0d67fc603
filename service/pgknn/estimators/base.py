"""The search, graphs and pickling that all the estimators share."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pgknn.errors import InputError, unknown
from pgknn.estimators.learned import LearnedMap
from pgknn.estimators.matrix import MatrixIndex
from pgknn.estimators.validation import checked_rows
from pgknn.features.learned_metric import MappedRows
from pgknn.imports import importing
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Ranking

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")


class NeighborsBase(BaseEstimator):  # type: ignore[misc]
    """Users keep pickles of the fitted attributes, so their names must stay."""

    n_neighbors: int
    n_samples_fit_: int
    _matrix: MatrixIndex
    _learned: LearnedMap | None = None

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Floats, NDArray[np.int64]] | NDArray[np.int64]:
        """Distances and training row numbers, each (queries, n_neighbors), by distance and then by row.

        With no `X`, the neighbours of each training row, itself left out.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        blocks = list(self._nearest(self._queries(X), k))
        rows = np.concatenate([block.rows for block in blocks]).reshape(-1, k)
        if not return_distance:
            return rows
        return np.concatenate([block.distances for block in blocks]).reshape(-1, k), rows

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """A sparse (queries, training rows) matrix with 1, or the distance, for each neighbour.

        A distance of 0 is stored, and each row's entries are nearest first.
        """
        check_mode(mode)
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(np.arange(0, rows.size + 1, rows.shape[1]), distances.ravel(), rows.ravel(), mode)

    def __getstate__(self) -> dict[str, Any]:
        """Only plain values and arrays, so that a pickle names no internal class."""
        state = dict(super().__getstate__())
        if "_matrix" in state:
            state["_matrix"] = self._matrix.to_state()
        if self._learned:
            state["_learned"] = self._learned.to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(stored := state.get("_matrix"), dict):  # release 0.1 stored the object itself
            self._matrix = MatrixIndex.from_state(stored)
        if learned := state.get("_learned"):
            self._learned = LearnedMap.from_state(learned)

    def _check_parameters(self) -> None:
        _check_count("n_neighbors", self.n_neighbors)
        _check_count("leaf_size", self.leaf_size)
        if self.algorithm not in ALGORITHMS:
            raise unknown("algorithm", self.algorithm, ALGORITHMS)

    def _queries(self, X: ArrayLike | None) -> MappedRows | None:
        """As `_matrix` takes them."""
        check_is_fitted(self, "n_samples_fit_")
        if X is None:
            return None
        rows = checked_rows(self, X, fitting=False)
        return self._learned(rows) if self._learned else MappedRows(rows, None)

    def _nearest(self, queries: MappedRows | None, k: int) -> Iterator[Ranking]:
        _check_count("n_neighbors", k)
        if k > self.n_samples_fit_ - (queries is None):
            raise InputError(
                f"Expected n_neighbors {'<=' if queries else '<'} n_samples_fit, but n_neighbors = {k} and "
                f"n_samples_fit = {self.n_samples_fit_}. Lower n_neighbors or fit on more rows."
            )
        return self._matrix.nearest(queries.vectors if queries else None, k)

    def _graph(self, bounds: Integers, distances: Floats, rows: Integers, mode: str) -> Any:
        """Query `i` has the entries from `bounds[i]` to `bounds[i + 1]`."""
        with importing():
            from scipy.sparse import csr_matrix

        shape = len(bounds) - 1, self.n_samples_fit_
        if mode == "connectivity":
            return csr_matrix((np.ones(len(rows)), rows, bounds), shape=shape)
        # Rows that tie come in their own order, but scikit-learn wants even the last bits ascending.
        is_inner = np.ones(len(rows) + 1, np.bool_)
        is_inner[bounds] = False
        if ((distances[1:] < distances[:-1]) & is_inner[1:-1]).any():
            order = np.lexsort((distances, np.arange(shape[0]).repeat(np.diff(bounds))))
            distances, rows = distances[order], rows[order]
        return csr_matrix((distances, rows, bounds), shape=shape)


def check_mode(mode: str) -> None:
    if mode not in (modes := ("connectivity", "distance")):
        raise unknown("mode", mode, modes)


def _check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
