"""A server that one part has to itself, so that its statements can be stopped when it is no longer wanted."""

import weakref
from contextlib import suppress

import psycopg
import sqlalchemy

from pgknn.store.server import Connection, Server


class InterruptibleServer(Server):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._connections = connections
        sqlalchemy.event.listen(self.engine, "connect", lambda pooled, _: connections.add(pooled))

    def interrupt(self) -> None:
        for connection in list(self._connections):
            with suppress(psycopg.Error):
                if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                    connection.cancel_safe(timeout=4)
