"""Late imports of large libraries. One that is interrupted, or entered by two threads, can stay broken."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType

_locks: dict[int, threading.RLock] = {}  # one for each process: a fork may catch the parent's held


@contextmanager
def importing() -> Iterator[None]:
    """One thread runs the block at a time, and Ctrl-C takes effect at its end."""
    with _locks.setdefault(os.getpid(), threading.RLock()):
        handler, caught = signal.getsignal(signal.SIGINT), []
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            yield
            return
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if caught:
                handler(*caught[0])


@cache
def load(name: str) -> ModuleType:
    with importing():
        return import_module(name)


def if_imported(name: str) -> ModuleType | None:
    """The module, if anything has begun to import it. Waits until it is whole."""
    return load(name) if sys.modules.get(name) else None


def load_pandas() -> None:
    """Call this before making an Arrow array, since Arrow would import pandas unguarded."""
    load("pandas")
