"""A fitted curve, decision regions or a shaded surface, with a panel for each K."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ruler
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pgknn.engine.surface import Axis, Surface
from pgknn.report.figure import FAINT, INK, PALETTE, Picture, class_colours, class_marker, label, lighten
from pgknn.report.wording import counted


def draw(surface: Surface) -> Picture:
    picture, panels = _lay_out(surface)
    paint = {
        (1, False): _fitted_curve,
        (1, True): _class_shares,
        (2, False): _shading,
        (2, True): _regions,
    }[len(surface.axes), surface.classes is not None]
    for panel, axes in enumerate(panels):
        paint(axes, surface, panel)
        axes.set_title(f"K = {surface.ks[panel]:,}", loc="left", fontsize="medium")
        axes.set_xlim(*surface.axes[0].grid[[0, -1]])
        for ruler, axis in zip((axes.xaxis, axes.yaxis), surface.axes, strict=False):
            _tick(ruler, axis)
        lighten(axes)

    names = [axis.name for axis in surface.axes]
    upward = surface.target if surface.classes is None else "share of the vote"
    picture.supxlabel(label(names[0]), fontsize="medium")
    picture.supylabel(label([*names, upward][1], 40), fontsize="medium")
    drawn = len(surface.targets)
    extent = f"{drawn:,} of {surface.rows:,} rows drawn" if drawn < surface.rows else counted(drawn, "row")
    title = f"{label(surface.dataset, 24)}: {label(surface.target, 24)} ({extent})"
    picture.suptitle(title, x=0.01, horizontalalignment="left")
    if surface.classes is not None:
        marks = [
            Line2D([], [], linestyle="", color=colour, marker=class_marker(number))
            for number, colour in enumerate(_colours(surface))
        ]
        picture.name_marks(marks, surface.classes, surface.target)
    elif len(surface.axes) == 2:
        picture.colorbar(
            ScalarMappable(_range(surface), "viridis"), ax=panels, label=label(surface.target, 40)
        )
    return picture


def _lay_out(surface: Surface) -> tuple[Picture, list[Axes]]:
    """Curves lie one above another, and maps side by side."""
    count = len(surface.ks)
    if len(surface.axes) == 1:
        across = math.ceil(count / 4)
        down = math.ceil(count / across)
        picture = Picture.sized(3 + 6 * across, 2.2 + 1.8 * down)
    else:
        down = math.ceil(count / 3) if count < 10 else 3
        across = math.ceil(count / down)
        picture = Picture.sized(3.4 + 3.4 * across, 1.4 + 3.2 * down)
    panels = list(picture.subplots(down, across, sharex=True, sharey=True, squeeze=False).flat)
    for place in range(count, len(panels)):
        panels[place].remove()
        panels[place - across].tick_params(labelbottom=True)
    return picture, panels[:count]


def _fitted_curve(axes: Axes, surface: Surface, panel: int) -> None:
    (along,) = surface.axes
    axes.scatter(along.values, surface.targets, s=_dot(surface), color=FAINT, alpha=0.6, linewidths=0)
    axes.plot(along.grid, surface.answers[panel], color=PALETTE[0], linewidth=1.4)


def _class_shares(axes: Axes, surface: Surface, panel: int) -> None:
    """Shares stacked to 100%, and under them a tick for each row in its class's lane."""
    (along,), colours = surface.axes, _colours(surface)
    axes.stackplot(along.grid, surface.shares[panel].T, colors=colours, alpha=0.7, linewidth=0)
    lanes = -0.05 - 0.18 * surface.targets / len(colours)
    own = [colours[int(number)] for number in surface.targets]
    axes.scatter(along.values, lanes, s=16, color=own, marker="|", linewidths=0.7)
    axes.set(ylim=(-0.25, 1), yticks=[0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _regions(axes: Axes, surface: Surface, panel: int) -> None:
    (x, y), colours = surface.axes, _colours(surface)
    pale = ListedColormap([0.7 + 0.3 * np.array(to_rgb(colour)) for colour in colours])
    _fill(axes, surface, panel, cmap=pale, vmin=-0.5, vmax=len(colours) - 0.5)
    numbers, counts = np.unique(surface.targets.astype(int), return_counts=True)
    for number in numbers[np.argsort(-counts)]:  # rare classes go on top
        own = surface.targets == number
        look: dict[str, Any] = {
            "color": colours[number],
            "marker": class_marker(number),
            "edgecolors": "white",
            "linewidths": 0.3,
        }
        axes.scatter(x.values[own], y.values[own], s=_dot(surface), **look)


def _shading(axes: Axes, surface: Surface, panel: int) -> None:
    x, y = surface.axes
    scale: dict[str, Any] = {"cmap": "viridis", "norm": _range(surface)}
    _fill(axes, surface, panel, **scale)
    edge = 0.4 if len(surface.targets) < 1000 else 0.15
    axes.scatter(x.values, y.values, _dot(surface), surface.targets, edgecolors=INK, linewidths=edge, **scale)


def _fill(axes: Axes, surface: Surface, panel: int, **colouring: Any) -> None:
    x, y = surface.axes
    axes.pcolormesh(x.grid, y.grid, surface.answers[panel], shading="nearest", rasterized=True, **colouring)


def _tick(ruler: Ruler, axis: Axis) -> None:
    if axis.grid.dtype.kind == "M":
        dates = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ruler.set_major_locator(dates)
        ruler.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
    else:
        ruler.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))


def _colours(surface: Surface) -> list[str]:
    return class_colours(len(surface.classes or ()))


def _range(surface: Surface) -> Normalize:
    """The same in every panel. Taken from the answers, since one wild target would wash them all out."""
    return Normalize(*np.quantile(surface.answers, [0.001, 0.999]))


def _dot(surface: Surface) -> float:
    return float(np.clip(400 / math.sqrt(len(surface.targets)), 5, 45))
