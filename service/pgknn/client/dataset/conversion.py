"""The method that copies a dataset out of its database."""

from typing import TYPE_CHECKING, Any

from pgknn.client.dataset.base import DatasetBase
from pgknn.errors import InputError
from pgknn.imports import load

if TYPE_CHECKING:
    from pgknn.client.estimator import DatasetNeighbors


class ConversionMethods(DatasetBase):
    def to_estimator(self, **settings: Any) -> "DatasetNeighbors":
        """Copy the dataset into a fitted scikit-learn estimator, which pickles and needs no database.

        It takes the same rows as `predict`, and gives the answers that an exact search gives now. It holds
        the id, features and target of every row that this role may see.

        Parameters
        ----------
        **settings
            Any of the `Settings`, in place of the stored ones.

        Returns
        -------
        DatasetClassifier, DatasetRegressor or DatasetNeighbors
            By the dataset's task. They have `fit` and `kneighbors`, and with a target `predict` and `score`.

        Raises
        ------
        InputError
            If this role may search by the dataset's scaling or learned metric, but not read it.

        Examples
        --------
        >>> model = penguins.to_estimator()
        >>> model.predict({"bill_length_mm": 45.0, "flipper_length_mm": 197}).tolist()
        ['Chinstrap']
        """
        for name in {"where", "features", "header"} & settings.keys():
            raise InputError(
                f"to_estimator copies the whole dataset, and takes no {name}=. For some of its rows or "
                "features, create a dataset of those, or fit the estimator on them."
            )
        load("pgknn.estimators")  # says how to install scikit-learn
        from pgknn.client.estimator import estimator_of

        with self._session(settings) as session:
            return estimator_of(session)
