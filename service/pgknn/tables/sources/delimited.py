"""Reads CSV and other delimited text. The delimiter and width are detected from the first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from pgknn.errors import InputError
from pgknn.features.limits import MAX_DIMS
from pgknn.tables.arrow import blocks
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, collect_blocks, is_spilled
from pgknn.tables.arrow.compute import count_valid, is_null
from pgknn.tables.messages import preview
from pgknn.tables.names import check_column_count, numbered_names
from pgknn.tables.parsing.text import trim_cells
from pgknn.tables.sources.text_table import TextTable

_DELIMITERS = "\t;|,"  # on a tie the comma loses, since it also turns up inside numbers and prose
_HEAD_BYTES = 1 << 18
_HEAD_RECORDS = 200
_MAX_RECORD_BYTES = 1 << 26
_UNREADABLE = "The file cannot be read as CSV; look for an unclosed quote."


@dataclass(frozen=True)
class _Record:
    line: int
    cells: list[str]

    @property
    def non_blank(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


def read_delimited(file: IO[bytes]) -> TextTable:
    """Read `file` from its current position. It must be valid UTF-8."""
    offset, top = file.tell(), file.read(_HEAD_BYTES)
    head = top.decode(errors="ignore")  # the cut may split a character
    at_end = not file.read(1)
    by_delimiter = {
        delimiter: _head_records(head, delimiter, at_end) for delimiter in _DELIMITERS if delimiter in head
    }
    delimiter = max(by_delimiter, key=lambda candidate: _regularity(by_delimiter[candidate]), default=",")
    if delimiter not in by_delimiter or not _regularity(by_delimiter[delimiter]):
        delimiter = ","
    records = by_delimiter.get(delimiter) or _head_records(head, delimiter, at_end)
    if not records:
        return TextTable([], np.empty(0, np.int64))
    width = _usual_width(records)
    if width > MAX_DIMS + 2:
        check_column_count(width)
    padded = f'{delimiter} "' in head and records != _head_records(head, delimiter, at_end, padded=False)

    start = next(number for number, record in enumerate(records) if len(record.cells) == width)
    line = records[start].line
    above = top.splitlines(keepends=True)[: line - 1] if line > 1 else []
    file.seek(offset + sum(map(len, above)))
    parser = _BlockParser(delimiter, width, line, padded)
    columns = collect_blocks(parser.parse_blocks(file))
    table = TextTable(columns, np.concatenate(parser.lines), delimiter, null_lines=parser.null_lines)
    empty_rows = [number for number, text in enumerate(above, 1) if _is_empty_row(text, delimiter)]
    table = _with_lines_above(records[:start], table, width)
    return replace(table, empty_rows=empty_rows + parser.empty_rows)


def _is_empty_row(line: bytes, delimiter: str) -> bool:
    """Whether a line has separators and nothing else. A blank line has none, and is no row."""
    return delimiter.encode() in line and not line.strip(delimiter.encode() + b' \t"\r\n')


def _head_records(head: str, delimiter: str, at_end: bool, *, padded: bool = True) -> list[_Record]:
    """The first records that are not blank. If `padded`, spaces after a delimiter are skipped."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=padded)
    records, line = [], 1
    try:
        for cells in islice(reader, _HEAD_RECORDS):
            records.append(_Record(line, cells))
            line = reader.line_num + 1
    except csv.Error:  # a cell longer than this reader takes; Arrow has no such limit
        at_end = True
    if not at_end and 1 < len(records) < _HEAD_RECORDS:
        records.pop()  # cut short
    return [record for record in records if record.non_blank]


def _usual_width(records: list[_Record]) -> int:
    """The commonest number of cells in a record, apart from comments and titles."""
    records = [record for record in records if not record.cells[0].startswith("# ")] or records
    counts = Counter(len(record.cells) for record in records)
    if len(records[0].cells) == 1 < len(records[-1].cells):
        del counts[1]  # titles may outnumber the rows of a short file
    return max(counts, key=lambda width: (counts[width], width))


def _regularity(records: list[_Record]) -> float:
    """The share of records that split into the usual number of cells, or 0 if they do not split."""
    if not records or (width := _usual_width(records)) == 1:
        return 0.0
    return sum(len(record.cells) == width for record in records) / len(records)


class _BlockParser:
    """Parses one block after another with Arrow, and tracks the line number of each row.

    Arrow's `open_csv` will not do: it reads 32 blocks ahead, refuses a record longer than a block, and drops
    the LF of a quoted CRLF that a block's end splits.
    """

    def __init__(self, delimiter: str, width: int, first_line: int, padded: bool) -> None:
        self._delimiter, self._names, self._padded = delimiter, numbered_names(width), padded
        self._first_line = self._line = first_line
        # Closes a quote if one is open, and has too many cells. So Arrow rejects a block's last record and
        # hands over its text, which is this after whatever the block left unfinished.
        self._sentinel = 'x"' + delimiter * width
        self._unfinished = b""
        self.lines: list[NDArray[np.int64]] = []
        self.null_lines: list[int] = []
        self.empty_rows: list[int] = []

    def parse_blocks(self, file: IO[bytes]) -> Iterator[list[pa.Array]]:
        data = file.read(blocks.BLOCK_BYTES)
        while more := file.read(blocks.BLOCK_BYTES):
            if end := max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1:
                yield self._parse(data[:end])
            if len(self._unfinished) + len(data) - end > _MAX_RECORD_BYTES:
                raise InputError(f"{_UNREADABLE} The row on line {self._line} never ends.")
            data = data[end:] + more
        yield self._parse(data if data.endswith(b"\n") else data + b"\n")
        if self._unfinished:
            raise InputError(f"Line {self._line} opens a quote that is never closed. Close it or remove it.")

    def _parse(self, data: bytes) -> list[pa.Array]:
        """The records that end in `data`, which is whole lines."""
        data = self._unfinished + data
        if self._padded:  # Arrow sees a quote only at the very start of a cell
            quoted = rb'(?<![^%b\r\n]) *("[^"]*(?:""[^"]*)*"?)' % self._delimiter.encode()
            data = re.sub(quoted, rb"\1", data)
        table, (*ragged, last) = self._read(data)
        self._unfinished = last.text.removesuffix(self._sentinel).encode()
        columns = [as_array(column) for column in table.columns]
        line_counts = np.ones(table.num_rows + len(ragged), np.int64)  # how many lines each record takes
        kept = np.delete(np.arange(len(line_counts)), np.array([row.number - 2 for row in ragged], np.int64))
        for column in columns if b'"' in data else ():
            if b"\n" in bytes(column.buffers()[2] or b""):
                line_counts[kept] += pc.count_substring(column, "\n").to_numpy()
        lines = self._line + np.cumsum(line_counts) - line_counts
        for row in ragged:
            if row.text.strip(self._delimiter + ' \t"\x1a') and not row.text.startswith("# "):
                raise _ragged_row(lines[row.number - 2], row.text, row.actual_columns, len(columns))
        if len(columns) == 1 and b'""' in data:
            nulls = (number for number, line in enumerate(data.splitlines(), self._line) if line == b'""')
            self.null_lines += [line for line in nulls if line > self._first_line]
        columns = list(map(trim_cells, columns))
        if ragged or all(column.null_count for column in columns):
            is_blank = np.ones(len(lines), np.bool_)
            for column in columns:
                is_blank[kept] &= np.asarray(is_null(column))
            self._note_empty_rows(data, lines[is_blank].tolist())
        self.lines.append(lines[kept])
        self._line += int(line_counts.sum())
        return columns

    def _note_empty_rows(self, data: bytes, blank_lines: list[int]) -> None:
        """Arrow reads a blank line as it does a row of empty cells, so the text must tell them apart."""
        if blank_lines:
            texts = dict(enumerate(data.split(b"\n" if b"\n" in data else b"\r"), self._line))
            self.empty_rows += [
                at for at in blank_lines if _is_empty_row(texts.get(at, b""), self._delimiter)
            ]

    def _read(self, data: bytes) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
        """The rows of the usual width, and the ragged ones."""
        ragged: list[arrow_csv.InvalidRow] = []

        def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        # Behind a line to skip, a first cell that starts like a byte-order mark stays as it is.
        data = b"".join((b"\n", data, self._sentinel.encode(), b"\n"))
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                # One thread, because only then does Arrow number the rows that it rejects.
                arrow_csv.ReadOptions(
                    column_names=self._names, skip_rows=1, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged_row,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(self._names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            raise InputError(f"{_UNREADABLE} ({error})") from None
        return table, ragged


def _with_lines_above(above: list[_Record], table: TextTable, width: int) -> TextTable:
    """Account for the lines above the first of the usual width: titles, or a header of another width."""
    above = [record for record in above if not record.cells[0].startswith("#")]
    if not above:
        return table
    last = above[-1]
    used = max((number for number, column in enumerate(table.columns, 1) if count_valid(column)), default=0)
    # A header that differs from the rows only by separators at the end of the line.
    if 1 < used <= last.non_blank and not any(map(str.strip, last.cells[width:])):
        cells = [*last.cells, *[""] * width][:width]
        columns = [_prepend(*pair) for pair in zip(cells, table.columns, strict=True)]
        return TextTable(columns, np.insert(table.lines, 0, last.line), table.delimiter)
    if last.non_blank > max(width / 2, 1) and last.line + 1 == table.lines[0] and last.non_blank >= width - 1:
        raise _ragged_row(last.line, table.delimiter.join(last.cells), len(last.cells), width)
    return TextTable(table.columns, table.lines, table.delimiter, has_title=True)


def _prepend(cell: str, column: ArrowColumn) -> ArrowColumn:
    top = trim_cells(pa.array([cell]))
    return pa.chunked_array([top, *column.chunks]) if is_spilled(column) else pa.concat_arrays([top, column])


def _ragged_row(line: int, text: str, found: int, width: int) -> InputError:
    return InputError(
        f"Line {line} has {found} cell{'s' * (found > 1)} where other lines have {width}: {preview(text)}. "
        "Give it a cell for each column, and put quotes around cells that hold the separator."
    )
