"""Python functions into machine code. numba is imported when the first kernel is called, not before."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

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
            with _compiling:
                self.dispatcher.compile(tuple(map(self.dispatcher.typeof_pyval, args)))
                self.loaded = True
        result: R = self._dispatcher(*args, **kwargs)
        return result

    @property
    def dispatcher(self) -> Any:
        import numba
        from numba.extending import register_jitable

        with _compiling:
            while _helpers:
                register_jitable(forceinline=True, **_OPTIONS)(_helpers.pop())
            if self._dispatcher is None:
                folder, usual = cache_folder(), numba.config.CACHE_DIR
                numba.config.CACHE_DIR = folder
                try:
                    self._dispatcher = numba.njit(cache=bool(folder), **_OPTIONS, **self._options)(
                        self.py_func
                    )
                finally:
                    numba.config.CACHE_DIR = usual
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


@cache
def cache_folder() -> str:
    """A writable folder named for this package's source, or "".

    numba notices edits to a kernel's own file only, and kernels inline helpers from other files.
    """
    from platformdirs import user_cache_path

    package = Path(__file__).parent
    source = b"".join(path.read_bytes() for path in sorted(package.glob("*.py")))
    name = f"kernels-{hashlib.sha256(source).hexdigest()[:16]}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    for parent in (Path(chosen) if chosen else package / "__pycache__", user_cache_path("pgknn")):
        try:
            (parent / name).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=parent / name).close()
        except OSError:
            continue
        return str(parent / name)
    return ""
