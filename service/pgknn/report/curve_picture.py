"""The training and validation curves as a picture."""

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from pgknn.report.blocks import ValidationCurve
from pgknn.report.figure import DARK, PALETTE, Picture, despine, plain_text
from pgknn.report.formatting import rounded


def draw(curve: ValidationCurve) -> Picture:
    picture = Picture.of_size(7, 4.2)
    axes = picture.subplots()
    ks, scores, std = np.array(curve.ks), np.array(curve.validation), np.array(curve.std)
    marker = "o" if len(ks) <= 30 else ""
    axes.plot(ks, scores, marker=marker, markersize=3.5, color=PALETTE[0], label="validation", zorder=3)
    if (std > 0).any():
        low = np.maximum(scores - std, 0 if np.nanmin(scores) >= 0 else -np.inf)
        name = "± 1 standard deviation over folds"
        axes.fill_between(ks, low, scores + std, color=PALETTE[0], alpha=0.15, linewidth=0, label=name)
    if np.isfinite(curve.training).any():
        axes.plot(ks, curve.training, "--", marker=marker, markersize=3.5, color=PALETTE[1], label="training")

    best = scores[ks == curve.chosen][0]
    axes.axvline(curve.chosen, color=DARK, linewidth=0.8, linestyle=":")
    axes.plot(
        curve.chosen,
        best,
        "D",
        color=DARK,
        zorder=4,
        label=f"K = {curve.chosen}: {plain_text(rounded(best))}",
    )
    if curve.needs_log_axis:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="K, the number of neighbours", ylabel=plain_text(curve.measure))
    axes.set_title(plain_text(curve.title, 200), loc="left", fontsize="medium", wrap=True)
    axes.grid(axis="y", alpha=0.25)
    picture.add_legend(columns=4)
    despine(axes)
    return picture
