"""The output of a search. Query `i` owns entries `starts[i]:stops[i]` of the other arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgknn.search.points import Floats, Integers, Positions


@dataclass(frozen=True)
class Voters:
    """The rows that vote, nearest first. An entry stands for `count` rows at one distance.

    Its rows have one class, or for regression it has the mean of their targets, so a query has few entries
    however many rows tie. Rows that share a tie all get the least of their distances.
    """

    starts: Integers
    stops: Integers
    distances: Floats
    targets: Floats  # class numbers or values
    counts: Floats


@dataclass(frozen=True)
class Ranking:
    """Single rows, by distance and then by row. Entries lie in query order, with no gaps."""

    starts: Integers
    stops: Integers
    distances: Floats
    rows: Integers

    def as_voters(self, targets: NDArray[Any]) -> Voters:
        """Give each listed row one vote, as `ties="first"` does. `targets` has one for each stored row."""
        listed = targets.take(self.rows).astype(np.float64, copy=False)
        return Voters(self.starts, self.stops, self.distances, listed, np.ones(len(listed)))


class PartialResult(NamedTuple):
    """The entries of some of a call's queries, one query after another."""

    queries: Positions
    lengths: Integers  # entries for each of them
    columns: tuple[NDArray[Any], ...]  # the fields of a Ranking or of Voters, from `distances` on


def join_voters(parts: Iterable[PartialResult], n_queries: int, k: int) -> Voters:
    """Join parts that come in any order, holding one at a time. Entries stay in order of arrival."""
    if n_queries == 1:
        parts = list(parts)
        if len(parts) == 1:
            return Voters(np.zeros(1, np.int64), parts[0].lengths, *parts[0].columns)
    starts, stops = np.zeros(n_queries, np.int64), np.zeros(n_queries, np.int64)
    columns, filled = [np.empty(n_queries * k) for _ in range(3)], 0
    for part in parts:
        stops[part.queries] = ends = filled + part.lengths.cumsum()
        starts[part.queries] = ends - part.lengths
        end = filled + len(part.columns[0])
        if end > len(columns[0]):  # ties for the k-th place made more than k entries
            columns = [np.concatenate((column[:filled], np.empty(end))) for column in columns]
        for column, values in zip(columns, part.columns, strict=True):
            column[filled:end] = values
        filled = end
    return Voters(starts, stops, *(column[:filled] for column in columns))


def join_rankings(parts: Iterable[PartialResult], n_queries: int, lengths: Integers | None = None) -> Ranking:
    """Join parts that come in any order. Given each query's `lengths`, it holds only one part at a time."""
    if n_queries == 1:
        parts = list(parts)
        if len(parts) == 1:
            return Ranking(np.zeros(1, np.int64), parts[0].lengths, *parts[0].columns)
    if lengths is None:
        parts, lengths = list(parts), np.zeros(n_queries, np.int64)
        for part in parts:
            lengths[part.queries] = part.lengths
    stops, total, longest = lengths.cumsum(), lengths.sum(), lengths.max(initial=0)
    columns = np.empty(total), np.empty(total, np.int64)
    for part in parts:
        for column, values in zip(columns, part.columns, strict=True):
            if 0 < total == n_queries * longest:  # equal lengths: copy a query's entries as one item
                item = np.dtype((np.void, longest * column.itemsize))
                column.view(item)[part.queries] = values.view(item)
            else:
                shifts = np.repeat(stops[part.queries] - part.lengths.cumsum(), part.lengths)
                column[shifts + np.arange(len(values))] = values
    return Ranking(stops - lengths, stops, *columns)
