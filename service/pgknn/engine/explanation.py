"""Why one query gets its answer."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.engine.answers import Poll, class_weights, polls
from pgknn.engine.codebook import Codebook, as_targets, as_value
from pgknn.engine.filters import plain_filter
from pgknn.engine.queries import stored_rows
from pgknn.engine.remoteness import far_notes
from pgknn.engine.routes import in_postgres, path_for
from pgknn.engine.view import View
from pgknn.errors import InputError
from pgknn.features.differences import differences, feature_shares, flatten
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


def explain(view: View, query: pa.Table, leave_out: pa.Array | None = None) -> Explanation:
    if len(query) != 1:
        raise InputError(f"explain takes one row, and was given {len(query):,}.")
    view.require_transaction()
    schema, voting = view.schema, view.schema.target is not None
    k = view.k(voting=voting, leaving_out=leave_out is not None)
    poll = next(polls(view, query, shares=True, leave_out=leave_out)) if voting else None
    voter_count = round(poll.voters.counts.sum()) if poll else k
    listed = min(voter_count, max(k, MOST_LISTED))
    listing = path_for(view, 1).nearest(query, listed + ONLOOKERS, leave_out, voting=voting)
    table = stored_rows(view, listing.ids)
    listed = min(listed, len(table))

    weights = np.zeros(len(table))
    weights[:listed] = _weights(view, poll, k, table[:listed], listing.distances[:listed]) if poll else 1 / k
    codebook, space = Codebook(), view.space
    own, theirs = (space.fill(codebook.points(space.layout, each, learn=True)) for each in (query, table))
    steps = differences(space, own, theirs)
    places = flatten(steps, listing.distances).tolist()
    found = [
        _neighbour(view, *details)
        for details in zip(
            table.to_pylist(), listing.distances.tolist(), weights.tolist(), places, strict=True
        )
    ]

    values = query.to_pylist()[0]
    prediction = poll.predictions().tolist()[0] if poll and voter_count else None
    notes = (
        [f"{voter_count:,} rows vote, because several tie for place {k} and share it."]
        if voter_count > k
        else []
    )
    if found:
        notes += far_notes(view, found[0].distance, voting=voting)
    return Explanation(
        dataset=schema.name,
        task=schema.task,
        target=schema.target,
        settings={**view.settings, "k": k},
        id=None if leave_out is None else leave_out[0].as_py(),
        query=values,
        filled=_filled(view, values),
        prediction=prediction,
        votes=_votes(poll),
        voter_count=voter_count if poll else listed,
        neighbors=found[:listed],
        onlookers=found[listed:],
        feature_shares=feature_shares(space, steps, weights),
        rival=_rival(view, query, leave_out, prediction, found),
        notes=notes,
    )


def _weights(view: View, poll: Poll, k: int, listed: pa.Table, distances: Floats) -> Floats:
    """Each listed row's share of the vote, read off the group of voters at its distance."""
    voters = poll.voters
    if not len(listed):
        return np.empty(0)
    by_group = voter_weights(voters, k, view.settings)
    by_row = by_group / voters.counts
    if view.settings.ties == "share":
        by_row = by_row[abs(voters.distances - distances[:, None]).argmin(axis=1)]
    if poll.classes is None or view.schema.target is None:
        return np.asarray(by_row)
    by_class = class_weights(view, poll.classes)
    labels = as_targets(listed[view.schema.target], poll.classes).astype(np.int64)
    return np.asarray(by_row * by_class[labels] / (by_group @ by_class[voters.targets.astype(np.int64)]))


def _votes(poll: Poll | None) -> dict[Any, float]:
    if poll is None or poll.classes is None:
        return {}
    shares = zip(poll.classes.to_pylist(), poll.votes.shares[0, 0].tolist(), strict=True)
    return dict(sorted(((label, share) for label, share in shares if share > 0), key=lambda pair: -pair[1]))


def _rival(
    view: View, query: pa.Table, leave_out: pa.Array | None, prediction: Any, found: list[Neighbour]
) -> Neighbour | None:
    target = view.schema.target
    if view.schema.task != "classification" or target is None or prediction is None:
        return None
    if near := next((row for row in found if row.target != prediction), None):
        return near
    labels, _ = rows.count_by(view.connection, view.entry, view.schema.by_name[target], view.matching)
    others = [label for label in labels.drop_null().to_pylist() if label != prediction]
    where = plain_filter({**(view.request.where or {}), target: others})
    listing = in_postgres(view, where, exact=True).nearest(query, 1, leave_out, voting=True)
    if not len(listing.ids):
        return None
    return _neighbour(
        view, stored_rows(view, listing.ids).to_pylist()[0], float(listing.distances[0]), 0.0, None
    )


def _neighbour(view: View, row: dict[str, Any], distance: float, weight: float, place: Any) -> Neighbour:
    schema = view.schema
    values = {name: row[name] for name in schema.features}
    target = row[schema.target] if schema.target else None
    return Neighbour(
        row[schema.id], distance, target, weight, values, _filled(view, values), place and tuple(place)
    )


def _filled(view: View, values: dict[str, Any]) -> dict[str, Any]:
    fills = zip(view.space.layout.numbers, view.space.fills.tolist(), strict=True)
    return {column.name: as_value(column, fill) for column, fill in fills if values[column.name] is None}
