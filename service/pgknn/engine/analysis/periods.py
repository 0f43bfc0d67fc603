"""Grouping judged rows by the period of time that each falls in."""

import math
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.session import Session
from pgknn.errors import InputError, unknown
from pgknn.features.arrays import as_numbers
from pgknn.features.settings import k_or_default
from pgknn.features.time_order import TimeOrder
from pgknn.search.points import Floats, Integers
from pgknn.store import times
from pgknn.tables import resolve_name

if TYPE_CHECKING:
    import pandas as pd

FREQUENCIES = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
MOST_PERIODS = 5_000
MOST_EMPTY_PERIODS = 24  # that are listed in a row, so that a stray date cannot crowd out the rest
MOST_SPANS = 60  # each has a search structure of its own
CALENDAR_SECONDS = (-62_135_510_400, 253_402_128_000)  # the years 1 to 9999, in any zone
NO_PERIOD = np.iinfo(np.int64).min


@dataclass(frozen=True)
class PeriodOptions:
    period: str | float | None = None
    column: str | None = None
    time_zone: str | None = None


@dataclass(frozen=True)
class Periods:
    """Periods are numbered consecutively. A time is a float, as `knn._time_sql` gives it."""

    order: TimeOrder
    length: str | float  # a key of FREQUENCIES, or a width on a column of numbers
    zone: str | None  # whose calendar applies, if the times are instants

    def __str__(self) -> str:
        length = self.length if isinstance(self.length, str) else f"steps of {self.length:g}"
        return f"{length} of {self.order}" + (f", in {self.zone}" if self.zone else "")

    def numbers(self, moments: Floats) -> Integers:
        """The period of each time, or NO_PERIOD."""
        import pandas as pd

        numbers = np.full(len(moments), NO_PERIOD)
        if not isinstance(self.length, str):
            known = abs(moments) < 1e18 * self.length
            numbers[known] = np.floor(np.round(moments[known] / self.length, 9))  # 0.3 / 0.1 is just under 3
            return numbers
        known = (moments >= CALENDAR_SECONDS[0]) & (moments <= CALENDAR_SECONDS[1])
        clock = pa.array(np.floor(moments[known]).astype(np.int64), pa.timestamp("s", self.zone))
        local = pd.DatetimeIndex(clock.to_pandas()).tz_localize(None)
        numbers[known] = local.to_period(FREQUENCIES[self.length]).astype(np.int64)
        return numbers

    def labels(self, numbers: Integers) -> "pd.Index[Any]":
        """Calendar periods, or the number at which each period starts."""
        import pandas as pd

        if isinstance(self.length, str):
            days = pd.PeriodIndex.from_ordinals(numbers, freq=FREQUENCIES[self.length])
            return pd.PeriodIndex(days, name="period")
        return pd.Index([float(f"{each:.15g}") for each in numbers * self.length], name="period").astype(
            np.int64 if isinstance(self.length, int) else np.float64
        )

    def listed(self, numbers: Integers) -> Integers:
        """The periods that have rows, and the gaps between them. A long gap has only its first."""
        found = np.unique(numbers[numbers != NO_PERIOD])
        if not len(found):
            raise InputError(f"No row that is scored has a time in {self.order}, so there are no periods.")
        if len(found) > MOST_PERIODS:
            raise InputError(
                f"By {self}, the rows fall in {len(found):,} periods, and the limit is {MOST_PERIODS:,}. "
                "Choose a longer period."
            )
        gaps = [np.arange(a + 1, b if b - a - 1 <= MOST_EMPTY_PERIODS else a + 2) for a, b in pairwise(found)]
        return np.sort(np.concatenate([found, *gaps]))

    def span_starts(self, moments: Floats, numbers: Integers, least: int) -> list[float]:
        """The first time of each period with `least` rows before it. If those are many, some share a span."""
        self.listed(numbers)  # which refuses none, or too many
        in_order = np.argsort(moments)
        moments, numbers = moments[in_order], numbers[in_order]
        known = numbers != NO_PERIOD
        earlier = np.unique(numbers[known], return_index=True)[1]
        if not len(starts := moments[known][earlier[earlier >= least]]):
            raise InputError(
                f"By {self}, no period has {least:,} rows before it to be predicted from. "
                "Choose a shorter period."
            )
        return [float(each) for each in starts[:: math.ceil(len(starts) / MOST_SPANS)]]


def periods_for(session: Session, options: PeriodOptions) -> Periods | None:
    """The options, checked against the dataset."""
    schema, length = session.schema, options.period
    if length is None:
        if options != PeriodOptions():
            raise InputError("period_column and time_zone go with a period, such as period='month'.")
        return None
    if isinstance(length, str) and length not in FREQUENCIES:
        raise unknown("period", length, FREQUENCIES)
    if not isinstance(length, str) and (
        isinstance(length, bool) or not isinstance(length, Real) or not 0 < length < math.inf
    ):
        raise InputError(f"period is one of {', '.join(FREQUENCIES)}, or a positive number, not {length!r}.")
    if options.column is not None:
        order = TimeOrder((resolve_name(options.column, list(schema.by_name), "period_column"),))
    elif not (order := session.time_order):
        raise InputError(
            f"Dataset {schema.name!r} has no time order. Give it one with configure(time=...), or name a "
            "column of dates in period_column=."
        )
    column = schema.by_name[order.columns[0]]
    if not column.is_temporal and column.type not in ("integer", "float"):
        raise InputError(f"Column {column.name!r} holds neither dates nor numbers, so it has no periods.")
    if (column.is_temporal or len(order.columns) > 1) != isinstance(length, str):
        held = "numbers: give a period's width, such as 10" if isinstance(length, str) else "dates: use 'day'"
        raise InputError(f"period={length!r} does not suit {order}, which holds {held}.")
    if column.type != "timestamptz":
        if options.time_zone is not None:
            raise InputError(f"The times in {order} have no zone, so time_zone does not apply to them.")
        return Periods(order, length, None)
    if options.time_zone is not None:
        try:
            ZoneInfo(options.time_zone)
        except (KeyError, ValueError, TypeError, OSError):
            raise InputError(f"time_zone is such as 'Europe/Paris', not {options.time_zone!r}.") from None
    return Periods(order, length, options.time_zone or column.traits.get("zone", "UTC"))


@dataclass(frozen=True)
class StoredTimes:
    """The rows that vote. In the dataset's own time order, each period is predicted from those before."""

    ids: pa.ChunkedArray
    moments: Floats
    starts: list[float] | None = None  # of the spans that are judged, in that order
    until: float | None = None  # the first time that lies beyond every period
    notes: tuple[str, ...] = ()  # on rows that are not judged

    def moments_of(self, ids: pa.Array) -> Floats:
        return self.moments[np.asarray(pc.index_in(ids, value_set=self.ids), np.int64)]


def stored_times(session: Session, periods: Periods) -> StoredTimes:
    beside, order = [session.schema.id_column], periods.order
    ids, column = times.read(session.connection, session.info, order, session.voting, beside).columns
    moments = as_numbers(column)
    if not len(ids) or order.columns != session.time_order.columns:
        return StoredTimes(ids, moments)
    numbers = periods.numbers(moments)
    starts = periods.span_starts(moments, numbers, k_or_default(session.settings))
    is_timeless, is_later = numbers == NO_PERIOD, moments >= starts[0]
    beyond, notes = moments[is_timeless & is_later], []
    if timeless := np.count_nonzero(is_timeless):
        notes.append(f"{timeless:,} of the stored rows have no usable time in {order}, and are not scored.")
    if 2 * (judged := np.count_nonzero(is_later & ~is_timeless)) < (timed := len(ids) - timeless):
        notes.append(
            f"The periods that have a past to be predicted from hold only {judged:,} of {timed:,} rows, and "
            "the others are not scored. Choose a shorter period."
        )
    return StoredTimes(ids, moments, starts, float(beyond.min()) if len(beyond) else None, tuple(notes))


def given_times(rows: pa.Table, order: TimeOrder) -> Floats:
    """The times that rows would have if they were stored."""
    first = rows[order.columns[0]]
    if pa.types.is_temporal(first.type):
        micros = first.cast(pa.timestamp("us", getattr(first.type, "tz", None))).cast(pa.int64())
        return as_numbers(pc.divide(micros.cast(pa.float64(), safe=False), 1e6))
    parts = [as_numbers(rows[name]) for name in order.columns]
    if len(parts) == 1:
        return parts[0]
    year, month, day, hour, minute = (
        parts + [np.full(len(rows), each) for each in (1, 1, 1, 0, 0)][len(parts) :]
    )
    known = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(known, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    seconds = months.astype("datetime64[s]").astype(np.int64) + (day - 1) * 86400 + hour * 3600 + minute * 60
    return np.where(known, seconds, np.nan)
