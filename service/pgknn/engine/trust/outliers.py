"""Whether a query is unlike all stored rows, so that its neighbours say little about it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.calls.eligible_rows import look_up_categories
from pgknn.engine.calls.searcher import Searcher
from pgknn.engine.memory.paths import Queries
from pgknn.features.scaling import ROUNDING
from pgknn.features.settings import LEARNED
from pgknn.predict.calibration import Calibration
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE
from pgknn.search.points import Floats, Points
from pgknn.tables import row_slices


@dataclass(frozen=True)
class NewValues:
    """What distance ignores, or counts as one difference among many."""

    features: tuple[str, ...]
    unseen: NDArray[np.bool_]  # (queries, features): a value that is new, as `new_values` tells
    is_empty: NDArray[np.bool_]  # no feature is filled in

    def unusual(self, calibration: Calibration) -> NDArray[np.bool_]:
        """`unseen`, but for the features in which new categories are usual."""
        if not calibration.open_features:
            return self.unseen
        return np.asarray(self.unseen & [name not in calibration.open_features for name in self.features])

    def are_unusual(self, calibration: Calibration) -> NDArray[np.bool_]:
        return np.asarray(self.is_empty | self.unusual(calibration).any(1))


def nearest_distances(searcher: Searcher, queries: Queries, leave_out: pa.Array | None = None) -> Floats:
    """To each query's nearest row. NaN if there is none."""
    return searcher.nearest(queries, 1, leave_out).least_distances()


def new_values(searcher: Searcher, queries: Queries, leave_out: pa.Array | None = None) -> NewValues:
    """A category that no row has, or a constant's other value. A missing value is never unseen.

    A learned metric is flat along a feature that tells nothing of the target. So under it, a number far
    outside the rows' range is unseen too.
    """
    layout, features = searcher.info.layout, searcher.info.schema.features
    unseen = np.zeros((len(queries), len(features)), np.bool_)
    is_filled = np.full(len(queries), len(layout.vectors) > len(layout.texts))
    if layout.texts:
        is_filled |= ~layout.missing_texts(queries).all(axis=1)
    for block in (
        row_slices(queries, NEIGHBORS_AT_ONCE // max(layout.number_axes, 1)) if layout.numbers else ()
    ):
        if isinstance(queries, Points):
            numbers = queries.numbers[block]
        else:
            numbers = np.hstack([encoder.encode(queries[block]) for encoder in layout.numbers])
        is_given = ~np.isnan(numbers)
        is_filled[block] |= is_given.any(1)
        for name, axis, constant in searcher.info.constant_axes:
            values = numbers[:, axis]
            is_same = abs(values - constant) <= ROUNDING * np.maximum(abs(values), abs(constant))
            unseen[block, features.index(name)] |= is_given[:, axis] & ~is_same
        if searcher.settings.metric == LEARNED:
            names, low, high = searcher.info.usual_ranges
            is_far = (numbers < low) | (numbers > high)
            for axis in np.flatnonzero(is_far.any(0)).tolist():
                unseen[block, features.index(names[axis])] |= is_far[:, axis]
    if layout.categories:
        is_given, is_unseen = look_up_categories(searcher, queries, leave_out)
        unseen[:, [features.index(each.name) for each in layout.categories]] = is_given & is_unseen
        is_filled |= is_given.any(1)
    if (comparison := searcher.comparison).is_narrowed:
        unseen &= np.isin(features, comparison.columns)
        is_filled = comparison.gaps(queries).sum(axis=1) < len(comparison.features)
    return NewValues(features, unseen, ~is_filled)


def outlier_notes(
    searcher: Searcher, query: pa.Table, leave_out: pa.Array | None, nearest: float, calibration: Calibration
) -> list[str]:
    """Why one query's outlier score is over 0.5, if it is. `nearest` is the distance to its nearest row."""
    new, notes = new_values(searcher, query, leave_out), []
    if calibration.threshold is not None and nearest > calibration.threshold:
        notes.append(
            f"This query is far from all stored rows: the nearest is {nearest:.3g} away, and they seldom lie "
            f"more than {calibration.threshold:.3g} from each other."
        )
    if names := [name for name, flag in zip(new.features, new.unusual(calibration)[0], strict=True) if flag]:
        notes.append(f"None of the rows compared has this query's value of {', '.join(map(repr, names))}.")
    if new.is_empty[0]:
        notes.append("This query has no feature filled in.")
    return [" ".join([*notes, "Its neighbours may say little about it."])] if notes else []
