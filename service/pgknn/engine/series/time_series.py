"""A dataset's target as a series on a regular grid of times, one for each partition."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.searcher import require_target
from pgknn.engine.calls.session import Session
from pgknn.errors import InputError
from pgknn.features.schema import MAX_MAGNITUDE, Column
from pgknn.features.time_order import TimeOrder
from pgknn.predict.forecasting import steps
from pgknn.predict.forecasting.batches import Series
from pgknn.predict.forecasting.steps import IrregularTimeError, TimeGrid
from pgknn.report.formatting import format_list, format_value, pluralize
from pgknn.search.partitions import positions_by_partition
from pgknn.search.points import Floats, Integers
from pgknn.store import times

LONGEST_HISTORY = 30_000  # in steps
LEAST_DENSITY = 0.2  # of the steps, the share with a value. What lies before a longer silence is left out.
LATEST_TIME = 253_402_214_400  # 9999-12-31, past which Python has no dates
PART_UNITS = ("M8[Y]", "M8[M]", "M8[D]", "M8[h]", "M8[m]")


@dataclass(frozen=True)
class TimeColumns:
    """One column, or the numbers of a year and its finer parts."""

    columns: tuple[Column, ...]

    @property
    def is_calendar(self) -> bool:
        return len(self.columns) > 1 or self.columns[0].is_temporal

    def grid(self, stored: Floats) -> tuple[TimeGrid, Integers]:
        first = self.columns[0]
        if not self.is_calendar:
            return steps.number_grid(stored, whole=first.type == "integer")
        return steps.time_grid(stored, instants=first.type == "timestamptz", zone=first.traits.get("zone"))

    def arrays(self, seconds: Floats) -> list[pa.Array]:
        """Times as these columns would hold them."""
        first = self.columns[0]
        if not self.is_calendar:
            return [pa.array(np.rint(seconds).astype(np.int64) if first.type == "integer" else seconds)]
        moments = steps.as_datetimes(seconds)
        if first.type == "date":
            return [pa.array(steps.as_datetimes(seconds + steps.DAY / 2).astype("M8[D]"))]
        if first.is_temporal:
            zone = first.traits.get("zone", "UTC") if first.type == "timestamptz" else None
            return [pa.array(moments, pa.timestamp("us", zone))]
        floors = [moments.astype(unit) for unit in PART_UNITS[: len(self.columns)]]
        starts = zip(floors, [np.datetime64("1970"), *floors], (1970, 1, 1, 0, 0), strict=False)
        return [pa.array((floor - start).astype(np.int64) + base) for floor, start, base in starts]

    def text(self, time: float) -> str:
        values = (format_value(each[0].as_py()) for each in self.arrays(np.array([time])))
        return ", ".join(f"{each.name} {value}" for each, value in zip(self.columns, values, strict=True))


@dataclass(frozen=True)
class StoredSeries:
    key: Any  # of its partition, or None
    grid: TimeGrid
    first_place: int  # on the grid, of the first of the values
    series: Series

    def times(self, places: Integers) -> Floats:
        return self.grid.times(self.first_place + places)


@dataclass(frozen=True)
class StoredSeriesSet:
    dataset: str
    target: str
    time: TimeColumns
    partition_by: str | None
    key_type: pa.DataType
    members: list[StoredSeries]  # by key


def read_series(session: Session, horizon: int, needed: int, skip_short: bool) -> StoredSeriesSet:
    """Those of the rows that match the call's filter. Each must have `needed` values, or be skipped."""
    schema, target, time = session.schema, _numeric_target(session), _time_columns(session)
    key = schema.partition_by
    order = TimeOrder(tuple(each.name for each in time.columns))
    beside = [target, *([schema.by_name[key]] if key else [])]
    table = times.read(session.connection, session.info, order, session.voting, beside, unmeasurable=True)
    seconds, values = (
        table[name].cast(pa.float64(), safe=False).to_numpy() for name in (times.TIME.name, target.name)
    )
    keys = table[key] if key else pa.chunked_array([np.zeros(len(table), np.int8)])
    distinct = pc.unique(keys).drop_null().sort()
    numbers = pc.index_in(keys, value_set=distinct).fill_null(-1).to_numpy()
    rows = np.flatnonzero(~np.isnan(seconds) & (abs(values) <= MAX_MAGNITUDE))
    rows = rows[np.argsort(seconds[rows], kind="stable")]

    members: list[StoredSeries] = []
    short: dict[Any, int] = {}
    cut_off: InputError | None = None
    names = distinct.to_pylist()
    for number, positions in positions_by_partition(numbers[rows]):
        name, own = names[number] if key else None, rows[positions]
        subject = f"The series of {key} {format_value(name)!r}" if key else f"Dataset {schema.name!r}"
        _refuse_repeated_times(session, subject, time, seconds[own])
        count = len(own)
        if count >= needed:
            stored = _on_grid(name, subject, time, seconds[own], values[own], horizon)
            count = int(np.count_nonzero(~np.isnan(stored.series.values)))
            if count < min(needed, LEAST_DENSITY * LONGEST_HISTORY):
                cut_off = cut_off or _cut_off(subject, time, seconds[own][-count - 1 :], needed)
        if count >= needed:
            members.append(stored)
        else:
            short[name] = count
    if not members or (short and not skip_short):
        raise cut_off or _too_short(session, short, bool(members), horizon, needed)
    return StoredSeriesSet(schema.name, target.name, time, key, keys.type, members)


def _numeric_target(session: Session) -> Column:
    require_target(session.info)
    schema = session.schema
    target = schema.by_name[str(schema.target)]
    if schema.task != "regression" and target.type not in ("integer", "float"):
        raise InputError(
            f"A forecast needs a target of numbers, but dataset {schema.name!r} has labels in "
            f"{target.name!r}. Create it with a numeric target=, and task='regression'."
        )
    return target


def _time_columns(session: Session) -> TimeColumns:
    """The dataset's time order, or else the only time that it has: "auto" passes over a lone feature."""
    schema = session.schema
    names = session.time_order.columns
    if not names:
        found = times.candidates(session.connection, session.info)
        lone = [
            each
            for each in schema.feature_columns
            if each.kind in ("number", "date") and len(schema.features) == 1
        ]
        found = [(each.name,) for each in lone if each.is_temporal or not found] or found
        found = [each for each in found if len(each) == 1] or found
        if len(found) != 1:
            listed = format_list([each[0] for each in found])
            cause = f"several columns that could be its time: {listed}" if found else "no column of dates"
            raise InputError(
                f"Dataset {schema.name!r} has {cause}. Name the time of its series with configure(time=...)."
            )
        (names,) = found
    return TimeColumns(tuple(schema.by_name[name] for name in names))


def _refuse_repeated_times(session: Session, subject: str, time: TimeColumns, seconds: Floats) -> None:
    if len(repeated := seconds[1:][np.diff(seconds) == 0]):
        count = np.count_nonzero(seconds == repeated[0])
        several = (
            ""
            if session.schema.partition_by
            else "If it holds several series, create it with partition_by=. "
        )
        raise InputError(
            f"{subject} has {count:,} values for {time.text(repeated[0])}, and a series has one value "
            f"for each time. {several}Sum or average the rows of each time, or choose among them with where=."
        )


def _on_grid(
    key: Any, subject: str, time: TimeColumns, seconds: Floats, values: Floats, horizon: int
) -> StoredSeries:
    seconds, values = seconds[-LONGEST_HISTORY:], values[-LONGEST_HISTORY:]
    if not time.is_calendar and steps.are_digits_of_dates(seconds):
        raise InputError(
            f"{subject} has dates written as numbers, such as {time.text(seconds[-1])}, which are not evenly "
            "spaced. Store them as dates."
        )
    try:
        grid, places = time.grid(seconds)
    except IrregularTimeError as error:
        raise InputError(
            f"{subject} has no regular step: its times are about {error.step} apart, but "
            f"{time.text(seconds[error.position])} lies between. Round the times to one step and sum or "
            "average the rows of each, or leave stray rows out with where=."
        ) from None
    spans = places[-1] + 1 - places
    start = int(
        ((spans <= LONGEST_HISTORY) & (np.arange(len(places), 0, -1) >= LEAST_DENSITY * spans)).argmax()
    )
    first, regular = int(places[start]), np.full(spans[start], np.nan)
    regular[places[start:] - first] = values[start:]
    ahead = np.arange(first, places[-1] + 1 + min(horizon, LONGEST_HISTORY))
    if time.is_calendar and seconds[-1] + horizon * np.diff(seconds).min() > LATEST_TIME:
        raise InputError(f"{subject} would run past the year 9999. Leave such times out with where=.")
    return StoredSeries(key, grid, first, Series(regular, grid.clock(ahead), grid.periods))


def _cut_off(subject: str, time: TimeColumns, seconds: Floats, needed: int) -> InputError:
    """`seconds` are the times that the history kept, after the last that it did not."""
    before = int(np.diff(seconds).argmax())
    return InputError(
        f"{subject} has no value between {time.text(seconds[before])} and {time.text(seconds[before + 1])}, "
        f"and only {pluralize(len(seconds) - 1 - before, 'value')} from then on, where {needed:,} are "
        "needed. If that time is a mistake, correct or delete its row. Or forecast from before the gap, by "
        "leaving the later rows out with where=."
    )


def _too_short(
    session: Session, short: dict[Any, int], has_others: bool, horizon: int, needed: int
) -> InputError:
    schema = session.schema
    need = f"{pluralize(horizon, 'step')} ahead takes at least {needed:,}"
    if not (schema.partition_by and short):
        rows = " that match where=" * (session.where is not None)
        return InputError(
            f"Dataset {schema.name!r} is too short: its rows{rows} give a series of "
            f"{pluralize(short.get(None, 0), 'value')}, and {need}. Add rows, or ask for fewer steps."
        )
    name, count = next(iter(short.items()))
    others = f" So are {len(short) - 1:,} more: {format_list(list(short)[1:], 5)}." * (len(short) > 1)
    remedy = "pass skip_short=True to leave such series out" if has_others else "add rows"
    return InputError(
        f"The series of {schema.partition_by} {format_value(name)!r} is too short: it has "
        f"{pluralize(count, 'value')}, and {need}.{others} Ask for fewer steps, or {remedy}."
    )
