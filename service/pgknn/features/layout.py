"""A dataset's features laid side by side as the axes of `Points`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.features.codebook import Codebook
from pgknn.features.encoders import ENCODERS, CategoryEncoder, Encoder, NumericEncoder, TextEncoder
from pgknn.features.scaling import Statistics
from pgknn.features.schema import Column
from pgknn.features.settings import Scaling
from pgknn.search.points import Integers, Points


@dataclass(frozen=True)
class Layout:
    """The features' encoders in the order of their axes: numbers, vector components, then category codes."""

    features: tuple[Column, ...]  # the first column of each; any companions that are given are dropped

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "features", tuple(each.measured for each in self.features if not each.companion_of)
        )

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """All that `encode` reads."""
        return tuple(column for each in self.features for column in (each, *each.companions))

    @cached_property
    def feature_of(self) -> dict[str, str]:
        """By the name of each column, that of its feature."""
        return {each.name: each.companion_of or each.name for each in self.columns}

    def encode(self, table: pa.Table, codebook: Codebook, *, learn: bool = False) -> Points:
        """Unscaled points, with NaN for a missing number. `learn` adds new categories to the codebook."""
        rows = len(table)
        numbers = np.empty((rows, self.number_axes))
        for encoder in self.numbers:
            numbers[:, self.axes[encoder.name]] = encoder.encode(table)
        codes = np.empty((rows, len(self.categories)), np.int32)
        for axis, category in enumerate(self.categories):
            codes[:, axis] = category.encode(table, codebook, learn=learn)
        blocks = [encoder.encode(table) for encoder in self.vectors]
        vectors = blocks[0] if len(blocks) == 1 else np.hstack([np.empty((rows, 0), np.float32), *blocks])
        return Points(numbers, vectors, codes)

    def numeric_values(self, points: Points) -> Iterator[tuple[NumericEncoder, NDArray[Any]]]:
        """Each feature that is not a category, with a (rows, axes) view of its values."""
        for encoder in self.numbers:
            yield encoder, points.numbers[:, self.axes[encoder.name]]
        for encoder in self.vectors:
            first = self.axes[encoder.name].start - self.number_axes
            yield encoder, points.vectors[:, first : first + encoder.width]

    def missing_texts(self, rows: pa.Table | Points) -> NDArray[np.bool_]:
        """As (rows, texts). There must be a text."""
        if isinstance(rows, Points):
            vectors = [values for encoder, values in self.numeric_values(rows) if encoder in self.texts]
        else:
            vectors = [encoder.encode(rows) for encoder in self.texts]
        return np.column_stack([~each.any(axis=1) for each in vectors])

    def needed_statistics(self, scaling: Scaling) -> dict[str, tuple[str, ...]]:
        """The names of the statistics that `scaling` takes, for each feature that needs any."""
        is_only_feature = len(self.features) == 1
        return {
            encoder.name: names
            for encoder in self.numeric
            if (names := encoder.needed_statistics(scaling, is_only_feature=is_only_feature))
        }

    def summarise(self, points: Points, scaling: Scaling) -> Statistics:
        """The statistics of `points` that `scaling` takes."""
        needed = self.needed_statistics(scaling)
        return {
            encoder.name: encoder.summarise(values, needed[encoder.name])
            for encoder, values in self.numeric_values(points)
            if encoder.name in needed
        }

    @cached_property
    def encoders(self) -> tuple[Encoder, ...]:
        """In the order of the columns."""
        return tuple(ENCODERS[column.kind](column) for column in self.features)

    @cached_property
    def numeric(self) -> tuple[NumericEncoder, ...]:
        """All but the categories, in the order of the columns."""
        return tuple(each for each in self.encoders if isinstance(each, NumericEncoder))

    @cached_property
    def numbers(self) -> tuple[NumericEncoder, ...]:
        return tuple(each for each in self.numeric if each.block == "numbers")

    @cached_property
    def vectors(self) -> tuple[NumericEncoder, ...]:
        return tuple(each for each in self.numeric if each.block == "vectors")

    @cached_property
    def texts(self) -> tuple[TextEncoder, ...]:
        """Those of the vectors that may be missing."""
        return tuple(each for each in self.vectors if isinstance(each, TextEncoder))

    @cached_property
    def categories(self) -> tuple[CategoryEncoder, ...]:
        return tuple(each for each in self.encoders if isinstance(each, CategoryEncoder))

    @cached_property
    def spheres(self) -> frozenset[str]:
        """The features that are a circle or sphere, whose axes mean nothing apart."""
        return frozenset(each.name for each in self.numbers if each.radius)

    @cached_property
    def axes(self) -> dict[str, slice]:
        """Each feature's axes, among all."""
        axes, start = {}, 0
        for encoder in (*self.numbers, *self.vectors, *self.categories):
            axes[encoder.name] = slice(start, start := start + encoder.width)
        return axes

    @cached_property
    def feature_of_axis(self) -> Integers:
        """For each axis, its feature's place among `encoders`."""
        places = np.empty(self.width, np.int64)
        for place, encoder in enumerate(self.encoders):
            places[self.axes[encoder.name]] = place
        return places

    @cached_property
    def number_axes(self) -> int:
        return sum(encoder.width for encoder in self.numbers)

    @cached_property
    def vector_axes(self) -> int:
        return sum(encoder.width for encoder in self.vectors)

    @cached_property
    def width(self) -> int:
        return self.number_axes + self.vector_axes + len(self.categories)

    @cached_property
    def row_bytes(self) -> int:
        return 8 * self.number_axes + 4 * self.vector_axes + 4 * len(self.categories)

    @cached_property
    def takes_scalars(self) -> bool:
        return all(encoder.takes_scalars for encoder in self.encoders)

    @property
    def is_lone_vector(self) -> bool:
        return len(self.features) == len(self.vectors) == 1
