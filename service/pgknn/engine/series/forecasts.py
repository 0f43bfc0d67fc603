"""`forecast` and `backtest`, on the series that `time_series` has read."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.series.time_series import StoredSeries, StoredSeriesSet
from pgknn.engine.trust.calibration import check_confidence
from pgknn.errors import InputError
from pgknn.predict.forecasting import batches
from pgknn.predict.forecasting.batches import Progress, Replay
from pgknn.predict.forecasting.steps import as_datetimes, to_local
from pgknn.report.replayed_series import ReplayedSeries
from pgknn.results.backtest import Backtest
from pgknn.search.points import Floats


def values_needed(horizon: Any, confidence: Any, *, backtesting: bool = False) -> int:
    """The fewest that a series must have. Refuses a bad horizon or confidence."""
    if isinstance(horizon, bool) or not isinstance(horizon, Integral) or int(horizon) < 1:
        raise InputError(f"The horizon is a whole number of steps from 1, such as 14, not {horizon!r}.")
    check_confidence(confidence)
    return batches.values_needed(int(horizon)) + backtesting * int(horizon)


def forecast(stored: StoredSeriesSet, horizon: int, confidence: float, progress: Progress) -> pa.Table:
    members = stored.members
    found = batches.forecast([each.series for each in members], horizon, confidence, progress)
    times = [each.times(len(each.series.values) + np.arange(horizon)) for each in members]
    numbers = {name: [getattr(each, name) for each in found] for name in ("prediction", "low", "high")}
    return _table(stored, times, numbers)


def backtest(stored: StoredSeriesSet, horizon: int, confidence: float, progress: Progress) -> Backtest:
    members = stored.members
    replays = batches.backtest([each.series for each in members], horizon, confidence, progress)
    ahead = np.arange(horizon)
    times = [
        each.times((own.origins[:, None] + ahead).ravel()) for each, own in zip(members, replays, strict=True)
    ]
    numbers: dict[str, list[Any]] = {
        "step": [np.tile(ahead + 1, len(each.origins)) for each in replays],
        "actual": [each.actual for each in replays],
        **{
            name: [getattr(each.forecasts, name) for each in replays]
            for name in ("prediction", "low", "high")
        },
        "naive": [each.naive for each in replays],
    }
    return Backtest(
        stored.dataset,
        stored.target,
        horizon,
        confidence,
        stored.partition_by,
        [_replayed(stored, each, own) for each, own in zip(members, replays, strict=True)],
        _table(stored, times, numbers),
    )


def _replayed(stored: StoredSeriesSet, member: StoredSeries, replay: Replay) -> ReplayedSeries:
    times = member.times(np.arange(len(member.series.values)))
    shown = as_datetimes(to_local(times, member.grid.zone)) if stored.time.is_calendar else times
    return ReplayedSeries(member.key, member.grid.step, shown, member.series.values, replay)


def _table(stored: StoredSeriesSet, times: Sequence[Floats], numbers: dict[str, list[Any]]) -> pa.Table:
    """Any partition column, the time columns and `numbers`, each given series by series."""
    columns = dict(
        zip(
            (each.name for each in stored.time.columns),
            stored.time.arrays(np.concatenate(times)),
            strict=True,
        )
    )
    if stored.partition_by:
        keys = pa.array([each.key for each in stored.members], stored.key_type)
        owners = np.arange(len(times)).repeat([len(each) for each in times])
        columns = {stored.partition_by: keys.take(owners), **columns}
    results = [pa.array(np.concatenate(each, axis=None), from_pandas=True) for each in numbers.values()]
    # The result's own names come first, so that `frame["low"]` is always the interval's.
    names = [f"{name}_" if name in numbers else name for name in columns]
    return pa.table([*columns.values(), *results], names=[*names, *numbers])
