"""The disk cache of kernels. A file that cannot be read or written costs a compile, never an error."""

import hashlib
import json
import logging
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pgknn.imports import importing

PACKAGE = Path(__file__).parent
CACHE_BYTES = 4 << 20  # enough for all kernels
CPU_VARIABLES = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")

log = logging.getLogger("pgknn")

_unsaved: list[object] = []  # the kernels that this process failed to store


@cache
def cache_folder() -> str:
    """A writable folder for this source, compiler and CPU that has the kernels or room for them, or "".

    Its name hashes the whole package, because numba notices edits to a kernel's own file only, and kernels
    inline functions from other files.
    """
    with importing():  # not numba itself, which takes longer than many a search
        from llvmlite import binding
        from platformdirs import user_cache_path

    cpu = [binding.get_process_triple(), binding.get_host_cpu_name(), *map(os.environ.get, CPU_VARIABLES)]
    with suppress(RuntimeError):  # LLVM cannot list those of every processor
        cpu.append(binding.get_host_cpu_features().flatten())
    numba = find_spec("numba")
    assert numba
    version = Path(str(numba.origin)).with_name("_version.py")
    source = [path.read_bytes() for path in [*sorted(PACKAGE.glob("*.py")), version] if path.exists()]
    identity = repr((PACKAGE, source, sys.implementation.cache_tag, binding.llvm_version_info, cpu))
    name = f"kernels-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    for parent in (Path(chosen) if chosen else PACKAGE / "__pycache__", user_cache_path("pgknn")):
        with suppress(OSError):
            (folder := parent / name).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(0 if any(folder.glob("*.compiled")) else CACHE_BYTES))
            return str(folder)
    return ""


def enable_caching(dispatcher: Any) -> None:
    """Make a numba dispatcher keep its code in `cache_folder()`, if there is one."""
    from numba import config

    if not cache_folder():
        return
    previous, config.CACHE_DIR = config.CACHE_DIR, cache_folder()
    try:
        dispatcher.enable_caching()
        dispatcher._cache = _TolerantCache(dispatcher._cache)
    except RuntimeError:  # the folder is no longer writable
        _unsaved.append(dispatcher)
    finally:
        config.CACHE_DIR = previous


class _TolerantCache:
    """numba's cache of one function, with errors ignored. Unpickling a damaged file can raise anything."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def load_overload(self, *key: Any) -> Any:
        with suppress(Exception):
            return self._inner.load_overload(*key)
        with suppress(OSError):
            self._inner.flush()
        return None

    def save_overload(self, *entry: Any) -> None:
        try:
            self._inner.save_overload(*entry)
        except Exception:
            _unsaved.append(self)


@cache
def announce_compiling() -> None:
    """Tell the user, once, what the process is waiting for."""
    outlook = (
        "They are cached, so this happens once."
        if cache_folder()
        else "No folder can hold them, so each process does this. Set NUMBA_CACHE_DIR to a writable one."
    )
    log.warning("Compiling pgknn's kernels, which can take half a minute. %s", outlook)


def manifest(module: str) -> Path:
    """The file that lists the sources and cached files as they were when `module` was fully compiled."""
    return Path(cache_folder(), f"{module}.compiled")


def mark_compiled(module: str) -> None:
    """Write the manifest of `module`, unless some kernel could not be stored."""
    if cache_folder() and not _unsaved and not is_compiled(module):
        sources = [*PACKAGE.glob("*.py"), sys.modules[module].__file__]
        with suppress(OSError):
            paths = map(str, [*sources, *Path(cache_folder()).rglob("*.nb[ic]")])
            manifest(module).write_text(json.dumps({path: _size_and_mtime(path) for path in paths}))


def is_compiled(module: str) -> bool:
    """Whether the kernels of `module` would load without a compile: no listed file has changed since."""
    if cache_folder():
        with suppress(OSError, ValueError):
            listed = json.loads(manifest(module).read_text())
            return all(_size_and_mtime(path) == recorded for path, recorded in listed.items())
    return False


def _size_and_mtime(path: str) -> list[int]:
    status = Path(path).stat()
    return [status.st_size, status.st_mtime_ns]
