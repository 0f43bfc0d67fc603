"""Why one query gets its answer."""

from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.calibration import rough_calibration_for
from pgknn.engine.counts import class_places
from pgknn.engine.filters import plain_filter
from pgknn.engine.outliers import outlier_notes
from pgknn.engine.routing import in_postgres, searcher_for
from pgknn.engine.searcher import BlockVotes, Searcher
from pgknn.engine.session import Session
from pgknn.engine.stored_rows import stored_rows
from pgknn.errors import InputError
from pgknn.features.arrays import as_targets
from pgknn.features.codebook import Codebook
from pgknn.features.differences import differences, feature_shares, project_to_plane
from pgknn.predict.voting import voter_weights
from pgknn.report.neighborhood import NeighborRow
from pgknn.results.explanation import Explanation
from pgknn.search.points import Floats
from pgknn.store import partitions, rows
from pgknn.tables import shown_id

MAX_LISTED = 100  # a tie can give a vote to every row
NEXT_NEAREST = 25  # rows beyond the voters, for the picture


def explain(session: Session, query: pa.Table, leave_out: pa.Array | None = None) -> Explanation:
    if len(query) != 1:
        raise InputError(f"explain takes one row, and was given {len(query):,}.")
    schema, voting = session.schema, session.schema.target is not None
    searcher = searcher_for(session, 1, voting=voting)
    k = searcher.k(leaving_out=leave_out is not None)
    voted = next(searcher.vote(query, shares=True, leave_out=leave_out)) if voting else None
    voter_count = round(voted.voters.counts.sum()) if voted else k
    listed = min(voter_count, max(k, MAX_LISTED))
    lists = searcher.nearest(query, listed + NEXT_NEAREST, leave_out)
    table = stored_rows(session, lists.ids, session.info.searched_columns)
    listed = min(listed, len(table))

    weights = np.zeros(len(table))
    weights[:listed] = (
        _vote_weights(searcher, voted, k, table[:listed], lists.distances[:listed]) if voted else 1 / k
    )
    codebook, space = Codebook(), session.space()
    query_point, points = (
        space.fill(space.layout.encode(each, codebook, learn=True)) for each in (query, table)
    )
    offsets = differences(space, query_point, points)
    places = project_to_plane(offsets, lists.distances).tolist()
    nearest = [
        _neighbor_row(session, *details)
        for details in zip(table.to_pylist(), lists.distances.tolist(), weights.tolist(), places, strict=True)
    ]

    values = query.select(schema.features).to_pylist()[0]
    prediction = voted.predictions().tolist()[0] if voted and voter_count else None
    notes = (
        [f"{voter_count:,} rows vote, because several tie for place {k} and share it."]
        if voter_count > k
        else []
    )
    if nearest:
        notes += outlier_notes(
            searcher, query, leave_out, nearest[0].distance, rough_calibration_for(session)
        )
    return Explanation(
        dataset=schema.name,
        task=schema.task,
        target=schema.target,
        settings={**session.settings, "k": k},
        id=None if leave_out is None else shown_id(leave_out[0].as_py(), schema.id_parts),
        query=values,
        filled=_filled(session, values),
        prediction=prediction,
        votes=_votes(voted),
        voter_count=voter_count if voted else listed,
        neighbors=nearest[:listed],
        next_nearest=nearest[listed:],
        feature_shares=feature_shares(space, offsets, weights),
        rival=_nearest_other_class(session, query, leave_out, prediction, nearest),
        notes=notes,
        _class_places=_class_places(session, voted, table),
    )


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


def _votes(voted: BlockVotes | None) -> dict[Any, float]:
    if voted is None or voted.classes is None:
        return {}
    shares = zip(voted.classes.to_pylist(), voted.votes.shares[0, 0].tolist(), strict=True)
    return dict(sorted(((label, share) for label, share in shares if share > 0), key=lambda pair: -pair[1]))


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


def _nearest_other_class(
    session: Session, query: pa.Table, leave_out: pa.Array | None, prediction: Any, nearest: list[NeighborRow]
) -> NeighborRow | None:
    target = session.schema.target
    if session.schema.task != "classification" or target is None or prediction is None:
        return None
    if near := next((row for row in nearest if row.target != prediction), None):
        return near
    among = session.matching
    if key := session.schema.partition_by:
        among = partitions.has_key(session.connection, session.info, query[key].to_pylist(), among)
    labels, _ = rows.count_by(session.connection, session.info, session.schema.by_name[target], among)
    others = [label for label in labels.drop_null().to_pylist() if label != prediction]
    where = plain_filter({**(session.where or {}), target: others})
    lists = in_postgres(session, where, exact=True).nearest(query, 1, leave_out, voting=True)
    if not len(lists.ids):
        return None
    return _neighbor_row(
        session,
        stored_rows(session, lists.ids, session.info.searched_columns).to_pylist()[0],
        float(lists.distances[0]),
        0.0,
        None,
    )


def _neighbor_row(
    session: Session, row: dict[str, Any], distance: float, weight: float, place: list[float] | None
) -> NeighborRow:
    schema = session.schema
    values = {name: row[name] for name in schema.features}
    target = row[schema.target] if schema.target else None
    return NeighborRow(
        shown_id(row[schema.id], schema.id_parts),
        distance,
        target,
        weight,
        values,
        _filled(session, values),
        (place[0], place[1]) if place else None,
    )


def _filled(session: Session, values: dict[str, Any]) -> dict[str, Any]:
    """What stood in for each missing number or date among `values`."""
    layout, fills = session.info.layout, session.space().fills
    filled: dict[str, Any] = {}
    for encoder in layout.numbers:
        fill = fills[None, layout.axes[encoder.name]]
        is_missing = any(values[each.name] is None for each in (encoder.column, *encoder.column.companions))
        if is_missing and (fill.any() or not encoder.radius):  # a sphere's centre is no value
            filled |= {name: column[0].as_py() for name, column in encoder.decode_columns(fill).items()}
    return filled
