"""The methods of a dataset that change its rows or settings, and read its rows back."""

from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa
from numpy.typing import NDArray

from pgknn.choices import Blanks
from pgknn.client.dataset.base import DatasetBase
from pgknn.client.options import ColumnOrValues, ConfigureOptions, Ids, Rows, Where, column_names, time_option
from pgknn.engine.calls.filters import plain_filter
from pgknn.engine.calls.stored_rows import export_rows, stored_rows
from pgknn.engine.managing import creation, editing, maintenance
from pgknn.errors import warn
from pgknn.imports import load_pandas
from pgknn.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd

LARGE_WRITE = 5_000  # rows: so many may queue an index job, and asking if they did adds little


class EditingMethods(DatasetBase):
    def upsert(
        self,
        rows: Rows,
        *,
        target: ColumnOrValues | None = None,
        id: ColumnOrValues | None = None,
        header: bool | None = None,
        blanks: Blanks | None = None,
    ) -> NDArray[Any]:
        """Insert rows, or change the given columns of those whose id is stored. It is all or nothing.

        Parameters
        ----------
        rows : Rows
        target, id : str or array of shape (n_rows,), optional
            The values, or their column if it is not named as in the dataset.
        header : bool, optional
            Whether a file's first row names its columns.
        blanks : {"keep", "erase"}, optional
            What a file's blank cell does to a stored value. By default such a cell is an error.

        Returns
        -------
        ndarray of shape (n_rows,)
            The rows' ids, generated ones included.

        Examples
        --------
        >>> bird = {"bill_length_mm": 45.0, "flipper_length_mm": 197, "species": "Adelie"}
        >>> penguins.upsert({"id": 500, **bird})
        array([500])
        >>> penguins.upsert({"id": 500, "species": "Chinstrap"})
        array([500])
        >>> penguins.get(500)[["bill_length_mm", "species"]]
           bill_length_mm    species
        0            45.0  Chinstrap
        >>> penguins.delete(500)
        1
        """
        load_pandas()
        request = editing.UpsertRequest(rows, target, id, header, blanks)
        ids = editing.upsert(self._cache, request, self._jobs.embedder(self.name))
        if len(ids) >= LARGE_WRITE:
            self._jobs.ensure_worker(self.name)
        return ids

    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Delete rows by id or by filter.

        Parameters
        ----------
        ids : an id, or several, optional
        where : dict, optional
            A filter, in place of `ids`. A `!=` that looks misspelled is refused.

        Returns
        -------
        int
            The number of rows deleted.

        Examples
        --------
        >>> ids = penguins.upsert(penguins.get([0, 1]).assign(id=[500, 501], year=2030))
        >>> penguins.delete(where={"year": {">": 2020}})
        2
        """
        load_pandas()
        return editing.delete(self._cache.server, self.name, ids, plain_filter(where))

    def get(self, ids: Ids) -> "pd.DataFrame":
        """Read stored rows by id.

        Parameters
        ----------
        ids : an id, or several

        Returns
        -------
        DataFrame
            A row for each id, in the order asked for.

        Raises
        ------
        NotFoundError
            If an id is not stored.

        Examples
        --------
        >>> penguins.get([200, 17])[["id", "species", "bill_length_mm"]]
            id species  bill_length_mm
        0  200  Gentoo            44.9
        1   17  Adelie            42.5
        """
        return to_frame(self.get_arrow(ids))

    def get_arrow(self, ids: Ids) -> pa.Table:
        """As `get`, but as an Arrow table, in the stored types.

        Examples
        --------
        >>> penguins.get_arrow(3).select(["species", "body_mass_g"]).to_pylist()
        [{'species': 'Adelie', 'body_mass_g': None}]
        """
        with self._session() as session:
            return stored_rows(session, ids)

    def export(self, destination: str | PathLike[str], *, where: Where | None = None) -> None:
        """Write the stored rows to a file, all or nothing.

        Parameters
        ----------
        destination : str or path
            It ends in .parquet, or in .csv, .tsv or .jsonl and optionally .gz. "-" is CSV on standard output.
        where : dict, optional
            Write only the rows that match.

        Examples
        --------
        >>> import pandas as pd
        >>> penguins.export("dream.csv", where={"island": "Dream"})
        >>> pd.read_csv("dream.csv").shape
        (124, 9)
        """
        with self._session({"where": where}) as session:
            export_rows(session, destination)

    def configure(self, **changes: Unpack[ConfigureOptions]) -> None:
        """Change the stored settings, or the choice of features, for every client.

        Parameters
        ----------
        **changes
            Any of the `Settings`, `features`, `exclude` or `time`. None restores a default, and what is
            left out stays as it is. `exclude` replaces the earlier `exclude`.

        Examples
        --------
        >>> penguins.configure(k=7, weights="distance")
        >>> penguins.settings.k
        7
        >>> penguins.configure(k=None, weights=None)
        >>> penguins.settings.k
        5
        """
        given: dict[str, Any] = dict(changes)
        columns = {name: column_names(given[name]) for name in ("features", "exclude") if name in given}
        if "time" in given:
            given["time"] = time_option(given["time"])
        creation.configure(self._cache.server, self.name, given | columns, self._jobs.embedder(self.name))
        self._jobs.ensure_worker(self.name)

    def refit(self) -> None:
        """Take the scaling statistics and fill values from the rows as they are now.

        Examples
        --------
        >>> penguins.refit()
        >>> penguins.describe().fitted_rows
        344
        """
        maintenance.refit(self._cache.server, self.name)
        self._jobs.ensure_worker(self.name)

    def refresh(self, *, discard: bool = False) -> None:
        """Run the dataset's source `Query` again, and replace its rows with the result.

        Parameters
        ----------
        discard : bool, default False
            Undo writes made to the dataset itself. Without it, such a refresh is refused.

        Examples
        --------
        >>> source = pgknn.Query("select id, bill_length_mm from knn_data.example_penguins")
        >>> bills = db.create("example_bills", source)
        >>> bills.delete([0, 1])
        2
        >>> bills.refresh(discard=True)
        >>> len(bills)
        344
        >>> db.drop("example_bills")
        """
        notes = maintenance.refresh(
            self._cache.server, self.name, self._jobs.embedder(self.name), discard=discard
        )
        self._jobs.ensure_worker(self.name)
        warn(notes)
