"""A query among its neighbours. Distances from the query are true; directions are a projection."""

import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.patches import Circle
from matplotlib.ticker import PercentFormatter

from pgknn.report.figure import DARK, GRAY, PALETTE, Picture, class_style, despine, plain_text
from pgknn.report.formatting import format_value, rounded
from pgknn.report.labels import Label, place_labels
from pgknn.report.neighborhood import Neighborhood
from pgknn.search.points import Floats

MAX_NAMED = 12  # so many voters all show their ids; of more, the nearest NAMED_IN_CROWD do
NAMED_IN_CROWD = 6
MAX_COUNTED = 100  # of more voters, no stack is counted
STACKED = 2.5  # markers nearer than so many points hide one another
MAX_BARS = 10
STAR_SIZE = 16


def draw(title: str, near: Neighborhood, feature_shares: dict[str, float]) -> Picture:
    """The neighbourhood, and beside it a bar for each of `feature_shares`, if there are any."""
    with_shares = bool(feature_shares)
    picture = Picture.of_size(10.5 if with_shares else 7, 5.2)
    picture.suptitle(plain_text(title, 90 if with_shares else 60), x=0.01, horizontalalignment="left")
    panels = picture.subplots(1, 1 + with_shares, width_ratios=[2.2, 1][: 1 + with_shares], squeeze=False)[0]
    positions = np.array([row.place for row in near.rows], dtype=np.float64).reshape(-1, 2)
    areas = _marker_areas(near)
    _draw_rows(picture, panels[0], near, positions, areas)
    if with_shares:
        _draw_shares(panels[1], feature_shares)
    picture.settle()
    radii = np.append(np.sqrt(areas) * 0.6, STAR_SIZE / 2)
    place_labels(panels[0], _labels(panels[0], near, positions), np.vstack([positions, [0, 0]]), radii)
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
    ink = 0.6 if len(near.voters) <= MAX_NAMED else 0.35
    for row, (x, y) in zip(near.voters[:MAX_COUNTED], positions, strict=False):
        axes.plot([0, x], [0, y], color=GRAY, linewidth=0.6, alpha=ink * row.weight / heaviest, zorder=1)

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
        scale = ScalarMappable(dots.norm, dots.cmap)
        picture.colorbar(scale, ax=axes, label=plain_text(near.target), shrink=0.8, location="left", pad=0.02)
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
    axes.set(xlim=(-extent, extent), ylim=(-extent, extent), aspect="equal", xticks=[], yticks=[])
    axes.set_xlabel(caption, fontsize="small", color=GRAY)
    axes.spines[:].set_visible(False)


def _legend_entry(name: Any, votes: dict[Any, float]) -> str:
    if name not in votes:
        return format_value(name)
    return f"{f'{votes[name]:.0%}' if votes[name] >= 0.005 else '<1%'}  {format_value(name)}"


def _labels(axes: Axes, near: Neighborhood, positions: Floats) -> list[Label]:
    """The ids of the nearest voters and the rival, and a count where rows hide one another."""
    rows, voters = near.rows, len(near.voters)
    named = set(range(voters if voters <= MAX_NAMED else NAMED_IN_CROWD))
    named.update(at for at, row in enumerate(rows) if row is near.rival)
    is_counted = voters == near.voter_count <= MAX_COUNTED
    on_page = axes.transData.transform(positions) * 72 / axes.figure.dpi
    stacks: dict[int, list[int]] = {}
    for at in sorted(named.union(range(min(voters, MAX_COUNTED)))):
        top = next((first for first in stacks if math.dist(on_page[first], on_page[at]) < STACKED), at)
        stacks.setdefault(top, []).append(at)
    labels = []
    for top, stack in stacks.items():
        if len(stack) > 2 and is_counted:
            text = f"{len(stack)} rows"
        elif len(stack) <= 2 and named.intersection(stack):
            text = ", ".join(plain_text(rows[at].id, 14) for at in stack)
        else:
            continue
        labels.append(Label(text, top, math.atan2(*positions[top, ::-1])))
    return labels


def _draw_shares(axes: Axes, shares: dict[str, float]) -> None:
    names = list(shares)[:MAX_BARS]
    axes.barh(range(len(names)), [shares[name] for name in names], color=GRAY, height=0.6)
    axes.set_yticks(range(len(names)), [plain_text(name, 22) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), box_aspect=0.25 + 0.13 * len(names))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title("Share of the distance", fontsize="medium", loc="left")
    despine(axes)
