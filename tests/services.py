"""Databases, workers and client processes that last as long as a `with` block, and ways to wait for them."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

ROOT = Path(__file__).parents[1]  # a process that starts here can import the tests
PGKNN = [sys.executable, "-m", "pgknn"]


def eventually(condition, seconds=120):
    """The first true value of `condition()`."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"still false after {seconds} s"
        time.sleep(0.02)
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
            eventually(lambda: _drop(connection, name))


def _drop(connection, name):
    with suppress(psycopg.errors.ObjectInUse):  # Postgres gives its backends only 5 s to end
        return connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def skip_syncing(stack):
    """Start the stack's Postgres with fsync off, which matters only if the machine itself goes down."""
    stack.postgres.start()
    configure(stack, "fsync = off")


def configure(stack, setting):
    with psycopg.connect(stack.postgres.url("postgres"), autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET {setting}")
        connection.execute("SELECT pg_reload_conf()")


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
    """A port that refuses connections, and stays bound so that the system gives it to nobody else.

    Postgres, PgBouncer and Redis can still listen on it, since they too set SO_REUSEADDR.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def has_ended(process):
    """An orphan stays a zombie in a container whose first process reaps none."""
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def stopped(*pids):
    """Freezes those of the processes that have not ended since they were listed."""
    frozen = []
    try:
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                (process := psutil.Process(pid)).suspend()
                frozen.append(process)
                eventually(lambda each=process: has_ended(each) or each.status() == psutil.STATUS_STOPPED)
        assert frozen
        yield
    finally:
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def client_process(url, command, **environment):
    """A process of its own, with its output in pipes. It does not outlive the block."""
    environment = {**os.environ, "PGKNN_DATABASE_URL": url, **environment}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, cwd=ROOT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def deadline(seconds, clock=time.monotonic):
    """Fails if the block takes longer: for a timeout that the manual promises, and never for a speed."""
    began = clock()
    yield
    assert clock() - began < seconds


def backends(sql, condition="true"):
    """The pids that serve pgknn's clients in this database."""
    query = (
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgknn' AND datname = current_database()"
    )
    return [pid for (pid,) in sql.execute(f"{query} AND backend_type = 'client backend' AND {condition}")]


@contextmanager
def stopped_idle(sql, *pids):
    """Freezes processes of Postgres at a moment when they wait for work, and so hold none of its latches."""
    busy = """
        SELECT FROM pg_stat_activity
        WHERE pid = ANY(%s) AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')
    """
    while True:
        eventually(lambda: not sql.execute(busy, [list(pids)]).rowcount)
        with stopped(*pids):
            if not sql.execute(busy, [list(pids)]).rowcount:
                yield
                return
