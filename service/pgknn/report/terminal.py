"""Blocks as Rich renderables. All text goes in as `Text`, which Rich never reads as markup."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from pgknn.report.blocks import (
    Amount,
    Block,
    Highlight,
    Imputed,
    KeyValues,
    Line,
    Share,
    Table,
    ValidationCurve,
)
from pgknn.report.formatting import format_value, printable

STYLES = {"title": "bold", "plain": "", "muted": "dim", "note": "yellow"}
BAR_WIDTH = 10
GAP = 2
MAX_CELL_WIDTH = 32
MAX_PIECES = 3


def render(blocks: Sequence[Block]) -> RenderableType:
    parts: list[RenderableType] = []
    for previous, block in zip([None, *blocks], blocks, strict=False):
        continues = isinstance(block, Line) and block.style == "muted"
        if previous and not (
            continues or (isinstance(previous, Line) and isinstance(block, Line | KeyValues))
        ):
            parts.append(Text())
        parts.append(_block(block))
    return Group(*parts)


def as_text(renderable: RenderableType) -> str:
    """Without colour, at the width of the terminal if there is one."""
    buffer = io.StringIO()
    Console(file=buffer, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _block(block: Block) -> RenderableType:
    match block:
        case Line(text, style):
            return Text(("Note: " if style == "note" else "") + printable(text), STYLES[style])
        case KeyValues(values):
            grid = RichTable.grid(padding=(0, GAP))
            grid.add_column(style="dim", no_wrap=True)
            grid.add_column(overflow="fold")
            for name, value in values.items():
                if value is not None:
                    grid.add_row(Text(name), Text(format_value(value, 1000)))
            return grid
        case Table():
            return _FittedTable(block)
        case ValidationCurve():
            from pgknn.report.terminal_chart import Chart

            return Chart(block)


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[Text]
    numeric: bool

    def heading(self, wrapped: bool) -> list[str]:
        """The name on one line, or wrapped after spaces and underscores to about the width of the cells."""
        words = re.findall(r"[^ _]*[ _]?", self.name)
        limit = max([*(cell.cell_len for cell in self.cells), *map(cell_len, words)])
        lines = [""]
        for word in words:
            if wrapped and cell_len(lines[-1] + word) > limit:
                lines.append("")
            lines[-1] += word
        return [line.rstrip() for line in lines]

    def aligned(self, wrapped: bool) -> list[Text]:
        """Numbers are pushed to the right here: Rich would first strip the spaces that line them up."""
        limit = self.width(wrapped) - GAP if self.numeric else 0
        return [Text.assemble(" " * (limit - cell.cell_len), cell, justify="left") for cell in self.cells]

    def width(self, wrapped: bool) -> int:
        return GAP + max([*(cell.cell_len for cell in self.cells), *map(cell_len, self.heading(wrapped))])


@dataclass(frozen=True)
class _FittedTable:
    """Rich would squeeze a wide table until no cell could be read. This wraps headings, then splits it."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in (self.table, *self.table.narrower):
            pieces, wrapped = _FittedTable(table)._pieces(options.max_width)
            if len(pieces) == 1:
                break
        if table.title:
            yield Text(printable(table.title), "bold")
        for number, piece in enumerate(pieces[:MAX_PIECES]):
            if number:
                yield Text()
            yield _rich_table(piece, wrapped)
        if footer := table.footer(sum(len(piece) - table.key_columns for piece in pieces[MAX_PIECES:])):
            yield Text(footer, "dim")

    def _pieces(self, width: int) -> tuple[list[list[_Column]], bool]:
        """The columns of each piece, and whether headings are wrapped."""
        keys, limit = self.table.key_columns, width + GAP
        columns = self._columns(max(width, MAX_CELL_WIDTH))
        if sum(column.width(False) for column in columns) > limit:
            columns = self._columns(MAX_CELL_WIDTH)
        wrapped = sum(column.width(False) for column in columns) > limit
        return list(_split_columns(columns[:keys], columns[keys:], wrapped, limit)), wrapped

    def _columns(self, max_width: int) -> list[_Column]:
        columns = []
        for position, name in enumerate(self.table.header):
            cells = [_cell(row[position], max_width) for row in self.table.rows]
            numeric = self.table.is_numeric(position)
            if numeric and not any(isinstance(row[position], Amount) for row in self.table.rows):
                _align_points(cells)
            columns.append(_Column(_truncate(name, max_width), cells, numeric))
        return columns


def _align_points(cells: list[Text]) -> None:
    """Pad numbers so that their decimal points line up. Zeros would claim a precision that is not there."""
    decimals = [len("".join(cell.plain.partition(".")[1:])) for cell in cells]
    longest = max(decimals)
    for cell, count in zip(cells, decimals, strict=True):
        cell.pad_right(longest - count)


def _split_columns(
    keys: list[_Column], others: list[_Column], wrapped: bool, limit: int
) -> Iterator[list[_Column]]:
    piece = list(keys)
    for column in others:
        if len(piece) > len(keys) and sum(each.width(wrapped) for each in [*piece, column]) > limit:
            yield piece
            piece = list(keys)
        piece.append(column)
    yield piece


def _rich_table(columns: list[_Column], wrapped: bool) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, GAP - 1, 0, 0), pad_edge=False)
    for column in columns:
        heading = Text("\n".join(column.heading(wrapped)))
        table.add_column(heading, justify="right" if column.numeric else "left", header_style="dim")
    for cells in zip(*(column.aligned(wrapped) for column in columns), strict=True):
        table.add_row(*cells)
    return table


def _cell(value: object, max_width: int) -> Text:
    match value:
        case Share(share):
            whole, eighths = divmod(round(share * BAR_WIDTH * 8), 8)
            return Text.assemble(f"{share:6.1%} ", ("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "cyan"))
        case Amount(text, beside, is_result):
            before = f"{_truncate(beside, max_width)} " if beside else ""
            return Text.assemble((before, "dim"), (text, "bold green" if is_result else ""))
        case Imputed(inner):
            return Text(f"*{format_value(inner, max_width)}", "italic yellow")
        case Highlight(inner):
            return Text(format_value(inner, max_width), "bold green")
    return Text(_truncate(value, max_width))


def _truncate(value: object, max_width: int) -> str:
    text = format_value(value, max_width)
    # Some letters take two cells.
    return text if cell_len(text) <= max_width else format_value(value, max_width // 2)
