"""The training and validation curves, drawn in characters."""

from dataclasses import dataclass

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from pgknn.report.blocks import ValidationCurve
from pgknn.report.formatting import format_number, format_value, printable, rounded

HEIGHT = 11
MAX_WIDTH = 100
TRAINING, VALIDATION, CHOSEN, BLANK = ("·", "yellow"), ("●", "cyan"), ("◆", "bold green"), (" ", "")


@dataclass(frozen=True)
class Chart:
    """A Rich renderable."""

    curve: ValidationCurve

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        curve = self.curve
        scores = np.array([curve.training, curve.validation], dtype=np.float64)
        # Under distance weights a row outvotes all others at every K. That line would only squash the other.
        is_flat = bool(np.ptp(scores[0]) < 1e-9 < np.ptp(scores[1]))
        known = np.isfinite(scores) & [[not is_flat], [True]]
        low, high = scores[known].min(), scores[known].max()
        levels = np.linspace(high, low, HEIGHT) if high > low else np.array([high])
        labels = _labels(levels.tolist())
        margin = max(map(len, labels))
        width = max(min(options.max_width, MAX_WIDTH) - margin - 2, 10)
        positions = np.log(curve.ks) if curve.needs_log_axis else np.array(curve.ks)
        columns = np.interp(positions, (positions[0], positions[-1]), (0, width - 1)).round().astype(int)

        cells = [[BLANK] * width for _ in levels]
        for series, usable, mark in zip(scores, known, (TRAINING, VALIDATION), strict=True):
            if usable.any():
                for column, score in enumerate(np.interp(range(width), columns[usable], series[usable])):
                    cells[abs(levels - score).argmin()][column] = mark
        best = list(curve.ks).index(curve.chosen)
        cells[abs(levels - scores[1, best]).argmin()][columns[best]] = CHOSEN

        yield Text(printable(f"{curve.measure} by K"), "bold")
        for row, (label, marks) in enumerate(zip(labels, cells, strict=True)):
            axis = f"{'':{margin}} │" if row % 2 else f"{label:>{margin}} ┤"
            yield Text.assemble((axis, "dim"), *marks)
        rule, numbers = _axis(
            [(columns[each], curve.ks[each]) for each in _tick_priority(curve, best)], width
        )
        yield Text(f"{'':{margin}} └{rule}\n{'K':>{margin}}  {numbers}", "dim")
        training = [TRAINING, (" training   ", "")] if known[0].any() else []
        if is_flat:
            training = [(f"(training: {format_value(rounded(scores[0, 0]))} at every K)   ", "dim")]
        yield Text.assemble(
            " " * (margin + 2), VALIDATION, " validation   ", *training, CHOSEN, f" K = {curve.chosen}"
        )


def _labels(levels: list[float]) -> list[str]:
    """With as many decimals as tell one level from the next."""
    step = levels[0] - levels[1] if len(levels) > 1 else 0.001
    decimals = max(0, 1 - int(np.floor(np.log10(2 * step))))
    return [format_number(level, f".{decimals}f" if decimals < 8 else ".3g") for level in levels]


def _tick_priority(curve: ValidationCurve, best: int) -> list[int]:
    """Indices into `curve.ks`, in the order in which they get a tick."""
    by_roundness = sorted(
        range(len(curve.ks)), key=lambda each: (curve.ks[each] % 10 > 0, curve.ks[each] % 5 > 0)
    )
    return [best, 0, len(curve.ks) - 1, *by_roundness]


def _axis(ticks: list[tuple[int, int]], width: int) -> tuple[str, str]:
    """The rule and the numbers under it: each of `ticks` in turn, if it still fits."""
    rule, numbers = ["─"] * width, [" "] * width
    for column, k in ticks:
        start = min(column, width - len(str(k)))
        stop = start + len(str(k))
        if "".join(numbers[max(start - 5, 0) : stop + 5]).isspace():
            rule[column], numbers[start:stop] = "┬", str(k)
    return "".join(rule), "".join(numbers)
