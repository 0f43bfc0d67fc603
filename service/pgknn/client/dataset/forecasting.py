"""The methods of a dataset that treat its target as a series in time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from pgknn.client.dataset.base import DatasetBase
from pgknn.client.options import Where
from pgknn.engine.series import forecasts
from pgknn.engine.series.time_series import StoredSeriesSet, read_series
from pgknn.predict.forecasting.batches import Progress
from pgknn.report.progress import ProgressBar
from pgknn.results.backtest import Backtest
from pgknn.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class ForecastingMethods(DatasetBase):
    def forecast(
        self, horizon: int, confidence: float = 0.9, *, where: Where | None = None, skip_short: bool = False
    ) -> "pd.DataFrame":
        """Forecast the target from what followed the most similar earlier windows of its series.

        The step is found from the times. The season, level adjustment, window and K are chosen by backtest,
        for each partition from its own rows. The dataset's features and settings play no part.

        Parameters
        ----------
        horizon : int
            How many steps to forecast, after each series' last value.
        confidence : float, default 0.9
            The share of outcomes that should lie between `low` and `high`, at each step.
        where : dict, optional
            The rows that make up the series.
        skip_short : bool, default False
            Leave out partitions with too few values, in place of raising an error.

        Returns
        -------
        DataFrame
            A row for each series and step: any partition column, the time column, `prediction`, `low`
            and `high`.

        Examples
        --------
        >>> rows = {"year": range(2000, 2020), "sales": [100 + 2.5 * n for n in range(20)]}
        >>> db.create("example_sales", rows, target="sales", time="year").forecast(2).round(1)
           year  prediction    low   high
        0  2020       150.0  150.0  150.0
        1  2021       152.5  152.5  152.5
        >>> db.drop("example_sales")
        """
        return to_frame(self.forecast_arrow(horizon, confidence, where=where, skip_short=skip_short))

    def forecast_arrow(
        self, horizon: int, confidence: float = 0.9, *, where: Where | None = None, skip_short: bool = False
    ) -> pa.Table:
        """As `forecast`, but as an Arrow table. A date stays a date, where pandas gives it a time of day.

        Examples
        --------
        >>> from datetime import date
        >>> rows = {"month": [date(2025, n, 1) for n in range(1, 13)], "y": [1.5] * 12}
        >>> db.create("example_months", rows, target="y").forecast_arrow(1)["month"].to_pylist()
        [datetime.date(2026, 1, 1)]
        >>> db.drop("example_months")
        """
        needed = forecasts.values_needed(horizon, confidence)
        return self._on_series(forecasts.forecast, horizon, confidence, needed, where, skip_short)

    def backtest(
        self, horizon: int, confidence: float = 0.9, *, where: Where | None = None, skip_short: bool = False
    ) -> Backtest:
        """Forecast from up to 100 origins in the last quarter of each series, and score what came of it.

        Every choice, window and interval comes from the values before its origin.

        Parameters
        ----------
        horizon, confidence, where, skip_short
            As for `forecast`.

        Returns
        -------
        Backtest
            Error and coverage by step, beside the seasonal naive forecast, and a picture.

        Examples
        --------
        >>> rows = {"year": range(1980, 2020), "sales": [100 + 2.5 * n for n in range(40)]}
        >>> result = db.create("example_sales", rows, target="sales", time="year").backtest(2)
        >>> result.by_step[["step", "rmse", "naive_rmse"]].round(1)
           step  rmse  naive_rmse
        0     1   0.0         2.5
        1     2   0.0         5.0
        >>> db.drop("example_sales")
        """
        needed = forecasts.values_needed(horizon, confidence, backtesting=True)
        return self._on_series(forecasts.backtest, horizon, confidence, needed, where, skip_short)

    def _on_series(
        self,
        work: Callable[[StoredSeriesSet, int, float, Progress], T],
        horizon: int,
        confidence: float,
        needed: int,
        where: Where | None,
        skip_short: bool,
    ) -> T:
        """The transaction ends before the work begins."""
        with self._session({"where": where}) as session:
            stored = read_series(session, int(horizon), needed, skip_short)
        with ProgressBar(f"Forecasting {self.name}") as bar:
            bar.expect(len(stored.members))
            return work(stored, int(horizon), float(confidence), bar.advance)
