"""The search for similar windows, and their vote on what comes next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgknn.features.settings import Settings
from pgknn.features.space import Placed, euclidean
from pgknn.predict.forecasting.averages import carried_forward, known_mean, ratio, running_sums
from pgknn.predict.forecasting.levels import Level
from pgknn.predict.neighbor_lists import entry_positions
from pgknn.predict.voting import REGRESSION, vote
from pgknn.search.partitions import NO_PARTITION, PartitionedIndex
from pgknn.search.points import Floats, Integers, Points
from pgknn.search.results import Voters

SPANS = 6  # a window is compared by its means over this many, which grow longer into the past
# Beside the spread of the windows, which is 1:
PHASE_WEIGHT = 0.3  # of a place in the season
AGE_WEIGHT = 0.7  # of the whole history's length
GAP_COUNT = 1e-6  # a window with a gap at some step has next to no weight there

_EQUAL_VOTES = Settings(weights="uniform", ties="first")


class WindowChoice(NamedTuple):
    length: int
    is_relative: bool  # to its level, and what followed it to its level's trend


class NearestWindows(NamedTuple):
    """As (series, origins, k), nearest first. Past the last that was found, a distance is infinite."""

    ends: Integers  # the place of each window's last value
    distances: Floats


@dataclass(frozen=True)
class Windows:
    """The windows of seasonally adjusted `values`. Only what lies before `cut` is searched, and votes."""

    values: Floats
    level: Level
    phases: Floats  # (places, axes)
    cut: int
    horizon: int

    @property
    def count(self) -> int:
        """How many are searched. The latest have too little after them."""
        return self.cut - max(min(self.horizon, self.cut // 4), 1)

    def nearest(self, choice: WindowChoice, origins: Integers, k: int) -> NearestWindows:
        series, count = len(self.values), self.count
        axes = self._axes(choice, np.concatenate([np.arange(count), origins - 1]))
        numbers = np.arange(series)
        is_usable = ~np.isnan(self.values[:, :count])
        is_usable[:, : min(choice.length - 1, count // 4)] = False  # mostly padding
        index = PartitionedIndex(
            _points(axes[:, :count]),
            euclidean(axes.shape[2]),
            np.where(is_usable, numbers[:, None], NO_PARTITION).ravel(),
        )
        found = index.nearest(_points(axes[:, count:]), numbers.repeat(len(origins)), k)
        shape = series, len(origins), k
        ends, distances = np.zeros(shape, np.int64), np.full(shape, np.inf)
        entries = entry_positions(k * np.arange(len(found.starts)), found.stops - found.starts)
        ends.ravel()[entries], distances.ravel()[entries] = found.rows % count, found.distances
        return NearestWindows(ends, distances)

    def votes(
        self,
        choice: WindowChoice,
        found: NearestWindows,
        origins: Integers,
        steps: Integers,
        ks: Sequence[int],
    ) -> Floats:
        """The forecasts of each k, as (ks, series, origins, steps)."""
        series, _, k = found.ends.shape
        ends = found.ends.reshape(series, -1)
        seen = np.hstack([self.values[:, : self.cut], np.full((series, self.horizon), np.nan)])
        followed = seen[np.arange(series)[:, None, None], ends[..., None] + steps]
        if choice.is_relative:
            followed -= self.level.ahead(ends, steps)
            expected = self.level.ahead(origins - 1, steps)
        else:
            expected = known_mean(seen)[:, None, None]
            followed -= expected
        followed[np.isinf(found.distances).reshape(series, -1)] = np.nan
        targets = followed.reshape(-1, k, len(steps)).transpose(0, 2, 1).ravel()
        gaps, starts = np.isnan(targets), np.arange(0, len(targets), k)
        voters = Voters(
            starts,
            starts + k,
            found.distances.reshape(-1, k).repeat(len(steps), axis=0).ravel(),
            np.where(gaps, 0, targets),
            np.where(gaps, GAP_COUNT, 1),
        )
        answers = vote(voters, ks, _EQUAL_VOTES, REGRESSION).answers
        return np.asarray(expected + answers.reshape(len(ks), series, len(origins), len(steps)))

    def _axes(self, choice: WindowChoice, ends: Integers) -> Floats:
        """The windows that end at these places as points, the searched ones first."""
        edges = np.unique(np.rint([0, *np.geomspace(1, choice.length, SPANS)]).astype(np.int64))
        first = self.values[:, :1]
        sums = running_sums(np.pad(carried_forward(self.values) - first, ((0, 0), (choice.length, 0))))
        means = np.diff(sums[:, ends[:, None] + choice.length + 1 - edges]) / -np.diff(edges)
        if choice.is_relative:
            means -= (self.level.value[:, ends] - first)[..., None]
        spread = np.sqrt(means[:, : self.count].var(axis=1).sum(axis=1))
        shared = np.column_stack([PHASE_WEIGHT * self.phases[ends], AGE_WEIGHT * ends / self.cut])
        scaled = ratio(means, np.where(spread > 1e-12, spread, 0)[:, None, None])
        return np.concatenate([scaled, np.broadcast_to(shared, (len(means), *shared.shape))], axis=2)


def _points(axes: Floats) -> Points:
    return Placed.at(np.ascontiguousarray(axes.reshape(-1, axes.shape[2])), None).points
