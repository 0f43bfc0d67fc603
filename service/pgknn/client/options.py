"""The types of the arguments that many methods share."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import date
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, Protocol, SupportsIndex, TypedDict
from uuid import UUID

from pgknn.engine.calls.sql_sources import Query
from pgknn.features.settings import Algorithm, MetricName, Scaling, Ties, Weighting


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class _Vector(Protocol):
    def to_numpy(self) -> object: ...


Rows = (
    str
    | PathLike[str]
    | IO[Any]
    | Mapping[Any, Any]
    | Iterable[Any]
    | _ArrowStream
    | _Vector
    | float
    | date
    | Query
)
"""A path ("-" is standard input), an open file, a pandas or polars frame, an Arrow table, a list of dicts, a
2-D array or a `Query`. One row may be a dict, a vector, or the value of a dataset's only feature."""

Id = SupportsIndex | str | UUID | date | Decimal | tuple[Any, ...]
Ids = Id | Iterable[Id]
"""The id of one stored row, or of several. A composite key is a tuple."""

ColumnOrValues = str | int | Iterable[Any]
"""The name of a column, or a value for each row."""

Columns = str | int | Iterable[str | int]
"""One column or several. Those of a file with no header are 1, 2, 3…"""

Time = Columns | Literal[False]
"""The column in whose order rows arrive, or a year and its finer parts; "auto" to find it; False for none."""

Ordinal = Mapping[Any, Iterable[Any]] | Literal[False]
"""For each column its values, least first. False compares a frame's ordered categories as plain ones."""

Cyclic = Mapping[Any, float] | Literal[False]
"""For each column the period after which its values repeat. False finds no times of day."""

Location = Sequence[str | int] | Sequence[Sequence[str | int]] | Literal[False]
"""The columns of a latitude and a longitude, or several such pairs. False finds none by their names."""

Where = Mapping[str, Any]
"""A filter on stored rows: for each column a value, a list of values, or operators such as {">=": 2008}."""

ClassWeight = Literal["balanced", "none"] | Mapping[Any, float]
FeatureWeights = Literal["learned", "none"] | Mapping[str, float | Sequence[float]]


class _SettingsExceptK(TypedDict, total=False):
    metric: MetricName | None
    p: float | None
    weights: Weighting | None
    scaling: Scaling | None
    ties: Ties | None
    class_weight: ClassWeight | None
    feature_weights: FeatureWeights | None
    algorithm: Algorithm | None
    memory_limit: float | str | None


class SettingOptions(_SettingsExceptK, total=False):
    """The settings as keyword arguments. `Settings` gives their meanings, and None is a setting's default."""

    k: int | None


class Options(SettingOptions, total=False):
    """The keyword arguments of a method that searches. Settings among them hold for that call alone."""

    where: Where | None  # picks the stored rows that may be neighbours
    features: Columns | None  # the only ones to compare; the rows then need no others
    header: bool | None  # whether a file's first row names its columns; by default it is inferred


class PlotOptions(_SettingsExceptK, total=False):
    """The keyword arguments of `Dataset.plot`, apart from `k`."""

    where: Where | None
    features: Columns | None  # the one or two to draw and to compare


class ConfigureOptions(SettingOptions, total=False):
    """The keyword arguments of `Dataset.configure`."""

    features: Columns | None
    exclude: Columns | None
    time: Time | None


class SettingGrid(TypedDict, total=False):
    """The settings that `Dataset.tune` tries: one value or several of each."""

    k: int | Iterable[int | None] | None
    weights: Weighting | Iterable[Weighting | None] | None
    metric: MetricName | Iterable[MetricName | None] | None
    p: float | Iterable[float | None] | None
    scaling: Scaling | Iterable[Scaling | None] | None
    ties: Ties | Iterable[Ties | None] | None
    class_weight: ClassWeight | Iterable[ClassWeight | None] | None
    feature_weights: FeatureWeights | Iterable[FeatureWeights | None] | None


def time_option(time: Time | None) -> str | list[str] | bool | None:
    if time is None or isinstance(time, bool | str):
        return time
    names = column_names(time)
    return names[0] if names and len(names) == 1 else names


def kind_options(ordinal: Ordinal | None, cyclic: Cyclic | None, location: Location | None) -> dict[str, Any]:
    """As JSON values, which the catalog checks."""
    return {"ordinal": _plain(ordinal), "cyclic": _plain(cyclic), "location": _plain(location, names=True)}


def text_options(text: Columns | None, text_model: str | PathLike[str] | None) -> dict[str, Any]:
    """A path object is a folder even if it is not there, and so never taken for a name on Hugging Face."""
    model = Path(text_model).expanduser().absolute() if isinstance(text_model, PathLike) else text_model
    return {"text": column_names(text), "text_model": _plain(model)}


def _plain(value: Any, *, names: bool = False) -> Any:
    """What JSON has no form for becomes text. So does a set, which has no order."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), names=names)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Set):
        return [_plain(each, names=names) for each in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or isinstance(value, bool) or (is_number and not names) else str(value)


def column_names(columns: Columns | None) -> list[str] | None:
    if columns is None:
        return None
    return [str(each) for each in ([columns] if isinstance(columns, str | int) else columns)]
