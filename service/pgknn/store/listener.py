"""Waits for a job to change, by LISTEN. A notification is only a hint: callers query again after it."""

import time

import psycopg

from pgknn.store.server import Connection, Server

POLL_SECONDS = 0.1


class Listener:
    """Polls instead where it cannot listen: behind a pooler, on a standby, or while Postgres is away."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: Connection | None = None
        self._must_poll = False

    def sleep(self, seconds: float) -> list[str]:
        """Returns the payloads of the notifications that ended the sleep."""
        try:
            if self._must_poll:
                time.sleep(min(seconds, POLL_SECONDS))
            elif self._connection is None:
                self._listen()  # and return at once: earlier notifications were missed
            else:
                return [each.payload for each in self._connection.notifies(timeout=seconds, stop_after=1)]
        except psycopg.Error:
            self.close()
            time.sleep(min(seconds, POLL_SECONDS))
        return []

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _listen(self) -> None:
        self._connection = connection = self._server.connect()
        # LISTEN would stay on a connection that a pooler lends to others.
        self._must_poll = connection.is_pooled or connection.is_standby()
        if self._must_poll:
            self.close()
        else:
            connection.execute("LISTEN pgknn_jobs")
