"""A connection to the database that holds the datasets."""

import os
from typing import TYPE_CHECKING, Any, Self

from pgknn.client.dataset import Dataset
from pgknn.client.job import Job, attend, jobs_table
from pgknn.client.options import Columns, names
from pgknn.embedded.stack import Stack
from pgknn.engine import creation
from pgknn.engine.cache import DatasetCache
from pgknn.errors import NotFoundError
from pgknn.imports import importing, load_pandas
from pgknn.store import catalog, migrate
from pgknn.store.server import Server

if TYPE_CHECKING:
    import pandas as pd


def connect(url: str | None = None) -> "Database":
    """Connect to `url`, else to PGKNN_DATABASE_URL, else to the embedded stack, started if need be."""
    url = url or os.environ.get("PGKNN_DATABASE_URL")
    if url:
        return Database(url)
    stack = Stack()
    return Database(stack.start_database(), stack)


class Database:
    """Datasets by name: `db["penguins"]`. It keeps their rows in memory between calls, so hold on to it."""

    def __init__(self, url: str, stack: Stack | None = None) -> None:
        self.url = url
        self._server = Server(url, stack.start_database if stack else None)
        self._stack = stack
        self._caches: dict[str, DatasetCache] = {}
        self._set_up = bool(migrate.check(self._server))

    def __repr__(self) -> str:
        return f"<pgknn.Database {self._server!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Dataset:
        self._require(name)
        with self._server.connection() as connection:
            catalog.describe(connection, name)
        return self._dataset(name)

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except NotFoundError:
            return False
        return True

    def create(
        self,
        name: str,
        rows: Any = (),
        *,
        target: Any = None,
        id: Any = None,
        features: Columns = None,
        exclude: Columns = None,
        categorical: Columns = None,
        task: str | None = None,
        header: bool | None = None,
        index: bool = True,
        replace: bool = False,
        **settings: Any,
    ) -> Dataset:
        """Store rows as a new dataset.

        `rows` is a path, a pandas or polars frame, an Arrow table, a list of dicts, a 2-D array (one vector
        feature) or a `Query`. `target` and `id` each name a column or give its values; with no target the
        dataset is a similarity search. Any setting may be given too.

        >>> penguins = db.create("penguins", "penguins.csv", target="species", k=7)
        """
        load_pandas()
        options = creation.CreateOptions(
            target, id, names(features), names(exclude), names(categorical), task, index, replace, settings
        )
        creation.create(self._server, catalog.check_name(name), rows, options, header)
        attend(self._server, self._stack, name)
        return self._dataset(name)

    def drop(self, name: str) -> None:
        """Delete a dataset with its rows, index and jobs."""
        self._require(name)
        self._server.write(lambda connection: catalog.drop(connection, name))
        if cache := self._caches.pop(name, None):
            cache.clear()

    def datasets(self) -> "pd.DataFrame":
        """A row for each dataset that this role may read."""
        with importing():
            import pandas as pd

        if not self._is_set_up():
            return pd.DataFrame(columns=["name"])
        with self._server.connection() as connection:
            return pd.DataFrame(catalog.datasets(connection))

    def job(self, id: int) -> Job:
        """A job that any client queued."""
        if not self._is_set_up():
            raise NotFoundError(f"There is no job {id!r}.")
        return Job(self._server, id, self._stack)

    def jobs(self, dataset: str | None = None) -> "pd.DataFrame":
        """A row for each job that this role may see, oldest first."""
        with importing():
            import pandas as pd

        return jobs_table(self._server, dataset) if self._is_set_up() else pd.DataFrame(columns=["id"])

    def close(self) -> None:
        """Close the connections and free the rows in memory. The embedded stack stays up."""
        for cache in self._caches.values():
            cache.clear()
        self._server.close()

    def _is_set_up(self) -> bool:
        self._set_up = self._set_up or bool(migrate.check(self._server))
        return self._set_up

    def _require(self, name: str) -> None:
        catalog.check_name(name)
        if not self._is_set_up():
            raise NotFoundError(f"There is no dataset {name!r}: none has been created in {self._server!r}.")

    def _dataset(self, name: str) -> Dataset:
        return Dataset(self._caches.setdefault(name, DatasetCache(self._server, name)), self._stack)
