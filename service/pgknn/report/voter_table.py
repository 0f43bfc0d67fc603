"""The table of an explanation's voters, under its query, with footnotes."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from pgknn.report.blocks import Amount, Block, Highlight, Imputed, Line, Table
from pgknn.report.comparables import amount_decimals
from pgknn.report.formatting import format_number, format_value, pluralize, rounded
from pgknn.report.neighborhood import Neighborhood, NeighborRow

MAX_ROWS = 25
MAX_HEAVIEST = 10  # under softmax weights, the rows shown one by one, unless fewer carry `HEAVY_SHARE`
HEAVY_SHARE = 0.95
MAX_FEATURES = 12
VALUE_DIGITS = 7


def shown_count(voters: Sequence[NeighborRow], weighting: str) -> int:
    """How many voters are displayed one by one."""
    if weighting != "softmax" or len(voters) <= MAX_HEAVIEST:
        return min(len(voters), MAX_ROWS)
    below = sum(total < HEAVY_SHARE for total in accumulate(row.weight for row in voters))
    return min(below + 1, MAX_HEAVIEST)


def blocks(near: Neighborhood, shown: int, feature_shares: Mapping[str, float]) -> list[Block]:
    """The first `shown` voters and the rival, on the features that come first in `feature_shares`."""
    ranked = [name for feature in feature_shares or near.columns for name in near.columns[feature]]
    features, listed, voting = ranked[:MAX_FEATURES], near.voters[:shown], near.target is not None
    appended = [near.rival] if near.rival and near.rival not in listed else []

    def cells(row: NeighborRow) -> list[object]:
        vote = [_target_cell(near, row), round(rounded(row.weight, 3), 5)] if voting else []
        return [row.id, rounded(row.distance), *vote, *_feature_cells(features, row.values, row.filled)]

    header = ["id", "distance", *((near.target, "vote") if voting else ()), *features]
    blanks = [""] * (3 if voting else 1)
    query = [Highlight("query"), *blanks, *_feature_cells(features, near.query, near.filled)]
    footnotes = []
    if len(listed) < near.voter_count:
        rest = max(1 - math.fsum(row.weight for row in listed), 0)
        footnotes.append(
            f"These are the nearest {len(listed)} of {pluralize(near.voter_count, 'row')}."
            + f" The others have {rest:.1%} of the vote." * voting
        )
    if len(features) < len(ranked) and feature_shares:
        footnotes.append(f"Of {len(ranked):,} features, these {len(features)} add most to the distance.")
    if set(features) & set(near.filled).union(*(row.filled for row in listed + appended)):
        footnotes.append("* was missing, and is filled in with the stored rows' typical value.")
    if rival := near.rival:
        id, label, distance = map(format_value, (rival.id, rival.target, rounded(rival.distance)))
        footnotes.append(
            f"The nearest row with another label is {id} ({label}), "
            f"at distance {distance}{', listed last' if appended else ''}."
        )
    table = Table(
        header, [query, *map(cells, listed + appended)], "Voting rows" if voting else "Nearest rows"
    )
    return [table, *(Line(footnote, "muted") for footnote in footnotes)]


def _target_cell(near: Neighborhood, row: NeighborRow) -> object:
    if row.adjusted is not None:  # to as many decimals as in the grid of comparables
        return Amount(format_number(row.target, f",.{amount_decimals(near)}f"))
    return _short(row.target) if near.task == "regression" else row.target


def _feature_cells(features: list[str], values: Mapping[str, Any], filled: Mapping[str, Any]) -> list[object]:
    return [Imputed(_short(filled[name])) if name in filled else _short(values[name]) for name in features]


def _short(value: object) -> object:
    return rounded(value, VALUE_DIGITS) if isinstance(value, float) else value
