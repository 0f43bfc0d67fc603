"""Most of a short command's time goes on imports. This spares the process what it can."""

import atexit
import gc
import sys
from importlib.abc import MetaPathFinder
from typing import Any


def collect_garbage_rarely() -> None:
    """Imports make many objects and little garbage, and looking for it is a fifth of a short run."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def load_arrow_without_pandas() -> None:
    """Arrow's first array imports pandas, a quarter of a short run, only to ask if it was given a Series.

    Told then that there is no pandas, Arrow stops asking, and would misread a Series until it makes a frame.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, hider := _WithoutPandas())
    try:
        pa.array([None], from_pandas=True)
    finally:
        sys.meta_path.remove(hider)


class _WithoutPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
