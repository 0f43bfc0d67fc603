"""The keyword options that many methods share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from pgknn.engine.filters import plain_filter
from pgknn.engine.session import CallOptions
from pgknn.imports import load_pandas
from pgknn.report.progress import Bar

Where = Mapping[str, Any] | None
Columns = str | int | Sequence[str | int] | None


class Options(TypedDict, total=False):
    """They hold for one call. docs/answers.md gives the meaning of each setting."""

    where: Where  # picks the rows that may be neighbours
    header: bool | None  # whether a file's first row names its columns
    k: int | None
    metric: str
    p: float
    weights: str
    scaling: str
    ties: str
    class_weight: str | Mapping[Any, float] | None
    feature_weights: str | Mapping[str, float | Sequence[float]] | None
    algorithm: str
    memory_limit: int | str


def call_options(options: Mapping[str, Any], bar: Bar) -> CallOptions:
    """A method's keyword options as the engine takes them."""
    load_pandas()
    settings = {name: value for name, value in options.items() if name not in ("where", "header")}
    return CallOptions(settings, plain_filter(options.get("where")), bar.expect, bar.advance)


def names(columns: Columns) -> list[str] | None:
    """One column or several, as a list."""
    if columns is None:
        return None
    return [str(each) for each in ([columns] if isinstance(columns, str | int) else columns)]
