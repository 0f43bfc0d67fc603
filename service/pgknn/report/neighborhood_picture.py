"""A query among its neighbours. Distances from the query are true; directions are a projection."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from pgknn.report.figure import DARK, GRAY, MUTED, PALETTE, Picture, class_style, plain_text
from pgknn.report.formatting import format_number, format_value, rounded
from pgknn.report.labels import Label, place_labels
from pgknn.report.neighborhood import Bars, Neighborhood
from pgknn.search.points import Floats

MAX_NAMED = 12  # so many voters all show their ids; of more, the nearest NAMED_OF_MANY do
NAMED_OF_MANY = 6
MAX_COUNTED = 100  # of more voters, no stack is counted
STACKED = 2.5  # markers nearer than so many points hide one another
MAX_BARS = 14  # in all panels
STAR_SIZE = 16


def draw(title: str, near: Neighborhood, bars: Sequence[Bars]) -> Picture:
    """The neighbourhood, and beside it a panel for each of `bars`."""
    picture = Picture.of_size(11 if bars else 7, 5.8)
    picture.add_title(plain_text(title, 90 if bars else 60))
    halves = picture.add_gridspec(1, 1 + bool(bars), width_ratios=[2, 1][: 1 + bool(bars)])
    axes = picture.add_subplot(halves[0])
    positions = np.array([row.place for row in near.rows], dtype=np.float64).reshape(-1, 2)
    areas = _marker_areas(near)
    _draw_rows(picture, axes, near, positions, areas)
    if bars:
        counts = [min(len(each.values), MAX_BARS // len(bars)) for each in bars]
        spare = (MAX_BARS - sum(counts)) / 2 + 0.01  # above and below, so that bars are always as thick
        panels = halves[1].subgridspec(len(bars) + 2, 1, height_ratios=[spare, *counts, spare])
        for place, (each, count) in enumerate(zip(bars, counts, strict=True), start=1):
            _draw_bars(picture.add_subplot(panels[place]), each, count)
    picture.freeze_layout()
    radii = np.append(np.sqrt(areas) * 0.6, STAR_SIZE / 2)
    place_labels(axes, _labels(axes, near, positions), np.vstack([positions, [0, 0]]), radii)
    return picture


def _marker_areas(near: Neighborhood) -> Floats:
    weights = np.array([row.weight for row in near.voters])
    heaviest = weights.max(initial=0) or 1
    largest = 160 if weights.sum() <= MAX_NAMED * heaviest else 70
    return np.append(22 + largest * weights / heaviest, np.full(len(near.others), 20))


def _draw_rows(picture: Picture, axes: Axes, near: Neighborhood, positions: Floats, areas: Floats) -> None:
    rows = near.rows
    voting = np.arange(len(rows)) < len(near.voters)
    heaviest = max((row.weight for row in rows), default=0) or 1
    opacity = 0.6 if len(near.voters) <= MAX_NAMED else 0.35
    for row, (x, y) in zip(near.voters[:MAX_COUNTED], positions, strict=False):
        axes.plot([0, x], [0, y], color=GRAY, linewidth=0.6, alpha=opacity * row.weight / heaviest, zorder=1)

    def scatter(selected: Any, **style: Any) -> Any:
        alpha: Any = np.where(voting[selected], 1, 0.35)
        x, y = positions[selected].T
        return axes.scatter(x, y, s=areas[selected], alpha=alpha, edgecolors="white", linewidths=0.6, **style)

    if near.task == "classification" and rows:
        labels = [*near.votes, *(name for name, _ in Counter(row.target for row in rows).most_common())]
        classes = list(dict.fromkeys(labels))
        places = [near.class_places[name] for name in classes]
        # Where rows coincide, the class with the most votes lies on top.
        for rank, (name, place) in enumerate(zip(classes, places, strict=True)):
            if (members := np.array([row.target == name for row in rows])).any():
                scatter(members, **class_style(place), zorder=2 + 1 / (1 + rank))
        entries = [_legend_entry(name, near.votes) for name in classes]
        picture.add_class_legend(entries, places, near.target, "left")
    elif near.task == "regression" and rows:
        dots = scatter(slice(None), c=[row.target for row in rows], cmap="viridis", zorder=2)
        picture.add_color_scale(
            dots.norm, near.target, ax=axes, shrink=0.7, aspect=30, location="left", pad=0.02
        )
    elif rows:
        scatter(slice(None), color=PALETTE[0], zorder=2)

    axes.plot(0, 0, "*", color=DARK, markersize=STAR_SIZE, markeredgecolor="white", zorder=4)
    extent = 1.12 * max((row.distance for row in rows), default=0) or 1
    caption = "★ is the query. Distances from it are true; directions are approximate."
    if near.voters:
        radius = near.voters[-1].distance
        axes.add_patch(Circle((0, 0), radius, fill=False, edgecolor=GRAY, linestyle="--", zorder=1))
        caption += f"\nThe ring, at {plain_text(rounded(radius))}, holds the {near.voter_count:,} nearest."
    if near.rival and near.rival.place is None:
        other, distance = plain_text(near.rival.target, 30), plain_text(rounded(near.rival.distance))
        caption += f"\nThe nearest row with another label ({other}) is at {distance}."
    caption += "".join(f"\n{plain_text(line, 80)}" for line in textwrap.wrap(near.left_out, 72))
    axes.set(xlim=(-extent, extent), ylim=(-extent, extent), aspect="equal", xticks=[], yticks=[])
    axes.set_xlabel(caption, fontsize="small", color=MUTED)
    axes.spines[:].set_visible(False)


def _legend_entry(name: Any, votes: dict[Any, float]) -> str:
    if name not in votes:
        return format_value(name)
    return f"{f'{votes[name]:.0%}' if votes[name] >= 0.005 else '<1%'} for {format_value(name)}"


def _labels(axes: Axes, near: Neighborhood, positions: Floats) -> list[Label]:
    """The ids of the nearest voters and the rival, and a count where rows hide one another."""
    rows, voters = near.rows, len(near.voters)
    rival = [at for at, row in enumerate(rows) if row is near.rival]
    on_page = axes.transData.transform(positions) * 72 / axes.figure.dpi
    stacks: dict[int, list[int]] = {}
    for at in dict.fromkeys([*range(min(voters, MAX_COUNTED)), *rival]):
        top = next((first for first in stacks if math.dist(on_page[first], on_page[at]) < STACKED), at)
        stacks.setdefault(top, []).append(at)
    is_counted = voters == near.voter_count <= MAX_COUNTED
    labels = []
    for rank, (top, stack) in enumerate(stacks.items()):
        is_named = voters <= MAX_NAMED or rank < NAMED_OF_MANY or any(at in stack for at in rival)
        if len(stack) > 2 and is_counted and (is_named or len(stack) >= voters / 15):
            text = f"{len(stack)} rows"
        elif len(stack) <= 2 and is_named:
            text = ", ".join(plain_text(rows[at].id, 14) for at in stack)
        else:
            continue
        labels.append(Label(text, top, math.atan2(*positions[top, ::-1])))
    return labels


def _draw_bars(axes: Axes, bars: Bars, count: int) -> None:
    """Each bar has its number beside it, to the right of zero or of its end, so no scale is needed."""
    names, values = list(bars.values)[:count], np.array(list(bars.values.values())[:count])
    low, high = min(values.min(), 0), max(values.max(), 0)
    axes.barh(range(count), values, color=GRAY, height=0.62)
    for place, value in enumerate(values):
        axes.annotate(
            format_number(value, bars.format).replace("-", "\N{MINUS SIGN}"),
            (max(value, 0), place),
            (3, 0),
            textcoords="offset points",
            verticalalignment="center",
            fontsize="x-small",
        )
    axes.vlines(0, -0.5, count - 0.5, color=MUTED, linewidth=0.8)
    axes.set_yticks(range(count), [plain_text(name, 22) for name in names], fontsize="small")
    axes.set(xlim=(low, high + 0.4 * (high - low)), ylim=(count - 0.1, -0.5), xticks=[])
    axes.set_title(bars.title, fontsize="small", loc="left", weight="bold", y=1.0, pad=5)
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
