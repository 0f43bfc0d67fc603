"""The datasets of one database, as one client holds them."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from pgknn.engine.managing import creation
from pgknn.engine.memory.cache import DatasetCache
from pgknn.errors import InputError, NotFoundError, ServerError
from pgknn.store import catalog, migrate, retention, uninstall
from pgknn.store.server import Server


class Datasets:
    """Owns the connection pool, and a cache for each dataset that was opened."""

    def __init__(self, url: str, start_server: Callable[[], object] | None = None) -> None:
        self.server = Server(url, start_server)
        self._caches: dict[str, DatasetCache] = {}
        self._is_set_up = bool(migrate.check(self.server))

    def is_set_up(self) -> bool:
        """Whether the database has pgknn's schema, which the first `create` by any client installs."""
        self._is_set_up = self._is_set_up or bool(migrate.check(self.server))
        return self._is_set_up

    def open(self, name: str) -> DatasetCache:
        """Raises unless the dataset exists and this role may read it. DDL may have broken its table."""
        self._check_may_exist(name)
        with self.server.connection() as connection:
            catalog.check_readable(connection, name)
        return self._cache(name)

    def create(
        self,
        name: str,
        source: object,
        options: creation.CreateOptions,
        header: bool | None,
        embed: creation.Embed,
    ) -> DatasetCache:
        self._refuse_if_uninstalled()
        creation.create(self.server, catalog.check_name(name), source, options, header, embed)
        self._is_set_up = True
        return self._cache(name)

    def attach(
        self, name: str, table: str, options: creation.CreateOptions, embed: creation.Embed
    ) -> DatasetCache:
        self._refuse_if_uninstalled()
        creation.attach(self.server, catalog.check_name(name), table, options, embed)
        self._is_set_up = True
        return self._cache(name)

    def drop(self, name: str) -> None:
        self._check_may_exist(name)
        self.server.write(lambda connection: catalog.drop(connection, name))
        if cache := self._caches.pop(name, None):
            cache.clear()

    def listing(self) -> dict[str, list[Any]]:
        """The columns of `knn.datasets`."""
        with self.server.connection() as connection:
            return catalog.datasets(connection)

    def retention(self, days: float | None) -> float:
        if isinstance(days, bool) or not isinstance(days, Real | None):
            raise InputError(f"days is a number, or math.inf to keep every job, not {days!r}.")
        if not self.is_set_up():
            raise ServerError(f"pgknn is not set up in {self.server!r}: run `pgknn migrate`.")
        return retention.days(self.server, None if days is None else float(days))

    def uninstall(self) -> bool:
        was_set_up = uninstall.uninstall(self.server)
        self._is_set_up = False
        self.close()
        return was_set_up

    def close(self) -> None:
        for cache in self._caches.values():
            cache.clear()
        self.server.close()

    def _refuse_if_uninstalled(self) -> None:
        """A running program must not undo what an operator did, as a first `create` would."""
        if self._is_set_up and not migrate.check(self.server):
            raise ServerError(
                f"pgknn was uninstalled from {self.server!r}. `pgknn migrate` installs it again."
            )

    def _check_may_exist(self, name: str) -> None:
        catalog.check_name(name)
        if not self.is_set_up():
            raise NotFoundError(f"There is no dataset {name!r}: none has been created in {self.server!r}.")

    def _cache(self, name: str) -> DatasetCache:
        return self._caches.setdefault(name, DatasetCache(self.server, name))
