"""`Dataset`, whose methods are grouped by topic, a base class and a module for each."""

from pgknn.client.dataset.cleaning import CleaningMethods
from pgknn.client.dataset.conversion import ConversionMethods
from pgknn.client.dataset.editing import EditingMethods
from pgknn.client.dataset.forecasting import ForecastingMethods
from pgknn.client.dataset.inspection import InspectionMethods
from pgknn.client.dataset.jobs import JobMethods
from pgknn.client.dataset.prediction import PredictionMethods
from pgknn.client.dataset.search import SearchMethods


class Dataset(
    PredictionMethods,
    SearchMethods,
    CleaningMethods,
    ForecastingMethods,
    InspectionMethods,
    EditingMethods,
    JobMethods,
    ConversionMethods,
):
    """Rows in Postgres, with the settings by which their nearest neighbours are found.

    Get one from `Database.create` or `db[name]`. Every call sees all committed writes, from any client.
    Threads may share it.

    A method that searches takes `Options`: `where=` picks the stored rows that may be neighbours,
    `header=` says whether a file has one, and any of the `Settings` holds for that call alone.

    Attributes
    ----------
    name : str

    Examples
    --------
    All examples use `db` and `penguins` as `help(pgknn)` sets them up.

    >>> len(penguins)
    344
    >>> bird = {"bill_length_mm": 45.0, "flipper_length_mm": 197}
    >>> penguins.predict(bird).tolist()
    ['Chinstrap']
    >>> penguins.predict(bird, k=9, where={"island": "Biscoe"}).tolist()
    ['Adelie']
    """
