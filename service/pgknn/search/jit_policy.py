"""When to run plain Python and when compiled kernels, such that hardly a call waits for the compiler."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module

from pgknn.search.kernel_cache import cache_folder, is_compiled, manifest, mark_compiled

SEARCH_KERNELS = "pgknn.search.index"
"""The module whose `warm` compiles the kernels of this package."""

ALL_KERNELS = (
    "pgknn.predict.voting",
    SEARCH_KERNELS,
    "pgknn.features.nca",
    "pgknn.features.metric_kernels",
    "pgknn.search.partitions",
)
"""Every module that has a `warm`, the most needed first."""

SMALL_CALL = 8e9
"""Nanoseconds that a few kernels take to compile."""

COMPILE_HERE_AFTER = 3e10
"""Nanoseconds of small calls after which a process stops waiting for the cache, and compiles on a thread."""


class JitPolicy:
    """Decides for the kernels that `module.warm()` compiles. Costs are rough nanoseconds of Python.

    Calls run in Python until they have used up `budget`, which is about what loading cached kernels takes.
    If the cache is then empty, they stay in Python while another process fills it. Only a call that would
    take over `compile_cost` there compiles, and says so. A `budget` of 0 means that the kernels are in use.
    """

    def __init__(self, module: str, budget: float, compile_cost: float = SMALL_CALL) -> None:
        self._module, self._compile_cost = module, compile_cost
        self.budget = budget
        self._spent_waiting = 0.0
        self._compiling_threads: set[int] = set()

    @property
    def uses_kernels(self) -> bool:
        """Whether every call is to use the kernels, so that none need be priced."""
        return not self.budget and not self._compiling_threads

    def use_python(self, cost: float) -> bool:
        """Whether a call that would take `cost` in Python should run there."""
        if self._compiling_threads:
            return cost < self._compile_cost and threading.get_ident() not in self._compiling_threads
        if cost < self.budget:
            self.budget -= cost
            return True
        if not self.budget or is_compiled(self._module):
            self.budget = 0
            return False
        if cost >= self._compile_cost:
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
            compile_now(self._module)
            self.budget = 0
        except BaseException:
            self.budget = 1  # `warm` has set it to 0
            raise
        finally:
            self._compiling_threads.remove(threading.get_ident())

    def _compile_until_exit(self) -> None:
        with suppress(RuntimeError):  # the thread pool refuses work once the interpreter is exiting
            self._compile_here()


def load_or_compile_all() -> None:
    """Load the kernels that are cached, and have another process compile the rest."""
    missing = [module for module in ALL_KERNELS if not is_compiled(module)]
    if missing and cache_folder():
        compile_in_subprocess(*missing)
    for module in ALL_KERNELS:
        if module not in missing:
            import_module(module).warm()


def compile_in_subprocess(*modules: str) -> None:
    """Fill the cache from a process that outlives a short command, and that Ctrl-C does not reach."""
    with suppress(OSError):  # no process could be started
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *modules],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # in a session of its own, Linux would ignore its niceness
        )
        threading.Thread(target=process.wait, daemon=True).start()


def compile_now(module: str) -> None:
    """Compile or load the kernels of `module`, and note that the cache has them."""
    import_module(module).warm()
    mark_compiled(module)


if __name__ == "__main__":
    if hasattr(os, "nice"):  # not on Windows
        os.nice(10)
    from filelock import FileLock, Timeout

    for name in sys.argv[1:] if cache_folder() else ():
        with (
            suppress(Timeout),
            FileLock(manifest(name).with_suffix(".lock"), blocking=False),
        ):  # one is enough
            if not is_compiled(name):
                compile_now(name)
