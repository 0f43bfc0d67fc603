"""A score for each period as a picture."""

from typing import TYPE_CHECKING

import numpy as np

from pgknn.report.figure import GRAY, PALETTE, Picture, despine, name_ticks, plain_text

if TYPE_CHECKING:
    import pandas as pd


def draw(by_period: "pd.DataFrame", scoring: str, title: str) -> Picture:
    """A period with no rows is a gap in the lines."""
    picture = Picture.of_size(7, 4.4)
    scores, counts = picture.subplots(2, sharex=True, height_ratios=(4, 1))
    places = np.arange(len(by_period))
    scores.plot(places, by_period[scoring], marker="o", markersize=3, color=PALETTE[0], label="k-NN")
    scores.plot(places, by_period["baseline"], "--_", color=GRAY, label="baseline")
    scores.set_ylabel(scoring)
    scores.set_title(plain_text(title, 200), loc="left", fontsize="medium", wrap=True)
    scores.grid(axis="y", alpha=0.25)
    counts.stairs(by_period["rows"], np.arange(len(places) + 1) - 0.5, fill=True, color=GRAY, alpha=0.5)
    counts.set_ylabel("rows")
    names = (str(period).partition("/")[0] for period in by_period.index)  # a week by its first day
    name_ticks(counts.xaxis, dict(enumerate(names)), room=70)
    picture.add_legend(columns=2)
    despine(scores)
    despine(counts)
    return picture
