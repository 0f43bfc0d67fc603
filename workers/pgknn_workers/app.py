"""The Celery app and its one task. Postgres holds the truth, so a message may be lost or come twice."""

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
from pgknn.store.parts import Lease, Taker

log = logging.getLogger(__name__)

app = Celery("pgknn")
app.conf.update(
    accept_content=["json"],
    task_ignore_result=True,
    task_publish_retry=False,  # the dispatcher sends again what lapses
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_proc_alive_timeout=60,
    broker_connection_retry_on_startup=True,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_enable_prefetch_count_reduction=False,
    broker_transport_options=TRANSPORT_OPTIONS,
)


class SteadyConsumer(Consumer):  # type: ignore[misc]
    """Tries Redis every second. Celery backs off to half a minute, while the worker's parts lapse unheard."""

    def ensure_connected(self, conn: Any) -> Any:
        @cache
        def complain_once(trouble: str) -> None:
            log.warning("Cannot reach Redis at %s, and will keep trying. %s", conn.as_uri(), trouble)

        return conn.ensure_connection(
            lambda error, _: complain_once(str(error)),
            interval_start=1,
            interval_step=0,
            callback=maybe_shutdown,
        )


@cache
def database() -> InterruptibleServer:
    return InterruptibleServer(os.environ["PGKNN_DATABASE_URL"])


def _run_part(worker: str, job: int, part: int, token: str) -> None:
    try:
        run_parts(database(), Lease(job, part, token), Taker(worker=worker))
    except Error as error:
        log.warning("A part will be run again when its lease lapses: %s", error)


run_part = app.task(_run_part, name="pgknn.run_part")
