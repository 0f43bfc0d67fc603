"""A fitted curve, decision regions or a shaded surface, with a panel for each K."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize, to_rgb
from matplotlib.ticker import PercentFormatter

from pgknn.report.figure import (
    DARK,
    GRAY,
    PALETTE,
    Picture,
    class_style,
    despine,
    name_ticks,
    plain_text,
    set_map,
    set_ticks,
)
from pgknn.report.formatting import pluralize
from pgknn.report.surface import Surface


def draw(surface: Surface) -> Picture:
    picture, panels = _panels(surface)
    draw_panel = {
        (1, False): _draw_fitted_curve,
        (1, True): _draw_class_shares,
        (2, False): _draw_shaded_surface,
        (2, True): _draw_decision_regions,
    }[len(surface.axes), surface.classes is not None]
    for panel, axes in enumerate(panels):
        despine(axes)
        draw_panel(axes, surface, panel)
        axes.set_title(f"K = {surface.ks[panel]:,}", loc="left", fontsize="medium")
        axes.set_xlim(*surface.axes[0].grid[[0, -1]])
        for drawn_axis, axis in zip((axes.xaxis, axes.yaxis), surface.axes, strict=False):
            if axis.ticks:
                name_ticks(drawn_axis, axis.ticks, room=80 // len(surface.axes))
            else:
                set_ticks(drawn_axis, dates=axis.grid.dtype.kind == "M")
        if surface.is_map:
            set_map(axes, surface.axes[1].grid, bins=4)

    names = [axis.name for axis in surface.axes]
    y_name = surface.target if surface.classes is None else "share of the vote"
    across, up = plain_text(names[0]), plain_text([*names, y_name][1], 40)
    if surface.is_map:  # its true proportions leave margins, so the figure's edge may be far from it
        picture.set_layout_engine("compressed")
        for axes in panels:
            axes.set_xlabel(across if axes.get_xticklabels() else "")
            axes.set_ylabel(up if axes.get_yticklabels() else "")
    else:
        picture.supxlabel(across, fontsize="medium")
        picture.supylabel(up, fontsize="medium")
    drawn = len(surface.targets)
    extent = f"{drawn:,} of {surface.rows:,} rows drawn" if drawn < surface.rows else pluralize(drawn, "row")
    if surface.left_out:
        extent += f", {pluralize(surface.left_out, 'feature')} left out"
    title = f"{plain_text(surface.dataset, 24)}: {plain_text(surface.target, 24)} ({extent})"
    picture.add_title(title, wrap=True)
    if surface.classes is not None:
        picture.add_class_legend(surface.classes, surface.class_places, surface.target)
    elif len(surface.axes) == 2:
        picture.add_color_scale(_color_norm(surface), surface.target, ax=panels)
    return picture


def _panels(surface: Surface) -> tuple[Picture, list[Axes]]:
    """Curves lie one above another, and maps side by side."""
    count = len(surface.ks)
    if len(surface.axes) == 1:
        columns = math.ceil(count / 4)
        panel_rows = math.ceil(count / columns)
        picture = Picture.of_size(3 + 6 * columns, 2.2 + 1.8 * panel_rows)
    else:
        panel_rows = math.ceil(count / 3) if count < 10 else 3
        columns = math.ceil(count / panel_rows)
        picture = Picture.of_size(3.4 + 3.4 * columns, 1.4 + 3.2 * panel_rows)
    panels = list(picture.subplots(panel_rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    for position in range(count, len(panels)):
        panels[position].remove()
        panels[position - columns].tick_params(labelbottom=True)
    return picture, panels[:count]


def _draw_fitted_curve(axes: Axes, surface: Surface, panel: int) -> None:
    (x,) = surface.axes
    axes.scatter(x.values, surface.targets, s=_marker_size(surface), color=GRAY, alpha=0.6, linewidths=0)
    axes.plot(x.grid, surface.answers[panel], color=PALETTE[0], linewidth=1.4)
    set_ticks(axes.yaxis)


def _draw_class_shares(axes: Axes, surface: Surface, panel: int) -> None:
    """Shares stacked to 100%, and under them a tick for each row in its class's lane."""
    (x,), colors = surface.axes, _colors(surface)
    axes.stackplot(x.grid, surface.shares[panel].T, colors=colors, alpha=0.7, linewidth=0)
    lanes = -0.05 - 0.18 * surface.targets / len(colors)
    row_colors = [colors[int(number)] for number in surface.targets]
    axes.scatter(x.values, lanes, s=16, color=row_colors, marker="|", linewidths=0.7)
    axes.set(ylim=(-0.25, 1), yticks=[0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_decision_regions(axes: Axes, surface: Surface, panel: int) -> None:
    (x, y), colors = surface.axes, _colors(surface)
    pale = ListedColormap([0.7 + 0.3 * np.array(to_rgb(color)) for color in colors])
    _draw_mesh(axes, surface, panel, cmap=pale, vmin=-0.5, vmax=len(colors) - 0.5)
    numbers, counts = np.unique(surface.targets.astype(int), return_counts=True)
    for number in numbers[np.argsort(-counts)]:  # rare classes go on top
        members = surface.targets == number
        style = class_style(surface.class_places[number])
        style.update(edgecolors="white", linewidths=0.3)
        axes.scatter(x.values[members], y.values[members], s=_marker_size(surface), **style)


def _draw_shaded_surface(axes: Axes, surface: Surface, panel: int) -> None:
    x, y = surface.axes
    scale: dict[str, Any] = {"cmap": "viridis", "norm": _color_norm(surface)}
    _draw_mesh(axes, surface, panel, **scale)
    edge = 0.4 if len(surface.targets) < 1000 else 0.15
    axes.scatter(
        x.values, y.values, _marker_size(surface), surface.targets, edgecolors=DARK, linewidths=edge, **scale
    )


def _draw_mesh(axes: Axes, surface: Surface, panel: int, **coloring: Any) -> None:
    x, y = surface.axes
    axes.pcolormesh(x.grid, y.grid, surface.answers[panel], shading="nearest", rasterized=True, **coloring)


def _colors(surface: Surface) -> list[str]:
    return [class_style(place)["color"] for place in surface.class_places]


def _color_norm(surface: Surface) -> Normalize:
    """The same in every panel. Taken from the answers, since one wild target would wash them all out."""
    return Normalize(*np.quantile(surface.answers, [0.001, 0.999]))


def _marker_size(surface: Surface) -> float:
    return float(np.clip(400 / math.sqrt(len(surface.targets)), 5, 45))
