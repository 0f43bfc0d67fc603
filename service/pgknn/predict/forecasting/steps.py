"""Finds the step between a series' times, and numbers the times in steps.

Times are ascending and distinct: plain numbers, or seconds since 1970.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats, Integers

HOUR, DAY = 3600, 86400
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
UNITS = {"day": DAY, "hour": HOUR, "minute": 60, "second": 1, "millisecond": 1e-3}
MOST_JITTER = 0.3  # in steps
WORKDAYS = (True,) * 5 + (False,) * 2


class IrregularTimeError(Exception):
    """The time at `position` lies between the steps of the others."""

    def __init__(self, position: int, step: str) -> None:
        self.position, self.step = position, step


@dataclass(frozen=True, kw_only=True)
class TimeGrid(ABC):
    """Evenly stepped times, of which the series' first is at place 0."""

    step: str  # in words
    periods: tuple[float, ...]  # of the calendar's cycles, in steps
    zone: str | None = None

    @abstractmethod
    def times(self, places: Integers) -> Floats: ...

    def clock(self, places: Integers) -> Floats:
        """The local time of consecutive places, in steps from the first."""
        return np.arange(len(places), dtype=np.float64)


@dataclass(frozen=True, kw_only=True)
class FixedGrid(TimeGrid):
    """Steps of one length, whatever the local time does."""

    first: float
    length: float

    def times(self, places: Integers) -> Floats:
        return self.first + self.length * places

    def clock(self, places: Integers) -> Floats:
        times = self.times(places)
        offsets = to_local(times, self.zone) - times
        return np.asarray(super().clock(places) + (offsets - offsets[0]).round() / self.length)


@dataclass(frozen=True, kw_only=True)
class DayGrid(TimeGrid):
    """Every `days`-th of the `weekdays`, at one local time."""

    first: np.datetime64
    days: int
    weekdays: tuple[bool, ...]  # from Monday
    time_of_day: float

    def times(self, places: Integers) -> Floats:
        days = np.busday_offset(self.first, self.days * places, weekmask=self.weekdays)
        return from_local(days.astype(np.float64) * DAY + self.time_of_day, self.zone)


@dataclass(frozen=True, kw_only=True)
class MonthGrid(TimeGrid):
    first: np.datetime64
    months: int
    day: int  # from 0. A month that is too short has its last.
    roll: Any  # how a day moves off a weekend, as numpy names it, or None
    time_of_day: float

    def times(self, places: Integers) -> Floats:
        days = _days_in(self.first + self.months * places, self.day, self.roll)
        return from_local(days.astype(np.float64) * DAY + self.time_of_day, self.zone)


def number_grid(times: Floats, *, whole: bool) -> tuple[TimeGrid, Integers]:
    """The grid of plain numbers, and each one's place on it."""
    first, length, places = _even_steps(times, (1,), whole)
    grid = FixedGrid(step=f"{length:.6g}", periods=(), first=first, length=length)
    return _checked(grid, times, places)


def are_digits_of_dates(numbers: Floats) -> bool:
    """Whether they read as 202412 or 20241231, and jump as those do at the end of a year or month."""
    months = numbers // 100 if numbers[0] > 1e7 else numbers
    is_month = (months > 180_000) & (months < 220_000) & np.isin(months % 100, np.arange(1, 13))
    return bool(is_month.all() and np.ptp(np.diff(numbers)) > 60)


def time_grid(times: Floats, *, instants: bool = False, zone: str | None = None) -> tuple[TimeGrid, Integers]:
    """The grid of dates or times, and each one's place on it. `instants` may keep a time of day in a zone."""
    for each in dict.fromkeys([zone, None]):
        if found := _calendar_grid(times, each):
            return found
    if instants and (guess := _zone_of(times)) and (found := _calendar_grid(times, guess)):
        return found
    first, length, places = _even_steps(times, tuple(UNITS.values()), False)
    unit = next((name for name, size in UNITS.items() if length % size == 0), "second")
    step = _counted(length / UNITS[unit], unit)
    grid = FixedGrid(step=step, periods=_periods(length), zone=zone, first=first, length=length)
    return _checked(grid, times, places)


def to_local(times: Floats, zone: str | None) -> Floats:
    if zone in (None, "UTC"):
        return times
    import pandas as pd

    local = pd.DatetimeIndex(as_datetimes(times), tz="UTC").tz_convert(zone).tz_localize(None)
    return _seconds(local.to_numpy())


def from_local(times: Floats, zone: str | None) -> Floats:
    """A time that a change of the clocks skips moves forward, and one that it repeats is the first."""
    if zone in (None, "UTC"):
        return times
    import pandas as pd

    local = pd.DatetimeIndex(as_datetimes(times))
    instants = local.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    return _seconds(instants.tz_convert(None).to_numpy())


def as_datetimes(times: Floats) -> NDArray[np.datetime64]:
    return np.asarray(np.rint(times * 1e6).astype(np.int64).astype("M8[us]"))


def _seconds(times: NDArray[np.datetime64]) -> Floats:
    return times.astype("M8[us]").astype(np.int64) / 1e6


def _counted(count: float, unit: str) -> str:
    return f"{count:.6g} {unit}{'s' * (count != 1)}"


def _periods(step: float) -> tuple[float, ...]:
    """The three shortest cycles of the calendar that span several steps."""
    return tuple(cycle / step for cycle in (HOUR, DAY, WEEK, YEAR) if cycle >= 2 * step)[:3]


def _calendar_grid(times: Floats, zone: str | None) -> tuple[TimeGrid, Integers] | None:
    """None unless all times have one local time of day."""
    numbers, seconds = np.divmod(to_local(times, zone), DAY)
    gaps, time_of_day = np.diff(numbers).astype(np.int64), float(seconds[0])
    if np.ptp(seconds) > 1e-3 or not gaps.all():
        return None
    days, common = numbers.astype(np.int64).astype("M8[D]"), int(np.gcd.reduce(gaps))
    if found := _month_grid(days, common, time_of_day, zone):
        return found
    if (gaps == common).mean() < 0.1:  # such as weeks of which some end on Thursday
        return None
    weekdays = np.bincount((numbers.astype(np.int64) + 3) % 7, minlength=7) > 0
    open_days, weeks = int(weekdays.sum()), (numbers[-1] - numbers[0] + 1) / 7
    # A weekday that has no value is closed, unless gaps are so many that it may be chance.
    is_closed = (1 - min(len(days) / (weeks * open_days), 0.9)) ** int(weeks) < 0.002
    if common == 1 and open_days < 7 and (is_closed or tuple(weekdays) == WORKDAYS):
        step, periods = f"1 business day ({open_days} a week)", (open_days, open_days * YEAR / WEEK)
        mask, periods_found = tuple(weekdays.tolist()), tuple(map(float, periods))
    else:
        step = _counted(common // 7, "week") if common % 7 == 0 else _counted(common, "day")
        mask, periods_found = (True,) * 7, _periods(common * DAY)
    grid = DayGrid(
        step=step,
        periods=periods_found,
        zone=zone,
        first=days[0],
        days=common,
        weekdays=mask,
        time_of_day=time_of_day,
    )
    return grid, np.busday_count(days[0], days, weekmask=mask) // common


def _month_grid(
    days: NDArray[np.datetime64], common_days: int, time_of_day: float, zone: str | None
) -> tuple[TimeGrid, Integers] | None:
    months = days.astype("M8[M]")
    places, within = (months - months[0]).astype(np.int64), (days - months).astype(np.int64)
    if not np.diff(places).all():
        return None
    anchors = [(30, None), (int(within.max()), None), (0, "forward"), (30, "backward")]
    anchor = next((each for each in anchors if (_days_in(months, *each) == days).all()), None)
    if anchor is None and common_days >= 7 and (np.diff(days).astype(np.int64) == common_days).any():
        return None  # every 4 weeks, or every 30 days
    day, roll = anchor or (int(np.median(within)), None)
    count = int(np.gcd.reduce(places))
    unit, size = next(each for each in (("year", 12), ("quarter", 3), ("month", 1)) if count % each[1] == 0)
    grid = MonthGrid(
        step=_counted(count // size, unit),
        periods=(12 / count,) * (count <= 6),
        zone=zone,
        first=months[0],
        months=count,
        day=day,
        roll=roll,
        time_of_day=time_of_day,
    )
    return grid, places // count


def _days_in(months: NDArray[np.datetime64], day: int, roll: Any) -> NDArray[np.datetime64]:
    days = np.minimum(months.astype("M8[D]") + day, (months + 1).astype("M8[D]") - 1)
    return np.asarray(days if roll is None else np.busday_offset(days, 0, roll))


def _zone_of(times: Floats) -> str | None:
    """A zone whose daylight saving explains times that are whole days apart, give or take an hour."""
    shifts = (np.diff(times) + HOUR) % DAY - HOUR
    if np.diff(times).min() < DAY - HOUR or not np.isin(abs(shifts), (0, HOUR)).all():
        return None
    changes = np.flatnonzero(shifts)[-8:]
    return _zone_with_one_time_of_day(tuple(times[np.append(changes, changes + 1)].tolist()))


@lru_cache(64)
def _zone_with_one_time_of_day(times: tuple[float, ...]) -> str | None:
    """Of those that fit, the one in which that time is earliest, since it is usually midnight."""
    fitting = []
    for name in available_timezones():
        zone = ZoneInfo(name)
        if len(local := {datetime.fromtimestamp(each, zone).time() for each in times}) == 1:
            fitting.append((local.pop(), name))
    return min(fitting)[1] if fitting else None


def _even_steps(times: Floats, units: tuple[float, ...], whole: bool) -> tuple[float, float, Integers]:
    """The first time and the step of an even grid that `times` lie near, and their places on it."""
    gaps = np.diff(times)
    short = np.sort(gaps)[len(gaps) // 5]  # the shortest may be a stray time's, and most may be holes
    counts = np.rint(gaps / np.median(gaps[abs(gaps / short - 1) < 0.45]))
    is_near = counts == 1  # a long hole's count is a guess until the step is known well
    length = float(gaps[is_near].mean())
    if not is_near.all() and np.ptp(gaps[is_near]) < 1e-3 * length:
        length = float(np.median(gaps[is_near]))
    else:
        length = float((times[-1] - times[0]) / np.rint(gaps / length).sum())
    for unit in units:
        if (rounded := round(length / unit) * unit) and (whole or abs(rounded / length - 1) < 0.01):
            length = rounded
            break
    turns = np.exp(2j * np.pi * ((times - times[0]) / length % 1))
    places = np.rint((times - times[0]) / length - np.angle(turns.mean()) / (2 * np.pi)).astype(np.int64)
    places -= places[0]
    return float(np.sort(times - length * places)[len(times) // 2]), length, places


def _checked(grid: FixedGrid, times: Floats, places: Integers) -> tuple[TimeGrid, Integers]:
    strays = abs(times - grid.times(places)) / grid.length
    shared = np.flatnonzero(np.diff(places) == 0)
    if len(shared):
        raise IrregularTimeError(int(shared[0] + strays[shared[0] : shared[0] + 2].argmax()), grid.step)
    if strays.max() > MOST_JITTER:
        raise IrregularTimeError(int(strays.argmax()), grid.step)
    return grid, places
