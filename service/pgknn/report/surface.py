"""The data behind `Dataset.plot`."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from pgknn.search.points import Floats


@dataclass(frozen=True)
class Axis:
    name: str
    grid: NDArray[Any]  # numbers or datetime64, as in `values`
    values: NDArray[Any]  # of the rows to draw
    ticks: dict[float, Any]  # the feature's values at some positions, if those are not the values themselves


@dataclass(frozen=True)
class Surface:
    """Predictions on a grid over one or two axes, for each of several k, and stored rows to draw on top."""

    dataset: str
    target: str
    classes: list[Any] | None  # what class numbers stand for; None in a regression
    class_places: list[int]  # of `classes` among all of the dataset's, which gives each its colour
    axes: list[Axis]
    is_map: bool  # the axes are a longitude and a latitude
    targets: Floats  # of the rows to draw: values or class numbers
    rows: int  # those that can vote, drawn or not
    left_out: int  # how many features are not compared
    ks: list[int]
    answers: Floats  # (ks, steps) or (ks, second axis, first axis)
    shares: Floats  # (ks, steps, classes) for classes along one axis
