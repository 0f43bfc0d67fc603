"""The embedded Postgres: its data folder, settings and process."""

import math
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from psycopg import pq

from pgknn import machine
from pgknn.embedded import programs
from pgknn.embedded.daemon import Daemon
from pgknn.embedded.home import postgres_account, socket_folder
from pgknn.errors import ServerError

NEWEST_MAJOR = "18"
MEGABYTE = 2**20


class Postgres:
    """Listens on one socket, inside its private data folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.data = home / "postgres"
        self.daemon = Daemon(home, "postgres")

    @property
    def prefix(self) -> Path:
        """The programs of the major version that wrote the data."""
        written_by = self.data / "PG_VERSION"
        major = str(int(written_by.read_text())) if written_by.exists() else NEWEST_MAJOR
        return programs.location(self.home, major)

    def url(self, database: str = "pgknn") -> str:
        return f"postgresql://pgknn@/{database}?host={socket_folder(self.data)}&port=5432"

    def is_ready(self) -> bool:
        return pq.PGconn.ping(f"{self.url('postgres')}&connect_timeout=4".encode()) == pq.Ping.OK

    def start(self) -> None:
        """Waits for as long as crash recovery takes."""
        if self.daemon.becomes_ready(self.is_ready, timeout=math.inf):
            return
        self.daemon.stop(signal.SIGINT, timeout=60)  # the backends of a killed server take a moment
        programs.install(self.prefix)
        if not self.data.exists():
            self._initialize()
        self._remove_stale_locks()
        self.daemon.start(**self._invocation("postgres", self.data, "-k", ".", "-h", "", "-p", "5432"))
        self.daemon.wait_until(self.is_ready, timeout=math.inf)

    def stop(self) -> None:
        self.daemon.stop(signal.SIGINT, timeout=120)

    def _initialize(self) -> None:
        """The data folder takes its name only when whole, so one of that name is never written over."""
        draft = self.data.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if account := postgres_account(self.data):
            os.chown(draft, account.pw_uid, account.pw_gid)
        options = ["--username=pgknn", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8"]
        options += ["--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        options += [f"--set={name}={value}" for name, value in _settings().items()]
        invocation = self._invocation("initdb", draft, *options)
        finished = subprocess.run(invocation.pop("command"), capture_output=True, text=True, **invocation)
        if finished.returncode:
            raise ServerError(f"Could not create a database in {self.data}: {finished.stderr.strip()}")
        draft.rename(self.data)

    def _invocation(self, program: str, data: Path, *arguments: str) -> dict[str, Any]:
        # The child enters the data folder before it gives up root. Naming the folder through /proc then
        # lets it work below a folder that is closed to it, whose permissions are not ours to loosen.
        path = "/proc/self/cwd" if psutil.LINUX else data
        invocation = {
            "command": [self.prefix / "bin" / program, "-D", path, *arguments],
            "cwd": data,
            "env": {"PATH": os.defpath, "LC_ALL": "C"},
        }
        if account := postgres_account(data):
            return {**invocation, "user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return invocation

    def _remove_stale_locks(self) -> None:
        """Postgres takes any process with its old pid for itself, and pids repeat after a reboot."""
        for lock in (self.data / "postmaster.pid", self.data / ".s.PGSQL.5432.lock"):
            with suppress(FileNotFoundError, psutil.NoSuchProcess):
                pid = lock.read_text().partition("\n")[0]
                holder = psutil.Process(abs(int(pid))) if pid else None
                if not holder or holder.name() != "postgres" or holder.status() == psutil.STATUS_ZOMBIE:
                    lock.unlink()


def _settings() -> dict[str, object]:
    """For bulk loads and index builds on a machine that has other work. Commits stay durable."""
    memory = int(min(psutil.virtual_memory().total, machine.memory_limit())) // MEGABYTE
    build_memory = min(memory // 8, 4096)
    settings = {
        "listen_addresses": "",
        "unix_socket_directories": ".",  # relative, so no path is too long
        "max_connections": 200,
        "shared_buffers": f"{min(memory // 8, 2048)}MB",
        "maintenance_work_mem": f"{build_memory}MB",
        "work_mem": "32MB",
        "max_parallel_maintenance_workers": min(machine.cores(), 8) - 1,
        "wal_level": "minimal",  # a table filled by the transaction that made it is written once
        "max_wal_senders": 0,
        "max_wal_size": "4GB",
        "random_page_cost": 1.1,
        "jit": "off",
        "log_checkpoints": "off",
    }
    if psutil.LINUX and shutil.disk_usage("/dev/shm").total // MEGABYTE < build_memory:
        settings["dynamic_shared_memory_type"] = "sysv"  # a container's /dev/shm cannot hold an index build
    return settings
