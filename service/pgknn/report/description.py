"""How a dataset's description reads."""

from typing import Any

from pgknn.engine import description
from pgknn.features.schema import Schema
from pgknn.report import index
from pgknn.report.document import Block, Facts, Line, Share, Table, Viewable, notes
from pgknn.report.wording import assignments, counted, rounded, shown

MOST_COLUMNS = 60
MOST_CLASSES = 15


class Description(Viewable, description.Description):
    def _blocks(self) -> list[Block]:
        title = headline(self, self.rows)
        blocks: list[Block] = [Line(title, "title"), self._facts(), self._column_table()]
        if self.classes:
            blocks.append(self._class_table())
        return [*blocks, *notes(self.notes)]

    def _facts(self) -> Facts:
        stale = self.fitted_rows not in (None, self.rows)
        return Facts(
            {
                "settings": assignments(self.settings),
                "scaling": f"fitted on {counted(self.fitted_rows or 0, 'row')}" if stale else None,
                "search": self.search,
                "index": index.summary(self.index) if self.index else None,
                "source": self.source and " ".join(self.source.split()),
            }
        )

    def _column_table(self) -> Table:
        columns = self.to_dict()["columns"]
        for column in columns:
            if column["role"] in ("id", "target"):  # a kind says how values are compared, and these are not
                column["kind"] = ""
        header = ["name", "role", "kind", "type", "missing"]
        if weighted := "importance" in columns[0]:
            columns.sort(key=lambda column: -(column["importance"] or 0))
        rows = [
            [*(column[name] for name in header), *(_weighing(column) if weighted else ())]
            for column in columns[:MOST_COLUMNS]
        ]
        return Table(
            [*header, *(("weight", "importance") if weighted else ())], rows, "Columns", len(columns)
        )

    def _class_table(self) -> Table:
        total = sum(self.classes.values()) or 1
        commonest = sorted(self.classes.items(), key=lambda pair: -pair[1])[:MOST_CLASSES]
        rows = [(label, count, Share(count / total)) for label, count in commonest]
        return Table((self.target, "rows", "share"), rows, "Classes", len(self.classes))


def headline(dataset: Description | Schema, rows: int) -> str:
    if not dataset.features:
        return f"{dataset.name}: empty, so its first rows will decide its columns"
    target = "column " * str(dataset.target).isdecimal() + shown(dataset.target)
    task = "similarity search" if dataset.target is None else f"{dataset.task} of {target}"
    return f"{dataset.name}: {counted(rows, 'row')}, {task} by {counted(len(dataset.features), 'feature')}"


def _weighing(column: dict[str, Any]) -> tuple[Any, Any]:
    if column["importance"] is None:
        return "", ""
    return rounded(column["weight"]), Share(column["importance"])
