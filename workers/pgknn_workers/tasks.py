"""What makes a Celery app run pgknn's jobs: one task, and a dispatcher in each of its workers.

Job state is in Postgres, so a message may be lost or come twice.
"""

import logging
import os
import uuid
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from celery import Celery, signals

from pgknn.errors import DataWarning, InputError
from pgknn.jobs.runner import run_parts
from pgknn.report.logs import cause, origin
from pgknn.store.interruptible import InterruptibleServer
from pgknn.store.parts import Claimant, Lease
from pgknn.store.server import Server
from pgknn.store.sqlalchemy_inputs import DatabaseUrl, url_text
from pgknn_workers.dispatcher import Dispatcher

TASK = "pgknn.run_part"
NO_TIME_LIMIT = 10**9  # seconds: None would mean the app's own limit, and the task runs part after part

log = logging.getLogger("pgknn.worker")


def register(
    app: Celery,
    url: DatabaseUrl | None = None,
    *,
    concurrency: int = 1,
    on_heartbeat: Callable[[], None] = lambda: None,
) -> None:
    """Make each worker of a Celery app a pgknn worker too. No setting of the app changes.

    Parameters
    ----------
    app : Celery
    url : str, or a SQLAlchemy URL or Engine, optional
        The database. By default it is PGKNN_DATABASE_URL, which only the workers need.
    concurrency : int, default 1
        How many of a worker's processes jobs may take. A job that has none can take one more.
    on_heartbeat : callable, optional
        Called about once a second, in the worker's main process.
    """
    if not isinstance(concurrency, int) or concurrency < 1:
        raise InputError(f"concurrency is a whole number from 1, not {concurrency!r}.")

    def database_url() -> str:
        if not (found := url or os.environ.get("PGKNN_DATABASE_URL")):
            raise InputError("A worker needs PGKNN_DATABASE_URL, or a url in `register`.")
        return url_text(found)

    database = cache(lambda: InterruptibleServer(database_url()))

    def run_part(worker: str, job: int, part: int, token: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # they quote values
                run_parts(database(), Lease(job, part, token), Claimant(worker=worker))
        except Exception as error:  # Celery would log its message
            log.warning(
                "A part will be run again when its lease expires: %s at %s", cause(error), origin(error)
            )

    limits = {"time_limit": NO_TIME_LIMIT, "soft_time_limit": NO_TIME_LIMIT}
    task = app.task(run_part, name=TASK, shared=False, ignore_result=True, **limits)

    def add_dispatcher(instance: Any, **_: object) -> None:
        if instance.app is not app:
            return
        name = str(uuid.uuid4())
        app.amqp.queues.select_add(name, exchange=name, routing_key=name)
        dispatcher = Dispatcher(Server(database_url()), task, name, concurrency, on_heartbeat)
        signals.worker_ready.connect(lambda **_: dispatcher.start(), weak=False)
        signals.worker_shutting_down.connect(lambda **_: dispatcher.stopping.set(), weak=False)
        signals.worker_shutdown.connect(lambda **_: dispatcher.stop(), weak=False)

    signals.celeryd_after_setup.connect(add_dispatcher, weak=False)
