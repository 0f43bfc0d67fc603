"""Settled blocks of queries into one result. They come in any order, and each is freed once it is copied."""

from collections.abc import Iterable

import numpy as np

from pgknn.search.points import Integers
from pgknn.search.results import Ranking, Voters
from pgknn.search.settle import Settled


def as_voters(parts: Iterable[Settled], queries: int, k: int) -> Voters:
    """Entries stay in the order in which they came."""
    if queries == 1:
        parts = list(parts)
        if len(parts) == 1:
            return Voters(np.zeros(1, np.int64), *parts[0][1:])
    starts, stops = np.zeros(queries, np.int64), np.zeros(queries, np.int64)
    columns, filled = [np.empty(queries * k) for _ in range(3)], 0
    for which, lengths, *found in parts:
        stops[which] = ends = filled + lengths.cumsum()
        starts[which] = ends - lengths
        end = filled + len(found[0])
        if end > len(columns[0]):  # ties for the last place made more than k groups
            columns = [np.concatenate((column[:filled], np.empty(end))) for column in columns]
        for column, values in zip(columns, found, strict=True):
            column[filled:end] = values
        filled = end
    return Voters(starts, stops, *(column[:filled] for column in columns))


def as_ranking(parts: Iterable[Settled], lengths: Integers) -> Ranking:
    """`lengths` is how many entries each query has."""
    if len(lengths) == 1:
        parts = list(parts)
        if len(parts) == 1:
            return Ranking(np.zeros(1, np.int64), *parts[0][1:])
    stops, total, longest = lengths.cumsum(), lengths.sum(), lengths.max(initial=0)
    columns = np.empty(total), np.empty(total, np.int64)
    for which, own, *found in parts:
        for column, values in zip(columns, found, strict=True):
            if 0 < total == len(lengths) * longest:  # a query's entries then move as one item
                whole = np.dtype((np.void, longest * column.itemsize))
                column.view(whole)[which] = values.view(whole)
            else:
                column[np.repeat(stops[which] - own.cumsum(), own) + np.arange(len(values))] = values
    return Ranking(stops - lengths, stops, *columns)
