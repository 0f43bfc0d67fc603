"""A background process that outlives its starter, and that any process can later find and stop."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pgknn.errors import ServerError

MAX_LOG_BYTES = 10_000_000
POLL_SECONDS = 0.02
KILL_SECONDS = 30  # a killed process still has to free its memory and finish any write to disk


@dataclass(frozen=True)
class Daemon:
    """The process and its children inherit a lock on the pid file, so it is held exactly while they live."""

    home: Path
    name: str

    @property
    def log(self) -> Path:
        return self.home / f"{self.name}.log"

    @property
    def _pid_file(self) -> Path:
        return self.home / f"{self.name}.pid"

    def is_running(self) -> bool:
        """Whether the process, or any child that it left behind, is alive."""
        import fcntl  # which Windows lacks

        try:
            with self._pid_file.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def pid(self) -> int | None:
        """The process's id, unless it has ended: the number may then be another process's."""
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            pid, start_time = json.loads(self._pid_file.read_text())
            process = psutil.Process(pid)
            if (
                self.is_running()
                and process.status() != psutil.STATUS_ZOMBIE
                and _start_time(process) == start_time
            ):
                return process.pid
        return None

    def start(self, command: Sequence[str | Path], **options: Any) -> None:
        import fcntl

        self.rotate_log()
        self._pid_file.unlink(missing_ok=True)
        with (
            open(self._pid_file, "w", opener=_open_private) as pid_file,
            open(self.log, "a", opener=_open_private) as log,
        ):
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
                **options,
            )
            json.dump([process.pid, _start_time(psutil.Process(process.pid))], pid_file)
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie

    def rotate_log(self) -> None:
        """Copy a long log aside and empty it. The process appends, so it goes on at the start."""
        with suppress(OSError):  # there is no log, another process is at it, or the disk is full
            if self.log.stat().st_size > MAX_LOG_BYTES:
                import fcntl

                with self.log.open("r+b") as log:
                    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.fstat(log.fileno()).st_size > MAX_LOG_BYTES:
                        with open(self.log.with_suffix(".log.old"), "wb", opener=_open_private) as old:
                            shutil.copyfileobj(log, old)
                        log.truncate(0)

    def becomes_ready(self, is_ready: Callable[[], bool], timeout: float) -> bool:
        """False if the process ends first, as one does that was killed a moment ago or fails to recover."""
        deadline = time.monotonic() + timeout
        while not is_ready():
            if not self.pid() or time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def wait_until(self, is_ready: Callable[[], bool], timeout: float) -> None:
        if not self.becomes_ready(is_ready, timeout):
            ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            raise ServerError(f"The embedded {self.name} did not start. {self.log} ends:\n{ending}")

    def stop(self, stop_signal: signal.Signals, timeout: float) -> None:
        """Ask the process to end, and after `timeout` seconds end it and its children by force."""
        processes = []
        if pid := self.pid():
            with suppress(psutil.NoSuchProcess):
                leader = psutil.Process(pid)
                processes = [leader, *leader.children(recursive=True)]
                leader.send_signal(stop_signal)
        if self._wait_for_exit(timeout):
            return
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()  # psutil checks that the pid has not been reused
        if not self._wait_for_exit(KILL_SECONDS):
            raise ServerError(f"The embedded {self.name} has not stopped yet. See {self.log}, and try again.")

    def _wait_for_exit(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self.is_running():
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True


def _start_time(process: psutil.Process) -> float:
    """When the process began, in a form that setting the clock does not change."""
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
