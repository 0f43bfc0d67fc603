"""Where each feature lies among the blocks of `Points`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from pgknn.features.schema import Column
from pgknn.search.points import Points


@dataclass(frozen=True)
class Layout:
    """Features in the order of their axes: numbers and dates, vector components, then categories."""

    features: tuple[Column, ...]

    @cached_property
    def numbers(self) -> tuple[Column, ...]:
        return tuple(column for column in self.features if column.kind in ("number", "date"))

    @cached_property
    def vectors(self) -> tuple[Column, ...]:
        return tuple(column for column in self.features if column.kind == "vector")

    @cached_property
    def categories(self) -> tuple[Column, ...]:
        return tuple(column for column in self.features if column.kind == "category")

    @cached_property
    def axes(self) -> dict[str, slice]:
        """Each feature's axes: one, or as many as its vector has components."""
        axes, start = {}, 0
        for column in (*self.numbers, *self.vectors, *self.categories):
            axes[column.name] = slice(start, start := start + (column.dims or 1))
        return axes

    @cached_property
    def components(self) -> int:
        return sum(column.dims for column in self.vectors)

    @cached_property
    def is_plain(self) -> bool:
        """Whether there are only numbers and categories, and no number is rounded when it is stored."""
        return all(
            column.kind in ("number", "category") and column.base_type != "float4" for column in self.features
        )

    @cached_property
    def width(self) -> int:
        return len(self.numbers) + self.components + len(self.categories)

    @cached_property
    def row_bytes(self) -> int:
        return 8 * len(self.numbers) + 4 * self.components + 4 * len(self.categories)

    @property
    def is_lone_vector(self) -> bool:
        return len(self.features) == len(self.vectors) == 1

    def measured(self, points: Points) -> Iterator[tuple[Column, NDArray[Any]]]:
        """Each feature that is not a category, with its values as a (rows, axes) view."""
        for column in self.numbers:
            yield column, points.numbers[:, self.axes[column.name]]
        for column in self.vectors:
            first = self.axes[column.name].start - len(self.numbers)
            yield column, points.vectors[:, first : first + column.dims]
