"""Labels beside points, placed so that none covers another label or a marker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from pgknn.report.figure import DARK
from pgknn.search.points import Floats

GAPS = (0.5, 10, 20, 32, 46, 62)  # from the marker, in points; all but the first get a leader line
SIDES = np.radians(np.arange(0, 360, 30))
PADDING = 1.2
CLEARANCE = 3  # from other markers, for a label with no leader line


@dataclass(frozen=True)
class Label:
    text: str
    marker: int  # the one that it names
    angle: float  # the preferred side, in radians


def place_labels(axes: Axes, labels: Sequence[Label], positions: Floats, radii: Floats) -> None:
    """Give each label in turn the nearest free place, and drop one that has none.

    Markers lie at `positions` in data units, with `radii` in points. The layout must be frozen.
    """
    pixels = axes.figure.dpi / 72
    centers, radii = axes.transData.transform(positions) / pixels, np.asarray(radii)
    frame = np.asarray(axes.bbox.extents) / pixels
    taken = np.hstack([centers - radii[:, None], centers + radii[:, None]])
    to_data = axes.transData.inverted()
    for label in labels:
        center, radius = centers[label.marker], radii[label.marker]
        is_other = np.hypot(*(centers - center).T) > radius / 2
        text = axes.annotate(
            label.text,
            tuple(positions[label.marker]),
            (0, 0),
            textcoords="offset points",
            horizontalalignment="center",
            verticalalignment="center",
            fontsize="x-small",
            color=DARK,
            path_effects=[withStroke(linewidth=2, foreground="white")],
            zorder=5,
        )
        half: Floats = np.asarray(text.get_window_extent().size) / pixels / 2 + PADDING
        for gap, direction, offset in _places(label.angle, radius, half):
            box = np.r_[center + offset - half, center + offset + half]
            is_inside = (box[:2] >= frame[:2]).all() and (box[2:] <= frame[2:]).all()
            apart = np.maximum(box[:2] - taken[:, 2:], taken[:, :2] - box[2:]).max(axis=1)
            apart[: len(centers)][~is_other] += radius / 2  # its own marker is round, and so has no corners
            if gap == GAPS[0]:
                apart[: len(centers)][is_other] -= CLEARANCE
            leader = center + np.linspace(radius, radius + gap, int(gap) // 3)[:, None] * direction
            placed = taken[len(centers) :, None]
            crosses = ((leader > placed[..., :2]) & (leader < placed[..., 2:])).all(axis=2).any()
            if is_inside and (apart > 0).all() and not crosses:
                text.set_position(tuple(offset))
                taken = np.vstack([taken, box, np.hstack([leader - PADDING, leader + PADDING])])
                if len(leader):
                    ends = to_data.transform(leader[[0, -1]] * pixels)
                    axes.plot(*ends.T, color=DARK, linewidth=0.5, zorder=3.5)
                break
        else:
            text.remove()


def _places(angle: float, radius: float, half: Floats) -> Iterator[tuple[float, Floats, Floats]]:
    """The gap, direction and centre of each place for a box that reaches `half` from its centre."""
    for gap in GAPS:
        for side in SIDES[np.argsort(-np.cos(SIDES - angle))]:
            direction = np.array([np.cos(side), np.sin(side)])
            to_edge = direction / abs(direction).max()
            yield gap, direction, to_edge * half + direction * (radius + gap)
