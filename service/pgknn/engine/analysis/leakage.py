"""Notes on features that make a score too good: they give the target away, or later rows lack them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from pgknn.engine.calls.searcher import require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.memory.loading import encode_rows, partition_numbers
from pgknn.features.arrays import classes_in
from pgknn.features.codebook import Codebook
from pgknn.predict.leakage import leaking_features, rows_to_sample
from pgknn.report.formatting import format_list
from pgknn.store import partitions, rows, samples, times
from pgknn.store.predicates import Predicate, lacks_target

LEAST_LATER_ROWS = 10
PARTITION_ROWS = 100  # sampled from each, if it has them
LATEST_SHARE = 0.03
MORE_MISSING = 0.5  # a feature is lacking if the share of nulls rises by this much


def leakage_notes(session: Session, features: Sequence[str], given: pa.Table | None = None) -> list[str]:
    """Notes on `features`, from the stored rows that match the filter and from any `given` test rows."""
    key = json.dumps(session.where)
    leaking = session.memo.compute("leaking features", key, lambda: _leaking(session))
    notes = [
        f"{name!r} alone gives {session.schema.target!r} away. If it is not known until the target is, "
        "the score is too good: exclude it."
        for name in leaking
        if name in features
    ]
    usual = session.memo.compute("missing shares", key, lambda: _missing(session, session.voting, 1))
    later = dict(session.memo.compute("later missing shares", key, lambda: list(_later_missing(session))))
    if given is not None and len(given) >= LEAST_LATER_ROWS:
        later = {"the given rows": {name: given[name].null_count / len(given) for name in features}} | later
    unnoted = [name for name in features if name in usual]
    for which, shares in later.items():
        if lacking := [name for name in unnoted if shares.get(name, 0) - usual[name] >= MORE_MISSING]:
            unnoted = [name for name in unnoted if name not in lacking]
            notes.append(
                f"Most of {which} lack {format_list(list(map(repr, lacking)))}, unlike the rows that "
                "predict them. Exclude a feature that is filled in only later: it cannot help with new rows."
            )
    return notes


def _leaking(session: Session) -> list[str]:
    info, target = session.info, require_target(session.info)
    size = rows_to_sample(info.layout)
    table = samples.sample_rows(session.connection, info, info.searched_columns, session.voting, size)
    if key := info.schema.partition_by:  # a few rows from each of many partitions would show nothing
        sampled = Counter(table[key].drop_null().to_pylist())
        largest = [each for each, _ in sampled.most_common(max(size // PARTITION_ROWS, 1))]
        among = partitions.has_key(session.connection, info, largest, session.voting)
        table = samples.sample_rows(session.connection, info, info.searched_columns, among, size)
    table = table.sort_by(info.schema.id)
    groups = partition_numbers(table[key]) if key else None
    classes = classes_in(table[target]) if info.schema.task == "classification" else None
    encoded = encode_rows(info, table, Codebook(), classes)
    # A slow series is told by its time, which is no leak. A date that only the targets speak for may be one.
    exempt = () if session.time_order.evidence == "targets" else session.time_order.columns
    return leaking_features(info.layout, encoded, classes is not None, exempt, groups)


def _later_missing(session: Session) -> Iterator[tuple[str, dict[str, float]]]:
    """Groups of rows that are like those to come, each in words and with its shares of nulls."""
    connection, info, order = session.connection, session.info, session.time_order
    unlabelled = lacks_target(info, session.matching)
    if order:
        yield (
            "the latest rows",
            _missing(
                session,
                times.latest(connection, info, order, session.matching, LATEST_SHARE, LEAST_LATER_ROWS),
            ),
        )
        # An old row with no target, such as a cancelled order, is not one that waits for an answer.
        unlabelled = times.after(connection, info, order, session.voting, among=unlabelled)
    yield f"the rows with no {info.schema.target!r} yet", _missing(session, unlabelled)


def _missing(session: Session, where: Predicate, least_rows: int = LEAST_LATER_ROWS) -> dict[str, float]:
    """Each feature's share of nulls in the rows that match, or nothing if they are too few."""
    total, nulls = rows.count_missing(session.connection, session.info, session.schema.features, where)
    return {name: count / total for name, count in nulls.items()} if total >= least_rows else {}
