"""The scores of backtests."""

from collections.abc import Sequence

import numpy as np

from pgknn.predict.forecasting.averages import known_mean
from pgknn.predict.forecasting.batches import Replay
from pgknn.search.points import Floats


def scores(replays: Sequence[Replay], *, by_step: bool = False) -> dict[str, Floats]:
    """Over the forecasts of all these whose outcome is known. Each has one value, or one for each step."""
    actual, naive, prediction, low, high = np.concatenate(
        [
            [each.actual, each.naive, each.forecasts.prediction, each.forecasts.low, each.forecasts.high]
            for each in replays
        ],
        axis=1,
    )

    def mean(values: Floats) -> Floats:
        return known_mean(np.where(np.isnan(actual), np.nan, values), 0 if by_step else (0, 1), np.nan)

    return {
        "rmse": np.sqrt(mean((prediction - actual) ** 2)),
        "naive_rmse": np.sqrt(mean((naive - actual) ** 2)),
        "mae": mean(abs(prediction - actual)),
        "naive_mae": mean(abs(naive - actual)),
        "coverage": mean(((low <= actual) & (actual <= high)).astype(np.float64)),
        "width": mean(high - low),
    }
