"""The methods of a dataset that list nearest neighbours."""

from collections.abc import Generator
from functools import partial
from typing import Any, Unpack

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.client.dataset.base import DatasetBase, query_input
from pgknn.client.options import Ids, Options, Rows
from pgknn.engine import answer_tables
from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.calls.stored_rows import rows_or_nulls, stored_queries
from pgknn.engine.memory.paths import Queries
from pgknn.errors import InputError
from pgknn.results.neighbors import Neighbors
from pgknn.search.points import Floats
from pgknn.tables import shown_ids


class SearchMethods(DatasetBase):
    def neighbors(self, rows: Rows, **options: Unpack[Options]) -> Neighbors:
        """Find the k nearest stored rows of each row.

        Parameters
        ----------
        rows : Rows
            The queries. Columns match by name, and extra ones are ignored. A dict or a vector is one row.
        **options
            `where`, `features`, `header` and any of the `Settings`, for this call alone.

        Returns
        -------
        Neighbors
            A pair `(distances, ids)`, each of shape (n_rows, k), nearest first. They are narrower when fewer
            than k rows match `where`. With partitions, a shorter list is padded with infinity and None.

        Examples
        --------
        >>> distances, ids = penguins.neighbors({"bill_length_mm": 45.0, "flipper_length_mm": 197}, k=3)
        >>> distances.round(2), ids
        (array([[0.08, 0.1 , 0.1 ]]), array([[281,   3, 271]]))
        """
        given = query_input(rows, options, by_id="neighbors_of({})")
        return Neighbors(*self._search(_neighbors, given, options, voting=False), self._read_rows)

    def neighbors_of(self, ids: Ids, **options: Unpack[Options]) -> Neighbors:
        """Find the k nearest neighbours of stored rows. Each is left out of its own list.

        Parameters
        ----------
        ids : an id, or several
        **options
            As for `neighbors`.

        Returns
        -------
        Neighbors
            A pair `(distances, ids)`, each of shape (n_ids, k).

        Examples
        --------
        >>> penguins.neighbors_of([17, 200], k=3).ids
        array([[113, 115,  81],
               [236, 274, 246]])
        """
        with self._session(options) as session:
            queries, leave_out = stored_queries(session, ids)
            found = _neighbors(searcher_for(session, len(queries), voting=False), queries, leave_out)
            return Neighbors(*found, self._read_rows)

    def neighbors_within(
        self, rows: Rows, radius: float, **options: Unpack[Options]
    ) -> list[tuple[Floats, NDArray[Any]]]:
        """Find all stored rows within a distance of each row.

        Parameters
        ----------
        rows : Rows
        radius : float
            The greatest distance, after scaling.
        **options
            As for `neighbors`.

        Returns
        -------
        list of n_rows pairs
            `(distances, ids)`, each of shape (n_found,), nearest first.

        Examples
        --------
        >>> bird = {"bill_length_mm": 45.0, "flipper_length_mm": 197}
        >>> [(distances, ids)] = penguins.neighbors_within(bird, radius=0.16)
        >>> distances.round(2), ids
        (array([0.08, 0.1 , 0.1 , 0.12, 0.15]), array([281,   3, 271, 319,  73]))
        """
        work = partial(_neighbors_within, radius=radius)
        return self._search(work, query_input(rows, options), options, voting=False)

    def iter_neighbors(
        self,
        rows: Rows | None = None,
        *,
        ids: Ids | None = None,
        radius: float | None = None,
        **options: Unpack[Options],
    ) -> Generator[pa.Table, None, None]:
        """Find the neighbours of any number of rows in bounded memory, as a stream of Arrow tables.

        All tables come from one version of the stored rows. A read-only transaction stays open from the
        first table until the generator is exhausted or closed.

        Parameters
        ----------
        rows : Rows, optional
        ids : an id, or several, optional
            Stored rows to ask about in place of `rows`. Each is left out of its own list.
        radius : float, optional
            List all rows within this distance, in place of the k nearest.
        **options
            As for `neighbors`.

        Yields
        ------
        pyarrow.Table
            A row for each neighbour of the next block of queries: `query` (its id, or else its position from
            0), `rank`, `distance`, and the stored columns except vectors.

        Examples
        --------
        >>> for table in penguins.iter_neighbors(ids=17, k=2):
        ...     print(table.select(["query", "rank", "id", "species"]).to_pydict())
        {'query': [17, 17], 'rank': [1, 2], 'id': [113, 115], 'species': ['Adelie', 'Adelie']}
        """
        if (rows is None) == (ids is None):
            raise InputError("iter_neighbors takes either rows or ids=.")
        with self._session(options) as session:
            if ids is None:
                yield from answer_tables.neighbors(session, query_input(rows, options), radius)
            else:
                yield from answer_tables.neighbors_of(session, ids, radius)

    def _read_rows(self, ids: NDArray[Any]) -> pa.Table:
        with self._session() as session:
            return rows_or_nulls(session, ids)


def _neighbors(
    searcher: Searcher, queries: Queries, leave_out: pa.Array | None = None
) -> tuple[Floats, NDArray[Any]]:
    distances, ids = searcher.neighbors(queries, leave_out)
    return distances, shown_ids(ids, searcher.info.schema)


def _neighbors_within(
    searcher: Searcher, queries: Queries, radius: float
) -> list[tuple[Floats, NDArray[Any]]]:
    found = searcher.neighbors_within(queries, radius)
    return [(distances, shown_ids(ids, searcher.info.schema)) for distances, ids in found]
