"""A query among its neighbours. Distances from the query are true; directions are a projection."""

import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter

from pgknn.report.figure import DARK, GRAY, PALETTE, Picture, class_colors, class_marker, despine, plain_text
from pgknn.report.formatting import format_value, rounded
from pgknn.report.neighborhood import Neighborhood, NeighborRow

MAX_LABELED = 12
MAX_COUNTED = 100
MAX_BARS = 10


def draw(title: str, near: Neighborhood, feature_shares: dict[str, float]) -> Picture:
    """The neighbourhood, and beside it a bar for each of `feature_shares`, if there are any."""
    with_shares = bool(feature_shares)
    picture = Picture.of_size(10.5 if with_shares else 7, 5.2)
    picture.suptitle(plain_text(title, 90 if with_shares else 60), x=0.01, horizontalalignment="left")
    panels = picture.subplots(1, 1 + with_shares, width_ratios=[2.2, 1][: 1 + with_shares], squeeze=False)[0]
    _draw_rows(picture, panels[0], near)
    if with_shares:
        _draw_shares(panels[1], feature_shares)
    return picture


def _draw_rows(picture: Picture, axes: Axes, near: Neighborhood) -> None:
    rows = [*near.voters, *near.others]
    positions = np.array([row.place for row in rows], dtype=np.float64).reshape(-1, 2)
    weights = np.array([row.weight for row in rows])
    voting = np.arange(len(rows)) < len(near.voters)
    largest = 150 if len(near.voters) <= MAX_LABELED else 70
    sizes = np.where(voting, 30 + largest * weights / (weights.max(initial=0) or 1), 24)
    for x, y in positions[voting]:
        axes.plot([0, x], [0, y], color=GRAY, linewidth=0.6, alpha=0.6, zorder=1)

    def scatter(selected: Any, **style: Any) -> Any:
        alpha: Any = np.where(voting[selected], 1, 0.45)
        return axes.scatter(
            positions[selected, 0],
            positions[selected, 1],
            s=sizes[selected],
            alpha=alpha,
            edgecolors="white",
            **style,
        )

    if near.task == "classification" and rows:
        labels = [*near.votes, *(name for name, _ in Counter(row.target for row in rows).most_common())]
        classes = list(dict.fromkeys(labels))
        # Where rows coincide, the class with the most votes lies on top.
        for number, (name, color) in enumerate(zip(classes, class_colors(len(classes)), strict=True)):
            if (members := np.array([row.target == name for row in rows])).any():
                scatter(members, color=color, marker=class_marker(number), zorder=2 + 1 / (1 + number))
        picture.add_class_legend([_legend_entry(name, near.votes) for name in classes], near.target, "left")
    elif near.task == "regression" and rows:
        dots = scatter(slice(None), c=[row.target for row in rows], cmap="viridis")
        scale = ScalarMappable(dots.norm, dots.cmap)
        picture.colorbar(scale, ax=axes, label=plain_text(near.target), shrink=0.8, location="left", pad=0.02)
    elif rows:
        scatter(slice(None), color=PALETTE[0])

    axes.plot(0, 0, "*", color=DARK, markersize=16, markeredgecolor="white", zorder=4)
    extent = 1.1 * max((row.distance for row in rows), default=0) or 1
    caption = "★ is the query. Distances from it are true; directions are approximate."
    if near.voters:
        radius = near.voters[-1].distance
        axes.add_patch(Circle((0, 0), radius, fill=False, edgecolor=GRAY, linestyle="--", zorder=1))
        caption += f"\nThe ring, at {plain_text(rounded(radius))}, holds the {near.voter_count:,} nearest."
    if near.rival and near.rival.place is None:
        other, distance = plain_text(near.rival.target, 30), plain_text(rounded(near.rival.distance))
        caption += f"\nThe nearest row with another label ({other}) is at {distance}."
    if len(near.voters) == near.voter_count <= MAX_COUNTED:
        _annotate_rows(axes, near, min_gap=extent / 12)
    axes.set(xlim=(-extent, extent), ylim=(-extent, extent), aspect="equal", xticks=[], yticks=[])
    axes.set_xlabel(caption, fontsize="small", color=GRAY)
    axes.spines[:].set_visible(False)


def _legend_entry(name: Any, votes: dict[Any, float]) -> str:
    return f"{votes[name]:.0%}  {format_value(name)}" if name in votes else format_value(name)


def _annotate_rows(axes: Axes, near: Neighborhood, min_gap: float) -> None:
    """Beside a row, its id if there are few. Where rows hide one another, how many they are."""
    clusters: dict[tuple[float, float], list[NeighborRow]] = {}
    rival = [near.rival] if near.rival and near.rival not in near.voters else []
    for row in near.voters + rival:
        if position := row.place:
            clusters.setdefault(
                next((at for at in clusters if math.dist(at, position) < min_gap), position), []
            ).append(row)
    for (x, y), rows in clusters.items():
        if len(near.voters) <= MAX_LABELED and len(rows) <= 2:
            text = ", ".join(plain_text(row.id, 14) for row in rows)
        elif len(rows) > 1 and len(clusters) <= 2 * MAX_LABELED:
            text = f"{len(rows)} rows"
        else:
            continue
        angle = math.atan2(y, x) + math.pi / 2  # across the spoke, since rows line up along it
        axes.annotate(
            text,
            (x, y),
            (10 * math.cos(angle), 12 * math.sin(angle)),
            textcoords="offset points",
            horizontalalignment="left" if math.cos(angle) >= 0 else "right",
            verticalalignment="center",
            fontsize="x-small",
            path_effects=[withStroke(linewidth=2, foreground="white")],
        )


def _draw_shares(axes: Axes, shares: dict[str, float]) -> None:
    names = list(shares)[:MAX_BARS]
    axes.barh(range(len(names)), [shares[name] for name in names], color=GRAY, height=0.6)
    axes.set_yticks(range(len(names)), [plain_text(name, 22) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), box_aspect=0.25 + 0.13 * len(names))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title("Share of the distance", fontsize="medium", loc="left")
    despine(axes)
