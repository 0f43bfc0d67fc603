"""When plain Python gives way to kernels. No small call waits on a compile: another process does that."""

import os
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

from pgknn.search.compiled import cache_folder

SEARCH = "pgknn.search.index"

SMALL = 1e9
"""Nanoseconds of plain work up to which a call would rather not wait for the compiler."""

PATIENCE = 3e10
"""How much such work a process does before it stops counting on the other one, and compiles for itself."""


class Gate:
    """Guards the kernels that the `warm` function of `module` compiles. Costs are rough nanoseconds."""

    def __init__(self, module: str, allowance: float) -> None:
        self._module = module
        self.allowance = allowance  # as much plain work as loading the kernels takes; 0 once they are in use
        self._patience = PATIENCE

    def stays_plain(self, cost: float) -> bool:
        if cost < self.allowance:
            self.allowance -= cost
            return True
        if self.allowance and cost < min(SMALL, self._patience) and _awaits_compiling(self._module):
            if self._patience == PATIENCE:
                compile_elsewhere(self._module)
            self._patience -= max(cost, 1)
            return True
        self.allowance = 0
        return False


def compile_elsewhere(module: str) -> None:
    """In a session of its own, so that a short-lived command still leaves a full cache behind."""
    if _awaits_compiling(module):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, module],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()


def _awaits_compiling(module: str) -> bool:
    return bool(cache_folder()) and not _mark(module).exists()


def mark_compiled(module: str) -> None:
    if cache_folder():
        _mark(module).touch()


def _mark(module: str) -> Path:
    return Path(cache_folder(), f"{module}.compiled")


if __name__ == "__main__":
    from filelock import FileLock

    os.nice(10)
    with FileLock(_mark(sys.argv[1]).with_suffix(".lock"), blocking=False):  # one at a time is enough
        import_module(sys.argv[1]).warm()
        mark_compiled(sys.argv[1])
