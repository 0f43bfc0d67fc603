"""A worker process's connection pool, whose running statements can be cancelled when a lease is lost."""

import weakref
from contextlib import suppress

import psycopg
from sqlalchemy import event

from pgknn.store.server import Connection, Server


class InterruptibleServer(Server):
    def interrupt(self) -> None:
        for connection in list(self._connections):
            with suppress(psycopg.Error):
                if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                    connection.cancel_safe(timeout=4)

    def _open_pool(self) -> None:
        super()._open_pool()
        self._connections = connections = weakref.WeakSet[Connection]()
        event.listen(self._pool, "connect", lambda pooled, _: connections.add(pooled))
