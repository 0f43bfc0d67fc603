"""The data behind `Backtest`."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from pgknn.predict.forecasting.batches import Replay
from pgknn.search.points import Floats


@dataclass(frozen=True)
class ReplayedSeries:
    key: Any  # of its partition, or None
    step: str  # in words
    times: NDArray[Any]  # local datetimes, or numbers
    values: Floats  # one for each time; NaN for a gap
    replay: Replay
