"""The thread in each worker that turns parts waiting in Postgres into Celery messages."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import psutil

from pgknn.errors import Error, ServerError
from pgknn.jobs.broker import redis_client
from pgknn.jobs.events import log_if_ended
from pgknn.report.formatting import printable
from pgknn.store import deputies, migrate, parts, retention, upkeep
from pgknn.store.listener import Listener
from pgknn.store.server import Server

HEARTBEAT_SECONDS = 1.0
POLL_SECONDS = 1.0  # the longest sleep when nothing is notified
PRUNE_SECONDS = 60.0
UPKEEP_SHARE = 0.02  # of the time, at most, goes to looking for datasets that need upkeep

log = logging.getLogger("pgknn.worker")


class Dispatcher(threading.Thread):
    """Publishes to its own worker's queue, and only what that worker can start now.

    No backlog forms in Redis, so Postgres chooses the next part each time a process falls free.
    """

    def __init__(
        self, server: Server, task: Any, worker: str, concurrency: int, on_heartbeat: Callable[[], None]
    ) -> None:
        super().__init__(name="pgknn-dispatcher", daemon=True)
        self.stopping = threading.Event()
        self._server, self._worker, self._concurrency = server, worker, concurrency
        self._heartbeat_at = -HEARTBEAT_SECONDS
        self._task, self._on_heartbeat = task, on_heartbeat
        self._next_upkeep_at = self._next_pruning_at = 0.0
        self._last_error = ""

    def stop(self) -> None:
        self.stopping.set()
        if self.is_alive():
            self.join(timeout=5)
        self._server.close()

    def run(self) -> None:
        log.info(
            "Worker %s started on %r, for %d parts at once.", self._worker, self._server, self._concurrency
        )
        with closing(Listener(self._server)) as listener:
            while not self.stopping.is_set():
                try:
                    self._dispatch()
                except Exception as error:  # whatever Redis or Postgres does, the worker must outlive it
                    if self._last_error != (message := f"{type(error).__name__}: {error}"):
                        log.warning("Cannot hand out parts, and will keep trying. %s", printable(message))
                    self._last_error = message
                    self.stopping.wait(HEARTBEAT_SECONDS / 2)
                else:
                    if self._last_error:
                        log.info("Handing out parts again.")
                    self._last_error = ""
                    listener.sleep(POLL_SECONDS)
        with suppress(Error):
            parts.retire_worker(self._server, self._worker)
            deputies.drop_idle(self._server)
        log.info("Worker %s stopped.", self._worker)

    def _dispatch(self) -> None:
        if time.monotonic() - self._heartbeat_at >= HEARTBEAT_SECONDS:
            self._heartbeat()
        while lease := parts.claim(self._server, parts.Claimant(worker=self._worker)):
            self._task.apply_async((self._worker, *lease), queue=self._worker, retry=False)
        if (started := time.monotonic()) >= self._next_upkeep_at:
            upkeep.queue_due(self._server)
            pause = (time.monotonic() - started) / UPKEEP_SHARE
            self._next_upkeep_at = started + min(max(pause, POLL_SECONDS), 30)
        if time.monotonic() >= self._next_pruning_at:
            self._next_pruning_at = time.monotonic() + PRUNE_SECONDS
            retention.prune_jobs(self._server)

    def _heartbeat(self) -> None:
        """A worker counts as alive only while it reaches Redis too, and knows the database's schema."""
        self._on_heartbeat()
        if not migrate.check(self._server):
            raise ServerError(f"pgknn is not set up in {self._server!r}: run `pgknn migrate`.")
        with self._task.app.pool.acquire(block=True) as broker:
            if broker.transport.driver_type == "redis":
                redis_client(broker).ping()
        worker = parts.Worker(socket.gethostname(), os.getpid(), self._concurrency)
        parts.report_worker(self._server, self._worker, worker, [os.getpid(), *_living_children()])
        for job in parts.reclaim(self._server):
            log.warning("A part of job %d was given up: it failed, or its process died or stalled.", job)
            log_if_ended(self._server, job)
        deputies.drop_idle(self._server)
        self._heartbeat_at = time.monotonic()


def _living_children() -> list[int]:
    """Celery can take seconds to reap a process that died."""
    living = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.status() != psutil.STATUS_ZOMBIE:
                living.append(child.pid)
    return living
