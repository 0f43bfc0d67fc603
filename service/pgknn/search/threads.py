"""The thread pool that all kernels share. Unlike numba's own, it is safe under threads and fork."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from pgknn import machine
from pgknn.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_limit: int | None = None
_local = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def limit(threads: int | None) -> None:
    """Use this many threads from now on. None goes back to PGKNN_THREADS, or else every core.

    With 1, there is no pool: a worker's process awaits no Ctrl-C, and is spared the handing over.
    """
    global _limit
    _limit = threads


def count() -> int:
    """How many threads the pool has."""
    if _limit is not None:
        return max(_limit, 1)
    if chosen := os.environ.get("PGKNN_THREADS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise InputError(f"PGKNN_THREADS is {chosen!r}. Set it to a whole number, 1 or more.")
        return int(chosen)
    return machine.cores()


def map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to the items in parallel, keeping their order. A single item runs on this thread."""
    items = list(items)
    return [function(items[0])] if len(items) == 1 else list(stream(function, items))


def stream(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """A lazy `map`. The calling thread only waits, so it can be interrupted at once."""
    if _limit == 1 or getattr(_local, "in_pool", False):  # waiting on the pool from inside it could deadlock
        yield from (function(item) for item in items)
        return
    threads = count()
    pool = _pool(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def spans(total: int, size: int) -> list[slice]:
    """`range(total)` in slices of `size`, which is raised to at least 1."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep numpy's matrix products from starting threads of their own beside the pool's."""
    with _controlling_blas():
        _blas_limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        # Last in, first out, whichever thread leaves: the last restores what the user had.
        with _controlling_blas():
            _blas_limits.pop().restore_original_limits()


@contextmanager
def _controlling_blas() -> Iterator[None]:
    """Newer threadpoolctl heeds only the thread that first set OpenBLAS's limit, until that is cleared."""

    def clear() -> None:
        for library in _blas().lib_controllers:
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread(force=True)

    with _blas_lock:
        clear()
        yield
        clear()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "pgknn", initializer=lambda: setattr(_local, "in_pool", True))


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )
