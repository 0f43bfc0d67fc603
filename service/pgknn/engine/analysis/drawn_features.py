"""How a feature lies along a picture's axes, in the user's own values and units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.features.encoders import CyclicEncoder, LocationEncoder, NumericEncoder, OrdinalEncoder
from pgknn.search.points import Floats

MARGIN = 0.04
HOURS = 24
CLOCK_TICKS: dict[float, Any] = {hour: f"{hour:02}:00" for hour in range(0, HOURS + 1, 6)}


@dataclass(frozen=True)
class DrawnFeature:
    """On the straight axes of its encoder's `coordinates`."""

    encoder: NumericEncoder

    @property
    def names(self) -> list[str]:
        """One for each axis of the picture."""
        components = [f"{self.encoder.name}[{each}]" for each in range(self.encoder.column.dims)]
        return components or [each.name for each in self.encoder.coordinates]

    @property
    def ticks(self) -> dict[float, Any]:
        """The values at some positions, if positions are not the values themselves."""
        return {}

    def positions(self, table: pa.Table) -> Floats:
        """As (rows, axes), with NaN for a missing value."""
        return np.hstack([each.encode(table) for each in self.encoder.coordinates], dtype=np.float64)

    def columns(self, positions: Floats) -> dict[str, pa.Array]:
        """The inverse of `positions`."""
        coordinates = self.encoder.coordinates
        blocks = np.hsplit(positions, len(coordinates))
        return {each.name: each.decode(block) for each, block in zip(coordinates, blocks, strict=True)}

    def grid(self, axis: int, positions: Floats, steps: int) -> Floats:
        """Evenly spaced positions that cover the given ones, along one of its axes."""
        column, low, high = self.encoder.column, positions.min(), positions.max()
        margin = MARGIN * (high - low) or (1 if column.is_temporal else max(MARGIN * abs(high), 1))
        if column.type == "date":
            return np.unique(np.linspace(np.floor(low - margin), np.ceil(high + margin), steps).round())
        return np.linspace(low - margin, high + margin, steps)

    def for_drawing(self, positions: Floats) -> NDArray[Any]:
        """Along one axis: dates as datetime64, and numbers as they are."""
        if not self.encoder.column.is_temporal:
            return positions
        dates = self.encoder.coordinates[0].decode(positions[:, None])
        return np.asarray(dates.to_numpy(zero_copy_only=False))


class _Ordinal(DrawnFeature):
    @property
    def ticks(self) -> dict[float, Any]:
        return dict(enumerate(self.encoder.column.parameters["order"]))

    def grid(self, axis: int, positions: Floats, steps: int) -> Floats:
        return np.linspace(-0.499, len(self.ticks) - 0.501, steps)


@dataclass(frozen=True)
class _Cyclic(DrawnFeature):
    """Over one period. A time of day is drawn in hours."""

    encoder: CyclicEncoder

    @property
    def ticks(self) -> dict[float, Any]:
        return CLOCK_TICKS if self.encoder.column.type == "text" else {}

    def positions(self, table: pa.Table) -> Floats:
        """Numbers that lie within one period stay as they are, so that months run from 1 to 12."""
        given = super().positions(table)
        span = np.fmax.reduce(given, None, initial=-np.inf) - np.fmin.reduce(given, None, initial=np.inf)
        return given if span <= self._period else given % self._period

    def grid(self, axis: int, positions: Floats, steps: int) -> Floats:
        low, high = positions.min(), positions.max()
        first = 0 if low >= 0 and high < self._period else (low + high - self._period) / 2
        return np.linspace(first, first + self._period, steps)

    @property
    def _period(self) -> float:
        return HOURS if self.encoder.column.type == "text" else self.encoder.period


class _Location(DrawnFeature):
    """As on a map: the longitude across, and the latitude up."""

    def positions(self, table: pa.Table) -> Floats:
        east, north = super().positions(table).T
        if not np.isnan(east).all():
            # Places on both sides of the date line, or of Greenwich, stay together.
            ways = east, east % 360, (east + 180) % 360 - 180
            east = min(ways, key=lambda each: round(np.nanmax(each) - np.nanmin(each)))
        return np.column_stack([east, north])

    def columns(self, positions: Floats) -> dict[str, pa.Array]:
        east, north = positions.T
        return super().columns(np.column_stack([(east + 180) % 360 - 180, north]))

    def grid(self, axis: int, positions: Floats, steps: int) -> Floats:
        grid = super().grid(axis, positions, steps)
        return np.linspace(max(grid[0], -90), min(grid[-1], 90), steps) if axis else grid


def drawn_feature(encoder: NumericEncoder) -> DrawnFeature:
    if isinstance(encoder, CyclicEncoder) and not encoder.column.is_temporal:
        return _Cyclic(encoder)
    if isinstance(encoder, OrdinalEncoder):
        return _Ordinal(encoder)
    return _Location(encoder) if isinstance(encoder, LocationEncoder) else DrawnFeature(encoder)
