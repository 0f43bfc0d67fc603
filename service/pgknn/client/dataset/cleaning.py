"""The methods of a dataset that fill gaps and find duplicates."""

from typing import TYPE_CHECKING, Any, Unpack, overload

import pyarrow as pa

from pgknn.client.dataset.base import DatasetBase, query_input
from pgknn.client.options import Options, Rows
from pgknn.engine.analysis.duplicates import duplicates
from pgknn.engine.analysis.imputation import impute

if TYPE_CHECKING:
    import pandas as pd


class CleaningMethods(DatasetBase):
    @overload
    def impute(self, rows: "pd.DataFrame", **options: Unpack[Options]) -> "pd.DataFrame": ...

    @overload
    def impute(self, rows: Rows, **options: Unpack[Options]) -> Any: ...

    def impute(self, rows: Rows, **options: Unpack[Options]) -> Any:
        """Fill each gap in the rows' features from the k nearest stored rows that have the value.

        A row is compared on the features that it has. A category gets the donors' vote, and anything else
        their mean: rounded for whole numbers, dates and ordinals, and taken around a cycle or the globe.

        Parameters
        ----------
        rows : Rows
            They are not changed. One with a stored row's id and values gets nothing from that row.
        **options
            `where`, `header` and any of the `Settings`, for this call alone. `features` are the only ones
            to compare and to fill.

        Returns
        -------
        pandas.DataFrame
            A copy with the same index, columns and types. A polars frame or an Arrow table stays one.

        Examples
        --------
        >>> penguins.impute({"name": "Pip", "bill_length_mm": 45.05, "flipper_length_mm": None})
          name  bill_length_mm  flipper_length_mm
        0  Pip           45.05                212
        """
        with self._session(options) as session:
            given, fills = impute(session, query_input(rows, options))
        return given.filled(fills)

    def impute_arrow(self, rows: Rows, **options: Unpack[Options]) -> pa.Table:
        """As `impute`, as an Arrow table whatever form the rows have.

        Examples
        --------
        >>> penguins.impute_arrow({"bill_length_mm": 45.05, "flipper_length_mm": None}).to_pylist()
        [{'bill_length_mm': 45.05, 'flipper_length_mm': 212}]
        """
        with self._session(options) as session:
            given, fills = impute(session, query_input(rows, options))
        return given.as_table(fills)

    def duplicates(self, radius: float = 0, **options: Unpack[Options]) -> "pd.DataFrame":
        """Find the pairs of stored rows that are within a distance of each other. The search is exact.

        Of more than 100 equal rows, the lowest id is paired with the others and with the rows near them,
        and the others with nothing else. So the result is never quadratic in their number.

        Parameters
        ----------
        radius : float, default 0
            The greatest distance, after scaling.
        **options
            `where` picks the rows, and `features` what they are compared on. Any of the `Settings` holds for
            this call alone.

        Returns
        -------
        pandas.DataFrame
            `id`, `other_id` and `distance` for each pair, the lower id first. `group` numbers, from 0, the
            rows that a chain of pairs connects.

        Raises
        ------
        InputError
            If the pairs are more than `memory_limit` holds.

        Examples
        --------
        >>> penguins.duplicates(0).head(2)
           id  other_id  distance  group
        0   3       271       0.0      0
        1  12        46       0.0      1
        """
        with self._session(options) as session:
            return duplicates(session, radius)
