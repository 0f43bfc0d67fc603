"""Cross-validation splits: stratified, grouped, time-series and predefined. Each gives every row a fold."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.errors import InputError
from pgknn.search.points import Floats, Integers

DEFAULT_FOLDS = 5
MAX_FOLDS = 1_000
LEAVE_ONE_OUT = "loo"
NO_FOLD = -1
"""The fold of a row that only ever trains, and the key of a row whose split column is null."""

LEAST_LATEST_ROWS = 1_000
ENOUGH_ROWS, ENOUGH_RARER_ROWS = 2_000, 300  # to tell candidates apart

Cv = int | float | str


@dataclass(frozen=True)
class Split:
    folds: Integers  # the fold that validates each row
    sampled: NDArray[np.bool_]  # false for rows that a sample leaves out of validation
    first_trained: Integers | None = None  # in time order: the first fold that each row comes before
    leaves_one_out: bool = False  # a fold trains on all rows, and each row is searched without itself
    groups: Integers | None = None  # in time order: a fold does not train on the groups that it validates

    @property
    def count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def validated(self) -> int:
        """How many rows all the folds validate."""
        return int(np.count_nonzero((self.folds != NO_FOLD) & self.sampled))

    def validation(self, fold: int) -> Integers:
        return np.flatnonzero((self.folds == fold) & self.sampled)

    def training(self, fold: int) -> Integers:
        return np.arange(len(self.folds)) if self.leaves_one_out else self.outside(fold)

    def outside(self, fold: int) -> Integers:
        """The rows whose targets may shape the feature space in which `fold` is scored."""
        outside = self.folds != fold if self.first_trained is None else self.first_trained <= fold
        if self.groups is not None:
            outside &= ~np.isin(self.groups, self.groups[self.folds == fold])
        return np.flatnonzero(outside)

    @property
    def max_k(self) -> int:
        """The largest k that every fold can serve."""
        return len(self.folds) - 1 if self.leaves_one_out else self.least_outside

    @cached_property
    def least_outside(self) -> int:
        """The fewest rows that any fold may learn from."""
        if self.first_trained is not None:
            return min(len(self.training(fold)) for fold in range(1 if self.groups is None else self.count))
        return len(self.folds) - int(np.bincount(self.folds[self.folds != NO_FOLD]).max())


def check_cv(cv: Any) -> Cv:
    if isinstance(cv, str) and cv.lower() == LEAVE_ONE_OUT:
        return LEAVE_ONE_OUT
    if isinstance(cv, Real) and 0 < float(cv) < 1:
        return float(cv)
    if isinstance(cv, Integral) and 2 <= int(cv) <= MAX_FOLDS:
        return int(cv)
    raise InputError(
        f"cv must be a number of folds from 2 to {MAX_FOLDS:,}, a hold-out share between 0 and 1, "
        f"or 'loo', not {cv!r}."
    )


def stratified(strata: Integers, cv: int | float, random: np.random.Generator) -> Integers:
    """Shuffled k-fold or hold-out, in which every fold has its share of each stratum to within one row."""
    rows = len(strata)
    order = random.permutation(rows)
    order = order[np.argsort(strata[order], kind="stable")]
    folds = np.full(rows, NO_FOLD)
    if isinstance(cv, int):
        _require(rows, cv, "rows with a target")
        folds[order] = np.arange(rows) % cv
    else:
        order = order[np.bincount(strata)[strata[order]] > 1]  # a class's only row must train
        _require(len(order), cv, "rows whose target another row shares")
        held = _hold_out_size(len(order), cv)
        folds[order[(2 * np.arange(held) + 1) * len(order) // (2 * held)]] = 0
    return folds


def enough_folds(folds: Integers, strata: Integers) -> Integers:
    """Only the first folds, as many as validate enough rows, and enough beside the commonest class."""
    rarer = len(strata) - np.bincount(strata).max()
    share = max(ENOUGH_ROWS / len(strata), ENOUGH_RARER_ROWS / rarer if rarer else 0)
    return np.where(folds < share * (folds.max() + 1), folds, NO_FOLD)


def grouped(groups: Integers, strata: Integers, cv: Cv, random: np.random.Generator) -> Integers:
    """Group k-fold or hold-out. `groups` numbers them from 0; `loo` leaves out one group at a time."""
    sizes = np.bincount(groups)
    if isinstance(cv, str):
        return predefined(groups, "groups")
    _require(len(sizes), cv, "groups")
    order = random.permutation(len(sizes))
    folds = np.full(len(sizes), NO_FOLD)
    if isinstance(cv, float):
        folds[order[: 1 + _nearest(np.cumsum(sizes[order])[:-1], cv * len(groups))]] = 0
        return folds[groups]

    # Largest first, each to the fold with least of its stratum: classes are spread as well as rows.
    stratum = np.empty(len(sizes), np.int64)
    stratum[groups] = strata
    order = order[np.argsort(-sizes[order], kind="stable")]
    loads, totals = np.zeros((strata.max() + 1, cv), np.int64), np.zeros(cv, np.int64)
    for group in order:
        load = loads[stratum[group]]
        fold = folds[group] = np.argmin(load * len(groups) + totals) if totals.all() else np.argmin(totals)
        load[fold] += sizes[group]
        totals[fold] += sizes[group]
    return folds[groups]


def time_series(times: Integers, cv: int | float) -> Integers:
    """Forward chaining: validate the latest rows in consecutive spans. Rows of one time stay together."""
    rows, ends = len(times), np.cumsum(np.bincount(times))[:-1]  # in rows, as `starts` are
    if isinstance(cv, float):
        _require(len(ends) + 1, cv, "distinct values to order by")
        starts = np.array([rows - _hold_out_size(rows, cv)])
    else:
        _require(len(ends) + 1, cv, "distinct values to order by", spare=1)
        starts = rows - rows // (cv + 1) * np.arange(cv, 0, -1)
    cuts = np.array([_nearest(ends, start) for start in starts])
    # A time with many rows may draw several cuts: move them apart, so that no fold is empty.
    steps = np.arange(len(cuts))
    cuts = np.minimum(np.maximum.accumulate(cuts - steps), len(ends) - len(cuts)) + steps
    return np.searchsorted(cuts, times, "left") - 1


def latest(times: Integers, *, is_partitioned: bool) -> Integers:
    """The default for a dataset's own time order: the later half of the rows, in up to five spans.

    Earlier rows have too few rows before them to tell how the whole dataset predicts. A partition has fewer
    still, so there it is the last sixth. There must be two distinct times.
    """
    starts = latest_starts(times.astype(np.float64), is_partitioned=is_partitioned)
    return np.searchsorted(starts, times, "right") - 1


def latest_starts(moments: Floats, *, is_partitioned: bool) -> list[float]:
    """The first time in each span of `latest`. Empty unless two differ.

    Times may be NaN. They are sorted in place, since there may be one for each row of a huge table.
    """
    moments.sort()
    rows, starts = int(moments.searchsorted(np.nan)), set()
    held = min(rows / 2, max(rows / 6, LEAST_LATEST_ROWS)) if is_partitioned else rows / 2
    for start in rows - held * np.arange(DEFAULT_FOLDS, 0, -1) / DEFAULT_FOLDS if rows else ():
        # Rows of one time stay together, so the span starts at the nearer end of those.
        ends = np.array([moments.searchsorted(moments[int(start)], side) for side in ("left", "right")])
        if len(ends := ends[(ends > 0) & (ends < rows)]):
            starts.add(float(moments[ends[_nearest(ends, start)]]))
    return sorted(starts)


def predefined(keys: Integers, what: str) -> Integers:
    """One fold for each distinct key."""
    folds = int(keys.max()) + 1
    if folds > MAX_FOLDS or len(np.unique(keys)) < 2:
        raise InputError(f"{what} must part the rows into 2 to {MAX_FOLDS:,} folds, but gives {folds:,}.")
    return keys


def sample(folds: Integers, size: int | None, random: np.random.Generator) -> NDArray[np.bool_]:
    """About `size` of the validation rows, and at least one of each fold."""
    validated = np.flatnonzero(folds != NO_FOLD)
    if size is None or len(validated) <= size:
        return np.ones(len(folds), np.bool_)
    order = random.permutation(validated)
    sampled = np.zeros(len(folds), np.bool_)
    sampled[order[:size]] = sampled[order[np.unique(folds[order], return_index=True)[1]]] = True
    return sampled


def _hold_out_size(rows: int, share: float) -> int:
    return min(max(math.ceil(round(share * rows, 9)), 1), rows - 1)


def _nearest(ascending: Integers, wanted: float) -> int:
    return int(np.argmin(abs(ascending - wanted)))


def _require(found: int, cv: int | float, what: str, spare: int = 0) -> None:
    needed = cv + spare if isinstance(cv, int) else 2
    if found < needed:
        raise InputError(f"cv={cv} needs {needed} {what}, but there are {found}. Lower cv or add rows.")
