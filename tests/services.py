"""Databases and worker processes that last as long as a `with` block."""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress

import psycopg


def eventually(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


@contextmanager
def database(stack, template, name=None):
    name = name or f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(stack.postgres.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
    try:
        yield stack.postgres.url(name)
    finally:
        with psycopg.connect(stack.postgres.url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running_worker(url, broker_url, *, concurrency=2, module="pgknn_workers", **options):
    """A worker process, leader of its own process group, that has announced itself in the database."""
    environment = {**os.environ, "PGKNN_DATABASE_URL": url, "PGKNN_BROKER_URL": broker_url}
    command = [sys.executable, "-m", module, "--concurrency", str(concurrency)]
    process = subprocess.Popen(command, env=environment, start_new_session=True, **options)
    try:
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
            announced = "SELECT 1 FROM knn.workers WHERE pid = %s"
            eventually(lambda: process.poll() or connection.execute(announced, [process.pid]).fetchone())
        assert process.poll() is None, "the worker did not start"
        yield process
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def free_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]
