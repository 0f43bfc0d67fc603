"""The data behind `FeatureCurves`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from pgknn.search.points import Floats


@dataclass(frozen=True)
class FeatureCurve:
    """One feature's learned term at some of its values, each measured from the typical one."""

    feature: str
    title: str  # its columns, or the part of a date
    shape: Literal["line", "ranks", "levels", "map"]
    values: list[Any]  # as the user writes them; None is the missing value
    positions: NDArray[Any]  # where they are drawn, but for a line's missing one; on a map (east, north)
    typical: int  # its place in `values`
    distances: Floats
    adjustments: Floats | None
    shares: Floats  # of the stored rows, that lie nearest each value
    part: str | None = None  # of a date: "trend", "time of day", "weekday" or "season"
    ticks: Mapping[float, Any] = field(default_factory=dict)  # if positions are not the values
