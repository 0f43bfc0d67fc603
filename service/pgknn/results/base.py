"""How every result is displayed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pgknn.report.blocks import Block

if TYPE_CHECKING:
    from rich.console import RenderableType


class Result(ABC):
    """Displays itself as text, in Rich and in a notebook. A dataclass that extends it sets `repr=False`."""

    main_table: ClassVar[str | None] = None
    """The attribute that holds the result as a frame, if one does. The command line writes it to a pipe."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain Python values, as the command line prints them with `--json`."""

    @abstractmethod
    def _blocks(self) -> Sequence[Block]:
        """What is displayed."""

    def __repr__(self) -> str:
        from pgknn.report import terminal

        return terminal.as_text(self.__rich__())

    def __rich__(self) -> "RenderableType":
        from pgknn.report import terminal

        return terminal.render(self._blocks())

    def _repr_html_(self) -> str:
        from pgknn.report import notebook

        return notebook.render(self._blocks())
