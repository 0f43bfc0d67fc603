"""How the findings of an audit read."""

from collections.abc import Mapping, Sequence
from typing import Any

from pgknn.report.document import Block, Line, Table, notes
from pgknn.report.wording import counted

MOST_OF_A_KIND = 10
KINDS = {
    "suspect_label": "Suspect labels",
    "conflicting_duplicate": "Identical rows with different labels",
    "outlier": "Outliers",
}


def blocks(dataset: str, result: Mapping[str, Any], findings: Sequence[Mapping[str, Any]]) -> list[Block]:
    """`findings` come highest score first."""
    total = counted(sum(result["found"].values()), "finding")
    parts: list[Block] = [Line(f"{dataset}: {total} in {counted(result['rows'], 'row')}", "title")]
    for kind, title in KINDS.items():
        if first := [each for each in findings if each["kind"] == kind][:MOST_OF_A_KIND]:
            names = [
                name for name in ("id", "target", "suggested") if any(row[name] is not None for row in first)
            ]
            rows = [[*(each[name] for name in names), round(each["score"], 3)] for each in first]
            heading = title.replace("labels", "values") if result["task"] == "regression" else title
            parts.append(Table([*names, "score"], rows, heading, result["found"][kind]))
    return [*parts, *notes(result["notes"])]
