"""Circles and spheres. Their points are searched by the straight chord, which rises with the arc.

`sql/2_features/18_spheres.sql` does the same arithmetic in the same order, so both languages get equal axes.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.arrays import as_numbers
from pgknn.features.limits import TIME_OF_DAY_PATTERN
from pgknn.search.points import Floats

SECONDS_A_DAY = 86_400
_CLOCK = r"(?P<hours>\d+):(?P<minutes>\d+):?(?P<seconds>[\d.]*) ?(?P<half>[AaPp]?)"


def on_circle(values: Floats, period: float) -> Floats:
    """The cosine and sine of each value's angle, as (rows, 2).

    Angles are first folded into a quarter turn, so that values a period apart, and all longitudes at a pole,
    give the very same point.
    """
    shifted = values[:, None] + period * np.array([1, 0.75])
    folded = period / 4 - abs(shifted - period * np.rint(shifted / period))
    return np.asarray(np.sin(folded * (2 * np.pi / period)))


def arcs(chords: Floats, radius: float) -> Floats:
    return np.asarray(2 * radius * np.arcsin(np.minimum(chords / (2 * radius), 1)))


def chord(arc: float, radius: float) -> float:
    return float(2 * radius * np.sin(min(arc / (2 * radius), np.pi / 2)))


def is_time_of_day(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, TIME_OF_DAY_PATTERN)


def seconds_since_midnight(text: pa.Array) -> Floats:
    """Rounded to microseconds, as in Postgres. NaN where the text is no time of day."""
    parts = pc.extract_regex(pc.if_else(is_time_of_day(text), text, None), _CLOCK)
    hours, minutes, seconds = (
        as_numbers(pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.float64()))
        for name in ("hours", "minutes", "seconds")
    )
    half = pc.utf8_lower(pc.struct_field(parts, "half")).fill_null("").to_numpy(zero_copy_only=False)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    return np.asarray(((hours * 60 + minutes) * 60e6 + np.rint(seconds * 1e6)) / 1e6)


def time_of_day_text(seconds: Floats) -> pa.Array:
    """To the nearest second."""
    return pa.array((np.rint(seconds) % SECONDS_A_DAY).astype(np.int32), pa.time32("s")).cast(pa.string())
