"""Votes that know of partitions: classes counted within each, and the baseline that answers from those."""

from dataclasses import dataclass

import numpy as np

from pgknn.predict.neighbor_lists import entry_positions
from pgknn.predict.scores import Scoring
from pgknn.predict.voting import SparseShares, Votes
from pgknn.search.points import Floats, Integers


@dataclass(frozen=True)
class LocalClasses:
    """Each pair of a partition and one of its classes as a class of its own, by partition and then class."""

    of_rows: Integers  # each row's pair
    partitions: Integers  # of each pair, like the rest
    classes: Integers
    counts: Integers

    @classmethod
    def of(cls, partitions: Integers, targets: Floats) -> "LocalClasses":
        """Every row has a partition number and a class number."""
        width = int(targets.max(initial=0)) + 1
        cells = partitions.astype(np.int64) * width + targets.astype(np.int64)
        pairs, of_rows, counts = np.unique(cells, return_inverse=True, return_counts=True)
        return cls(of_rows, pairs // width, pairs % width, counts)


def partition_baseline(
    scoring: Scoring, truth: Floats, partitions: Integers, known: Floats, known_partitions: Integers
) -> Votes:
    """As `Scoring.baseline`, from the `known` targets of each row's partition, which must have some."""
    rows = np.bincount(known_partitions)
    if not scoring.classes:
        return Votes((np.bincount(known_partitions, known) / np.maximum(rows, 1))[None, partitions])
    local = LocalClasses.of(known_partitions, known)
    miss_costs = local.counts * (
        scoring.costs[local.classes] if scoring.name == "cost" and scoring.costs is not None else 1
    )
    starts, stops = (local.partitions.searchsorted(partitions, side) for side in ("left", "right"))
    answers = local.classes[np.lexsort((-miss_costs, local.partitions))][None, starts].astype(np.float64)
    if not scoring.needs_shares:
        return Votes(answers)
    if scoring.name == "log_loss":  # it reads only the share of the row's own class
        cells = local.partitions * scoring.classes + local.classes
        asked = partitions * scoring.classes + truth
        pairs = cells.searchsorted(asked).clip(max=len(cells) - 1)
        queries = np.flatnonzero(cells[pairs] == asked)
        pairs = pairs[queries]
    else:
        queries, pairs = np.arange(len(truth)).repeat(stops - starts), entry_positions(starts, stops - starts)
    shares = (local.counts / rows[local.partitions])[None, pairs]
    return Votes(answers, SparseShares(scoring.classes, queries, local.classes[pairs], shares))
