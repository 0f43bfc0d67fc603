"""The Celery app and its one task. Job state is in Postgres, so a message may be lost or come twice."""

import logging
import os
from functools import cache
from typing import Any

from celery import Celery
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from pgknn.errors import Error
from pgknn.jobs.broker import TRANSPORT_OPTIONS
from pgknn.jobs.runner import run_parts
from pgknn.store.interruptible import InterruptibleServer
from pgknn.store.parts import Claimant, Lease

log = logging.getLogger(__name__)

app = Celery("pgknn", loader="app")  # whatever CELERY_LOADER says
app.conf.update(
    accept_content=["json"],
    task_ignore_result=True,
    task_publish_retry=False,  # the dispatcher sends again what expires
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_proc_alive_timeout=60,
    broker_connection_retry_on_startup=True,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_enable_prefetch_count_reduction=False,
    broker_transport_options=TRANSPORT_OPTIONS,
)


class FixedRetryConsumer(Consumer):  # type: ignore[misc]
    """Retries Redis every second. Celery backs off to 30 s, in which the worker's leases expire."""

    def ensure_connected(self, conn: Any) -> Any:
        @cache
        def warn_once(message: str) -> None:
            log.warning("Cannot reach Redis at %s, and will keep trying. %s", conn.as_uri(), message)

        return conn.ensure_connection(
            lambda error, _: warn_once(str(error)),
            interval_start=1,
            interval_step=0,
            callback=maybe_shutdown,
        )


@cache
def database() -> InterruptibleServer:
    return InterruptibleServer(os.environ["PGKNN_DATABASE_URL"])


def _run_part(worker: str, job: int, part: int, token: str) -> None:
    try:
        run_parts(database(), Lease(job, part, token), Claimant(worker=worker))
    except Error as error:
        log.warning("A part will be run again when its lease expires: %s", error)


run_part = app.task(_run_part, name="pgknn.run_part")
