"""The methods of a dataset that fill gaps and find duplicates."""

from typing import TYPE_CHECKING, Unpack

from pgknn.client.dataset.base import DatasetBase
from pgknn.client.options import Options
from pgknn.engine.duplicates import duplicates

if TYPE_CHECKING:
    import pandas as pd


class CleaningMethods(DatasetBase):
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
