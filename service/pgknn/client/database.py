"""A connection to the database that holds the datasets."""

import os
from typing import TYPE_CHECKING, Any, Self, Unpack

from pgknn.client.dataset import Dataset
from pgknn.client.job import Job, JobQueue
from pgknn.client.options import (
    ColumnOrValues,
    Columns,
    Cyclic,
    Location,
    Ordinal,
    Rows,
    SettingOptions,
    Time,
    column_names,
    kind_options,
    text_options,
    time_option,
)
from pgknn.client.table_names import Table, table_name
from pgknn.embedded.stack import Stack
from pgknn.engine.managing.admin import DatabaseUrl, url_text
from pgknn.engine.managing.creation import CreateOptions
from pgknn.engine.managing.datasets import Datasets
from pgknn.errors import NotFoundError
from pgknn.features.schema import PredictionTask
from pgknn.imports import importing, load_pandas
from pgknn.jobs import queue
from pgknn.report import logs

if TYPE_CHECKING:
    import pandas as pd

JOB_COLUMNS = "id dataset kind status parts_done parts_total created_at finished_at error"


def connect(url: DatabaseUrl | None = None) -> "Database":
    """Connect to a database.

    Parameters
    ----------
    url : str, or a SQLAlchemy URL or Engine, optional
        Such as "postgresql://user:password@host/database". By default it is PGKNN_DATABASE_URL. If that is
        not set either, pgknn uses its embedded Postgres, and starts it if need be. Of an engine only the
        URL is used, and not its pool, events or `connect_args`.

    Returns
    -------
    Database

    Examples
    --------
    >>> with pgknn.connect() as other:
    ...     len(other["example_penguins"])
    344
    """
    if level := logs.chosen_level():
        logs.library_log.setLevel(level)
    url = url or os.environ.get("PGKNN_DATABASE_URL")
    if url:
        return Database(url_text(url))
    stack = Stack()
    return Database(stack.start_database(), stack)


class Database:
    """The datasets and jobs in one Postgres database. Get one from `connect`.

    It keeps each dataset's rows in memory between calls, so hold on to it. Threads may share it, and it
    survives a fork. As a context manager it closes on exit.

    Attributes
    ----------
    url : str
        The URL that it connected to.

    Examples
    --------
    >>> db["example_penguins"]
    <pgknn.Dataset 'example_penguins'>
    >>> "walruses" in db
    False
    """

    def __init__(self, url: str, stack: Stack | None = None) -> None:
        self.url = url
        self._datasets = Datasets(url, stack.start_database if stack else None)
        self._jobs = JobQueue(self._datasets, stack)

    def __repr__(self) -> str:
        return f"<pgknn.Database {self._datasets.server!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Dataset:
        return Dataset(self._datasets.open(name), self._jobs)

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except NotFoundError:
            return False
        return True

    def create(
        self,
        name: str,
        rows: Rows = (),
        *,
        target: ColumnOrValues | None = None,
        id: ColumnOrValues | None = None,
        features: Columns | None = None,
        exclude: Columns | None = None,
        categorical: Columns | None = None,
        ordinal: Ordinal | None = None,
        cyclic: Cyclic | None = None,
        location: Location | None = None,
        text: Columns | None = None,
        text_model: str | os.PathLike[str] | None = None,
        task: PredictionTask | None = None,
        partition_by: str | None = None,
        time: Time = "auto",
        header: bool | None = None,
        index: bool = True,
        replace: bool = False,
        **settings: Unpack[SettingOptions],
    ) -> Dataset:
        """Store rows as a new dataset.

        Parameters
        ----------
        name : str
            Up to 63 bytes.
        rows : Rows
            A path, a pandas or polars frame, an Arrow table, a list of dicts, a 2-D array (one vector
            feature) or a `Query`. With none, the first upsert decides the columns.
        target : str or array of shape (n_rows,), optional
            The column to predict, or its values. With no target the dataset is a similarity search.
        id : str or array of shape (n_rows,), optional
            The column that identifies a row, or its values. By default it is a unique column called id,
            or else 0, 1, 2 and so on.
        features, exclude : str or list of str, optional
            The only columns to compare, or those not to. The others are stored for filters and inspection.
        categorical : str or list of str, optional
            Columns of numbers that are codes.
        ordinal : dict or False, optional
            Columns that differ by rank, each with its values, least first: {"grade": ["poor", "good"]}.
            A frame's ordered categoricals and enums need not be named. False turns that off.
        cyclic : dict or False, optional
            Columns that differ around a circle, each with its period: {"hour": 24}. Times of day need not
            be named. False turns that off.
        location : pair of str, list of pairs or False, optional
            A latitude and a longitude in degrees, which are one feature. Alone, it gives distances in
            kilometres. Columns with such names and values need not be named. False turns that off.
        text : str or list of str, optional
            Columns of free text, which are compared by meaning. They are features whether or not `features`
            lists them, and are embedded before this returns. It needs the extra `pgknn[text]`.
        text_model : str or path, default "Xenova/all-MiniLM-L6-v2"
            A sentence model with ONNX weights: a folder, or a name on Hugging Face, perhaps with @revision.
        task : {"classification", "regression"}, optional
            By default it is inferred from the target.
        partition_by : str, optional
            A column such as a tenant's id. A row's neighbours come only from rows with the same value in it.
            It is no feature, and each query must have it.
        time : str, list of str or False, default "auto"
            The column in whose order rows arrive, or the columns of a year and its finer parts. Scores then
            judge later rows from earlier ones. "auto" finds such an order where the rows show one. A single
            column that is named here is no feature unless `features` lists it.
        header : bool, optional
            Whether a file's first row names its columns. Without one they are named 1, 2, 3…
        index : bool, default True
            Queue a pgvector index if the dataset is large.
        replace : bool, default False
            Take an existing name. The old dataset stays until the new one is whole.
        **settings
            Any of the `Settings`.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> towels = db.create("example_towels", [[7, 7], [7, 4], [3, 4], [1, 4]],
        ...                    target=["bad", "bad", "good", "good"], k=3)
        >>> towels.predict([3, 7]).tolist()
        ['good']
        >>> db.drop("example_towels")
        """
        load_pandas()
        columns = column_names(features), column_names(exclude), column_names(categorical)
        kinds, order = (
            kind_options(ordinal, cyclic, location) | text_options(text, text_model),
            time_option(time),
        )
        options = CreateOptions(
            target, id, *columns, task, index, replace, dict(settings), partition_by, order, **kinds
        )
        cache = self._datasets.create(name, rows, options, header, self._jobs.embedder(name))
        self._jobs.ensure_worker(name)
        return Dataset(cache, self._jobs)

    def attach(
        self,
        name: str,
        table: Table,
        *,
        target: str | None = None,
        id: Columns | None = None,
        features: Columns | None = None,
        exclude: Columns | None = None,
        categorical: Columns | None = None,
        ordinal: Ordinal | None = None,
        cyclic: Cyclic | None = None,
        location: Location | None = None,
        text: Columns | None = None,
        text_model: str | os.PathLike[str] | None = None,
        task: PredictionTask | None = None,
        partition_by: str | None = None,
        time: Time = "auto",
        index: bool = True,
        replace: bool = False,
        **settings: Unpack[SettingOptions],
    ) -> Dataset:
        """Make a dataset of a table that you own, without copying it.

        Every call then sees the table's committed rows. The table gains only triggers, which `drop` removes.

        Parameters
        ----------
        name : str
            Up to 63 bytes.
        table : str, SQLAlchemy Table or mapped class
            A name is written as after FROM, with its schema and any quotes.
        id : str or list of str, optional
            The id is always the primary key. Anything else is refused.
        target, features, exclude, categorical, ordinal, cyclic, location, text, text_model
            As in `create`.
        task, partition_by, time, index, replace, **settings
            As in `create`. `replace` takes the name only: no attached table loses a row.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> masses = db.attach("example_masses", "knn_data.example_penguins", target="body_mass_g",
        ...                    task="regression", features=["flipper_length_mm", "sex"])
        >>> len(masses)
        344
        >>> db.drop("example_masses")
        """
        load_pandas()
        options = CreateOptions(
            target,
            id=column_names(id),
            features=column_names(features),
            exclude=column_names(exclude),
            categorical=column_names(categorical),
            task=task,
            index=index,
            replace=replace,
            settings=dict(settings),
            partition_by=partition_by,
            time=time_option(time),
            **kind_options(ordinal, cyclic, location),
            **text_options(text, text_model),
        )
        cache = self._datasets.attach(name, table_name(table), options, self._jobs.embedder(name))
        self._jobs.ensure_worker(name)
        return Dataset(cache, self._jobs)

    def drop(self, name: str) -> None:
        """Delete a dataset with its rows, index and jobs. An attached table stays as it was.

        Parameters
        ----------
        name : str

        Examples
        --------
        >>> scratch = db.create("example_scratch", {"x": [1.5, 2.5]})
        >>> db.drop("example_scratch")
        >>> "example_scratch" in db
        False
        """
        self._datasets.drop(name)

    def datasets(self) -> "pd.DataFrame":
        """List the datasets that this role may read.

        Returns
        -------
        DataFrame
            A row for each dataset, by name, with the columns of the view `knn.datasets`.

        Examples
        --------
        >>> db.datasets().set_index("name").loc["example_penguins", ["task", "target"]].tolist()
        ['classification', 'species']
        """
        with importing():
            import pandas as pd

        if not self._datasets.is_set_up():
            return pd.DataFrame(columns=["name"])
        return pd.DataFrame(self._datasets.listing())

    def job(self, id: int) -> Job[Any]:
        """Find a job that any client queued.

        Parameters
        ----------
        id : int

        Returns
        -------
        Job
            The type of its result follows its `kind`.

        Examples
        --------
        >>> id = penguins.tune(k=[3, 5]).id
        >>> db.job(id).wait().scoring
        'accuracy'
        """
        if not self._datasets.is_set_up():
            raise NotFoundError(f"There is no job {id!r}.")
        return Job(self._jobs, id)

    def jobs(self, dataset: str | None = None) -> "pd.DataFrame":
        """List the jobs that this role may see.

        Parameters
        ----------
        dataset : str, optional
            List only this dataset's.

        Returns
        -------
        DataFrame
            A row for each job, oldest first: id, dataset, kind, status, parts_done, parts_total, created_at,
            finished_at and error.

        Examples
        --------
        >>> result = penguins.audit().wait()
        >>> db.jobs("example_penguins").iloc[-1][["kind", "status"]].tolist()
        ['audit', 'done']
        """
        with importing():
            import pandas as pd

        states = queue.listing(self._datasets.server, dataset) if self._datasets.is_set_up() else []
        return pd.DataFrame([vars(state) for state in states], columns=JOB_COLUMNS.split())

    def retention(self, days: float | None = None) -> float:
        """Get or set the days for which this database keeps finished jobs.

        An applied tune and an index's job always stay. Until this is set, so do the jobs of release 0.1.

        Parameters
        ----------
        days : float, optional
            `math.inf` keeps every job. Only the owner of the schema `knn` may set it.

        Returns
        -------
        float

        Examples
        --------
        >>> db.retention()
        30.0
        """
        return self._datasets.retention(days)

    def uninstall(self) -> bool:
        """Remove everything of pgknn's from the database, in one transaction.

        Attached tables stay as they were, and so do pgvector and the tables that `predict_into` wrote.

        Returns
        -------
        bool
            False if pgknn was not installed.

        Raises
        ------
        InputError
            While a dataset's rows would be lost, or an object of yours needs pgknn. It names them.

        Examples
        --------
        >>> db.uninstall()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        pgknn.errors.InputError: Nothing was uninstalled, since the rows of these datasets would be lost: ...
        """
        return self._datasets.uninstall()

    def close(self) -> None:
        """Close the connections and free the rows in memory. The embedded servers stay up.

        Examples
        --------
        >>> other = pgknn.connect()
        >>> other.close()
        """
        self._datasets.close()
