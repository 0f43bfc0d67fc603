"""The reference for ordinal, cyclic and location features, by textbook formulas."""

import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from tests.reference import Reference

EARTH = 6371


@dataclass(frozen=True)
class Ordinal:
    order: tuple

    def value(self, row, name):
        return None if row[name] is None else self.order.index(row[name])


@dataclass(frozen=True)
class Cyclic:
    period: float

    @property
    def radius(self):
        return self.period / math.tau

    def number(self, value):
        if not isinstance(value, str):
            return value
        time = datetime.strptime(value, "%I:%M %p" if value.endswith("M") else "%H:%M")
        return time.hour + time.minute / 60

    def value(self, row, name):
        if row[name] is None:
            return None
        angle = self.number(row[name]) % self.period / self.radius
        return [round(self.radius * each(angle), 12) for each in (math.cos, math.sin)]

    def arc(self, a, b, name):
        gap = (self.number(a[name]) - self.number(b[name])) % self.period
        return min(gap, self.period - gap)


@dataclass(frozen=True)
class Location:
    longitude: str
    radius = EARTH

    def value(self, row, name):
        if row[name] is None or row[self.longitude] is None:
            return None
        north, east = math.radians(row[name]), math.radians(row[self.longitude])
        unit = math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)
        return [round(EARTH * each, 9) for each in unit]

    def arc(self, a, b, name):
        if self.value(a, name) == self.value(b, name):
            return 0.0
        north_a, north_b, east = map(math.radians, (a[name], b[name], a[self.longitude] - b[self.longitude]))
        haversine = math.sin((north_a - north_b) / 2) ** 2
        haversine += math.cos(north_a) * math.cos(north_b) * math.sin(east / 2) ** 2
        return 2 * EARTH * math.asin(min(math.sqrt(haversine), 1))


class KindsReference(Reference):
    """In `features`, a kind may also be one of the classes here. A location goes by its latitude's name."""

    def _axes(self, name, kind):
        if isinstance(kind, str):
            return super()._axes(name, kind)
        weight = (self.settings["feature_weights"] or {}).get(name, 1)
        present = [value for row in self.training if (value := kind.value(row, name)) is not None]

        def read(row, fill):
            return fill if (value := kind.value(row, name)) is None else value

        if isinstance(kind, Ordinal):
            median = np.median(present)
            return [("number", lambda row: read(row, median), *self._scaling(present), weight)]
        centers, factors = zip(*map(self._scaling, np.transpose(present).tolist()), strict=True)
        spread = math.sqrt(sum(each**-2 for each in factors if each) / (len(factors) - 1))
        factor, mean = 1 if self.settings["scaling"] == "none" else spread and 1 / spread, np.mean(present, 0)
        return [
            ("number", lambda row, i=i: read(row, mean)[i], center, factor, weight)
            for i, center in enumerate(centers)
        ]

    def distance(self, a, b):
        weights = {name: (self.settings["feature_weights"] or {}).get(name, 1) for name in self.features}
        compared = [(name, self.features[name]) for name, weight in weights.items() if np.any(weight)]
        is_minkowski = self.settings["metric"] not in ("cosine", "hamming", "learned")
        if not (is_minkowski and len(compared) == 1 and isinstance(compared[0][1], Cyclic | Location)):
            return super().distance(a, b)
        ((name, kind),) = compared
        missing = sum(kind.value(row, name) is None for row in (a, b))
        # A missing value lies at the centre, a radius from every other: the chord of a sixth of a turn.
        return weights[name] * (
            [math.tau * kind.radius / 6, 0.0][missing - 1] if missing else kind.arc(a, b, name)
        )

    def _embed(self, row):
        declared = {name: kind for name, kind in self.features.items() if not isinstance(kind, str)}
        return super()._embed(row | {name: kind.value(row, name) for name, kind in declared.items()})
