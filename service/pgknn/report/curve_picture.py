"""The training and validation curves as a picture."""

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from pgknn.report.document import Curve
from pgknn.report.figure import INK, PALETTE, Picture, label, lighten
from pgknn.report.wording import rounded


def draw(curve: Curve) -> Picture:
    picture = Picture.sized(7, 4.2)
    axes = picture.subplots()
    ks, scores, spread = np.array(curve.ks), np.array(curve.validation), np.array(curve.spread)
    dots = "o" if len(ks) <= 30 else ""
    axes.plot(ks, scores, marker=dots, markersize=3.5, color=PALETTE[0], label="validation", zorder=3)
    if (spread > 0).any():
        low = np.maximum(scores - spread, 0 if np.nanmin(scores) >= 0 else -np.inf)
        name = "± 1 standard deviation over folds"
        axes.fill_between(ks, low, scores + spread, color=PALETTE[0], alpha=0.15, linewidth=0, label=name)
    if np.isfinite(curve.training).any():
        axes.plot(ks, curve.training, "--", marker=dots, markersize=3.5, color=PALETTE[1], label="training")

    best = scores[ks == curve.chosen][0]
    axes.axvline(curve.chosen, color=INK, linewidth=0.8, linestyle=":")
    axes.plot(
        curve.chosen, best, "D", color=INK, zorder=4, label=f"K = {curve.chosen}: {label(rounded(best))}"
    )
    if curve.is_geometric:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="K, the number of neighbours", ylabel=label(curve.measure))
    axes.set_title(label(curve.title, 200), loc="left", fontsize="medium", wrap=True)
    axes.grid(axis="y", alpha=0.25)
    picture.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    lighten(axes)
    return picture
