"""The result of an audit job."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pgknn.caching import cached_property
from pgknn.features.schema import Task
from pgknn.report.blocks import Block, Line, Table, note_lines
from pgknn.report.formatting import pluralize
from pgknn.results.base import Result
from pgknn.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("kind", "score", "suggested", "target")
MAX_OF_A_KIND = 10
TITLES = {
    "suspect_label": "Suspect labels",
    "conflicting_duplicate": "Identical rows with different labels",
    "outlier": "Outliers",
}


@dataclass(frozen=True, repr=False)
class AuditResult(Result):
    """The stored rows that deserve a second look. It prints as a report.

    Attributes
    ----------
    dataset : str
    rows : int
        The number of rows audited.
    task : {"classification", "regression", "search"}
    found : dict
        The number of findings of each kind, counted past the job's limit.
    notes : list of str
    records : list of dict
        The rows of `findings`.

    Examples
    --------
    >>> penguins.audit().wait().found
    {'outlier': 3, 'suspect_label': 17, 'conflicting_duplicate': 2}
    """

    main_table = "findings"

    dataset: str
    rows: int
    task: Task
    found: dict[str, int]
    notes: list[str]
    records: list[dict[str, Any]]

    @cached_property
    def findings(self) -> "pd.DataFrame":
        """A row for each finding, highest score first: id, kind, score, suggested and the stored target.

        Examples
        --------
        >>> penguins.audit().wait().findings.query("kind == 'suspect_label'").head(2).round(2)
            id           kind  score suggested  target
        0  129  suspect_label   0.98    Gentoo  Adelie
        1  271  suspect_label   0.98    Adelie  Gentoo
        """
        frame = to_frame(pa.table({name: [each[name] for each in self.records] for name in COLUMNS}))
        frame.insert(0, "id", [each["id"] for each in self.records])  # Arrow has no type for tuples
        return frame

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with `records` under the key "findings".

        Examples
        --------
        >>> list(penguins.audit().wait().to_dict())
        ['dataset', 'rows', 'task', 'found', 'notes', 'findings']
        """
        values = {name: getattr(self, name) for name in ("dataset", "rows", "task", "found", "notes")}
        return {**values, "findings": self.records}

    def _blocks(self) -> list[Block]:
        total = pluralize(sum(self.found.values()), "finding")
        blocks: list[Block] = [Line(f"{self.dataset}: {total} in {pluralize(self.rows, 'row')}", "title")]
        for kind, title in TITLES.items():
            if top := [each for each in self.records if each["kind"] == kind][:MAX_OF_A_KIND]:
                names = [
                    name
                    for name in ("id", "target", "suggested")
                    if any(row[name] is not None for row in top)
                ]
                rows = [[*(each[name] for name in names), round(each["score"], 3)] for each in top]
                heading = title.replace("labels", "values") if self.task == "regression" else title
                blocks.append(Table([*names, "score"], rows, heading, self.found[kind]))
        return [*blocks, *note_lines(self.notes)]
