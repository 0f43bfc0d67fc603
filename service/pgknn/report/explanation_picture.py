"""A query among its neighbours. Distances from the query are true; directions are a projection."""

import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter

from pgknn.engine.explanation import Explanation, Neighbour
from pgknn.report.figure import FAINT, INK, PALETTE, Picture, class_colours, class_marker, label, lighten
from pgknn.report.wording import rounded, shown

MOST_NAMED = 12
MOST_COUNTED = 100
MOST_BARS = 10


def draw(why: Explanation, title: str) -> Picture:
    with_shares = len(why.feature_shares) > 1 and any(why.feature_shares.values())
    picture = Picture.sized(10.5 if with_shares else 7, 5.2)
    picture.suptitle(label(title, 90 if with_shares else 60), x=0.01, horizontalalignment="left")
    panels = picture.subplots(1, 1 + with_shares, width_ratios=[2.2, 1][: 1 + with_shares], squeeze=False)[0]
    _draw_rows(picture, panels[0], why)
    if with_shares:
        _draw_shares(panels[1], why.feature_shares)
    return picture


def _draw_rows(picture: Picture, axes: Axes, why: Explanation) -> None:
    rows = [*why.neighbors, *why.onlookers]
    places = np.array([row.place for row in rows], dtype=np.float64).reshape(-1, 2)
    weights = np.array([row.weight for row in rows])
    voting = np.arange(len(rows)) < len(why.neighbors)
    heaviest = 150 if len(why.neighbors) <= MOST_NAMED else 70
    sizes = np.where(voting, 30 + heaviest * weights / (weights.max(initial=0) or 1), 24)
    for x, y in places[voting]:
        axes.plot([0, x], [0, y], color=FAINT, linewidth=0.6, alpha=0.6, zorder=1)

    def scatter(chosen: Any, **look: Any) -> Any:
        fading: Any = np.where(voting[chosen], 1, 0.45)
        return axes.scatter(
            places[chosen, 0], places[chosen, 1], s=sizes[chosen], alpha=fading, edgecolors="white", **look
        )

    if why.task == "classification" and rows:
        met = [*why.votes, *(name for name, _ in Counter(row.target for row in rows).most_common())]
        classes = list(dict.fromkeys(met))
        marks = []  # where rows coincide, the class with the most votes lies on top
        for number, (name, colour) in enumerate(zip(classes, class_colours(len(classes)), strict=True)):
            if (own := np.array([row.target == name for row in rows])).any():
                scatter(own, color=colour, marker=class_marker(number), zorder=2 + 1 / (1 + number))
            marks.append(Line2D([], [], linestyle="", color=colour, marker=class_marker(number)))
        picture.name_marks(marks, [_with_share(name, why.votes) for name in classes], why.target, "left")
    elif why.task == "regression" and rows:
        dots = scatter(slice(None), c=[row.target for row in rows], cmap="viridis")
        scale = ScalarMappable(dots.norm, dots.cmap)
        picture.colorbar(scale, ax=axes, label=label(why.target), shrink=0.8, location="left", pad=0.02)
    elif rows:
        scatter(slice(None), color=PALETTE[0])

    axes.plot(0, 0, "*", color=INK, markersize=16, markeredgecolor="white", zorder=4)
    extent = 1.1 * max((row.distance for row in rows), default=0) or 1
    caption = "★ is the query. Distances from it are true; directions are approximate."
    if why.neighbors:
        reach = why.neighbors[-1].distance
        axes.add_patch(Circle((0, 0), reach, fill=False, edgecolor=FAINT, linestyle="--", zorder=1))
        caption += f"\nThe ring, at {label(rounded(reach))}, holds the {why.voter_count:,} nearest."
    if why.rival and why.rival.place is None:
        other, distance = label(why.rival.target, 30), label(rounded(why.rival.distance))
        caption += f"\nThe nearest row with another label ({other}) is at {distance}."
    if len(why.neighbors) == why.voter_count <= MOST_COUNTED:
        _name_rows(axes, why, apart=extent / 12)
    axes.set(xlim=(-extent, extent), ylim=(-extent, extent), aspect="equal", xticks=[], yticks=[])
    axes.set_xlabel(caption, fontsize="small", color=FAINT)
    axes.spines[:].set_visible(False)


def _with_share(name: Any, votes: dict[Any, float]) -> str:
    return f"{votes[name]:.0%}  {shown(name)}" if name in votes else shown(name)


def _name_rows(axes: Axes, why: Explanation, apart: float) -> None:
    """Beside a row, its id if there are few. Where rows hide one another, how many they are."""
    heaps: dict[tuple[float, float], list[Neighbour]] = {}
    rival = [why.rival] if why.rival and why.rival not in why.neighbors else []
    for row in why.neighbors + rival:
        if place := row.place:
            heaps.setdefault(next((at for at in heaps if math.dist(at, place) < apart), place), []).append(
                row
            )
    for (x, y), rows in heaps.items():
        if len(why.neighbors) <= MOST_NAMED and len(rows) <= 2:
            text = ", ".join(label(row.id, 14) for row in rows)
        elif len(rows) > 1 and len(heaps) <= 2 * MOST_NAMED:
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
    names = list(shares)[:MOST_BARS]
    axes.barh(range(len(names)), [shares[name] for name in names], color=FAINT, height=0.6)
    axes.set_yticks(range(len(names)), [label(name, 22) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), box_aspect=0.25 + 0.13 * len(names))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title("Share of the distance", fontsize="medium", loc="left")
    lighten(axes)
