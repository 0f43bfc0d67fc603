"""What a view says, apart from how it looks. The terminal and the notebook draw the same blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pgknn.report.wording import counted, is_number

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True)
class Line:
    text: str
    tone: Literal["title", "plain", "quiet", "note"] = "plain"


@dataclass(frozen=True)
class Facts:
    """Names beside their values. One whose value is None is left out."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Share:
    """A cell that shows a fraction as a bar and a percentage."""

    value: float


@dataclass(frozen=True)
class Marked:
    """A cell that stands out: the chosen one, or a value that was `filled` in for a missing one."""

    value: Any
    filled: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    total: int = 0  # the rows there are, when only the first are given
    keys: int = 1  # the leading columns, which are repeated when the table is too wide for one piece

    def is_numeric(self, column: int) -> bool:
        cells = (row[column] for row in self.rows)
        return any(is_number(cell.value if isinstance(cell, Marked) else cell) for cell in cells)

    def left_out(self, columns: int) -> str:
        """What to say under the table when that many columns were not drawn. Empty if nothing is missing."""
        counts = {"more row": self.total - len(self.rows), "more column": columns}
        rest = [counted(count, noun) for noun, count in counts.items() if count > 0]
        return f"… {' and '.join(rest)}" if rest else ""


@dataclass(frozen=True)
class Curve:
    """Training and validation scores against K."""

    measure: str
    ks: Sequence[int]
    validation: Sequence[float]
    spread: Sequence[float]  # NaN where unknown, as in `training`
    training: Sequence[float]
    chosen: int
    title: str = ""

    @property
    def is_geometric(self) -> bool:
        """Whether the Ks are spaced more evenly on a logarithmic axis."""
        return self.ks[-1] >= 20 * self.ks[0] and self.ks[len(self.ks) // 2] < self.ks[-1] / 3


Block = Line | Facts | Table | Curve


class Viewable:
    """Gives a result its `print`, Rich and notebook forms. Put it first among the bases."""

    @classmethod
    def of(cls, result: object) -> Self:
        """The viewable form of a dataclass that this class extends."""
        return cls(**vars(result))

    def _blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        from pgknn.report import terminal

        return terminal.as_text(self.__rich__())

    def __rich__(self) -> "RenderableType":
        from pgknn.report import terminal

        return terminal.render(self._blocks())

    def _repr_html_(self) -> str:
        from pgknn.report import notebook

        return notebook.render(self._blocks())


def notes(texts: Sequence[str]) -> list[Line]:
    return [Line(text, "note") for text in texts]
