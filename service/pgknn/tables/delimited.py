"""CSV and its relatives as a grid of text. The first lines show the layout, and Arrow does the parsing."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pgknn.errors import InputError
from pgknn.tables.cells import shown
from pgknn.tables.grid import Grid
from pgknn.tables.names import check_width, numbered
from pgknn.tables.types import MAX_DIMS, contiguous

_DELIMITERS = "\t;|,"  # on a tie the comma loses, since it also turns up inside numbers and prose
_HEAD_BYTES = 1 << 18
_HEAD_RECORDS = 200


@dataclass(frozen=True)
class _Record:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def read_grid(data: bytes) -> Grid:
    """`data` is valid UTF-8."""
    head = data[:_HEAD_BYTES].decode(errors="ignore")  # the cut may split a character
    whole = len(data) <= _HEAD_BYTES
    layouts = {delimiter: _records(head, delimiter, whole) for delimiter in _DELIMITERS if delimiter in head}
    delimiter = max(layouts, key=lambda each: _regularity(layouts[each]), default=",")
    if delimiter not in layouts or not _regularity(layouts[delimiter]):
        delimiter = ","
    records = layouts.get(delimiter) or _records(head, delimiter, whole)
    if not records:
        return Grid([], np.empty(0, np.int64))
    width = _usual_width(records)
    if width > MAX_DIMS + 2:
        check_width(width)
    if records != _records(head, delimiter, whole, padded=False) and f'{delimiter} "' in head:
        data = re.sub(rb'(?<![^%b\r\n]) *("(?:[^"]|"")*+")' % delimiter.encode(), rb"\1", data)

    start = next(number for number, record in enumerate(records) if len(record.cells) == width)
    grid = _parse(data, delimiter, width, records[start].line)
    return _under(records[:start], grid, width)


def _records(head: str, delimiter: str, whole: bool, *, padded: bool = True) -> list[_Record]:
    """The first records that hold anything."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=padded)
    records, line = [], 1
    try:
        for cells in islice(reader, _HEAD_RECORDS):
            records.append(_Record(line, cells))
            line = reader.line_num + 1
    except csv.Error:  # a cell longer than this reader takes; Arrow has no such limit
        whole = True
    if not whole and 1 < len(records) < _HEAD_RECORDS:
        records.pop()  # cut short
    return [record for record in records if record.filled]


def _usual_width(records: list[_Record]) -> int:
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


def _parse(data: bytes, delimiter: str, width: int, first_line: int) -> Grid:
    skipped: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def on_odd_row(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(delimiter + ' \t"\x1a') and not row.text.startswith("# "):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    names = numbered(width)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data if data.endswith(b"\n") else data + b"\n"),
            # One thread, because only then does Arrow number the rows that it rejects.
            arrow_csv.ReadOptions(
                column_names=names, skip_rows=first_line - 1, use_threads=False, block_size=1 << 26
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged(ragged[0].number, ragged[0].text, ragged[0].actual_columns, width) from None
        raise InputError(f"The file cannot be read as CSV; look for an unclosed quote. ({error})") from None
    columns = [contiguous(column) for column in table.columns]
    lines = np.arange(table.num_rows + len(skipped)) + first_line
    lines = np.delete(lines, np.array(skipped, np.int64) - first_line)
    if b'"' in data and data.count(b"\n", 0, -1) >= lines[-1]:  # cells may span lines
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        lines += np.cumsum(breaks) - breaks
    if columns[-1][-1].as_py().endswith("\n") and not data.rstrip().endswith(b'\n"'):
        raise InputError(f"Line {lines[-1]} opens a quote that is never closed. Close it or remove it.")
    if width == 1 and b'""' in data:
        nulls = [number for number, line in enumerate(data.splitlines(), 1) if line == b'""']
        return Grid(columns, lines, delimiter, null_lines=[line for line in nulls if line > first_line])
    return Grid(columns, lines, delimiter)


def _under(above: list[_Record], grid: Grid, width: int) -> Grid:
    """Account for the lines above the first of the usual width: titles, or a header of another width."""
    above = [record for record in above if not record.cells[0].startswith("#")]
    if not above:
        return grid
    last = above[-1]
    used = max((number for number, column in enumerate(grid.columns, 1) if _holds_text(column)), default=0)
    if 1 < used <= last.filled and not any(map(str.strip, last.cells[width:])):  # only end separators differ
        cells = [*last.cells, *[""] * width][:width]
        columns = [pa.concat_arrays([pa.array([a]), b]) for a, b in zip(cells, grid.columns, strict=True)]
        return Grid(columns, np.insert(grid.lines, 0, last.line), grid.delimiter)
    if last.filled > max(width / 2, 1) and last.line + 1 == grid.lines[0] and last.filled >= width - 1:
        raise _ragged(last.line, grid.delimiter.join(last.cells), len(last.cells), width)
    return Grid(grid.columns, grid.lines, grid.delimiter, titled=True)


def _holds_text(column: pa.Array) -> bool:
    return bool(pc.max(pc.binary_length(pc.utf8_trim_whitespace(column))).as_py())


def _ragged(line: int, text: str, found: int, width: int) -> InputError:
    return InputError(
        f"Line {line} has {found} cell{'s' * (found > 1)} where other lines have {width}: {shown(text)}. "
        "Give it a cell for each column, and put quotes around cells that hold the separator."
    )
