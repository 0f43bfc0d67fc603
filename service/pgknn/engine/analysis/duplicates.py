"""The stored rows that lie within a radius of each other."""

import pickle
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.routing import IN_POSTGRES, in_postgres, streamed_tables
from pgknn.engine.calls.session import Session
from pgknn.engine.memory.budget import memory_allowed
from pgknn.engine.memory.partition_rows import positions_by_key
from pgknn.errors import InputError, warn
from pgknn.features.arrays import as_labels
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.features.settings import number
from pgknn.predict.duplicates import LARGEST_LISTED_SET, NearRows, Pairs, Within, first_equal, near_sets
from pgknn.search.index import Index
from pgknn.search.partitions import NO_PARTITION, positions_by_partition
from pgknn.search.points import Floats, Integers, Metric, Points
from pgknn.store.partitions import Key
from pgknn.tables import arrow_type, shown_ids

if TYPE_CHECKING:
    import pandas as pd

PAIR_BYTES = 128  # at the peak, as the pairs are sorted
LEAST_ROOM = 1_000_000  # pairs, however low `memory_limit` is
GROUP_ROWS = 1_000  # of small partitions that are searched together

Searches = Generator[tuple[Integers, Within], None, None]
"""Sets to search from, and the search. Together they find every pair."""


class _Run(NamedTuple):
    """Among rows that were read together, the distinct points that no earlier run has."""

    points: Points
    partitions: Integers
    sets: Integers  # the number of each


def duplicates(session: Session, radius: float) -> "pd.DataFrame":
    """Missing values are filled on both sides, since a pair has one distance."""
    import pandas as pd

    radius = number("radius", radius, least=0)
    session = session.comparing(session.comparison.columns, fills_gaps=True)
    sets, room = _Sets(session), max(memory_allowed(session.settings) // PAIR_BYTES, LEAST_ROOM)
    searches = (_in_postgres if session.info.has_private_fit else _in_arrays)(session, sets, radius)
    found: list[Pairs] = []
    total = 0
    with closing(searches):
        for own, within in searches:
            for pairs, queries in near_sets(own, within):
                found += [pairs] if len(pairs.first) else []
                if (total := total + len(pairs.first)) > room:
                    raise InputError(
                        f"More than {room:,} pairs of distinct rows of dataset {session.info.name!r} are "
                        f"within {radius:g} of each other, and memory_limit holds no more. Lower the radius, "
                        "pick rows with where=, or raise memory_limit."
                    )
                session.options.advance(queries)
    ids, set_of_row = sets.by_id()
    near, largest = NearRows.of(set_of_row, Pairs.joined(found)), LARGEST_LISTED_SET
    del found
    if near.count(largest) > max(room, near.count(1)):
        largest = 1
        warn([
            f"The pairs among equal rows of dataset {session.info.name!r} are more than memory_limit holds, "
            "so each set of equal rows is listed through its lowest id. The groups are complete."
        ])  # fmt: skip
    pairs, groups = near.listed(largest)
    first, second = (shown_ids(as_labels(ids.take(rows)), session.schema) for rows in pairs[:2])
    return pd.DataFrame({"id": first, "other_id": second, "distance": pairs.distances, "group": groups})


class _Sets:
    """Numbers the sets of equal rows, as the rows are read."""

    def __init__(self, session: Session) -> None:
        self._schema = session.schema
        self._ids: list[pa.Array] = []
        self._set_of_row = [np.empty(0, np.int64)]
        self._partitions: dict[Key, int] = {}
        self._count = 0

    def add(
        self, table: pa.Table, points: Points, metric: Metric | None, earlier: Iterable[_Run] = ()
    ) -> tuple[_Run, Integers]:
        """The points that no earlier row has, and the first row of each. With no `metric` all axes count."""
        partitions = np.zeros(len(table), np.int64)
        if self._schema.partition_by:
            for key, own in positions_by_key(table[self._schema.partition_by]).items():
                partitions[own] = self._partitions.setdefault(key, len(self._partitions))
        first, rows = first_equal(points, partitions, metric), np.arange(len(table))
        if None in self._partitions:  # such a row has no neighbours
            alone = np.flatnonzero(partitions == self._partitions[None])
            first[alone], partitions[alone] = alone, NO_PARTITION
        numbers, new = np.empty(len(table), np.int64), rows[first == rows]
        for run in earlier:
            both = Points(
                *map(np.concatenate, zip(vars(run.points).values(), vars(points[new]).values(), strict=True))
            )
            equal = first_equal(both, np.append(run.partitions, partitions[new]), metric)[len(run.sets) :]
            is_met = (equal < len(run.sets)) & (partitions[new] != NO_PARTITION)
            numbers[new[is_met]], new = run.sets[equal[is_met]], new[~is_met]
        numbers[new] = self._count + np.arange(len(new))
        self._ids += table[self._schema.id].chunks
        self._set_of_row.append(numbers[first])
        self._count += len(new)
        return _Run(points[new], partitions[new], numbers[new]), new

    def by_id(self) -> tuple[pa.ChunkedArray, Integers]:
        """The ids in order, and each one's set."""
        ids = pa.chunked_array(self._ids, arrow_type(self._schema.id_column))
        order = pc.sort_indices(ids)
        return ids.take(order), np.concatenate(self._set_of_row)[order.to_numpy()]


def _in_arrays(session: Session, sets: _Sets, radius: float) -> Searches:
    """Each run is searched from itself and from every earlier one, which wait in a temporary file."""
    space, codebook = session.space().only(session.comparison.features), Codebook()
    algorithm = "auto" if session.settings.algorithm in IN_POSTGRES else session.settings.algorithm

    def within(
        index: Index, stored: _Run, asking: _Run, positions: Integers
    ) -> tuple[Integers, Integers, Floats]:
        found = space.measured(index.within(asking.points[positions], space.searched(radius)))
        queries = np.arange(len(positions)).repeat(found.stops - found.starts)
        kept = stored.partitions[found.rows] == asking.partitions[positions][queries]
        sizes = np.bincount(queries[kept], minlength=len(positions))
        return sizes, stored.sets[found.rows[kept]], found.distances[kept]

    with tempfile.TemporaryFile() as file:

        def runs(count: int) -> Iterator[_Run]:
            file.seek(0)
            return (pickle.load(file) for _ in range(count))

        for earlier, table in enumerate(streamed_tables(session, session.counts)):
            points = space.place(space.encode(table, codebook, learn=True), codebook).points
            run = sets.add(table, points, space.metric, runs(earlier))[0]
            del table, points
            pickle.dump(run, file)
            groups = _groups(run.partitions)
            indexes = {
                group: (Index(stored.points, space.metric, algorithm=algorithm), stored)
                for group, stored in _by_group(run, groups)
            }
            for place, run in enumerate(runs(earlier + 1)):
                session.options.expect(len(run.sets))
                for group, asking in _by_group(run, groups):
                    if place < earlier or len(asking.sets) > 1:
                        yield asking.sets, partial(within, *indexes[group], asking)
            del indexes, run


def _groups(partitions: Integers) -> Integers:
    """For each partition number, the group that it is searched in. A last NO_PARTITION is for all others.

    Small partitions share an index, and pairs across them are dropped: that costs less than a search of each.
    """
    sizes = np.bincount(partitions[partitions != NO_PARTITION])
    is_large = sizes > GROUP_ROWS
    shared = np.where(is_large, 0, sizes).cumsum() // GROUP_ROWS
    groups = np.where(is_large, np.arange(len(sizes)), len(sizes) + shared)
    return np.append(np.where(sizes > 0, groups, NO_PARTITION), NO_PARTITION)


def _by_group(run: _Run, groups: Integers) -> Iterator[tuple[int, _Run]]:
    for group, own in positions_by_partition(groups[np.minimum(run.partitions, len(groups) - 1)]):
        yield group, _Run(run.points[own], run.partitions[own], run.sets[own])


def _in_postgres(session: Session, sets: _Sets, radius: float) -> Searches:
    """For a role that may have its rows measured in the dataset's space, but may not read that space."""
    schema, path = session.schema, in_postgres(session, session.where, exact=True)
    table = pa.concat_tables(session.batches(session.info.searched_columns))
    compared = Layout(tuple(schema.by_name[name] for name in session.comparison.features))
    run, firsts = sets.add(table, compared.encode(table, Codebook(), learn=True), None)
    table = table.take(firsts)

    def within(positions: Integers) -> tuple[Integers, Integers, Floats]:
        found = path.within(table.select(schema.query_columns).take(positions), radius)
        others = pc.index_in(pa.array(found.ids, table[schema.id].type), value_set=table[schema.id])
        return found.sizes, others.fill_null(-1).to_numpy().astype(np.int64), found.distances

    session.options.expect(2 * len(table))  # the path tells of its queries too
    yield run.sets, within
