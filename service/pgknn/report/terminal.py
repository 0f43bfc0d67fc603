"""Blocks as Rich renderables. All text goes in as `Text`, which Rich never reads as markup."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from pgknn.report.document import Block, Curve, Facts, Line, Marked, Share, Table
from pgknn.report.wording import printable, shown

STYLES = {"title": "bold", "plain": "", "quiet": "dim", "note": "yellow"}
BAR = 10
GAP = 2
WIDEST_CELL = 32
MOST_PIECES = 3


def render(blocks: Sequence[Block]) -> RenderableType:
    parts: list[RenderableType] = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        continues = isinstance(block, Line) and block.tone == "quiet"
        if before and not (continues or (isinstance(before, Line) and isinstance(block, Line | Facts))):
            parts.append(Text())
        parts.append(_block(block))
    return Group(*parts)


def as_text(renderable: RenderableType) -> str:
    """Without colour, at the width of the terminal if there is one."""
    written = io.StringIO()
    Console(file=written, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())


def _block(block: Block) -> RenderableType:
    match block:
        case Line(text, tone):
            return Text(("Note: " if tone == "note" else "") + printable(text), STYLES[tone])
        case Facts(values):
            grid = RichTable.grid(padding=(0, GAP))
            grid.add_column(style="dim", no_wrap=True)
            grid.add_column(overflow="fold")
            for name, value in values.items():
                if value is not None:
                    grid.add_row(Text(name), Text(shown(value, 1000)))
            return grid
        case Table():
            return _FittedTable(block)
        case Curve():
            from pgknn.report.chart import Chart

            return Chart(block)


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[Text]
    numeric: bool

    def heading(self, folded: bool) -> list[str]:
        """The name on one line, or folded after spaces and underscores to about the width of the cells."""
        words = re.findall(r"[^ _]*[ _]?", self.name)
        room = max([*(cell.cell_len for cell in self.cells), *map(cell_len, words)])
        lines = [""]
        for word in words:
            if folded and cell_len(lines[-1] + word) > room:
                lines.append("")
            lines[-1] += word
        return [line.rstrip() for line in lines]

    def aligned(self, folded: bool) -> list[Text]:
        """Numbers are pushed to the right here: Rich would first strip the spaces that line them up."""
        room = self.width(folded) - GAP if self.numeric else 0
        return [Text.assemble(" " * (room - cell.cell_len), cell, justify="left") for cell in self.cells]

    def width(self, folded: bool) -> int:
        return GAP + max([*(cell.cell_len for cell in self.cells), *map(cell_len, self.heading(folded))])


@dataclass(frozen=True)
class _FittedTable:
    """Rich would squeeze a wide table until no cell could be read. This folds names, then cuts it up."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table, room = self.table, options.max_width + GAP
        columns = self._columns(max(options.max_width, WIDEST_CELL))
        if sum(column.width(False) for column in columns) > room:
            columns = self._columns(WIDEST_CELL)
        folded = sum(column.width(False) for column in columns) > room
        pieces = list(_pieces(columns[: table.keys], columns[table.keys :], folded, room))
        if table.title:
            yield Text(printable(table.title), "bold")
        for number, piece in enumerate(pieces[:MOST_PIECES]):
            if number:
                yield Text()
            yield _drawn(piece, folded)
        if rest := table.left_out(columns=sum(len(piece) - table.keys for piece in pieces[MOST_PIECES:])):
            yield Text(rest, "dim")

    def _columns(self, widest: int) -> list[_Column]:
        columns = []
        for place, name in enumerate(self.table.header):
            cells = [_cell(row[place], widest) for row in self.table.rows]
            if numeric := self.table.is_numeric(place):
                _align_points(cells)
            columns.append(_Column(_fitted(name, widest), cells, numeric))
        return columns


def _align_points(cells: list[Text]) -> None:
    """Pad numbers so that their decimal points line up. Zeros would claim a precision that is not there."""
    tails = [len("".join(cell.plain.partition(".")[1:])) for cell in cells]
    longest = max(tails)
    for cell, tail in zip(cells, tails, strict=True):
        cell.pad_right(longest - tail)


def _pieces(keys: list[_Column], others: list[_Column], folded: bool, room: int) -> Iterator[list[_Column]]:
    piece = list(keys)
    for column in others:
        if len(piece) > len(keys) and sum(each.width(folded) for each in [*piece, column]) > room:
            yield piece
            piece = list(keys)
        piece.append(column)
    yield piece


def _drawn(columns: list[_Column], folded: bool) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, GAP - 1, 0, 0), pad_edge=False)
    for column in columns:
        heading = Text("\n".join(column.heading(folded)))
        drawn.add_column(heading, justify="right" if column.numeric else "left", header_style="dim")
    for cells in zip(*(column.aligned(folded) for column in columns), strict=True):
        drawn.add_row(*cells)
    return drawn


def _cell(value: Any, widest: int) -> Text:
    match value:
        case Share(share):
            whole, eighths = divmod(round(share * BAR * 8), 8)
            return Text.assemble(f"{share:6.1%} ", ("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "cyan"))
        case Marked(inner, filled=True):
            return Text(f"*{shown(inner, widest)}", "italic yellow")
        case Marked(inner):
            return Text(shown(inner, widest), "bold green")
    return Text(_fitted(value, widest))


def _fitted(value: Any, widest: int) -> str:
    text = shown(value, widest)
    return text if cell_len(text) <= widest else shown(value, widest // 2)  # some letters take two cells
