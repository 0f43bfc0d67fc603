"""The content of a report, apart from how it looks. The terminal and the notebook render the same blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pgknn.report.formatting import is_number, pluralize


@dataclass(frozen=True)
class Line:
    text: str
    style: Literal["title", "plain", "muted", "note"] = "plain"


@dataclass(frozen=True)
class KeyValues:
    """Names beside their values. One whose value is None is left out."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Share:
    """A cell that shows a fraction as a percentage and a bar."""

    value: float


@dataclass(frozen=True)
class Highlight:
    """A cell that stands out, such as one of the chosen candidate."""

    value: object


@dataclass(frozen=True)
class Imputed:
    """A cell whose value was filled in for a missing one."""

    value: object


@dataclass(frozen=True)
class Amount:
    """A cell with a number that is already written out, as those of a column that adds up must be."""

    text: str
    beside: str = ""  # the value that it is for, shown faintly before it
    is_result: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[object]
    rows: Sequence[Sequence[object]]
    title: str = ""
    total_rows: int = 0  # if `rows` holds only the first
    key_columns: int = 1  # the leading columns, which are repeated when a wide table is split
    narrower: Sequence["Table"] = ()  # ever shorter forms, for a terminal in which it would have to be split

    def is_numeric(self, column: int) -> bool:
        cells = (row[column] for row in self.rows)
        values = (cell.value if isinstance(cell, Highlight | Imputed) else cell for cell in cells)
        return any(is_number(value) or isinstance(value, Amount) for value in values)

    def footer(self, omitted_columns: int) -> str:
        """Says how many rows and columns are not displayed. Empty if all are."""
        counts = {"more row": self.total_rows - len(self.rows), "more column": omitted_columns}
        omitted = [pluralize(count, noun) for noun, count in counts.items() if count > 0]
        return f"… {' and '.join(omitted)}" if omitted else ""


@dataclass(frozen=True)
class ValidationCurve:
    """Training and validation scores against k."""

    measure: str
    ks: Sequence[int]
    validation: Sequence[float]
    std: Sequence[float]  # over folds; NaN where unknown, as in `training`
    training: Sequence[float]
    chosen: int
    title: str = ""

    @property
    def needs_log_axis(self) -> bool:
        """Whether the Ks are spaced more evenly on a logarithmic axis."""
        return self.ks[-1] >= 20 * self.ks[0] and self.ks[len(self.ks) // 2] < self.ks[-1] / 3


Block = Line | KeyValues | Table | ValidationCurve


def note_lines(notes: Sequence[str]) -> list[Line]:
    return [Line(note, "note") for note in notes]
