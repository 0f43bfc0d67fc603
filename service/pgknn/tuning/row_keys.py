"""The columns by which a tune filters and splits its rows."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pgknn.features.cross_fits import Unseen
from pgknn.search.points import Floats, Integers
from pgknn.tuning.splits import NO_FOLD


@dataclass(frozen=True)
class RowKeys:
    """What a request needs to know of each of the dataset's rows beside its features and target.

    A rank is dense, and NO_FOLD for a null.
    """

    matches: NDArray[np.bool_] | None = None  # the filter
    split: Integers | None = None  # the rank in `split_column`
    times: Integers | None = None  # the rank in `order_by`
    moments: Floats | None = None  # the seconds that those ranks stand for, if `order_by` has dates
    partitions: Integers | None = None  # the rank in `partition_by`
    # For each cross-fit that a learned metric would get, the rows that it is to leave out.
    cross_fits: list[tuple[Unseen, NDArray[np.bool_]]] = field(default_factory=list)

    def among(self, usable: NDArray[np.bool_]) -> "RowKeys":
        """The keys of some rows, with ranks that are dense among those."""
        split, times, moments = self.split, self.times, self.moments
        if split is not None:
            split = np.unique(np.append(split[usable], NO_FOLD), return_inverse=True)[1][:-1] + NO_FOLD
        if times is not None:
            present, times = np.unique(times[usable], return_inverse=True)
            moments = None if moments is None else moments[present]
        partitions = None if self.partitions is None else self.partitions[usable]
        cross_fits = [(unseen, marked[usable]) for unseen, marked in self.cross_fits]
        return RowKeys(None, split, times, moments, partitions, cross_fits)
