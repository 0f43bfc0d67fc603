"""Postgres, Redis and a Celery worker under one home, shared by every process that uses that home."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from pgknn.embedded import programs
from pgknn.embedded.daemon import Daemon
from pgknn.embedded.home import default_home, make_folder, socket_folder
from pgknn.embedded.postgres import Postgres
from pgknn.errors import ServerError
from pgknn.report.logs import chosen_level
from pgknn.store.migrate import check, functions_digest, migrate
from pgknn.store.parts import workers
from pgknn.store.server import Server
from pgknn_migrations import REVISION

WORKER_HOME = "PGKNN_WORKER_HOME"  # tells the embedded worker whose logs to rotate


@dataclass(frozen=True)
class Service:
    """One of the stack's three processes. `pid` is None when it is not running."""

    name: str
    pid: int | None
    log: Path


class Stack:
    """Every method may be called again, and by several processes at once."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        if not hasattr(os, "fork"):
            raise ServerError(
                "The embedded servers do not run on Windows. Set PGKNN_DATABASE_URL to a Postgres with "
                "pgvector, or use WSL."
            )
        self.home = Path(home or os.environ.get("PGKNN_HOME") or default_home()).expanduser().resolve()
        self.postgres = Postgres(self.home)
        self.redis = Daemon(self.home, "redis")
        self.worker = Daemon(self.home, "worker")
        self._daemons = (self.postgres.daemon, self.redis, self.worker)

    @property
    def database_url(self) -> str:
        return self.postgres.url()

    @property
    def broker_url(self) -> str:
        return f"redis+socket://{self._redis_socket}"

    @property
    def _redis_socket(self) -> Path:
        return socket_folder(self.home / "redis") / "redis.sock"

    def start_database(self) -> str:
        """The URL of a running, migrated database."""
        self.rotate_logs()
        had_worker = False
        if not self._is_database_ready():
            with self._locked():
                self.postgres.start()
                if not self._is_database_ready():
                    had_worker = bool(self.worker.pid())  # of another version, which would fail the jobs
                    self._stop_worker()
                    self._migrate()
        if had_worker:
            self.start_worker()
        return self.database_url

    def start_broker(self) -> str:
        """The URL of a running Redis. It saves nothing: what it carries can be sent again from Postgres."""
        if not self._is_broker_ready():
            program = self.program("redis-server")
            with self._locked():
                if not self.redis.becomes_ready(self._is_broker_ready, timeout=30):
                    self.redis.stop(signal.SIGTERM, timeout=5)  # waits for what is left of a killed one
                    folder = self.home / "redis"
                    folder.mkdir(mode=0o700, exist_ok=True)
                    options = ["--port", "0", "--unixsocket", "redis.sock", "--save", ""]
                    self.redis.start([program, *options], cwd=folder, env={"LC_ALL": "C"})
                    self.redis.wait_until(self._is_broker_ready, timeout=30)
        return self.broker_url

    def start_servers(self) -> dict[str, str]:
        """The environment variables that lead a worker to a running database and Redis."""
        return {"PGKNN_DATABASE_URL": self.start_database(), "PGKNN_BROKER_URL": self.start_broker()}

    def start_worker(self) -> None:
        """Start whatever a job needs. A worker of another version, interpreter or log level is replaced."""
        urls = self.start_servers()
        stamp, code = self.home / "worker.version", f"{version('pgknn')} {sys.prefix} {sys.version}"
        level_stamp, level = self.home / "worker.level", chosen_level()
        with self._locked(), closing(Server(self.database_url)) as server:
            if (
                self.worker.pid()
                and _file_holds(stamp, code)
                and (not level or _file_holds(level_stamp, level))
            ):
                return
            self._stop_worker()
            if not check(server):
                raise ServerError(
                    f"pgknn was uninstalled from {self.home}. `pgknn migrate` installs it again."
                )
            command = [sys.executable, "-P", "-m", "pgknn_workers"]
            self.worker.start(command, cwd=self.home, env={**os.environ, **urls, WORKER_HOME: str(self.home)})
            self.worker.wait_until(
                lambda: self.worker.pid() in [each.pid for each in workers(server)], timeout=120
            )
            level_stamp.write_text(level or "INFO")
            stamp.write_text(code)

    def down(self) -> None:
        """Stop this home's processes and no others. The data stays."""
        if self.home.exists():
            with self._locked():
                self._stop_worker()
                self.redis.stop(signal.SIGTERM, timeout=5)
                self.postgres.stop()

    def rotate_logs(self) -> None:
        """Each client does this as it connects, and the worker every second."""
        for daemon in self._daemons:
            daemon.rotate_log()

    def status(self) -> list[Service]:
        with self._wrap_os_errors():
            return [Service(daemon.name, daemon.pid(), daemon.log) for daemon in self._daemons]

    def program(self, name: str) -> Path:
        """The path of one of Postgres's or Redis's programs, such as psql, installed if need be."""
        with self._wrap_os_errors():
            make_folder(self.home)
            programs.install(self.postgres.prefix)
            return self.postgres.prefix / "bin" / name

    def _stop_worker(self) -> None:
        self.worker.stop(signal.SIGTERM, timeout=5)

    def _is_database_ready(self) -> bool:
        with self._wrap_os_errors():
            return (
                _file_holds(self.postgres.data / "pgknn.revision", _schema_stamp())
                and self.postgres.is_ready()
            )

    def _is_broker_ready(self) -> bool:
        # A Redis that was just killed keeps its socket open until its last thread has gone.
        with socket.socket(socket.AF_UNIX) as probe:
            return bool(self.redis.pid()) and probe.connect_ex(str(self._redis_socket)) == 0

    def _migrate(self) -> None:
        with closing(Server(self.postgres.url("postgres"))) as server, server.connection() as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = 'pgknn'").fetchone():
                connection.execute("CREATE DATABASE pgknn")
        with closing(Server(self.database_url)) as server:
            migrate(server)
        # Renamed into place, since root must not write through a link in a folder that another account owns.
        stamp = self.home / "pgknn.revision"
        stamp.write_text(_schema_stamp())
        stamp.replace(self.postgres.data / stamp.name)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with self._wrap_os_errors():
            make_folder(self.home)
            with FileLock(self.home / "stack.lock", mode=0o600):
                yield

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ServerError(
                f"Cannot use {self.home} for the embedded stack: {error}. "
                "Set PGKNN_HOME to a folder of your own, or PGKNN_DATABASE_URL to a server."
            ) from None


def _schema_stamp() -> str:
    return f"{REVISION} {functions_digest()}"


def _file_holds(stamp: Path, text: str) -> bool:
    return stamp.exists() and stamp.read_text() == text
