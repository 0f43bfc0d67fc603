"""Pairs of near rows and their groups, from pairs of distinct points.

Rows that are 0 apart form a *set*, which is searched as one point. So the work depends on the number of
distinct points, however many rows share one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgknn.imports import load
from pgknn.predict.neighbor_lists import NEIGHBORS_AT_ONCE, entry_positions, starts_and_stops
from pgknn.search.distances import kernel_metric, kernel_points
from pgknn.search.duplicates import first_equal_rows
from pgknn.search.points import Floats, Integers, Metric, Points

LARGEST_LISTED_SET = 100
"""A larger set of equal rows is listed through its first row alone."""

FIRST_QUERIES, MOST_QUERIES = 8, 1 << 17
GROWTH = 4


class Pairs(NamedTuple):
    """Of rows, or of sets. `first` is less than `second`."""

    first: Integers
    second: Integers
    distances: Floats

    def take(self, positions: np.ndarray) -> "Pairs":
        return Pairs(self.first[positions], self.second[positions], self.distances[positions])

    @classmethod
    def joined(cls, parts: list["Pairs"]) -> "Pairs":
        none = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))


Within = Callable[[Integers], tuple[Integers, Integers, Floats]]
"""Given the positions of queries: how many sets are near each, then those sets and their distances."""


def first_equal(points: Points, partitions: Integers, metric: Metric | None) -> Integers:
    """For each row, the first of its partition that equals it on every axis that `metric` weighs."""
    numbers, vectors, codes = points.numbers, points.vectors, points.codes
    if metric is not None:
        is_used, width = metric.factors != 0, numbers.shape[1]
        numbers, vectors = numbers[:, is_used[:width]], vectors[:, is_used[width:]]
        codes = codes[:, metric.penalties != 0]
    codes = np.column_stack([codes, partitions.astype(np.int32)])
    first = first_equal_rows(Points(numbers + 0.0, vectors + np.float32(0), codes))  # -0 becomes 0
    if metric is not None and metric.name == "cosine":  # a row with no direction is 1 from its equals too
        zero = np.flatnonzero(kernel_points(points, kernel_metric(metric)).inverse_norms == 0)
        first[zero] = zero
    return first


def near_sets(sets: Integers, within: Within) -> Iterator[tuple[Pairs, int]]:
    """The pairs of each of `sets` with a later one, a block at a time, and the block's number of queries.

    Queries go in a random order and blocks grow slowly, so each block is a fair sample of the next, and a
    dense cluster is met before any block holds much of it.
    """
    order = np.arange(len(sets))
    if len(sets) ** 2 > NEIGHBORS_AT_ONCE:
        np.random.default_rng(0).shuffle(order)
        size = FIRST_QUERIES
    else:
        size = len(sets)
    while len(block := np.sort(order[:size])):
        sizes, others, distances = within(block)
        own = sets[block].repeat(sizes)
        yield Pairs(own, others, distances).take(own < others), len(block)
        order, room = order[size:], size * NEIGHBORS_AT_ONCE // (GROWTH * len(others) + 1)
        size = max(min(GROWTH * size, room, MOST_QUERIES), 1)


@dataclass(frozen=True)
class NearRows:
    """All pairs within a radius, in a form whose size does not depend on that of the sets."""

    set_of_row: Integers
    sizes: Integers  # of the sets
    pairs: Pairs  # of sets

    @classmethod
    def of(cls, set_of_row: Integers, pairs: Pairs) -> "NearRows":
        """Sets that turn out to be 0 apart, as parallel vectors are under cosine, become one."""
        if (is_zero := pairs.distances == 0).any():
            merged = _components(int(set_of_row.max()) + 1, pairs.take(is_zero))
            set_of_row, pairs = merged[set_of_row], pairs.take(~is_zero)
            pairs = _ascending(merged[pairs.first], merged[pairs.second], pairs.distances)
            once = np.unique(pairs.first * len(merged) + pairs.second, return_index=True)[1]
            pairs = pairs.take(once[pairs.first[once] < pairs.second[once]])
        return cls(set_of_row, np.bincount(set_of_row), pairs)

    def count(self, largest: int) -> int:
        """The length of `listed`."""
        listed = self._listed_sizes(largest)
        inside = listed * (listed - 1) // 2 + self.sizes - listed
        return int(inside.sum() + listed[self.pairs.first] @ listed[self.pairs.second])

    def listed(self, largest: int) -> tuple[Pairs, Integers]:
        """The pairs of rows, in order of group and then of row, and each one's group.

        Of a set with more than `largest` rows, the first is paired with the rest and with other sets, and
        the rest with nothing else. Groups are numbered in the order of their first rows.
        """
        members, listed = np.argsort(self.set_of_row, kind="stable"), self._listed_sizes(largest)
        starts, stops = starts_and_stops(self.sizes)
        heads = entry_positions(starts, listed)
        later = stops.repeat(listed) - heads - 1
        inside = Pairs(
            members[heads].repeat(later), members[entry_positions(heads + 1, later)], np.zeros(later.sum())
        )
        a, b, distances = self.pairs
        ours = entry_positions(starts[a], listed[a])
        b, distances = b.repeat(listed[a]), distances.repeat(listed[a])
        theirs = entry_positions(starts[b], listed[b])
        across = _ascending(members[ours].repeat(listed[b]), members[theirs], distances.repeat(listed[b]))
        pairs = Pairs.joined([inside, across])
        del inside, across, ours, theirs
        component = _components(len(self.sizes), self.pairs)
        leaders = np.full(len(self.sizes), len(members))
        np.minimum.at(leaders, component, members[starts])
        leader = leaders[component][self.set_of_row[pairs.first]]
        order = np.lexsort((pairs.second, pairs.first, leader))
        return pairs.take(order), (np.diff(leader[order], prepend=-1) > 0).cumsum() - 1

    def _listed_sizes(self, largest: int) -> Integers:
        return np.where(self.sizes > largest, 1, self.sizes)


def _ascending(a: Integers, b: Integers, distances: Floats) -> Pairs:
    return Pairs(np.minimum(a, b), np.maximum(a, b), distances)


def _components(nodes: int, pairs: Pairs) -> Integers:
    """The number of each node's connected component."""
    if not nodes:
        return np.empty(0, np.int64)
    edges = np.ones(len(pairs.first), np.bool_), (pairs.first, pairs.second)
    graph = load("scipy.sparse").csr_array(edges, shape=(nodes, nodes))
    return np.asarray(load("scipy.sparse.csgraph").connected_components(graph, directed=False)[1], np.int64)
