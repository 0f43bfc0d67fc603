"""A process's hold on one part: it keeps the lease alive, and stops the part's statements if it is lost."""

from contextlib import suppress
from threading import Event, Thread
from typing import Self

from pgknn.errors import Error
from pgknn.store import deputies, parts
from pgknn.store.interruptible import InterruptibleServer
from pgknn.store.server import Server

HEARTBEAT_SECONDS = 1.0


class Hold:
    """`server` keeps the job's own records. Whatever touches the dataset goes through `dataset_server`."""

    def __init__(self, server: Server, lease: parts.Lease, deputy: deputies.Deputy | None) -> None:
        self.server, self.lease, self.lost = server, lease, Event()
        self._deputy = deputy
        self._dataset_server: Server | None = None
        self._finished = Event()
        self._heart = Thread(target=self._beat, name="pgknn-heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._heart.join()
        if self._deputy and self._dataset_server:
            self._dataset_server.close()

    @property
    def dataset_server(self) -> Server:
        """Most parts read only frozen data, and so appoint no deputy."""
        if self._dataset_server is None:
            self._dataset_server = (
                deputies.appoint(self.server, self._deputy) if self._deputy else self.server
            )
        return self._dataset_server

    def _beat(self) -> None:
        while not self._finished.wait(HEARTBEAT_SECONDS):
            with suppress(Error):  # the lease outlasts a short outage
                if not parts.renew(self.server, self.lease) and not self._finished.is_set():
                    self.lost.set()
                    if isinstance(self._dataset_server, InterruptibleServer):  # a client's is shared
                        self._dataset_server.interrupt()
