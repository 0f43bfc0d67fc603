"""When to run plain Python and when compiled kernels, such that no small call waits for the compiler."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module

from pgknn.search.kernel_cache import cache_folder, is_compiled, manifest, mark_compiled

SEARCH_KERNELS = "pgknn.search.index"
"""The module whose `warm` compiles the kernels of this package."""

SMALL_CALL = 1e9
"""Nanoseconds of Python up to which a call does not wait for the compiler."""

COMPILE_HERE_AFTER = 3e10
"""Nanoseconds of small calls after which a process stops waiting for the cache, and compiles on a thread."""


class JitPolicy:
    """Decides for the kernels that `module.warm()` compiles. Costs are rough nanoseconds of Python.

    Calls run in Python until they have used up `budget`, which is about what loading cached kernels takes.
    If the cache is then empty, a large call compiles, and small ones stay in Python while another process
    fills it. A `budget` of 0 means that the kernels are in use.
    """

    def __init__(self, module: str, budget: float) -> None:
        self._module = module
        self.budget = budget
        self._spent_waiting = 0.0
        self._compiling_threads: set[int] = set()

    def use_python(self, cost: float) -> bool:
        """Whether a call that would take `cost` in Python should run there."""
        if self._compiling_threads:
            return cost < SMALL_CALL and threading.get_ident() not in self._compiling_threads
        if cost < self.budget:
            self.budget -= cost
            return True
        if not self.budget or is_compiled(self._module):
            self.budget = 0
            return False
        if cost >= SMALL_CALL:
            self._compile_here()
            return False
        before, self._spent_waiting = self._spent_waiting, self._spent_waiting + max(cost, 1)
        if not before and cache_folder():
            compile_in_subprocess(self._module)
        if before < COMPILE_HERE_AFTER <= self._spent_waiting:
            threading.Thread(target=self._compile_until_exit, name="pgknn-compile").start()
        return True

    def _compile_here(self) -> None:
        """Compile all the kernels, since a small call that follows may need any."""
        self._compiling_threads.add(threading.get_ident())
        try:
            _compile(self._module)
            self.budget = 0
        except BaseException:
            self.budget = 1  # `warm` has set it to 0
            raise
        finally:
            self._compiling_threads.remove(threading.get_ident())

    def _compile_until_exit(self) -> None:
        with suppress(RuntimeError):  # the thread pool refuses work once the interpreter is exiting
            self._compile_here()


def compile_in_subprocess(module: str) -> None:
    """Fill the cache from a detached process, which outlives a short command."""
    with suppress(OSError):  # no process could be started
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
