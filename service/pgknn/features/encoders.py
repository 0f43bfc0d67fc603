"""An encoder for each kind of feature: it maps one or more columns onto number, vector or code axes.

Search, voting and tuning know only those axes. A new kind of feature is a subclass here, listed in
`ENCODERS`, and its counterpart in the SQL encoders.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.features import spheres
from pgknn.features.arrays import as_numbers
from pgknn.features.codebook import Codebook
from pgknn.features.limits import EARTH_RADIUS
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

    @property
    def radius(self) -> float | None:
        """That of the circle or sphere on which its points lie, if they do. Its axes share one weight."""
        return None

    @property
    def rule(self) -> str | None:
        """What a value of this column must be, if its type holds others too."""
        return None

    def breaks_rule(self, values: pa.Array) -> pa.Array:
        """True for each value that is neither missing nor as `rule` says."""
        return pa.repeat(False, len(values))

    def missing(self, table: pa.Table) -> NDArray[np.bool_] | None:
        """Which rows have no value. None stands for none of them."""
        values = table[self.name]
        return values.is_null().to_numpy() if values.null_count else None


class NumericEncoder(Encoder):
    """A feature whose axes are subtracted. By default each has its own scale, and its median as fill."""

    block: ClassVar[Literal["numbers", "vectors"]] = "numbers"

    @abstractmethod
    def encode(self, table: pa.Table) -> NDArray[Any]:
        """Unscaled values as (rows, width), with NaN where the feature is missing."""

    @abstractmethod
    def decode(self, axes: Floats) -> pa.Array:
        """The column's values at these points: the inverse of `encode`."""

    def decode_columns(self, axes: Floats) -> dict[str, pa.Array]:
        """The same for all of its columns."""
        return {self.name: self.decode(axes)}

    @property
    def coordinates(self) -> tuple["NumericEncoder", ...]:
        """Encoders of the same columns on straight axes, for a picture."""
        return (self,)

    def missing(self, table: pa.Table) -> NDArray[np.bool_] | None:
        if self.column.type == "text" or self.column.companions:
            return np.asarray(np.isnan(self.encode(table)[:, 0]))
        return super().missing(table)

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


class OrdinalEncoder(NumberEncoder):
    """A value counts its rank in the declared order, from 0."""

    @property
    def takes_scalars(self) -> bool:
        return False

    @property
    def rule(self) -> str:
        return f"a value of the declared order {self._order.to_pylist()!r:.300}"

    def breaks_rule(self, values: pa.Array) -> pa.Array:
        return pc.and_(_is_given(values), self._ranks(values).is_null())

    def encode(self, table: pa.Table) -> Floats:
        return as_numbers(self._ranks(table[self.name]))[:, None]

    def decode(self, axes: Floats) -> pa.Array:
        return self._order.take(np.rint(axes[:, 0]).clip(0, len(self._order) - 1).astype(np.int64))

    @cached_property
    def _order(self) -> pa.Array:
        return pa.array(
            self.column.parameters["order"], pa.float64() if self.column.type == "float" else None
        )

    def _ranks(self, values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if self.column.type in ("text", "boolean"):
            return pc.index_in(values, value_set=self._order)
        # As the column would hold them. Adding 0 turns -0 into 0.
        stored = pa.float32() if self.column.base_type == "float4" else pa.float64()
        given, order = (pc.add(each.cast(stored, safe=False), 0.0) for each in (values, self._order))
        return pc.index_in(given, value_set=order)


class ClockEncoder(NumberEncoder):
    """A time of day as hours since midnight."""

    def encode(self, table: pa.Table) -> Floats:
        return spheres.seconds_since_midnight(table[self.name].combine_chunks())[:, None] / 3600

    def decode(self, axes: Floats) -> pa.Array:
        return spheres.time_of_day_text(axes[:, 0] * 3600)


class SphereEncoder(NumericEncoder):
    """A point on a circle or sphere. Its axes share one scale, or some directions would count for more."""

    @property
    @abstractmethod
    def radius(self) -> float: ...

    def center_and_scale(self, summary: Summary, scaling: Scaling) -> tuple[Floats, Floats]:
        """It varies as a number does in each direction along it."""
        centers, scales = super().center_and_scale(summary, scaling)
        return centers, np.full(self.width, np.sqrt((scales**2).sum() / (self.width - 1)))

    def fill(self, summary: Summary) -> Floats:
        """The mean, which lies the further inside the more the rows are spread."""
        return np.broadcast_to(per_axis(summary, "mean"), self.width)


class CyclicEncoder(SphereEncoder):
    """A point on a circle whose circumference is the period. A time of day goes round it once a day."""

    @property
    def width(self) -> int:
        return 2

    @property
    def period(self) -> float:
        return float(self.column.parameters["period"])

    @property
    def radius(self) -> float:
        return self.period / (2 * np.pi)

    @property
    def rule(self) -> str | None:
        return "a time of day, such as 19:59 or 7:59:30 PM" if self.column.type == "text" else None

    def breaks_rule(self, values: pa.Array) -> pa.Array:
        return pc.and_not(_is_given(values), spheres.is_time_of_day(values).fill_null(True))

    def encode(self, table: pa.Table) -> Floats:
        if self.column.type != "text":
            return spheres.on_circle(self.coordinates[0].encode(table)[:, 0], self.period) * self.radius
        times = pc.dictionary_encode(table[self.name].combine_chunks(), null_encoding="encode")
        points = spheres.on_circle(spheres.seconds_since_midnight(times.dictionary), spheres.SECONDS_A_DAY)
        return np.asarray(points[times.indices.to_numpy()] * self.radius)

    def decode(self, axes: Floats) -> pa.Array:
        """Those within the first period."""
        turns = np.arctan2(axes[:, 1], axes[:, 0]) / (2 * np.pi) % 1
        return self.coordinates[0].decode(
            turns[:, None] * (24 if self.column.type == "text" else self.period)
        )

    @property
    def coordinates(self) -> tuple[NumericEncoder]:
        if self.column.type == "text":
            return (ClockEncoder(self.column),)
        return ((DateEncoder if self.column.is_temporal else NumberEncoder)(self.column),)


class LocationEncoder(SphereEncoder):
    """A latitude, with a longitude as its companion, is a point on the globe. It is missing if either is."""

    @property
    def width(self) -> int:
        return 3

    @property
    def radius(self) -> float:
        return EARTH_RADIUS

    @property
    def rule(self) -> str:
        what, limit = "longitude" if self.column.companion_of else "latitude", self.column.parameters["limit"]
        return f"a {what} from -{limit} to {limit} degrees"

    def breaks_rule(self, values: pa.Array) -> pa.Array:
        return pa.array(abs(as_numbers(values)) > self.column.parameters["limit"])

    def encode(self, table: pa.Table) -> Floats:
        north, east = (spheres.on_circle(as_numbers(table[name]), 360) for name in self._names)
        return np.column_stack([north[:, :1] * east, north[:, 1] + 0 * east[:, 0]]) * self.radius

    def decode(self, axes: Floats) -> pa.Array:
        return self.decode_columns(axes)[self.name]

    def decode_columns(self, axes: Floats) -> dict[str, pa.Array]:
        x, y, z = axes.T
        degrees = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
        return dict(zip(self._names, map(pa.array, degrees), strict=True))

    @property
    def coordinates(self) -> tuple[NumericEncoder, ...]:
        """The longitude first, as on a map."""
        return NumberEncoder(self.column.companions[0]), NumberEncoder(self.column)

    @property
    def _names(self) -> tuple[str, str]:
        return self.name, self.column.companions[0].name


def _is_given(values: pa.Array) -> pa.Array:
    """In text, a word such as NA is a missing value."""
    if values.type != pa.string():
        return values.is_valid()
    return pc.and_not(values.is_valid(), pc.is_in(values, pa.array(NA_WORDS)))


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


class TextEncoder(VectorEncoder):
    """A text's embedding, which is its `Column.measured`. A missing text has the zero vector."""

    def encode(self, table: pa.Table) -> NDArray[np.float32]:
        values = table[self.name]
        if not values.null_count:
            return super().encode(table)
        vectors = np.zeros((len(values), self.width), np.float32)
        vectors[values.is_valid().to_numpy()] = super().encode(pa.table({self.name: values.drop_null()}))
        return vectors

    def missing(self, table: pa.Table) -> NDArray[np.bool_] | None:
        is_zero = np.asarray(~self.encode(table).any(axis=1))
        return is_zero if is_zero.any() else None


class CategoryEncoder(Encoder):
    """A category is a code, which is equal to another or not. A missing one is a category like any other."""

    block = "codes"

    @property
    def takes_scalars(self) -> bool:
        return self.column.base_type != "float4"

    def category(self, value: object) -> object:
        """The category that a value of the column stands for."""
        return None if "na_is_missing" in self.column.traits and value in NA_WORDS else value

    def missing(self, table: pa.Table) -> NDArray[np.bool_] | None:
        if "na_is_missing" not in self.column.traits:
            return super().missing(table)
        return np.asarray(pc.is_in(table[self.name], _missing_words()).to_numpy())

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


@cache
def _missing_words() -> pa.Array:
    return pa.array([None, *NA_WORDS])


ENCODERS: dict[str, type[Encoder]] = {
    "number": NumberEncoder,
    "date": DateEncoder,
    "ordinal": OrdinalEncoder,
    "cyclic": CyclicEncoder,
    "location": LocationEncoder,
    "vector": VectorEncoder,
    "text": TextEncoder,
    "category": CategoryEncoder,
}
"""By `Column.kind`. A column of any other kind cannot be a feature."""
