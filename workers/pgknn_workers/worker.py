"""Starts a worker: Celery's process pool, with the dispatcher beside it."""

import gc
import math
import os
import uuid
from urllib.parse import unquote, urlsplit

from celery import signals
from celery.exceptions import SecurityWarning
from threadpoolctl import threadpool_limits

from pgknn.embedded.stack import WORKER_HOME, Stack
from pgknn.engine.managing.admin import redact_url
from pgknn.errors import InputError
from pgknn.jobs import broker, kinds
from pgknn.report import logs
from pgknn.search import threads
from pgknn.search.jit_policy import load_or_compile_all
from pgknn_workers.app import FixedRetryConsumer, app
from pgknn_workers.tasks import register

MAX_PROCESSES = 4  # by default: each holds a copy of a job's data, while threads share one
ROOT_WARNING = "This worker runs as root, or in a group that is unknown or may become root. It need not."


def share_cores(cores: int, concurrency: int | None) -> tuple[int, int]:
    """How many parts run at once, and on how many threads each."""
    processes = concurrency or cores // math.ceil(cores / MAX_PROCESSES)
    return processes, max(1, cores // processes)


def serve(concurrency: int | None) -> int:
    """Work until SIGTERM or Ctrl-C, and return the exit status."""
    if missing := [name for name in ("PGKNN_DATABASE_URL", "PGKNN_BROKER_URL") if not os.environ.get(name)]:
        raise InputError(f"A worker needs {' and '.join(missing)}. For the embedded stack, run `pgknn up`.")
    # Celery prefers these variables to any setting, so another application's must not show through.
    for variable in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        os.environ[variable] = broker.check_url(os.environ["PGKNN_BROKER_URL"])
    processes, threads_each = share_cores(threads.count(), concurrency)
    threads.limit(threads_each)
    for kind in kinds.KINDS:
        kinds.find(kind)  # imported once, before the pool forks
    # BLAS threads spin while they wait, on the cores of the other processes. SciPy has a BLAS of its own.
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads_each)
    threadpool_limits(threads_each, "blas")
    load_or_compile_all()
    gc.freeze()

    secrets = [*redact_url(os.environ["PGKNN_DATABASE_URL"])[1].values(), os.environ.get("PGPASSWORD", "")]
    password = urlsplit(os.environ["PGKNN_BROKER_URL"]).password or ""
    secrets += [password, unquote(password)]
    logs.log_everything_to_stderr(logs.chosen_level() or "INFO", secrets, {SecurityWarning: ROOT_WARNING})
    signals.setup_logging.connect(lambda **_: None, weak=False)  # which tells Celery to leave logging alone
    home = os.environ.get(WORKER_HOME)
    register(app, concurrency=processes, on_heartbeat=Stack(home).rotate_logs if home else lambda: None)
    worker = app.Worker(
        hostname=f"pgknn@{uuid.uuid4()}",
        concurrency=processes + 1,  # the spare lets a new job start while long parts fill the others
        loglevel="WARNING",
        quiet=True,
        consumer_cls=FixedRetryConsumer,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()
    return int(worker.exitcode or 0)
