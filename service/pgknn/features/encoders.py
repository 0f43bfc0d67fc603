"""An encoder for each kind of feature: it maps a column onto number, vector or code axes.

Search, voting and tuning know only those axes. A new kind of feature is a subclass here, listed in
`ENCODERS`, and its counterpart in the SQL encoders.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.features.arrays import as_numbers
from pgknn.features.codebook import Codebook
from pgknn.features.scaling import (
    MOMENTS,
    QUANTILES,
    Summary,
    center_and_scale,
    per_axis,
    summarise_axes,
    varies,
)
from pgknn.features.schema import NA_WORDS, Column
from pgknn.features.settings import Scaling
from pgknn.search.points import Floats

FEW_VALUES = 16  # too few to be worth finding the distinct ones


@dataclass(frozen=True)
class Encoder(ABC):
    """One feature's axes."""

    column: Column
    block: ClassVar[Literal["numbers", "vectors", "codes"]]  # the array of `Points` that holds them

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def width(self) -> int:
        """The number of axes."""
        return 1

    @property
    def takes_scalars(self) -> bool:
        """Whether a Python number is its axis's value, or a Python value its category, just as given."""
        return False


class NumericEncoder(Encoder):
    """A feature whose axes are subtracted. By default each has its own scale, and its median as fill."""

    block: ClassVar[Literal["numbers", "vectors"]] = "numbers"

    @abstractmethod
    def encode(self, table: pa.Table) -> NDArray[Any]:
        """Unscaled values as (rows, width), with NaN where the feature is missing."""

    @abstractmethod
    def decode(self, axes: Floats) -> pa.Array:
        """The column's values at these points: the inverse of `encode`."""

    def needed_statistics(self, scaling: Scaling, *, is_only_feature: bool) -> tuple[str, ...]:
        """Those to store. With none, the feature is left unscaled."""
        return MOMENTS + QUANTILES

    def summarise(self, axes: NDArray[Any], names: tuple[str, ...]) -> Summary:
        """The named statistics of encoded rows."""
        missing = np.isnan(axes[:, 0])
        return summarise_axes(axes[~missing] if missing.any() else axes, names)

    def center_and_scale(self, summary: Summary, scaling: Scaling) -> tuple[Floats, Floats]:
        return center_and_scale(summary, scaling)

    def fill(self, summary: Summary) -> Floats:
        """What stands in for a missing value, on each axis."""
        return per_axis(summary, "median")


class NumberEncoder(NumericEncoder):
    """A number is its own axis."""

    @property
    def takes_scalars(self) -> bool:
        return self.column.base_type != "float4"  # whose values are rounded when stored

    def encode(self, table: pa.Table) -> Floats:
        return as_numbers(table[self.name])[:, None]

    def decode(self, axes: Floats) -> pa.Array:
        return pa.array(axes[:, 0])

    def summarise(self, axes: NDArray[Any], names: tuple[str, ...]) -> Summary:
        """One axis's statistics are stored bare, not in lists."""
        return {name: value for name, (value,) in super().summarise(axes, names).items()}


class DateEncoder(NumberEncoder):
    """A date counts days since 1970, and a timestamp seconds."""

    @property
    def takes_scalars(self) -> bool:
        return False

    def encode(self, table: pa.Table) -> Floats:
        values = table[self.name]
        if pa.types.is_timestamp(values.type):
            return as_numbers(values.cast(pa.int64()))[:, None] / 1e6
        return as_numbers(values.cast(pa.int32()))[:, None]

    def decode(self, axes: Floats) -> pa.Array:
        if self.column.type == "date":
            return pa.array(np.floor(axes[:, 0]).astype(np.int32), pa.date32())
        zone = "UTC" if self.column.type == "timestamptz" else None
        return pa.array(np.rint(axes[:, 0] * 1e6).astype(np.int64), pa.timestamp("us", zone))


class VectorEncoder(NumericEncoder):
    """A vector has a float32 axis for each component, and is never missing."""

    block = "vectors"

    @property
    def width(self) -> int:
        return self.column.dims

    def encode(self, table: pa.Table) -> NDArray[np.float32]:
        values = table[self.name]
        whole = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        return np.asarray(whole.flatten().to_numpy()).reshape(-1, self.width)

    def decode(self, axes: Floats) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(axes.astype(np.float32).ravel(), self.width)

    def needed_statistics(self, scaling: Scaling, *, is_only_feature: bool) -> tuple[str, ...]:
        """They are costly, so only those that `scaling` reads."""
        if scaling == "none" or (scaling == "auto" and is_only_feature):
            return ()
        return MOMENTS + QUANTILES if scaling == "robust" else MOMENTS

    def center_and_scale(self, summary: Summary, scaling: Scaling) -> tuple[Floats, Floats]:
        """Under `auto` all components share one scale, which keeps the vector's geometry."""
        if scaling != "auto":
            return super().center_and_scale(summary, scaling)
        shared = np.sqrt(np.mean(per_axis(summary, "std") ** 2)) * varies(summary).any()
        return np.zeros(self.width), np.full(self.width, shared)


class CategoryEncoder(Encoder):
    """A category is a code, which is equal to another or not. A missing one is a category like any other."""

    block = "codes"

    @property
    def takes_scalars(self) -> bool:
        return self.column.base_type != "float4"

    def category(self, value: object) -> object:
        """The category that a value of the column stands for."""
        return None if "na_is_missing" in self.column.traits and value in NA_WORDS else value

    def encode(self, table: pa.Table, codebook: Codebook, *, learn: bool) -> NDArray[np.int32]:
        """A code for each row."""
        values = table[self.name]
        if len(values) <= FEW_VALUES:
            distinct, places = values.to_pylist(), slice(None)
        else:
            encoded = pc.dictionary_encode(values.combine_chunks(), null_encoding="encode")
            distinct, places = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        codes = codebook.encode(self.name, map(self.category, distinct), learn=learn)
        return np.array(codes, np.int32)[places]


ENCODERS: dict[str, type[Encoder]] = {
    "number": NumberEncoder,
    "date": DateEncoder,
    "vector": VectorEncoder,
    "category": CategoryEncoder,
}
"""By `Column.kind`. A column of any other kind cannot be a feature."""
