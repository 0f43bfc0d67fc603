"""What every picture shares. Nothing here touches pyplot or matplotlib's global settings."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase, get_registered_canvas_class
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, ScalarFormatter

from pgknn.errors import InputError
from pgknn.imports import importing
from pgknn.report.formatting import format_value

Destination = str | PathLike[str] | None

# First Okabe and Ito's seven, with a darker yellow, which stay distinct under the common kinds of colour
# blindness. Each further one is the farthest in Oklab from those before.
# With six markers, 186 classes look different.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#e0d01c", "#7a004e"),
    *("#2c4e00", "#00e9b1", "#9043bc", "#372c9b", "#deb1ff", "#854e2c", "#85bc0b", "#bc2c64"),
    *("#9b7aff", "#007a00", "#214e64", "#bcc89b", "#908500", "#ff9b9b", "#856f9b", "#2190ff"),
    *("#6f437a", "#90a67a", "#436f59", "#9b0016", "#ff646f", "#43def4", "#4e4ec8"),
)
MARKERS = "osD^vP"
DARK, MUTED, GRAY = "#222222", "#666666", "#8a8a8a"
MAX_LEGEND_ENTRIES = 30
MAX_NAMED_TICKS = 13


class Picture(Figure):
    """A matplotlib figure that a notebook shows even if pyplot was never imported."""

    @classmethod
    def of_size(cls, width: float, height: float) -> Self:
        return cls(figsize=(width, height), dpi=130, layout="constrained")

    def _repr_png_(self) -> bytes:
        return self._render("png")

    def save(self, destination: Destination) -> Self:
        """Write to `destination`, if there is one, in the format that its extension names."""
        if destination is not None:
            path = check_destination(destination)
            try:
                path.write_bytes(self._render(path.suffix[1:].lower()))
            except OSError as error:
                raise InputError(f"Cannot write {str(path)!r}: {error.strerror}.") from None
        return self

    def add_title(self, text: str, **style: Any) -> None:
        """At the top left. `text` has been through `plain_text`."""
        self.suptitle(text, x=0.01, horizontalalignment="left", **style)

    def add_legend(self, *entries: Any, columns: int) -> None:
        """Under the panels. By default it has their labelled lines."""
        self.legend(*entries, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")

    def freeze_layout(self) -> None:
        """Work the layout out and keep it, so that labels can be placed by where things lie on the page."""
        self.draw_without_rendering()
        self.set_layout_engine("none")

    def add_class_legend(
        self, names: Sequence[object], numbers: Sequence[int], title: object, side: str = "right"
    ) -> None:
        """Each class's colour and marker. Names are set last: matplotlib drops one that starts with `_`."""
        texts = [plain_text(name, 24) for name in names[:MAX_LEGEND_ENTRIES]]
        handles = [Line2D([], [], linestyle="", **class_style(number)) for number in numbers[: len(texts)]]
        style: dict[str, Any] = {"loc": f"outside {side} center", "frameon": False, "alignment": "left"}
        columns = 1 + (len(texts) > MAX_LEGEND_ENTRIES // 2)
        legend = self.legend(handles, ["-"] * len(texts), ncols=columns, fontsize="small", **style)
        for entry, text in zip(legend.get_texts(), texts, strict=True):
            entry.set_text(text)
        rest = f"\n({len(texts)} of {len(names):,} classes)" if len(names) > len(texts) else ""
        legend.set_title(plain_text(title, 24) + rest)

    def add_color_scale(self, norm: Normalize, title: object, **placement: Any) -> None:
        """The key to a regression's colours."""
        bar = self.colorbar(ScalarMappable(norm, "viridis"), label=plain_text(title, 40), **placement)
        bar.ax.tick_params(labelsize="small")
        set_ticks(bar.ax.yaxis)

    def _render(self, format: str) -> bytes:
        written = io.BytesIO()
        with importing():  # matplotlib imports the format's backend here
            get_registered_canvas_class(format)
        self.savefig(written, format=format)
        return written.getvalue()


def check_destination(destination: str | PathLike[str]) -> Path:
    """Raise unless a picture can be saved there. Call it before long work, so that a typo costs nothing."""
    path = Path(destination).expanduser()
    if path.suffix[1:].lower() not in set(FigureCanvasBase.get_supported_filetypes()) - {"pgf"}:
        raise InputError(f"Cannot tell a format from the name {path.name!r}. End it in .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: there is no folder {str(path.parent)!r}.")
    return path


def plain_text(value: object, max_length: int = 50) -> str:
    """A value as text that matplotlib will not take for a formula."""
    return format_value(value, max_length).replace("$", r"\$")


def class_style(number: int) -> dict[str, Any]:
    """A class's colour and marker, by its place among all of the dataset's classes, shown or not."""
    return {"color": PALETTE[number % len(PALETTE)], "marker": MARKERS[number % len(MARKERS)]}


def set_ticks(axis: Axis, *, dates: bool = False, bins: int = 6, whole: bool = False) -> None:
    """Few ticks at round values, with numbers written out in full."""
    if dates:
        locator = AutoDateLocator(minticks=bins // 2, maxticks=bins + 1)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10], integer=whole))
        axis.set_major_formatter(_GroupedNumbers(useOffset=False))


def name_ticks(axis: Axis, names: Mapping[float, Any], room: int = 30) -> None:
    """Ticks with these names, or some of them. If they need more than `room` letters, they are slanted."""
    positions = list(names)[:: math.ceil(len(names) / MAX_NAMED_TICKS)]
    texts = [plain_text(names[each], 12) for each in positions]
    style: dict[str, Any] = {}
    if axis.axis_name == "x" and len(texts) * (max(map(len, texts)) + 1) > room:  # type: ignore[attr-defined]
        style = {"rotation": 45, "horizontalalignment": "right", "rotation_mode": "anchor", "size": "x-small"}
    axis.set_ticks(positions, texts, **style)


def set_map(axes: Axes, latitudes: Any, bins: int, adjustable: Any = "box") -> None:
    """Degrees on both axes, at their true proportions. A longitude may be drawn a turn further east."""
    axes.set_aspect(1 / max(math.cos(math.radians(latitudes.mean())), 0.2), adjustable)
    for axis, signs in ((axes.xaxis, "WE"), (axes.yaxis, "SN")):
        set_ticks(axis, bins=bins)
        axis.set_major_formatter(FuncFormatter(partial(_degrees, signs)))


def _degrees(signs: str, at: float, _place: int) -> str:
    angle = round((at + 180) % 360 - 180, 9)
    return f"{abs(angle):.7g}°{signs[int(angle > 0)] if angle % 180 else ''}"


class _GroupedNumbers(ScalarFormatter):
    """From 10,000 on with separators, which leaves years alone."""

    def format_ticks(self, values: list[float]) -> list[str]:
        if 1e4 <= max(map(abs, values), default=0) < 1e10 and not any(each % 1 for each in values):
            return [self.fix_minus(f"{each + 0:,.0f}") for each in values]
        return super().format_ticks(values)


def despine(axes: Axes) -> None:
    """Remove the top and right spines, and lighten the others."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GRAY)
    axes.tick_params(color=GRAY, labelsize="small")
