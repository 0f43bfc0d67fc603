"""Which test rows are stored rows, and so would vote for themselves."""

import json
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.engine.calls.routing import searcher_for
from pgknn.engine.calls.searcher import BlockVotes, require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.calls.stored_rows import look_up
from pgknn.engine.memory.loading import partition_numbers
from pgknn.engine.trust.outliers import nearest_distances
from pgknn.engine.trust.validation import left_out
from pgknn.features.arrays import as_targets
from pgknn.features.codebook import Codebook
from pgknn.features.layout import Layout
from pgknn.features.settings import LEARNED
from pgknn.predict.neighbor_lists import entry_positions
from pgknn.search.points import Floats, Integers, Points
from pgknn.store import rows
from pgknn.store.ids import stored_ids as stored_spellings
from pgknn.store.predicates import Predicate
from pgknn.tables import arrow_type, as_array, row_slices, try_cast, with_columns

ROWS_AT_ONCE = 20_000
SAMPLED_ROWS = 300
DEVIATIONS = 3  # more equal rows than the stored rows' own duplicates explain, by so many standard deviations


def stored_ids(session: Session, given: pa.Table, ids: pa.Array | None, classes: pa.Array | None) -> pa.Array:
    """For each labelled row, the id of the voting row that it is, or null.

    A row is the stored one that has its id and the features that it gives. Rows without ids may just be
    alike, so they are taken for the stored rows only when they are all of those, in any order.
    """
    found = None
    if ids is not None:
        found = ids_by_id(session, given, ids, session.voting)
    elif len(given) == _count_voting(session):
        found = _by_values(session, given, classes)
    return pa.nulls(len(given), arrow_type(session.schema.id_column)) if found is None else found


def count_equal(session: Session, queries: pa.Table, truth: Floats, classes: pa.Array | None) -> int:
    """How many of these queries, all of them `at_no_distance`, have a stored row's values."""
    if not len(queries) or (plain := _telling_values_apart(session)) is session:
        return len(queries)
    searcher = searcher_for(plain, len(queries), voting=True)
    return sum(len(at_no_distance(voted, truth[voted.queries], classes)) for voted in searcher.vote(queries))


def _telling_values_apart(session: Session) -> Session:
    """A learned metric, or a weight of 0, puts rows that differ at distance 0. This call's has neither."""
    settings = session.settings
    weights = settings.feature_weights if isinstance(settings.feature_weights, dict) else {}
    if settings.metric != LEARNED and all(np.all(each) for each in weights.values()):
        return session
    return session.with_settings({"metric": "euclidean", "feature_weights": None, "algorithm": "auto"})


def at_no_distance(voted: BlockVotes, truth: Floats, classes: pa.Array | None) -> Integers:
    """The queries that have a voter at distance 0, and in a classification with their own label."""
    voters = voted.voters
    answered = np.flatnonzero(voters.starts < voters.stops)
    near = answered[voters.distances[voters.starts[answered]] == 0]
    if voted.classes is None or not len(near):
        return np.asarray(near)
    sizes = (voters.stops - voters.starts)[near]
    queries, entries = near.repeat(sizes), entry_positions(voters.starts[near], sizes)
    labels = as_targets(voted.classes, classes)[voters.targets[entries].astype(np.int64)]
    return np.unique(queries[(voters.distances[entries] == 0) & (labels == truth[queries])])


def notes(session: Session, equal: int, queries: int) -> list[str]:
    """A note if, of the rows `queries` and not left out, suspiciously many equal a stored row."""

    def count_duplicates() -> tuple[int, int]:
        for block in left_out(_telling_values_apart(session), SAMPLED_ROWS):
            distances = nearest_distances(block.searcher, block.queries, block.leave_out)
            return int(np.count_nonzero(distances == 0)), len(block)
        return 0, 0

    if not equal:
        return []
    duplicated, sampled = session.memo.compute(
        "duplicates",
        (dict(session.settings), json.dumps(session.where), session.options.features),
        count_duplicates,
    )
    usual = (duplicated + 0.5) / (sampled + 1)
    if equal / queries <= usual + DEVIATIONS * math.sqrt(usual * (1 - usual) * (1 / queries + 1 / sampled)):
        return []
    return [
        f"{equal:,} of the rows equal stored rows of dataset {session.info.name!r} and were not left out of "
        f"their own vote, so the score may be too good. If they are stored rows, give their "
        f"{session.schema.id!r} too, or give no rows for leave-one-out."
    ]


def _count_voting(session: Session) -> int:
    if session.where is None:
        return session.counts.labelled
    return rows.count(session.connection, session.info, session.voting)


def ids_by_id(session: Session, given: pa.Table, ids: pa.Array, among: Predicate) -> pa.Array | None:
    """For each row, the id of the stored row `among` these that has its id and the features that it gives."""
    # Compared as text, since a test file's ids need not be of the dataset's type.
    if (texts := try_cast(ids, pa.string())) is None:
        return None
    if session.schema.id_parts:  # only Postgres knows how it prints a key
        texts = pa.array(stored_spellings(session.connection, session.info, texts.to_pylist()), pa.string())
    stored = rows.ids(session.connection, session.info, among, among=session.counts.rows).combine_chunks()
    found = stored.take(pc.index_in(texts, value_set=stored.cast(pa.string())))
    same = found.is_valid().to_numpy(zero_copy_only=False, writable=True)
    for run in row_slices(given, ROWS_AT_ONCE):
        if same[run].any():
            table, places = look_up(session, found[run].drop_null(), session.info.searched_columns)
            asked = given[run].filter(same[run])
            ours, theirs = _group_numbers(session, asked, _with_gaps_of(session, asked, table.take(places)))
            same[run.start + np.flatnonzero(same[run])] = ours == theirs
    return pc.if_else(same, found, None)


def _with_gaps_of(session: Session, given: pa.Table, stored: pa.Table) -> pa.Table:
    """The stored rows without the values that the given ones lack."""
    gaps = ((each.name, each.missing(given)) for each in session.info.layout.encoders)
    blanked = {name: pc.if_else(flags, None, stored[name]) for name, flags in gaps if flags is not None}
    return with_columns(stored, blanked)


def _by_values(session: Session, given: pa.Table, classes: pa.Array | None) -> pa.Array | None:
    stored = pa.concat_tables(
        rows.batches(session.connection, session.info, session.info.searched_columns, session.voting)
    )
    target = require_target(session.info)
    targets = [as_targets(as_array(table[target]), classes) for table in (given, stored)]
    if not len(given) or not np.array_equal(np.sort(targets[0]), np.sort(targets[1])):
        return None
    values = _group_numbers(session, given, stored)
    ours, theirs = (np.lexsort(keys) for keys in zip(targets, values, strict=True))
    if (values[0][ours] != values[1][theirs]).any() or (targets[0][ours] != targets[1][theirs]).any():
        return None
    return stored[session.schema.id].combine_chunks().take(theirs[np.argsort(ours)])


def _group_numbers(session: Session, given: pa.Table, stored: pa.Table) -> list[Integers]:
    """A number for each row of each table, which is the same where the features and the partition are."""
    from pgknn.search.duplicates import first_equal_rows

    codebook, layout = (
        Codebook(),
        Layout(tuple(session.schema.by_name[name] for name in session.comparison.features)),
    )
    ours, theirs = (vars(layout.encode(each, codebook, learn=True)) for each in (given, stored))
    both = Points(**{name: np.concatenate([ours[name], theirs[name]]) for name in ours})
    if key := session.schema.partition_by:
        keys = partition_numbers(pa.chunked_array([*given[key].chunks, *stored[key].chunks], given[key].type))
        both = replace(both, codes=np.column_stack([both.codes, keys.astype(np.int32)]))
    return np.split(first_equal_rows(both), [len(given)])
