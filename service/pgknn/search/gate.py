"""When plain Python gives way to kernels. No small call waits on a compile: that happens elsewhere."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module

from pgknn.search.kernel_cache import cache_folder, is_compiled, manifest
from pgknn.search.kernel_cache import mark_compiled as mark_compiled

SEARCH = "pgknn.search.index"

SMALL = 1e9
"""Nanoseconds of plain work up to which a call would rather not wait for the compiler."""

PATIENCE = 3e10
"""How much such work a process does before it stops counting on the cache, and compiles on a thread."""


class Gate:
    """Guards the kernels that the `warm` function of `module` compiles. Costs are rough nanoseconds."""

    def __init__(self, module: str, allowance: float) -> None:
        self._module = module
        self.allowance = allowance  # as much plain work as loading the kernels takes; 0 once they are in use
        self._waited = 0.0
        self._warming: set[int] = set()  # the threads that are compiling

    def stays_plain(self, cost: float) -> bool:
        if self._warming:
            return cost < SMALL and threading.get_ident() not in self._warming
        if cost < self.allowance:
            self.allowance -= cost
            return True
        if not self.allowance or is_compiled(self._module):
            self.allowance = 0
            return False
        if cost >= SMALL:
            self._warm()
            return False
        before, self._waited = self._waited, self._waited + max(cost, 1)
        if not before and cache_folder():
            compile_elsewhere(self._module)
        if before < PATIENCE <= self._waited:
            threading.Thread(target=self._warm_until_exit, name="pgknn-compile").start()
        return True

    def _warm(self) -> None:
        """Compile all the kernels, since a small call that follows may need any."""
        self._warming.add(threading.get_ident())
        try:
            _compile(self._module)
            self.allowance = 0
        except BaseException:
            self.allowance = 1  # `warm` has set it to 0
            raise
        finally:
            self._warming.remove(threading.get_ident())

    def _warm_until_exit(self) -> None:
        with suppress(RuntimeError):  # the thread pool refuses work once the interpreter is exiting
            self._warm()


def compile_elsewhere(module: str) -> None:
    """In a session of its own, so that a short-lived command still leaves a full cache behind."""
    with suppress(OSError):  # no process to spare
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, module],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()


def _compile(module: str) -> None:
    import_module(module).warm()
    mark_compiled(module)


if __name__ == "__main__":
    from filelock import FileLock

    os.nice(10)
    if cache_folder():
        with FileLock(manifest(sys.argv[1]).with_suffix(".lock"), blocking=False):  # one at a time is enough
            _compile(sys.argv[1])
