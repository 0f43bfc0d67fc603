"""Small frames, quickly: pandas' own constructor takes longer than a search."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.imports import load

if TYPE_CHECKING:
    import pandas as pd


def frame_of(columns: Mapping[str, NDArray[Any]], index: "pd.Index[Any] | None") -> "pd.DataFrame":
    """As `pd.DataFrame(columns, index)`. The frame takes the arrays over."""
    import pandas as pd

    arrays, from_blocks = list(columns.values()), _from_blocks()
    if from_blocks is None or not len(arrays[0]) or not all(map(_is_plain, arrays)):
        return pd.DataFrame(dict(columns), index=index, copy=False)
    floats = [place for place, values in enumerate(arrays) if values.dtype == np.float64]
    blocks = [(np.array([arrays[place] for place in floats]), np.array(floats))] if floats else []
    for place, values in enumerate(arrays):
        if values.dtype != np.float64:
            block: Any = _strings(values) if isinstance(values[0], str) else values[None]
            blocks.append((block, np.array([place])))
    index = pd.RangeIndex.from_range(range(len(arrays[0]))) if index is None else index.view()
    return from_blocks(blocks, index, _names(tuple(columns)).view())


def _is_plain(values: NDArray[Any]) -> bool:
    """Whether its type in a frame is clear from its first value."""
    return values.dtype.kind in "fib" or (values.dtype.hasobject and isinstance(values[0], str | list))


def _strings(values: NDArray[Any]) -> Any:
    return _string_type().__from_arrow__(pa.array(values, pa.large_string()))


@cache
def _string_type() -> Any:
    import pandas as pd

    return pd.StringDtype(na_value=np.nan)


@lru_cache(maxsize=16)
def _names(names: tuple[str, ...]) -> "pd.Index[str]":
    import pandas as pd

    return pd.Index(names)


@cache
def _from_blocks() -> "Callable[..., pd.DataFrame] | None":
    """None before pandas 3."""
    import pandas as pd

    if int(pd.__version__.partition(".")[0]) < 3:
        return None
    function: Callable[..., pd.DataFrame] = load("pandas.api.internals").create_dataframe_from_blocks
    return function
