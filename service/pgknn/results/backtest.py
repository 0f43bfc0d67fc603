"""The result of `Dataset.backtest`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from pgknn.caching import cached_property
from pgknn.errors import unknown
from pgknn.imports import importing
from pgknn.predict.forecasting.scores import scores
from pgknn.report.blocks import Block, KeyValues, Line, Table
from pgknn.report.formatting import format_value, pluralize, rounded
from pgknn.report.replayed_series import ReplayedSeries
from pgknn.results.base import Result
from pgknn.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pgknn.report.figure import Destination

MAX_LISTED_STEPS = 24
MAX_LISTED_SERIES = 10


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Result):
    """How forecasts from earlier origins fared, beside the seasonal naive forecast.

    That one repeats the value of one season before, or the last value where there is no season.

    Attributes
    ----------
    dataset : str
    target : str
        The name of the target column.
    horizon : int
    confidence : float
    partition_by : str or None

    Examples
    --------
    >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
    >>> result = db.create("example_series", rows, target="y", time="t").backtest(3)
    >>> result.horizon, result.scores["coverage"]
    (3, 1.0)
    >>> db.drop("example_series")
    """

    main_table: ClassVar[str] = "by_step"

    dataset: str
    target: str
    horizon: int
    confidence: float
    partition_by: str | None
    _series: list[ReplayedSeries]
    _forecasts: pa.Table

    @cached_property
    def scores(self) -> dict[str, float]:
        """Over all series, origins and steps: the errors, and the intervals' coverage and mean width.

        Examples
        --------
        >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
        >>> list(db.create("example_series", rows, target="y", time="t").backtest(3).scores)
        ['rmse', 'naive_rmse', 'mae', 'naive_mae', 'coverage', 'width']
        >>> db.drop("example_series")
        """
        return {name: float(value) for name, value in scores([each.replay for each in self._series]).items()}

    @property
    def by_step(self) -> "pd.DataFrame":
        """A row for each `step` ahead, from 1, with the same scores.

        Examples
        --------
        >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
        >>> db.create("example_series", rows, target="y", time="t").backtest(3).by_step["step"].tolist()
        [1, 2, 3]
        >>> db.drop("example_series")
        """
        import pandas as pd

        return pd.DataFrame(self._step_records)

    @property
    def by_series(self) -> "pd.DataFrame":
        """A row for each series: any partition column, what was found and chosen, and the scores.

        `time_step` is in words, and `season` and `window` in steps. A `season` of 1 is none, and `seasons`
        lists all that were found. `season_kind`, `level`, `window` and `k` are the choices with the most
        weight at the last origin.

        Examples
        --------
        >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
        >>> db.create("example_series", rows, target="y", time="t").backtest(3).by_series["season"].tolist()
        [4]
        >>> db.drop("example_series")
        """
        import pandas as pd

        return pd.DataFrame([self._series_record(each) for each in self._series])

    @property
    def forecasts(self) -> "pd.DataFrame":
        """Every forecast that was made, by series, origin and step.

        It has the columns of `Dataset.forecast`, and `step`, `actual` (NaN in a gap) and `naive`.

        Examples
        --------
        >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
        >>> list(db.create("example_series", rows, target="y", time="t").backtest(3).forecasts)
        ['t', 'step', 'actual', 'prediction', 'low', 'high', 'naive']
        >>> db.drop("example_series")
        """
        return to_frame(self._forecasts)

    def plot(self, path: "Destination" = None, *, partition: Any = None) -> "Figure":
        """Draw one series: its last backtested forecast, the similar windows behind it, and scores by step.

        Parameters
        ----------
        path : str or path, optional
            Where to save the picture: .png, .svg or .pdf.
        partition : optional
            The key of the series to draw. By default the first.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
        >>> len(db.create("example_series", rows, target="y", time="t").backtest(3).plot().axes)
        4
        >>> db.drop("example_series")
        """
        with importing():
            from pgknn.report.backtest_picture import draw

        by_key = {str(each.key): each for each in self._series if each.key is not None}
        series = self._series[0] if partition is None else by_key.get(str(partition))
        if series is None:
            raise unknown("partition", partition, by_key)
        which = f", {self.partition_by} {format_value(series.key, 24)}" if self.partition_by else ""
        return draw(self._title() + which, self.target, self.confidence, series).save(path)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with `by_step` and `by_series` as lists of rows.

        Examples
        --------
        >>> rows = {"t": range(60), "y": [2.5, 4.0, 9.0, 3.0] * 15}
        >>> list(db.create("example_series", rows, target="y", time="t").backtest(3).to_dict())[-3:]
        ['scores', 'by_step', 'by_series']
        >>> db.drop("example_series")
        """
        names = ("dataset", "target", "horizon", "confidence", "partition_by", "scores")
        return {
            **{name: getattr(self, name) for name in names},
            "by_step": self._step_records,
            "by_series": [self._series_record(each) for each in self._series],
        }

    @cached_property
    def _step_records(self) -> list[dict[str, Any]]:
        found = scores([each.replay for each in self._series], by_step=True)
        return [
            {"step": step + 1, **{name: float(values[step]) for name, values in found.items()}}
            for step in range(self.horizon)
        ]

    def _series_record(self, series: ReplayedSeries) -> dict[str, Any]:
        replay, choice = series.replay, series.replay.forecasts.choice
        kind = "multiplicative" if choice.is_multiplicative else "additive"
        record = {
            "time_step": series.step,
            "season": replay.naive_period,
            "seasons": [round(each, 2) for each in choice.periods],
            "season_kind": kind if choice.periods else "none",
            "level": choice.trend if choice.is_relative else "none",
            "window": choice.window,
            "k": choice.k,
            "origins": len(replay.origins),
            **{name: float(value) for name, value in scores([replay]).items()},
        }
        if (key := self.partition_by) is None:
            return record
        return {f"{key}_" if key in record else key: series.key, **record}

    def _title(self) -> str:
        ahead = pluralize(self.horizon, "step")
        return f"{format_value(self.dataset, 24)}: backtest of {format_value(self.target, 24)}, {ahead} ahead"

    def _blocks(self) -> list[Block]:
        overall = self.scores
        records = [self._series_record(each) for each in self._series[:MAX_LISTED_SERIES]]
        summary = {
            "origins": sum(len(each.replay.origins) for each in self._series),
            "rmse": f"{rounded(overall['rmse']):g} (seasonal naive: {rounded(overall['naive_rmse']):g})",
            "coverage": f"{overall['coverage']:.1%} of the {self.confidence * 100:g}% intervals",
        }
        shown = np.unique(np.linspace(0, self.horizon - 1, MAX_LISTED_STEPS).round().astype(int))
        steps = [self._step_records[step] for step in shown]
        chosen = ["time_step", "season", "season_kind", "level", "window", "k"]
        if self.partition_by:
            chosen = [next(iter(records[0])), *chosen, "rmse", "naive_rmse"]
        return [
            Line(self._title(), "title"),
            KeyValues(summary),
            _table(list(steps[0]), steps, "By step", self.horizon),
            _table(chosen, records, "Found and chosen", len(self._series)),
        ]


def _table(names: list[str], records: list[dict[str, Any]], title: str, total: int) -> Table:
    rows = [
        [rounded(row[name], 3) if isinstance(row[name], float) else row[name] for name in names]
        for row in records
    ]
    return Table(names, rows, title, total)
