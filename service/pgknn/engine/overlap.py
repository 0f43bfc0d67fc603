"""Which test rows are stored rows, and so would vote for themselves."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pgknn.engine.answers import Poll, require_target
from pgknn.engine.calibration import Sample, calibrated
from pgknn.engine.codebook import Codebook, as_targets
from pgknn.engine.loading import searched_columns
from pgknn.engine.queries import look_up
from pgknn.engine.routes import path_for
from pgknn.engine.view import View
from pgknn.predict.neighbor_lists import entries_from
from pgknn.search.points import Floats, Integers, Points
from pgknn.store import rows
from pgknn.tables.cells import attempt
from pgknn.tables.long_table import Table, runs
from pgknn.tables.spool import whole
from pgknn.tables.types import arrow_type

ROWS_AT_ONCE = 20_000
SAMPLED_ROWS = 300
DEVIATIONS = 3  # more equal rows than the stored rows' own duplicates explain, by so many standard deviations


def stored_ids(view: View, given: Table, ids: pa.Array | None, classes: pa.Array | None) -> pa.Array:
    """For each labelled row, the id of the voting row that it is, or null.

    A row is the stored one that has its id and its features. Rows without ids may just be alike, so they are
    taken for the stored rows only when they are all of those, in any order.
    """
    voting = sql.SQL("{} AND ({})").format(rows.has_target(view.entry), view.matching)
    found = None
    if ids is not None:
        found = _by_id(view, given, ids, voting)
    elif len(given) == (view.census.labelled if view.request.where is None else _count(view, voting)):
        found = _by_values(view, given, classes, voting)
    return pa.nulls(len(given), arrow_type(view.schema.by_name[view.schema.id])) if found is None else found


def count_equal(poll: Poll, truth: Floats, classes: pa.Array | None) -> int:
    """The queries that have a voter at distance 0, and in a classification with their own label."""
    voters = poll.voters
    near = np.flatnonzero(voters.distances[voters.starts] == 0)
    if poll.classes is None:
        return len(near)
    sizes = (voters.stops - voters.starts)[near]
    queries, entries = near.repeat(sizes), entries_from(voters.starts[near], sizes)
    labels = as_targets(poll.classes, classes)[voters.targets[entries].astype(np.int64)]
    return len(np.unique(queries[(voters.distances[entries] == 0) & (labels == truth[queries])]))


def notes(view: View, twins: int, asked: int) -> list[str]:
    """A note if, of the rows `asked` and not left out, suspiciously many equal a stored row."""

    def count_twins(sample: Sample) -> tuple[int, int]:
        gaps = path_for(view, len(sample.ids)).nearest(sample.queries, 1, sample.ids, voting=True).distances
        return int(np.count_nonzero(gaps == 0)), len(sample.ids)

    if not twins:
        return []
    duplicated, sampled = calibrated(view, "duplicates", SAMPLED_ROWS, count_twins)
    usual = (duplicated + 0.5) / (sampled + 1)
    if twins / asked <= usual + DEVIATIONS * math.sqrt(usual * (1 - usual) * (1 / asked + 1 / sampled)):
        return []
    return [
        f"{twins:,} of the rows equal stored rows of dataset {view.schema.name!r} and were not left out of "
        f"their own vote, so the score may be too good. If they are stored rows, give their "
        f"{view.schema.id!r} too, or give no rows for leave-one-out."
    ]


def _count(view: View, voting: sql.Composable) -> int:
    return rows.count(view.connection, view.entry, voting)


def _by_id(view: View, given: Table, ids: pa.Array, voting: sql.Composable) -> pa.Array | None:
    # Compared as text, since a test file's ids need not be of the dataset's type.
    if (texts := attempt(ids, pa.string())) is None:
        return None
    stored = rows.ids(view.connection, view.entry, voting, among=view.census.rows).combine_chunks()
    found = stored.take(pc.index_in(texts, value_set=stored.cast(pa.string())))
    same = found.is_valid().to_numpy(zero_copy_only=False, writable=True)
    for run in runs(given, ROWS_AT_ONCE):
        if same[run].any():
            table, places = look_up(view, found[run].drop_null(), searched_columns(view.entry))
            ours, theirs = _values(view, given[run].filter(same[run]), table.take(places))
            same[run.start + np.flatnonzero(same[run])] = ours == theirs
    return pc.if_else(same, found, None)


def _by_values(view: View, given: Table, classes: pa.Array | None, voting: sql.Composable) -> pa.Array | None:
    stored = pa.concat_tables(rows.batches(view.connection, view.entry, searched_columns(view.entry), voting))
    target = require_target(view)
    targets = [as_targets(whole(table[target]), classes) for table in (given, stored)]
    if not len(given) or not np.array_equal(np.sort(targets[0]), np.sort(targets[1])):
        return None
    values = _values(view, given[:], stored)
    ours, theirs = (np.lexsort(keys) for keys in zip(targets, values, strict=True))
    if (values[0][ours] != values[1][theirs]).any() or (targets[0][ours] != targets[1][theirs]).any():
        return None
    return stored[view.schema.id].combine_chunks().take(theirs[np.argsort(ours)])


def _values(view: View, given: pa.Table, stored: pa.Table) -> list[Integers]:
    """A number for each row of each table, which is the same where the features are."""
    from pgknn.search.census import first_twins

    codebook = Codebook()
    ours, theirs = (vars(codebook.points(view.entry.layout, each, learn=True)) for each in (given, stored))
    both = Points(**{name: np.concatenate([ours[name], theirs[name]]) for name in ours})
    return np.split(first_twins(both), [len(given)])
