"""Search, then vote: every prediction and neighbour list of a dataset comes from here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.memory.counts import RowCounts, class_places
from pgknn.engine.memory.paths import ArrayPath, FoundVoters, Queries, SearchPath
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels
from pgknn.features.comparison import Comparison
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings, k_or_default, number
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, NeighborLists, starts_and_stops
from pgknn.predict.scores import MANY_CLASSES
from pgknn.predict.voting import REGRESSION, Votes, vote, weigh_classes
from pgknn.search.points import Floats
from pgknn.search.results import Voters
from pgknn.tables import row_blocks, row_slices


@dataclass(frozen=True)
class BlockVotes:
    """The votes on one block of queries, with the rows that cast them."""

    queries: slice
    voters: Voters
    classes: pa.Array | None  # what the class numbers here stand for; maybe only some, and some twice
    votes: Votes
    class_weights: Floats  # of `classes`, as `vote` takes them

    def predictions(self) -> NDArray[Any]:
        """Labels or values; None or NaN where no row voted."""
        answers = self.votes.answers[0]
        return np.asarray(answers) if self.classes is None else labels_at(self.classes, answers)

    def shares_by_label(self, query: int) -> dict[Any, float]:
        """Those of one query's vote that are not 0, largest first. Empty unless shares were asked for."""
        if self.classes is None or (sparse := self.votes.sparse) is None:
            return {}
        own = np.flatnonzero((sparse.queries == query) & (sparse.values[0] > 0))
        own = own[np.lexsort((sparse.labels[own], -sparse.values[0, own]))]
        labels = self.classes.take(sparse.labels[own]).to_pylist()
        return dict(zip(labels, sparse.values[0, own].tolist(), strict=True))

    def renumbered(self, classes: pa.Array | None) -> Votes:
        """The votes with class numbers that stand for `classes`, which include those of every voter."""
        if classes is None or self.classes is None or classes.equals(self.classes):
            return self.votes
        numbers = pc.index_in(self.classes, value_set=classes).fill_null(-1).to_numpy().astype(np.int64)
        return self.votes.renumbered(numbers, len(classes))


@dataclass(frozen=True, kw_only=True)
class Searcher:
    """A search path with one call's settings. Get one from `routing.searcher_for`.

    `leave_out` has an id for each query, of a row that may not be its neighbour.
    """

    info: DatasetInfo
    settings: Settings
    comparison: Comparison
    path: SearchPath
    voting: bool  # only rows with a target are neighbours
    counts: Callable[[], RowCounts]  # may take a scan, so it is called only on need
    usable_rows: int | None = None  # spares `counts`: how many may be neighbours, or any number past k
    is_filtered: bool = False  # so that a query may well have no neighbour

    def k(self, *, leaving_out: bool = False) -> int:
        """The call's k, checked against the dataset's size. A partition answers from the rows that it has."""
        if self.info.schema.partition_by:
            return k_or_default(self.settings)
        rows = self.counts().usable(voting=self.voting) if self.usable_rows is None else self.usable_rows
        return self.settings.k_among(max(rows - leaving_out, 0), self.info.name)

    def predict(self, queries: Queries) -> NDArray[Any]:
        return np.concatenate([block.predictions() for block in self.vote(queries)])

    def predict_proba(self, queries: Queries) -> Floats:
        """Each class's share of the vote, as (queries, classes)."""
        classes = require_classes(self.info, self.counts())
        shares = np.empty((len(queries), len(classes)))
        for block in self.vote(queries, shares=True):
            shares[block.queries] = block.renumbered(classes).shares[0]
        return shares

    def vote(
        self,
        queries: Queries,
        ks: Sequence[int] | None = None,
        *,
        shares: bool = False,
        leave_out: pa.Array | None = None,
        search_k: int = 0,
    ) -> Iterator[BlockVotes]:
        """Vote on the queries a block at a time, for the call's k or for each of the ascending `ks`.

        A larger `search_k` puts that many rows in each block's `voters`, though no more than k vote.
        """
        ks = ks or [self.k(leaving_out=leave_out is not None)]
        expects_voters = len(queries) and not (self.is_filtered or self.info.schema.partition_by)
        for block, found in self._voters(queries, max(ks[-1], search_k), leave_out):
            voters, weights = found.voters, self._weights(found)
            if expects_voters and not len(voters.distances):
                warn([f"Dataset {self.info.name!r} has no row that could vote, so every answer is null."])
            votes = vote(voters, ks, self.settings, weights, shares=shares)
            yield BlockVotes(block, voters, found.classes, votes, weights)

    def _weights(self, found: FoundVoters) -> Floats:
        """The class weights as `vote` takes them."""
        if (classes := found.classes) is None:
            return REGRESSION
        if self.settings.class_weight is None:
            return np.ones(len(classes))
        if self.info.schema.partition_by:
            by_class = np.ones(len(classes)) if found.by_class is None else found.by_class
            return weigh_classes(self.settings, as_labels(classes), by_class)
        counts = self.counts()
        weights = counts.class_weights(self.settings)
        return weights if classes is counts.classes else weights[class_places(counts, classes)]

    def nearest(self, queries: Queries, k: int, leave_out: pa.Array | None = None) -> NeighborLists:
        """Each query's k nearest rows, all in one block."""
        return self.path.nearest(queries, k, leave_out, voting=self.voting)

    def neighbors(self, queries: Queries, leave_out: pa.Array | None = None) -> tuple[Floats, NDArray[Any]]:
        """Distances and ids, each (queries, k); narrower only when fewer rows match the filter.

        With partitions they are as wide as the longest list, and shorter ones end in infinity and None.
        """
        width = k = self.k(leaving_out=leave_out is not None)
        if self.info.schema.partition_by:
            blocks = row_slices(queries, NEIGHBORS_AT_ONCE // k)
            return _padded(
                [self.nearest(queries[at], k, None if leave_out is None else leave_out[at]) for at in blocks]
            )
        distances = ids = np.empty((0, 0))
        for block in row_slices(queries, NEIGHBORS_AT_ONCE // k):
            lists = self.nearest(queries[block], k, None if leave_out is None else leave_out[block])
            width = int(lists.sizes.min(initial=width))
            found = _as_matrices(lists, width)
            if len(lists.sizes) == len(queries):
                return found
            if block.start == 0:
                distances, ids = (np.empty((len(queries), width), array.dtype) for array in found)
            distances[block, :width], ids[block, :width] = found
        return distances[:, :width], ids[:, :width]

    def neighbors_within(self, queries: Queries, radius: float) -> list[tuple[Floats, NDArray[Any]]]:
        """For each query, the distances and ids of all rows no farther than `radius`."""
        radius = number("radius", radius, least=0)
        return [pair for block in row_blocks(queries) for pair in self.path.within(block, radius).by_query()]

    def _voters(
        self, queries: Queries, k: int, leave_out: pa.Array | None
    ) -> Iterator[tuple[slice, FoundVoters]]:
        """A tie can give a query a voter of each class. So with many, blocks start small and then grow."""
        classes = len(self.path.classes or ()) if isinstance(self.path, ArrayPath) else 0
        size = max(NEIGHBORS_AT_ONCE // (max(k, classes) if classes > MANY_CLASSES else k), 1)
        for run in row_slices(queries, NEIGHBORS_AT_ONCE // k):
            start = run.start
            while True:
                block = slice(start, min(start + size, run.stop))
                found = self.path.voters(queries[block], k, None if leave_out is None else leave_out[block])
                yield block, found
                if (start := block.stop) == run.stop:
                    break
                room = size * NEIGHBORS_AT_ONCE // (4 * len(found.voters.distances) + 1)
                size = max(min(8 * size, room), 1)


def labels_at(classes: pa.Array, numbers: Floats) -> NDArray[Any]:
    """The labels of class numbers, with None for NaN."""
    labels, unanswered = as_labels(classes), np.isnan(numbers)
    if unanswered.any():
        labels, numbers = np.append(labels.astype(object), [None]), np.where(unanswered, -1, numbers)
    return np.asarray(labels[numbers.astype(np.int64)])


def require_columns(info: DatasetInfo) -> None:
    """Raise for a dataset whose columns its first rows have yet to decide."""
    if info.deferred_options is not None:
        raise InputError(f"Dataset {info.name!r} has no rows yet. Add some with upsert.")


def require_target(info: DatasetInfo) -> str:
    """The target's name. Raises if there is none to predict."""
    require_columns(info)
    if info.schema.target is None:
        raise InputError(
            f"Dataset {info.name!r} has no target and only lists neighbours. Create it with target=."
        )
    return info.schema.target


def require_classes(info: DatasetInfo, counts: RowCounts) -> pa.Array:
    """The sorted labels. Raises unless the task is classification."""
    require_target(info)
    if counts.classes is None:
        raise InputError(
            f"Dataset {info.name!r} is a regression and has no classes. "
            "If its targets are labels, create it with task='classification'."
        )
    return counts.classes


def _padded(blocks: list[NeighborLists]) -> tuple[Floats, NDArray[Any]]:
    sizes, distances, ids = (
        np.concatenate([getattr(each, name) for each in blocks]) for name in ("sizes", "distances", "ids")
    )
    shape = len(sizes), sizes.max(initial=0)
    if len(ids) == shape[0] * shape[1]:
        return distances.reshape(shape), ids.reshape(shape)
    is_listed, padded = np.arange(shape[1]) < sizes[:, None], (np.full(shape, np.inf), np.full(shape, None))
    padded[0][is_listed], padded[1][is_listed] = distances, ids
    return padded


def _as_matrices(lists: NeighborLists, width: int) -> tuple[Floats, NDArray[Any]]:
    """The first `width` distances and ids of each list."""
    if len(lists.ids) == len(lists.sizes) * width:
        shape = (len(lists.sizes), width)
        return lists.distances.reshape(shape), lists.ids.reshape(shape)
    entries = starts_and_stops(lists.sizes)[0][:, None] + np.arange(width)
    return lists.distances[entries], lists.ids[entries]
