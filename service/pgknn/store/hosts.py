"""The choice of a server, where a URL names a primary and its standbys."""

from contextlib import closing, suppress
from typing import Any

import psycopg

from pgknn.store.connection import Connection


class Hosts:
    """A client keeps to the server that it first reached, and moves to the primary when it first writes.

    Choosing for each connection, as libpq would, shows a client older rows than it has already seen or
    written, and reloads its cache at every switch.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self._chosen: dict[str, Any] = {}
        self._has_moved = False

    def connect(self) -> Connection:
        if self._chosen:
            with suppress(psycopg.OperationalError):
                return Connection.open(self.options | self._chosen)
        connection = Connection.open(self.options)
        if self._are_several():
            self._chosen = connection.address
        return connection

    def move_to_primary(self) -> bool:
        """False if the URL allows no primary, or none answers."""
        if not self._are_several() or self.options.get("target_session_attrs") in ("standby", "read-only"):
            return False
        options = self.options | {"target_session_attrs": "primary"}
        with suppress(psycopg.OperationalError), closing(Connection.open(options)) as connection:
            self.options, self._chosen, self._has_moved = options, connection.address, True
            return True
        return False

    def has_left(self, connection: Connection) -> bool:
        """Whether it was opened to a standby, before the move."""
        return self._has_moved and connection.is_standby()

    def _are_several(self) -> bool:
        is_listed = any("," in self.options.get(name, "") for name in ("host", "hostaddr"))
        return is_listed or self.options.get("load_balance_hosts") == "random"  # a name's several addresses
