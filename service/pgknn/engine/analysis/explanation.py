"""Why one query gets its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.analysis.reasons import answers_without
from pgknn.engine.calls.filters import plain_filter
from pgknn.engine.calls.routing import in_postgres, searcher_for
from pgknn.engine.calls.searcher import BlockVotes, Searcher, require_target
from pgknn.engine.calls.session import Session
from pgknn.engine.calls.stored_rows import stored_rows
from pgknn.engine.memory.counts import class_places
from pgknn.engine.trust.calibration import DEFAULT_CONFIDENCE, is_quick, rough_calibration_for, takes_stored
from pgknn.engine.trust.outliers import outlier_notes
from pgknn.engine.trust.partial_calibration import calibrations_for
from pgknn.errors import InputError
from pgknn.features.arrays import as_targets
from pgknn.features.codebook import Codebook
from pgknn.features.differences import differences, mean_shares, project_to_plane
from pgknn.features.settings import LEARNED, label_text
from pgknn.predict.calibration import Calibration
from pgknn.predict.voting import voter_weights
from pgknn.report.neighborhood import NeighborRow
from pgknn.results.explanation import Explanation
from pgknn.search.points import Floats
from pgknn.store import partitions, rows
from pgknn.tables import shown_id, with_columns

MAX_TIED = 100  # voters listed beyond k, since a tie can give a vote to every row
NEXT_NEAREST = 25  # rows beyond the voters, for the picture


def explain(
    session: Session, query: pa.Table, leave_out: pa.Array | None = None, texts: Mapping[str, pa.Array] = {}
) -> Explanation:
    """`texts` are those whose embeddings a query has, unless it is the stored row that is left out."""
    if len(query) != 1:
        raise InputError(f"explain takes one row, and was given {len(query):,}.")
    schema, layout, voting = session.schema, session.info.layout, session.schema.target is not None
    searcher = searcher_for(session, 1, voting=voting)
    k = searcher.k(leaving_out=leave_out is not None)
    voted = next(searcher.vote(query, shares=True, leave_out=leave_out)) if voting else None
    voter_count = round(voted.voters.counts.sum()) if voted else k
    listed = min(voter_count, k + MAX_TIED)
    lists = searcher.nearest(query, listed + NEXT_NEAREST, leave_out)
    table = stored_rows(session, lists.ids, session.info.searched_columns)
    listed = min(listed, len(table))

    weights = np.zeros(len(table))
    weights[:listed] = (
        _vote_weights(searcher, voted, k, table[:listed], lists.distances[:listed]) if voted else 1 / k
    )
    compared = _compared(session, query)
    codebook, space = Codebook(), session.space()
    query_point, points = (space.encode(each, codebook, learn=True) for each in (query, table))
    offsets, shares, adjustments = differences(space, codebook, query_point, points, compared)
    nearest = _neighbor_rows(session, table, lists.distances, compared)
    is_learned = session.settings.metric == LEARNED
    adjusted = lists.targets if is_learned and schema.task == "regression" else None
    for at, (x, y) in enumerate(project_to_plane(offsets, lists.distances).tolist()):
        nearest[at] = replace(
            nearest[at],
            weight=float(weights[at]),
            place=(x, y),
            adjustments={}
            if adjustments is None
            else dict(zip(compared, adjustments[at].tolist(), strict=True)),
            adjusted=None if adjusted is None else float(adjusted[at]),
        )

    prediction = voted.predictions().tolist()[0] if voted and voter_count else None
    notes = (
        [f"{voter_count:,} rows vote, because several tie for place {k} and share it."]
        if voter_count > k
        else []
    )
    if nearest:
        calibration = _calibration(session, query, compared)
        notes += outlier_notes(searcher, query, leave_out, nearest[0].distance, calibration)
    shown = with_columns(query, texts) if leave_out is None else _with_texts(session, query, leave_out)
    values = shown.select(schema.features).to_pylist()[0]
    if leave_out is None:  # those that the call does not compare were never read
        values |= {
            name: None for name in values if layout.feature_of[name] not in session.comparison.features
        }
    return Explanation(
        dataset=schema.name,
        task=schema.task,
        target=schema.target,
        settings={**session.settings, "k": k, "class_weight": _own_class_weight(session, query)},
        id=None if leave_out is None else shown_id(leave_out[0].as_py(), schema.id_parts),
        query=values,
        filled=_filled(session, query, compared)[0],
        left_out=[name for name in schema.features if layout.feature_of[name] not in compared],
        prediction=prediction,
        votes=voted.shares_by_label(0) if voted else {},
        voter_count=voter_count if voted else listed,
        neighbors=nearest[:listed],
        next_nearest=nearest[listed:],
        # A role that may not read the learned metric cannot tell.
        feature_shares={} if is_learned and not space.learned else mean_shares(shares, weights, compared),
        rival=_nearest_other_class(session, query, leave_out, prediction, nearest),
        notes=notes,
        _columns={
            each.name: tuple(column.name for column in (each, *each.companions))
            for each in layout.features
            if each.name in compared
        },
        _class_places=_class_places(session, voted, table),
        _without=answers_without(session, query, leave_out, compared) if nearest and compared else {},
    )


def _compared(session: Session, query: pa.Table) -> tuple[str, ...]:
    """The features that the search compared. A restricted role's own rows do not tell which nulls count."""
    comparison = session.comparison
    if session.info.has_private_fit and (gaps := comparison.names(comparison.gaps(query)[0])):
        seldom = partitions.seldom_missing(session.connection, session.info, gaps)
        comparison = replace(comparison, seldom_missing=frozenset(seldom))
    return comparison.compared(query)


def _calibration(session: Session, query: pa.Table, compared: Sequence[str]) -> Calibration:
    """That of the features which were compared, as for the outlier score, unless that would be slow."""
    if len(compared) == len(session.info.layout.features):
        return rough_calibration_for(session)
    if takes_stored(session.version, session.options, DEFAULT_CONFIDENCE) and is_quick(session):
        return calibrations_for(session, query, DEFAULT_CONFIDENCE)[0].calibration
    return rough_calibration_for(session.comparing(compared, fills_gaps=True))


def _vote_weights(
    searcher: Searcher, voted: BlockVotes, k: int, listed: pa.Table, distances: Floats
) -> Floats:
    """Each listed row's share of the vote, read off the group of voters at its distance."""
    voters = voted.voters
    if not len(listed):
        return np.empty(0)
    by_group = voter_weights(voters, k, searcher.settings)
    by_row = by_group / voters.counts
    if searcher.settings.ties == "share":
        by_row = by_row[abs(voters.distances - distances[:, None]).argmin(axis=1)]
    if voted.classes is None or (target := searcher.info.schema.target) is None:
        return np.asarray(by_row)
    by_class = voted.class_weights
    labels = as_targets(listed[target], voted.classes).astype(np.int64)
    return np.asarray(by_row * by_class[labels] / (by_group @ by_class[voters.targets.astype(np.int64)]))


def _class_places(session: Session, voted: BlockVotes | None, nearest: pa.Table) -> dict[Any, int]:
    """For the labels that a picture may show, which get their colours by it."""
    if voted is None or voted.classes is None:
        return {}
    voting = voted.classes.take(np.unique(voted.voters.targets).astype(np.int64))
    return {
        label: place
        for labels in (voting, nearest[session.schema.target].drop_null())
        for label, place in zip(labels.to_pylist(), class_places(session.counts, labels), strict=True)
    }


def _eligible_labels(session: Session, query: pa.Table) -> list[Any]:
    """Those of the rows that match the filter, in the query's partition."""
    among, target = session.matching, session.schema.by_name[require_target(session.info)]
    if key := session.schema.partition_by:
        among = partitions.has_key(session.connection, session.info, query[key].to_pylist(), among)
    labels, _ = rows.count_by(session.connection, session.info, target, among)
    return list(labels.drop_null().to_pylist())


def _own_class_weight(session: Session, query: pa.Table) -> Any:
    """The setting, without the labels that only other partitions have."""
    weights = session.settings.class_weight
    if not session.schema.partition_by or not isinstance(weights, dict):
        return weights
    own = set(map(label_text, _eligible_labels(session, query)))
    return {label: weight for label, weight in weights.items() if label in own} or None


def _nearest_other_class(
    session: Session, query: pa.Table, leave_out: pa.Array | None, prediction: Any, nearest: list[NeighborRow]
) -> NeighborRow | None:
    target = session.schema.target
    if session.schema.task != "classification" or target is None or prediction is None:
        return None
    if near := next((row for row in nearest if row.target != prediction), None):
        return near
    others = [label for label in _eligible_labels(session, query) if label != prediction]
    where = plain_filter({**(session.where or {}), target: others})
    lists = in_postgres(session, where, exact=True).nearest(query, 1, leave_out, voting=True)
    if not len(lists.ids):
        return None
    table = stored_rows(session, lists.ids, session.info.searched_columns)
    return _neighbor_rows(session, table, lists.distances, _compared(session, query))[0]


def _neighbor_rows(
    session: Session, table: pa.Table, distances: Floats, compared: Sequence[str]
) -> list[NeighborRow]:
    """With no vote, and no place in the picture."""
    schema = session.schema
    return [
        NeighborRow(
            shown_id(row[schema.id], schema.id_parts),
            distance,
            row[schema.target] if schema.target else None,
            0.0,
            {name: row[name] for name in schema.features},
            filled,
            None,
        )
        for row, distance, filled in zip(
            _with_texts(session, table, table[schema.id]).to_pylist(),
            distances.tolist(),
            _filled(session, table, compared),
            strict=True,
        )
    ]


def _with_texts(session: Session, table: pa.Table, ids: pa.Array) -> pa.Table:
    """Stored rows with their texts in the place of the embeddings."""
    if not (columns := session.schema.text_features):
        return table
    texts = stored_rows(session, ids, columns)
    return with_columns(table, {each.name: texts[each.name] for each in columns})


def _filled(session: Session, table: pa.Table, compared: Sequence[str]) -> list[dict[str, Any]]:
    """For each row, what stood in for its missing values. A learned metric has a term for those."""
    layout, found = session.info.layout, [dict[str, Any]() for _ in range(len(table))]
    for encoder in () if session.settings.metric == LEARNED else layout.numbers:
        if encoder.name not in compared or (missing := encoder.missing(table)) is None or not missing.any():
            continue
        fill = session.space().only(compared).fills[None, layout.axes[encoder.name]]
        if fill.any() or not encoder.radius:  # a sphere's centre is no value
            values = {name: column[0].as_py() for name, column in encoder.decode_columns(fill).items()}
            for row in compress(found, missing):
                row.update(values)
    return found
