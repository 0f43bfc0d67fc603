"""Predictions and neighbours for a table of queries."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine.census import count_classes
from pgknn.engine.codebook import as_labels
from pgknn.engine.paths import ArrayPath, Asked, Path
from pgknn.engine.routes import path_for
from pgknn.engine.view import View
from pgknn.errors import InputError, warn
from pgknn.features.settings import number
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, NeighborLists, bounds
from pgknn.predict.scores import MANY_CLASSES
from pgknn.predict.voting import REGRESSION, Votes, vote, weigh_classes
from pgknn.search.points import Floats, Integers
from pgknn.search.results import Voters
from pgknn.tables.long_table import in_blocks, runs


@dataclass(frozen=True)
class Poll:
    """The vote on one block of queries."""

    queries: slice
    voters: Voters
    classes: pa.Array | None  # what the class numbers here stand for; Postgres tells only of those it met
    votes: Votes

    def predictions(self) -> NDArray[Any]:
        answers = self.votes.answers[0]
        if self.classes is None:
            return np.asarray(answers)
        labels, unanswered = as_labels(self.classes), np.isnan(answers)
        if unanswered.any():
            labels, answers = np.append(labels.astype(object), [None]), np.where(unanswered, -1, answers)
        return np.asarray(labels[answers.astype(np.int64)])

    def among(self, classes: pa.Array | None) -> Votes:
        """The votes with class numbers that stand for `classes`, which hold those of every voter."""
        if classes is None or self.classes is None or classes.equals(self.classes):
            return self.votes
        numbers = pc.index_in(self.classes, value_set=classes).fill_null(-1).to_numpy().astype(np.int64)
        answers, sparse = self.votes.answers, self.votes.sparse
        answers = np.append(numbers, np.nan)[np.where(np.isnan(answers), -1, answers).astype(np.int64)]
        return Votes(answers, sparse and replace(sparse, classes=len(classes), labels=numbers[sparse.labels]))


def polls(
    view: View,
    queries: Asked,
    *,
    shares: bool = False,
    leave_out: pa.Array | None = None,
    k: int | None = None,
    reach: int = 0,
) -> Iterator[Poll]:
    """Vote on every query, a block at a time. `reach` asks for more rows than vote."""
    require_target(view)
    path = path_for(view, len(queries))
    k = k or view.k(voting=True, leaving_out=leave_out is not None)
    reach = max(k, reach)
    for block, voters, classes in _voters(path, queries, reach, leave_out):
        if len(queries) and not len(voters.distances) and view.request.where is None:
            warn([f"Dataset {view.schema.name!r} has no row that could vote, so every answer is null."])
        yield Poll(
            block,
            voters,
            classes,
            vote(voters, [k], view.settings, class_weights(view, classes), shares=shares),
        )


def _voters(
    path: Path, queries: Asked, k: int, leave_out: pa.Array | None
) -> Iterator[tuple[slice, Voters, pa.Array | None]]:
    """A tie can give a query a voter of each class. With many, blocks start small and then grow."""
    classes = len(path.classes or ()) if isinstance(path, ArrayPath) else 0
    size = max(NEIGHBORS_AT_ONCE // (max(k, classes) if classes > MANY_CLASSES else k), 1)
    for run in runs(queries, NEIGHBORS_AT_ONCE // k):
        start = run.start
        while True:
            block = slice(start, min(start + size, run.stop))
            voters, met = path.voters(queries[block], k, None if leave_out is None else leave_out[block])
            yield block, voters, met
            if (start := block.stop) == run.stop:
                break
            room = size * NEIGHBORS_AT_ONCE // (4 * len(voters.distances) + 1)
            size = max(min(8 * size, room), 1)


def class_weights(view: View, classes: pa.Array | None) -> Floats:
    if classes is None:
        return REGRESSION
    if view.settings.class_weight is None:
        return np.ones(len(classes))
    census = view.census
    assert census.classes is not None
    weights = view.remembered(
        "class weights",
        view.settings.class_weight,
        lambda: weigh_classes(view.settings, as_labels(census.classes), census.counts),
    )
    if classes is census.classes:
        return weights
    return np.asarray(weights[pc.index_in(classes, value_set=census.classes).to_numpy()])


def predict(view: View, queries: Asked) -> NDArray[Any]:
    return np.concatenate([poll.predictions() for poll in polls(view, queries)])


def predict_proba(view: View, queries: Asked) -> Floats:
    classes = require_classes(view)
    shares = np.empty((len(queries), len(classes)))
    for poll in polls(view, queries, shares=True):
        shares[poll.queries] = poll.among(classes).shares[0]
    return shares


def neighbors(view: View, queries: Asked, leave_out: pa.Array | None = None) -> tuple[Floats, NDArray[Any]]:
    """Distances and ids, each (queries, k); narrower only when fewer rows match the filter."""
    path = path_for(view, len(queries))
    k = view.k(voting=False, leaving_out=leave_out is not None)
    distances = ids = None
    width = k
    for block in runs(queries, NEIGHBORS_AT_ONCE // k):
        listing = path.nearest(queries[block], k, None if leave_out is None else leave_out[block])
        width = int(listing.sizes.min(initial=width))
        found = _first(listing, width)
        if len(listing.sizes) == len(queries):
            return found
        if distances is None or ids is None:
            distances, ids = (np.empty((len(queries), width), array.dtype) for array in found)
        distances[block, :width], ids[block, :width] = found
    assert distances is not None
    assert ids is not None
    return distances[:, :width], ids[:, :width]


def neighbors_within(view: View, queries: Asked, radius: float) -> list[tuple[Floats, NDArray[Any]]]:
    path, radius = path_for(view, len(queries)), number("radius", radius, least=0)
    return [
        (listing.distances[start:stop], listing.ids[start:stop])
        for listing in (path.within(block, radius) for block in in_blocks(queries))
        for start, stop in zip(*bounds(listing.sizes), strict=True)
    ]


def require_target(view: View) -> str:
    if "pending" in view.entry.description["options"]:
        raise InputError(f"Dataset {view.schema.name!r} has no rows yet. Add some with upsert.")
    if view.schema.target is None:
        raise InputError(
            f"Dataset {view.schema.name!r} has no target and only lists neighbours. Create it with target=."
        )
    return view.schema.target


def require_classes(view: View) -> pa.Array:
    require_target(view)
    if view.census.classes is None:
        raise InputError(
            f"Dataset {view.schema.name!r} is a regression and has no classes. "
            "If its targets are labels, create it with task='classification'."
        )
    return view.census.classes


def matching_classes(view: View) -> tuple[pa.Array, Integers]:
    """The classes of the rows that match the call's filter, and how many of those rows each has."""
    classes = require_classes(view)
    if view.request.where is None:
        return classes, view.census.counts

    def count() -> tuple[pa.Array, Integers]:
        return count_classes(view.connection, view.entry, require_target(view), view.matching)[1:]

    return view.remembered("matching classes", json.dumps(view.request.where), count)


def _first(listing: NeighborLists, width: int) -> tuple[Floats, NDArray[Any]]:
    if len(listing.ids) == len(listing.sizes) * width:
        shape = (len(listing.sizes), width)
        return listing.distances.reshape(shape), listing.ids.reshape(shape)
    entries = bounds(listing.sizes)[0][:, None] + np.arange(width)
    return listing.distances[entries], listing.ids[entries]
