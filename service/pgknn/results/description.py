"""The result of `Dataset.describe`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pgknn.features.schema import Task
from pgknn.report.blocks import Block, KeyValues, Line, Share, Table, note_lines
from pgknn.report.formatting import dataset_summary, format_settings, pluralize, rounded
from pgknn.results.base import Result
from pgknn.results.index import index_summary

if TYPE_CHECKING:
    import pandas as pd

MAX_COLUMNS = 60
MAX_CLASSES = 15


@dataclass(frozen=True, repr=False)
class Description(Result):
    """What a dataset holds, and what pgknn took each column for. It prints as a report.

    Attributes
    ----------
    name : str
    task : {"classification", "regression", "search"}
    rows : int
    unmeasurable : int
        How many of them cannot be measured, such as those with a null vector. They take part in nothing.
    id, target : str
        The names of those columns. `target` is None in a similarity search.
    features : list of str
    partition_by : str or None
        The column within each value of which rows are searched.
    time : str, list of str or None
        The column in whose order rows arrive, or a year and its finer parts.
    records : list of dict
        The rows of `columns`.
    classes : dict
        The number of rows of each label.
    settings : dict
    fitted_rows : int or None
        The number of rows that the scaling statistics were taken from.
    search : str
        How this client searches: in memory or in Postgres, and why.
    index : dict or None
        The dataset's row of `knn.indexes`.
    source : str or None
        The query that the rows were copied from.
    attached : str or None
        The table that the dataset is attached to.
    text_model : dict or None
        The model that embeds the text features: its name, revision, the sha256 of its files, and dims.
    unembedded : int
        How many of the unmeasurable rows only wait for their text to be embedded.
    notes : list of str
        The choices that pgknn made about the data.

    Examples
    --------
    >>> about = penguins.describe()
    >>> about.rows, about.search
    (344, 'exact, in memory')
    """

    name: str
    task: Task
    rows: int
    unmeasurable: int
    id: str
    target: str | None
    features: list[str]
    partition_by: str | None
    time: str | list[str] | None
    records: list[dict[str, Any]]
    classes: dict[Any, int]
    settings: dict[str, Any]
    fitted_rows: int | None
    search: str
    index: dict[str, Any] | None
    source: str | None
    attached: str | None
    text_model: dict[str, Any] | None
    unembedded: int
    notes: list[str]

    @property
    def columns(self) -> "pd.DataFrame":
        """A row for each column: name, role, kind, type and its number of missing values.

        With feature weights or a learned metric there are also weight and importance.

        Examples
        --------
        >>> penguins.describe().columns.head(4)
                     name     role      kind     type  missing
        0              id       id    number  integer        0
        1         species   target  category     text        0
        2          island   stored  category     text        0
        3  bill_length_mm  feature    number    float        2
        """
        import pandas as pd

        return pd.DataFrame(self.records)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with `records` under the key "columns".

        Examples
        --------
        >>> penguins.describe().to_dict()["columns"][1]
        {'name': 'species', 'role': 'target', 'kind': 'category', 'type': 'text', 'missing': 0}
        """
        return {"columns" if name == "records" else name: value for name, value in asdict(self).items()}

    def _blocks(self) -> list[Block]:
        title = dataset_summary(self.name, self.task, self.target, self.features, self.rows)
        blocks: list[Block] = [Line(title, "title"), self._overview(), self._column_table()]
        if self.classes:
            blocks.append(self._class_table())
        return [*blocks, *note_lines(self.notes)]

    def _overview(self) -> KeyValues:
        is_stale = self.fitted_rows not in (None, self.rows - self.unmeasurable)
        return KeyValues(
            {
                "partition by": self.partition_by,
                "attached to": self.attached,
                "unmeasurable": f"{pluralize(self.unmeasurable, 'row')} cannot be measured"
                if self.unmeasurable
                else None,
                "unembedded": f"{pluralize(self.unembedded, 'row')}, until a worker or `pgknn embed` has run"
                if self.unembedded
                else None,
                "text model": self.text_model
                and "@".join(filter(None, map(self.text_model.get, ("name", "revision")))),
                "time order": ", ".join(self.time) if isinstance(self.time, list) else self.time,
                "settings": format_settings(self.settings),
                "scaling": f"fitted on {pluralize(self.fitted_rows or 0, 'row')}" if is_stale else None,
                "search": self.search,
                "index": index_summary(self.index) if self.index else None,
                "source": self.source and " ".join(self.source.split()),
            }
        )

    def _column_table(self) -> Table:
        # A kind says how values are compared, and the id, the target and a partition's key are not.
        no_kind: dict[str, Any] = {"kind": ""}
        columns = [
            each | no_kind if each["role"] in ("id", "target", "partition") else each for each in self.records
        ]
        header = ["name", "role", "kind", "type", "missing"]
        if is_weighted := "importance" in columns[0]:
            columns.sort(key=lambda column: -(column["importance"] or 0))
        rows = [
            [*(column[name] for name in header), *(_weight_cells(column) if is_weighted else ())]
            for column in columns[:MAX_COLUMNS]
        ]
        header += ["weight", "importance"] if is_weighted else []
        return Table(header, rows, "Columns", len(columns))

    def _class_table(self) -> Table:
        total = sum(self.classes.values()) or 1
        largest = sorted(self.classes.items(), key=lambda pair: -pair[1])[:MAX_CLASSES]
        rows = [(label, count, Share(count / total)) for label, count in largest]
        return Table((self.target, "rows", "share"), rows, "Classes", len(self.classes))


def _weight_cells(column: dict[str, Any]) -> tuple[object, object]:
    if column["importance"] is None:
        return "", ""
    return rounded(column["weight"]), Share(column["importance"])
