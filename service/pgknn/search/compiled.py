"""Python functions into machine code. numba is imported when the first kernel is called, not before."""

import os
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from pgknn.imports import load
from pgknn.search import kernel_cache, threads

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_helpers: list[Callable[..., Any]] = []

# A fork in the middle of a compile would leave the child with numba's locks held for ever.
_compiling = threading.RLock()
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
            spread = threads.stream if threading.current_thread() is threading.main_thread() else map
            list(spread(self._load, [args]))  # off the main thread, where Ctrl-C would break numba
        result: R = self._dispatcher(*args, **kwargs)
        return result

    def _load(self, args: tuple[Any, ...]) -> None:
        with _compiling:
            self.dispatcher.compile(tuple(map(self.dispatcher.typeof_pyval, args)))
            self.loaded = True

    @property
    def dispatcher(self) -> Any:
        numba, extending = load("numba"), load("numba.extending")
        with _compiling:
            while _helpers:
                extending.register_jitable(forceinline=True, **_OPTIONS)(_helpers.pop())
            if self._dispatcher is None:
                self._dispatcher = numba.njit(**_OPTIONS, **self._options)(self.py_func)
                kernel_cache.attach(self._dispatcher)
        return self._dispatcher

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self.dispatcher._numba_type_


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Compile `function`. Call it with positional arguments of the same types every time."""
    return Kernel(function)


def bare_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel that allocates nothing, and so is spared counting references to its arrays."""
    return Kernel(function, _nrt=False)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Leave `function` as plain Python, and let kernels inline it."""
    _helpers.append(function)
    return function


@helper
def natural(index: Any) -> int:
    """An index known not to be negative. Saying so spares each use of it numba's check for counting back."""
    return index & 0x7FFFFFFF  # type: ignore[no-any-return]
