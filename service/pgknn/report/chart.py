"""The training and validation curves, drawn in characters."""

from dataclasses import dataclass

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from pgknn.report.document import Curve
from pgknn.report.wording import printable, rounded, shown

HEIGHT = 11
WIDEST = 100
TRAINING, VALIDATION, CHOSEN, BLANK = ("·", "yellow"), ("●", "cyan"), ("◆", "bold green"), (" ", "")


@dataclass(frozen=True)
class Chart:
    curve: Curve

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        curve = self.curve
        scores = np.array([curve.training, curve.validation], dtype=np.float64)
        # Under distance weights a row outvotes all others at every K. That line would only squash the other.
        flat = bool(np.ptp(scores[0]) < 1e-9 < np.ptp(scores[1]))
        known = np.isfinite(scores) & [[not flat], [True]]
        least, most = scores[known].min(), scores[known].max()
        levels = np.linspace(most, least, HEIGHT) if most > least else np.array([most])
        labels = _labels(levels.tolist())
        margin = max(map(len, labels))
        width = max(min(options.max_width, WIDEST) - margin - 2, 10)
        along = np.log(curve.ks) if curve.is_geometric else np.array(curve.ks)
        places = np.interp(along, (along[0], along[-1]), (0, width - 1)).round().astype(int)

        cells = [[BLANK] * width for _ in levels]
        for series, usable, mark in zip(scores, known, (TRAINING, VALIDATION), strict=True):
            if usable.any():
                for place, score in enumerate(np.interp(range(width), places[usable], series[usable])):
                    cells[abs(levels - score).argmin()][place] = mark
        best = list(curve.ks).index(curve.chosen)
        cells[abs(levels - scores[1, best]).argmin()][places[best]] = CHOSEN

        yield Text(printable(f"{curve.measure} by K"), "bold")
        for row, (label, marks) in enumerate(zip(labels, cells, strict=True)):
            axis = f"{'':{margin}} │" if row % 2 else f"{label:>{margin}} ┤"
            yield Text.assemble((axis, "dim"), *marks)
        rule, numbers = _axis([(places[each], curve.ks[each]) for each in _by_interest(curve, best)], width)
        yield Text(f"{'':{margin}} └{rule}\n{'K':>{margin}}  {numbers}", "dim")
        training = [TRAINING, (" training   ", "")] if known[0].any() else []
        if flat:
            training = [(f"(training: {shown(rounded(scores[0, 0]))} at every K)   ", "dim")]
        yield Text.assemble(
            " " * (margin + 2), VALIDATION, " validation   ", *training, CHOSEN, f" K = {curve.chosen}"
        )


def _labels(levels: list[float]) -> list[str]:
    """With as many decimals as tell one level from the next."""
    step = levels[0] - levels[1] if len(levels) > 1 else 0.001
    decimals = max(0, 1 - int(np.floor(np.log10(2 * step))))
    return [f"{level:.{decimals}f}" if decimals < 8 else f"{level:.3g}" for level in levels]


def _by_interest(curve: Curve, best: int) -> list[int]:
    """Places in `curve.ks`, those most worth a label first."""
    by_roundness = sorted(
        range(len(curve.ks)), key=lambda each: (curve.ks[each] % 10 > 0, curve.ks[each] % 5 > 0)
    )
    return [best, 0, len(curve.ks) - 1, *by_roundness]


def _axis(ticks: list[tuple[int, int]], width: int) -> tuple[str, str]:
    """The rule and the numbers under it: each of `ticks` in turn, if there is still room for it."""
    rule, numbers = ["─"] * width, [" "] * width
    for place, k in ticks:
        start = min(place, width - len(str(k)))
        stop = start + len(str(k))
        if "".join(numbers[max(start - 5, 0) : stop + 5]).isspace():
            rule[place], numbers[start:stop] = "┬", str(k)
    return "".join(rule), "".join(numbers)
