"""A panel for each learned curve. All share a scale, so that a flat curve is a feature that counts little."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from pgknn.report.feature_curve import FeatureCurve
from pgknn.report.figure import DARK, GRAY, Picture, despine, name_ticks, plain_text, set_map, set_ticks
from pgknn.search.points import Floats

COLUMNS = 4
MAX_LEVELS = 12
MAX_DOTS = 25
TAIL = 0.01  # of the rows at each end, which would squash the rest of a curve
# Unlike any class's.
DISTANCE_COLOR, ADJUSTMENT_COLOR = "#44546a", "#a8552a"
TYPICAL: dict[str, Any] = {"marker": "o", "color": "white", "markeredgecolor": DARK, "linestyle": ""}
MISSING: dict[str, Any] = {"color": GRAY, "linestyle": ":", "linewidth": 1.4}


def draw(title: str, target: str, curves: Sequence[FeatureCurve]) -> Picture:
    """In a regression each curve has two panels: its adjustment above, and its distance below."""
    layers = [True, False] if curves[0].adjustments is not None else [False]
    rows = math.ceil(len(curves) / COLUMNS)
    columns = math.ceil(len(curves) / rows)
    picture = Picture.of_size(max(1 + 2.8 * columns, 7), 1 + rows * (1.3 + 1.3 * len(layers)))
    picture.add_title(plain_text(title, 100))
    grid = picture.add_gridspec(rows * len(layers), columns, height_ratios=[3, 2][: len(layers)] * rows)
    for layer, is_adjustment in enumerate(layers):
        name = f"adjustment to\n{plain_text(target, 20)}" if is_adjustment else "distance"
        limits = _limits(
            [_heights(each, is_adjustment)[_shown(each)] for each in curves if each.shape != "map"]
        )
        for number, curve in enumerate(curves):
            row, column = divmod(number, columns)
            axes = picture.add_subplot(grid[row * len(layers) + layer, column])
            despine(axes)
            if curve.shape == "map":
                _draw_map(picture, axes, curve, is_adjustment)
            else:
                _draw_heights(axes, curve, is_adjustment, limits)
                axes.tick_params(labelleft=not column or curves[number - 1].shape == "map")
            if not layer:
                axes.set_title(plain_text(curve.title, 28), loc="left", fontsize="medium", y=1.02)
            if not column:
                axes.set_ylabel(name, fontsize="small")
    picture.align_ylabels()
    entries = {"the typical value, from which the others are measured": Line2D([], [], **TYPICAL)}
    if any(curve.shape == "line" and curve.values[-1] is None for curve in curves):
        entries["a missing value"] = Line2D([], [], **MISSING)
    picture.add_legend(entries.values(), entries, columns=2)
    return picture


def _heights(curve: FeatureCurve, is_adjustment: bool) -> Floats:
    return curve.adjustments if is_adjustment and curve.adjustments is not None else curve.distances


def _limits(heights: Sequence[Floats]) -> tuple[float, float]:
    drawn = np.concatenate([[0], *heights])
    margin = 0.06 * (np.ptp(drawn) or 1)
    return drawn.min() - margin, drawn.max() + margin


def _draw_heights(axes: Axes, curve: FeatureCurve, is_adjustment: bool, limits: tuple[float, float]) -> None:
    color = ADJUSTMENT_COLOR if is_adjustment else DISTANCE_COLOR
    draw_marks = _draw_line if curve.shape == "line" else _draw_levels
    draw_marks(axes, curve, _shown(curve), _heights(curve, is_adjustment), color)
    axes.set(ylim=limits, axisbelow=True)
    set_ticks(axes.yaxis, bins=5)
    axes.grid(axis="y", alpha=0.25)
    if is_adjustment:  # the panel below names the values
        axes.tick_params(labelbottom=False)
        axes.set_xlabel("")


def _shown(curve: FeatureCurve) -> NDArray[np.intp]:
    """The places of the values to draw, from left to right. A missing value of a line comes last."""
    places = np.arange(len(curve.values))
    if curve.shape == "levels":
        return np.argsort(_heights(curve, is_adjustment=True)[:MAX_LEVELS], kind="stable")
    if curve.shape != "line" or curve.ticks or len(places) <= MAX_DOTS:
        return places
    is_missing = np.array([value is None for value in curve.values])
    shares = curve.shares * ~is_missing
    below = shares.cumsum() / shares.sum()
    return np.flatnonzero(is_missing | ((below >= TAIL) & (below - shares / shares.sum() <= 1 - TAIL)))


def _draw_line(axes: Axes, curve: FeatureCurve, shown: NDArray[np.intp], heights: Floats, color: str) -> None:
    if curve.values[-1] is None:
        axes.axhline(heights[-1], **MISSING)
        shown = shown[:-1]
    x = curve.positions[shown]
    axes.plot(x, heights[shown], color=color, marker="o" * (len(shown) <= MAX_DOTS), markersize=3)
    axes.plot(curve.positions[curve.typical], 0, **TYPICAL)
    if curve.ticks:
        name_ticks(axes.xaxis, curve.ticks)
    else:
        is_date = x.dtype.kind == "M"
        set_ticks(axes.xaxis, dates=is_date, bins=5 - is_date, whole=not is_date and bool((x % 1 == 0).all()))


def _draw_levels(
    axes: Axes, curve: FeatureCurve, shown: NDArray[np.intp], heights: Floats, color: str
) -> None:
    places = np.arange(len(shown))
    axes.bar(places, heights[shown], color=color, width=0.6)
    axes.plot(places[shown == curve.typical], [0], **TYPICAL)
    axes.set_xlim(-0.7, len(shown) - 0.3)
    names = ("(missing)" if curve.values[at] is None else curve.values[at] for at in shown)
    name_ticks(axes.xaxis, dict(enumerate(names)))
    if len(shown) < len(curve.values):
        axes.set_xlabel(
            f"the {len(shown)} commonest of {len(curve.values):,}", fontsize="x-small", color=GRAY
        )


def _draw_map(picture: Picture, axes: Axes, curve: FeatureCurve, is_signed: bool) -> None:
    (east, north), heights = curve.positions.T, _heights(curve, is_signed)
    largest = float(np.quantile(abs(heights), 1 - TAIL)) or 1
    norm = CenteredNorm(0, largest) if is_signed else Normalize(0, largest)
    colors = "coolwarm" if is_signed else "viridis"
    axes.scatter(east, north, s=5, c=heights, norm=norm, cmap=colors, linewidths=0)
    axes.plot(east[curve.typical], north[curve.typical], **TYPICAL)
    set_map(axes, north, bins=3, adjustable="datalim")
    bar = picture.colorbar(ScalarMappable(norm, colors), cax=axes.inset_axes((1.02, 0, 0.04, 1)))
    bar.ax.tick_params(labelsize="x-small", length=2)
    set_ticks(bar.ax.yaxis, bins=4)
