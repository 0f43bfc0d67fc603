"""Decorators that compile with numba. numba is imported when the first kernel is called, not before."""

import os
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from pgknn.imports import load
from pgknn.search import kernel_cache, threads

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_unregistered: list[Callable[..., Any]] = []  # `inline` functions that numba has yet to be told of
_compiles: list[object] = []  # those under way, which nest

# A fork in the middle of a compile would leave the child with numba's locks held for ever.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class Kernel(Generic[P, R]):
    """A function that runs without the GIL, compiled on its first call and cached on disk."""

    def __init__(self, function: Callable[P, R], **options: bool) -> None:
        update_wrapper(self, function)
        self.py_func = function
        self.loaded = False
        self._options = options
        self._dispatcher: Any = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not self.loaded:
            run = threads.stream if threading.current_thread() is threading.main_thread() else map
            list(run(self._load, [args]))  # never on the main thread, where Ctrl-C would break numba
        result: R = self._dispatcher(*args, **kwargs)
        return result

    def _load(self, args: tuple[Any, ...]) -> None:
        with _compiling:
            dispatcher = self.dispatcher
            with load("numba.core.event").install_listener("numba:compile", _announcer()):
                dispatcher.compile(tuple(map(dispatcher.typeof_pyval, args)))
            self.loaded = True

    @property
    def dispatcher(self) -> Any:
        numba, extending = load("numba"), load("numba.extending")
        with _compiling:
            while _unregistered:
                extending.register_jitable(forceinline=True, **_OPTIONS)(_unregistered.pop())
            if self._dispatcher is None:
                self._dispatcher = numba.njit(**_OPTIONS, **self._options)(self.py_func)
                kernel_cache.enable_caching(self._dispatcher)
        return self._dispatcher

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self.dispatcher._numba_type_


def is_compiling() -> bool:
    """Whether some thread is compiling a kernel that the cache lacked."""
    return bool(_compiles)


@cache
def _announcer() -> Any:
    """Listens for numba's compiles. Loading from the cache is not one."""

    class Announcer(load("numba.core.event").Listener):  # type: ignore[misc]
        def on_start(self, event: object) -> None:
            _compiles.append(event)
            kernel_cache.announce_compiling()

        def on_end(self, event: object) -> None:
            _compiles.pop()

    return Announcer()


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Compile `function`. Call it with positional arguments of the same types every time."""
    return Kernel(function)


def no_alloc_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A `kernel` that allocates nothing, and so can be compiled without reference counting."""
    return Kernel(function, _nrt=False)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Leave `function` as plain Python, and let kernels inline it."""
    _unregistered.append(function)
    return function


@inline
def nonnegative(index: Any) -> int:
    """Tell the compiler that `index` is in [0, 2**31), which removes numba's wraparound check."""
    return index & 0x7FFFFFFF  # type: ignore[no-any-return]
