"""One series' backtest: where its similar windows lie, what followed them, and its scores by step."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pgknn.predict.forecasting.scores import scores
from pgknn.report.figure import DARK, GRAY, PALETTE, Picture, despine, plain_text, set_ticks
from pgknn.report.formatting import pluralize
from pgknn.report.replayed_series import ReplayedSeries

FORECAST_COLOR, WINDOW_COLORS = PALETTE[0], (*PALETTE[1:5], PALETTE[10])
MAX_DOTS = 30
TITLE: dict[str, Any] = {"loc": "left", "fontsize": "medium"}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}


def draw(title: str, target: str, confidence: float, series: ReplayedSeries) -> Picture:
    picture = Picture.of_size(10.5, 7)
    picture.add_title(plain_text(title, 110))
    grid = picture.add_gridspec(3, 2, width_ratios=[2.2, 1])
    history, windows, errors, coverage = map(
        picture.add_subplot, (grid[0, :], grid[1:, 0], grid[1, 1], grid[2, 1])
    )
    _draw_history(history, series)
    _draw_windows(windows, series, confidence)
    _draw_scores(errors, coverage, series, confidence)
    for axes in (history, windows):
        axes.set_ylabel(plain_text(target, 30), fontsize="small")
        set_ticks(axes.xaxis, dates=series.times.dtype.kind == "M", bins=8)
        set_ticks(axes.yaxis, bins=5)
    for axes in picture.axes:
        despine(axes)
    return picture


def _draw_history(axes: Axes, series: ReplayedSeries) -> None:
    times, values, forecasts = series.times, series.values, series.replay.forecasts
    window, horizon = forecasts.choice.window, forecasts.prediction.shape[1]
    axes.plot(times, values, color="#bbbbbb", linewidth=0.6 if len(times) > 300 else 1.2)
    ends = [*forecasts.similar.ends.tolist(), len(times) - horizon - 1]
    for end, color in zip(ends, [*WINDOW_COLORS[: len(ends) - 1], DARK], strict=True):
        span = slice(max(end + 1 - window, 0), end + 1)
        axes.plot(times[span], values[span], color=color, linewidth=1.8)
        axes.plot(times[end], values[end], "o", color=color, markeredgecolor="white", markersize=7)
    axes.set_title(
        f"The last window of {pluralize(window, 'step')} (black), and the most similar earlier ones", **TITLE
    )


def _draw_windows(axes: Axes, series: ReplayedSeries, confidence: float) -> None:
    replay, times = series.replay, series.times
    forecasts, origin = replay.forecasts, int(replay.origins[-1])
    window, ahead = forecasts.choice.window, times[origin:]
    unit: Any = "D" if times.dtype.kind == "M" and times[1] - times[0] > np.timedelta64(22, "h") else "m"
    for end, path, color in zip(forecasts.similar.ends, forecasts.similar.paths, WINDOW_COLORS, strict=False):
        last = np.datetime_as_string(times[end], unit) if times.dtype.kind == "M" else f"{times[end]:.10g}"
        label = f"to {str(last).replace('T', ' ')}"
        axes.plot(times[origin - window :], path, color=color, linewidth=1, alpha=0.8, label=label)
    past = slice(max(origin - max(window, len(ahead)), 0), None)
    marker = "o" * (len(ahead) <= MAX_DOTS)
    axes.plot(times[past], series.values[past], color=DARK, marker=marker, markersize=3, label="actual")
    axes.plot(
        ahead,
        forecasts.prediction[-1],
        color=FORECAST_COLOR,
        linewidth=2.4,
        marker=marker,
        markersize=3,
        label="forecast",
    )
    band: dict[str, Any] = {
        "color": FORECAST_COLOR,
        "alpha": 0.13,
        "label": f"{confidence * 100:g}% interval",
    }
    if len(ahead) > 1:
        axes.fill_between(ahead, forecasts.low[-1], forecasts.high[-1], linewidth=0, **band)
    else:
        axes.vlines(ahead, forecasts.low[-1], forecasts.high[-1], linewidth=12, **band)
    axes.axvline(times[origin - 1], color=GRAY, linewidth=0.8, linestyle=":")
    axes.set_title("What followed them, moved to the last window's level and season", **TITLE)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=4, **LEGEND)


def _draw_scores(errors: Axes, coverage: Axes, series: ReplayedSeries, confidence: float) -> None:
    replay = series.replay
    found = scores([replay], by_step=True)
    steps = np.arange(1, len(found["rmse"]) + 1)
    style: dict[str, Any] = {"marker": "o" * (len(steps) <= MAX_DOTS), "markersize": 3}
    naive = f"seasonal naive ({replay.naive_period:,})" if replay.naive_period > 1 else "naive"
    errors.plot(steps, found["rmse"], color=FORECAST_COLOR, label="forecast", **style)
    errors.plot(steps, found["naive_rmse"], color=GRAY, label=naive, **style)
    errors.set_ylim(0, 1.1 * errors.get_ylim()[1])
    errors.set_title(f"RMSE over {pluralize(len(replay.origins), 'origin')}", **TITLE)
    errors.legend(**LEGEND)
    set_ticks(errors.yaxis, bins=4)
    coverage.plot(steps, found["coverage"], color=FORECAST_COLOR, **style)
    coverage.axhline(confidence, color=GRAY, linewidth=0.8, linestyle="--")
    coverage.set_ylim(max(np.nanmin([confidence, *found["coverage"]]) - 0.25, -0.02), 1.02)
    coverage.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    coverage.set_title("Coverage", **TITLE)
    coverage.set_xlabel("steps ahead", fontsize="small")
    for axes in (errors, coverage):
        set_ticks(axes.xaxis, whole=True)
