"""Why one query gets its answer."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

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
from pgknn.search.points import Floats
from pgknn.store import rows

MOST_LISTED = 100  # a tie can give a vote to every row
ONLOOKERS = 25  # rows beyond the voters, for the picture


@dataclass(frozen=True)
class Neighbour:
    id: int | str
    distance: float
    target: Any
    weight: float  # its share of the vote
    values: dict[str, Any]  # its features as stored
    filled: dict[str, Any]  # the values that stood in for missing ones
    place: tuple[float, float] | None  # on a page with the query at the origin and distances from it kept


@dataclass(frozen=True)
class Explanation:
    dataset: str
    task: str
    target: str | None
    settings: dict[str, Any]
    id: int | str | None  # when the query is a stored row, which then does not vote
    query: dict[str, Any]
    filled: dict[str, Any]
    prediction: Any
    votes: dict[Any, float]  # each label's share, largest first
    voter_count: int  # more than k when rows tie for the last place
    neighbors: list[Neighbour]  # the voters, or the nearest of them when they are very many
    onlookers: list[Neighbour]  # the next nearest rows
    feature_shares: dict[str, float]
    rival: Neighbour | None  # the nearest row with another label
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def explain(session: Session, query: pa.Table, leave_out: pa.Array | None = None) -> Explanation:
    if len(query) != 1:
        raise InputError(f"explain takes one row, and was given {len(query):,}.")
    schema, voting = session.schema, session.schema.target is not None
    searcher = searcher_for(session, 1, voting=voting)
    k = searcher.k(leaving_out=leave_out is not None)
    voted = next(searcher.vote(query, shares=True, leave_out=leave_out)) if voting else None
    voter_count = round(voted.voters.counts.sum()) if voted else k
    listed = min(voter_count, max(k, MOST_LISTED))
    lists = searcher.nearest(query, listed + ONLOOKERS, leave_out)
    table = stored_rows(session, lists.ids)
    listed = min(listed, len(table))

    weights = np.zeros(len(table))
    weights[:listed] = (
        _weights(searcher, voted, k, table[:listed], lists.distances[:listed]) if voted else 1 / k
    )
    codebook, space = Codebook(), session.space()
    own, theirs = (space.fill(space.layout.encode(each, codebook, learn=True)) for each in (query, table))
    steps = differences(space, own, theirs)
    places = project_to_plane(steps, lists.distances).tolist()
    found = [
        _neighbour(session, *details)
        for details in zip(table.to_pylist(), lists.distances.tolist(), weights.tolist(), places, strict=True)
    ]

    values = query.to_pylist()[0]
    prediction = voted.predictions().tolist()[0] if voted and voter_count else None
    notes = (
        [f"{voter_count:,} rows vote, because several tie for place {k} and share it."]
        if voter_count > k
        else []
    )
    if found:
        notes += outlier_notes(session, found[0].distance, voting=voting)
    return Explanation(
        dataset=schema.name,
        task=schema.task,
        target=schema.target,
        settings={**session.settings, "k": k},
        id=None if leave_out is None else leave_out[0].as_py(),
        query=values,
        filled=_filled(session, values),
        prediction=prediction,
        votes=_votes(voted),
        voter_count=voter_count if voted else listed,
        neighbors=found[:listed],
        onlookers=found[listed:],
        feature_shares=feature_shares(space, steps, weights),
        rival=_rival(session, query, leave_out, prediction, found),
        notes=notes,
    )


def _weights(searcher: Searcher, voted: BlockVotes, k: int, listed: pa.Table, distances: Floats) -> Floats:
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
    by_class = searcher.weights_of(voted.classes)
    labels = as_targets(listed[target], voted.classes).astype(np.int64)
    return np.asarray(by_row * by_class[labels] / (by_group @ by_class[voters.targets.astype(np.int64)]))


def _votes(voted: BlockVotes | None) -> dict[Any, float]:
    if voted is None or voted.classes is None:
        return {}
    shares = zip(voted.classes.to_pylist(), voted.votes.shares[0, 0].tolist(), strict=True)
    return dict(sorted(((label, share) for label, share in shares if share > 0), key=lambda pair: -pair[1]))


def _rival(
    session: Session, query: pa.Table, leave_out: pa.Array | None, prediction: Any, found: list[Neighbour]
) -> Neighbour | None:
    target = session.schema.target
    if session.schema.task != "classification" or target is None or prediction is None:
        return None
    if near := next((row for row in found if row.target != prediction), None):
        return near
    labels, _ = rows.count_by(
        session.connection, session.info, session.schema.by_name[target], session.matching
    )
    others = [label for label in labels.drop_null().to_pylist() if label != prediction]
    where = plain_filter({**(session.where or {}), target: others})
    lists = in_postgres(session, where, exact=True).nearest(query, 1, leave_out, voting=True)
    if not len(lists.ids):
        return None
    return _neighbour(
        session, stored_rows(session, lists.ids).to_pylist()[0], float(lists.distances[0]), 0.0, None
    )


def _neighbour(
    session: Session, row: dict[str, Any], distance: float, weight: float, place: Any
) -> Neighbour:
    schema = session.schema
    values = {name: row[name] for name in schema.features}
    target = row[schema.target] if schema.target else None
    return Neighbour(
        row[schema.id], distance, target, weight, values, _filled(session, values), place and tuple(place)
    )


def _filled(session: Session, values: dict[str, Any]) -> dict[str, Any]:
    """What stood in for each missing number or date among `values`."""
    layout, fills = session.info.layout, session.space().fills
    missing = (encoder for encoder in layout.numbers if values[encoder.name] is None)
    return {each.name: each.decode(fills[None, layout.axes[each.name]])[0].as_py() for each in missing}
