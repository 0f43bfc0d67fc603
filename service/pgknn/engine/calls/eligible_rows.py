"""Which labels and categories occur among the rows that may be a query's neighbours, however far away."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine.calls.partition_path import PartitionedPath
from pgknn.engine.calls.searcher import Searcher, require_target
from pgknn.engine.memory.counts import count_classes
from pgknn.engine.memory.partition_rows import positions_by_key
from pgknn.engine.memory.paths import ArrayPath, PostgresPath, Queries, SearchPath, take_queries
from pgknn.engine.memory.segment import Segment
from pgknn.features.arrays import as_labels
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.search.points import Integers, Points
from pgknn.store import partitions, predicates, search

Flags = NDArray[np.bool_]
NO_CODE = -2

_counts: WeakKeyDictionary[Segment, list[Integers]] = WeakKeyDictionary()


def eligible_labels(searcher: Searcher, queries: Queries) -> Iterator[tuple[Integers, pa.Array]]:
    """The positions of some queries, and the sorted labels that could vote on them."""
    for positions, path in _paths(searcher, queries):
        if isinstance(path, PostgresPath):
            yield from _labels_in_postgres(path, queries, positions)
            continue
        assert isinstance(path, ArrayPath)
        assert path.classes is not None
        numbers = np.arange(len(path.classes))
        is_met = sum(_look_up(_code_counts(each, voting=True)[-1], numbers) for each in _segments(path)) > 0
        yield positions, path.classes if np.all(is_met) else path.classes.filter(is_met)


def look_up_categories(
    searcher: Searcher, queries: Queries, leave_out: pa.Array | None
) -> tuple[Flags, Flags]:
    """Whether each query has a value in each category feature, and whether no eligible row has that value."""
    layout = searcher.info.layout
    is_given, is_unseen = np.zeros((2, len(queries), len(layout.categories)), np.bool_)
    for positions, path in _paths(searcher, queries):
        asked, left_out = queries, leave_out
        if len(positions) < len(queries):
            asked = take_queries(queries, positions)
            left_out = None if leave_out is None else leave_out.take(positions)
        if isinstance(path, PostgresPath):
            codebook = Codebook()
            codes = _codes(layout, asked, codebook, learn=True)
            is_unseen[positions] = search.unseen_categories(
                path.connection, path.info, asked, path.where, left_out, voting=searcher.voting
            )
        else:
            assert isinstance(path, ArrayPath)
            codebook = path.codebook
            codes = _codes(layout, asked, codebook, learn=callable(path.segments))
            is_unseen[positions] = _count_rows(path, codes, left_out, searcher.voting) == 0
        if isinstance(asked, pa.Table) and (codes < 0).any():  # a missing value that no row has is no value
            codes = _codes(layout, asked, codebook := Codebook(), learn=True)
        missing = (codebook.code(encoder.name, None) for encoder in layout.categories)
        is_given[positions] = codes != [NO_CODE if code is None else code for code in missing]
    return is_given, is_unseen


def _paths(searcher: Searcher, queries: Queries) -> Iterable[tuple[Integers, SearchPath]]:
    """The positions of the queries that share their eligible rows, and the path to those."""
    if isinstance(searcher.path, PartitionedPath):
        return searcher.path.paths(queries)
    return [(np.arange(len(queries)), searcher.path)]


def _labels_in_postgres(
    path: PostgresPath, queries: pa.Table, positions: Integers
) -> Iterator[tuple[Integers, pa.Array]]:
    connection, info, target = path.connection, path.info, require_target(path.info)
    matching = predicates.matching(connection, info, path.where)
    if info.schema.partition_by is None:
        yield positions, count_classes(connection, info, target, matching)[1]
        return
    for key, own in positions_by_key(queries[info.schema.partition_by].take(positions)).items():
        among = partitions.has_key(connection, info, [key], matching)
        yield positions[own], count_classes(connection, info, target, among)[1]


def _codes(layout: Layout, queries: Queries, codebook: Codebook, *, learn: bool) -> NDArray[np.int32]:
    if isinstance(queries, Points):
        return queries.codes
    return np.column_stack([each.encode(queries, codebook, learn=learn) for each in layout.categories])


def _segments(path: ArrayPath) -> Iterable[Segment]:
    return path.segments() if callable(path.segments) else path.segments


def _count_rows(
    path: ArrayPath, codes: NDArray[np.int32], leave_out: pa.Array | None, voting: bool
) -> Integers:
    """How many eligible rows have each of `codes`. A row that is left out has its own query's."""
    found = np.zeros(codes.shape, np.int64)
    for segment in _segments(path):
        for column, counts in enumerate(_code_counts(segment, voting=voting)[: codes.shape[1]]):
            found[:, column] += _look_up(counts, codes[:, column])
        if leave_out is not None and len(segment):
            own = segment.rows.find(as_labels(leave_out))
            is_counted = (own >= 0) & ~np.isin(own, segment.hidden)
            found -= (is_counted & ~(voting & np.isnan(segment.rows.targets[own])))[:, None]
    return found


def _code_counts(segment: Segment, *, voting: bool) -> list[Integers]:
    """As `EncodedRows.count_codes`, of the live rows. A dataset is always asked with the same `voting`."""
    if (counts := _counts.get(segment)) is None:
        counts = segment.rows.count_codes(voting=voting, classes=segment.has_classes)
        if len(segment.hidden):
            hidden = segment.rows.count_codes(segment.hidden, voting=voting, classes=segment.has_classes)
            counts = [
                whole - _look_up(gone, np.arange(len(whole)))
                for whole, gone in zip(counts, hidden, strict=True)
            ]
        _counts[segment] = counts
    return counts


def _look_up(counts: Integers, codes: NDArray[np.integer]) -> Integers:
    """The last count is 0, and stands for every larger code and for UNSEEN."""
    return np.asarray(counts[np.minimum(codes, len(counts) - 1)])
