"""An appraiser's grid: each comparable's target, its adjustments by feature, and what they add up to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from pgknn.report.blocks import Amount, Table
from pgknn.report.formatting import decimals, format_number, format_value, pluralize
from pgknn.report.neighborhood import Neighborhood, NeighborRow
from pgknn.search.ties import TIE

MAX_COMPARABLES = 5
FEWEST_WITH_VALUES = 3
MAX_FEATURES = 10
DIGITS = 5


@dataclass(frozen=True)
class Comparable:
    """One voter, or the weighted mean of several."""

    name: object
    weight: float
    target: float
    adjustments: Mapping[str, float]
    adjusted: float

    @classmethod
    def mean(cls, name: object, rows: Sequence[NeighborRow]) -> "Comparable":
        weight = math.fsum(row.weight for row in rows)

        def mean(values: Sequence[Any]) -> float:
            if not weight:  # softmax weights can underflow
                return math.fsum(values) / len(rows)
            return math.fsum(row.weight / weight * value for row, value in zip(rows, values, strict=True))

        adjustments = {each: mean([row.adjustments[each] for row in rows]) for each in rows[0].adjustments}
        return cls(
            name,
            weight,
            mean([row.target for row in rows]),
            adjustments,
            mean([row.adjusted for row in rows]),
        )


def unlisted(near: Neighborhood) -> Comparable | None:
    """The tied voters that are not listed. Only their weight and their mean adjusted target are known."""
    weight = 1 - math.fsum(row.weight for row in near.voters)
    if len(near.voters) >= near.voter_count or weight < TIE:
        return None
    listed = math.fsum(row.weight * (row.adjusted or 0) for row in near.voters)
    name = f"{near.voter_count - len(near.voters):,} tied"
    return Comparable(name, weight, math.nan, {}, (near.prediction - listed) / weight)


def mean_adjustments(voters: Sequence[NeighborRow]) -> dict[str, float]:
    """Those that are not 0, the largest first."""
    means = Comparable.mean(None, voters).adjustments if voters and voters[0].adjustments else {}
    return {name: means[name] for name in sorted(means, key=lambda name: -abs(means[name])) if means[name]}


def amount_decimals(near: Neighborhood) -> int:
    amounts = [near.prediction, *(row.adjusted or 0 for row in near.voters[:MAX_COMPARABLES])]
    return decimals(max(map(abs, amounts)), DIGITS)


def grid(near: Neighborhood, shown: int) -> Table:
    """A column for each of the first `shown` voters, one for the others, and one for all of them.

    To stay in one piece it gives up voters' columns, and the features' values, which the voting rows repeat.
    """
    shown = len(near.voters) if len(near.voters) <= MAX_COMPARABLES + 1 else min(shown, MAX_COMPARABLES)
    fewer = [count for count in range(shown - 1, 0, -1) if count != len(near.voters) - 1]
    narrower = [
        *(_grid(near, count, with_values=True) for count in fewer if count >= FEWEST_WITH_VALUES),
        *(_grid(near, count, with_values=False) for count in (shown, *fewer)),
    ]
    return replace(_grid(near, shown, with_values=True), narrower=narrower)


def _grid(near: Neighborhood, shown: int, *, with_values: bool) -> Table:
    voters, columns = near.voters, near.columns
    comparables = [Comparable.mean(row.id, [row]) for row in voters[:shown]]
    if rest := voters[shown:]:
        comparables.append(Comparable.mean(f"{len(rest):,} more", rest))
    if tied := unlisted(near):
        comparables += [tied, replace(tied, name="all", weight=1, adjusted=near.prediction)]
    else:
        comparables.append(Comparable.mean("all", voters))
    sizes = {
        name: sum(row.weight * abs(row.adjustments[name]) for row in voters) for name in voters[0].adjustments
    }
    ranked = sorted(sizes, key=lambda name: -sizes[name])
    features = ranked if len(ranked) <= MAX_FEATURES + 1 else ranked[:MAX_FEATURES]
    others = [pluralize(len(ranked) - len(features), "other feature")] * (len(features) < len(ranked))
    if not ranked:  # the role may not read the metric's terms
        others = ["adjustment"]

    digits, valued = amount_decimals(near), features if with_values else []
    values = [[_value(row.values, columns[name]) for name in valued] for row in voters[:shown]]
    cells = [
        _cells(each, features, bool(others), digits, own)
        for each, own in zip(comparables, [*values, [], [], []], strict=False)
    ]
    cells[-1][-2] = replace(cells[-1][-2], is_result=True)
    names = [near.target, *(", ".join(columns[name]) for name in features), *others, "adjusted", "weight"]
    headings = [each.name for each in comparables]
    if not with_values:
        return Table(["", *headings], list(zip(names, *cells, strict=True)), "Comparables")
    asked = ["", *(_value(near.query, columns[name]) for name in features), *[""] * (len(others) + 2)]
    rows = list(zip(names, asked, *cells, strict=True))
    return Table(["", "query", *headings], rows, "Comparables", key_columns=2)


def _cells(
    comparable: Comparable, features: Sequence[str], has_others: bool, digits: int, values: Sequence[str]
) -> list[Amount]:
    """So that the column adds up as it is printed, one amount takes the others' rounding errors."""
    adjusted, spec = round(comparable.adjusted, digits), f",.{digits}f"
    totals = [Amount(format_number(adjusted, spec)), Amount(f"{comparable.weight:.1%}")]
    if math.isnan(comparable.target):
        return [*[Amount("")] * (1 + len(features) + has_others), *totals]
    target = round(comparable.target, digits)
    parts = [round(comparable.adjustments[name], digits) for name in features] + [0] * has_others
    balancing = -1 if has_others else parts.index(max(parts, key=abs))
    parts[balancing] = round(parts[balancing] + adjusted - target - sum(parts), digits)
    steps = [f"{part:+{spec}}" if part else "0" for part in parts]
    width = max(map(len, steps))
    amounts = [Amount(step.rjust(width), value) for step, value in zip_longest(steps, values, fillvalue="")]
    return [Amount(format_number(target, spec)), *amounts, *totals]


def _value(values: Mapping[str, Any], columns: Sequence[str]) -> str:
    """A feature's value, short enough for a grid."""
    short = (float(f"{each:.6g}") if isinstance(each := values[name], float) else each for name in columns)
    return ", ".join(format_value(each, 19) for each in short)
