"""The Celery app of `pgknn worker`."""

import logging
from functools import cache
from typing import Any

from celery import Celery
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from pgknn.jobs.broker import TRANSPORT_OPTIONS

log = logging.getLogger("pgknn.worker")

app = Celery("pgknn", loader="app")  # whatever CELERY_LOADER says
app.conf.update(
    accept_content=["json"],
    worker_prefetch_multiplier=1,
    worker_redirect_stdouts=False,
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
