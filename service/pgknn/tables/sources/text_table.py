"""Finds the table in the cells of a CSV file or worksheet: its header, without titles, units or totals."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, filter_values, map_blocks_with_start
from pgknn.tables.arrow.compute import count_valid, fullmatch, is_null
from pgknn.tables.messages import preview
from pgknn.tables.names import name_key, numbered_names
from pgknn.tables.parsing.numbers import detect_decimal_mark, parse_numbers
from pgknn.tables.parsing.text import NA_VALUES, TYPED_VALUE, prepare_for_parsing, unescape, words_to_null
from pgknn.tables.raw_column import Origin
from pgknn.tables.sources.raw_table import Hints, RawTable

_MAX_TITLE_ROWS = 20
_MAX_CHANCE_MATCHES = 4  # values in a first row that may equal the features' names by chance
_SAMPLE_CELLS = 20_000
_SAMPLE_BYTES = 1 << 20
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_TOTAL_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class TextTable:
    """Every row of a file as text, the header included."""

    columns: list[ArrowColumn]  # of trimmed strings, null where blank
    lines: NDArray[np.int64]  # of each row
    delimiter: str = ""
    has_title: bool = False  # lines above these rows were passed over
    null_lines: Collection[int] = ()  # that look blank, but are rows: "" in a file of one column
    empty_rows: Collection[int] | None = None  # lines of only separators; None if every blank row is one


@dataclass(frozen=True)
class _Sample:
    """The first rows of a `TextTable`, as (row, column) arrays."""

    text: NDArray[np.object_]  # None where blank
    values: NDArray[np.bool_]  # numbers, dates, booleans and vectors
    words: NDArray[np.bool_]  # any other text, except that which stands for a missing value

    def below(self, row: int) -> "_Sample":
        return _Sample(self.text[row:], self.values[row:], self.words[row:])

    @property
    def starts_with_header(self) -> bool:
        """Whether the first row has a word above a column of values, and any values in it are monotonic."""
        above_values = self.values[1:].sum(axis=0) > self.words[1:].sum(axis=0)
        first_values = list(self.text[0][self.values[0]])
        return bool((self.words[0] & above_values).any()) and _is_monotonic(first_values)

    @property
    def repeated_words(self) -> NDArray[np.bool_]:
        """Which words of the first row appear again lower in their column."""
        return np.asarray((self.text[1:] == self.text[0]).any(axis=0) & self.words[0])

    @property
    def starts_with_data(self) -> bool:
        if self.starts_with_header:
            return False
        return bool(self.values[0].any() or self.repeated_words.sum() * 2 >= max(self.words[0].sum(), 1))

    @property
    def starts_with_units(self) -> bool:
        """Whether the first row has words above columns of values, and nothing that could be data."""
        if len(self.text) < 2 or len(self.text[0]) < 2 or self.values[0].any():
            return False
        of_values = self.values[1:].any(axis=0) & ~self.words[1:].any(axis=0)
        others = self.text[0][self.words[0] & ~of_values]
        return bool((self.words[0] & of_values).any()) and all(map(_BRACKETED.fullmatch, others))


def _is_monotonic(cells: list[str]) -> bool:
    """Whether values rise or fall throughout, as years, dates or wavelengths in a header do."""
    try:
        numbers = [float(cell) for cell in cells]
    except ValueError:
        return len(set(cells)) == len(cells)
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def to_raw_table(table: TextTable, hints: Hints) -> RawTable:
    """Skip blank rows, titles and a row of units, and name the columns by the header or by number."""
    columns, lines = _drop_blank_rows(table)
    if not len(lines):
        raise InputError("The file is empty. Give one with a header or rows.")
    top = min(len(lines), _rows_to_sample(columns))
    cells = _first_cells(columns, top)
    sample = _classify(cells, top)
    notes: list[str] = []

    titles = 0 if hints.header is False else _count_titles(sample)
    sample = sample.below(titles)
    header = _has_header(sample, hints, int(lines[titles]), notes)
    if table.has_title and not header:
        notes.append(f"The text above line {lines[0]} was taken for a title and skipped.")
    start = titles + 1 if header else 0
    if header and sample.below(1).starts_with_units:
        units = preview(", ".join(filter(None, sample.text[1])))
        notes.append(f"Line {lines[start]} was taken for units and skipped: {units}.")
        start += 1
    above = lines[start - 1] if start else lines[0] if table.has_title else 0
    empty = table.empty_rows if table.empty_rows is not None else np.setdiff1d(table.lines, lines).tolist()
    empty_rows = tuple(line for line in empty if line > above)
    columns, lines = [column[start:] for column in columns], lines[start:]
    if header:
        given = unescape(pa.array(sample.text[0], pa.string())).to_pylist()
        named = [
            (name or f"Unnamed: {number}", column)
            for number, (name, column) in enumerate(zip(given, columns, strict=True))
            if name or count_valid(column)
        ]
        names, columns = [name for name, _ in named], [column for _, column in named]
    else:
        while len(columns) > 1 and hints.schema is None and not count_valid(columns[-1]):
            columns.pop()  # a separator ends each line
        names = numbered_names(len(columns))
    origin = Origin(notes, True, lines, detect_decimal_mark(cells), table.delimiter, empty_rows)
    return RawTable(names, columns, len(lines), "untyped", origin, positional=not header)


def restore_empty_rows(table: RawTable) -> RawTable:
    """Put a file's rows of empty cells back, so that no later row moves up. Those at the end stay out."""
    origin = table.origin
    if not origin.empty_rows or origin.lines is None or not table.num_rows:
        return table
    filled = origin.lines[: table.num_rows]
    if not (empty := [line for line in origin.empty_rows if line < filled[-1]]):
        return table
    lines = np.union1d(filled, empty)
    following, is_empty = np.searchsorted(filled, lines), np.isin(lines, empty)

    def with_empty_rows(start: int, block: pa.Array) -> pa.Array:
        """An empty row joins the block of the row that follows it."""
        own = slice(*np.searchsorted(following, [start, start + len(block)]))
        return block.take(pa.array(following[own] - start, mask=is_empty[own]))

    listed = ", ".join(map(str, empty[:5])) + f" and {len(empty) - 5:,} more" * (len(empty) > 5)
    origin.notes.append(
        "A row of empty cells is a query with nothing known, and gets an answer: "
        f"line{'s' * (len(empty) > 1)} {listed}. Remove any that is only a spacer."
    )
    return replace(
        table,
        columns=[map_blocks_with_start(with_empty_rows, column) for column in table.columns],
        num_rows=len(lines),
        origin=replace(origin, lines=lines, empty_rows=()),
    )


def _drop_blank_rows(table: TextTable) -> tuple[list[ArrowColumn], NDArray[np.int64]]:
    blank = pa.array(~np.isin(table.lines, list(table.null_lines)))
    for column in table.columns:
        blank = pc.and_(blank, is_null(column))
        if not blank.true_count:
            return list(table.columns), table.lines
    kept = pc.invert(blank)
    return [filter_values(column, kept) for column in table.columns], table.lines[np.asarray(kept)]


def _first_cells(columns: list[ArrowColumn], rows: int) -> pa.Array:
    """The first rows of each column, end to end."""
    return pa.concat_arrays([as_array(column[:rows]) for column in columns])


def _rows_to_sample(columns: list[ArrowColumn]) -> int:
    least = 2 * _MAX_TITLE_ROWS
    size = pc.sum(pc.binary_length(_first_cells(columns, least))).as_py() or 0
    return int(max(least, min(_SAMPLE_CELLS // len(columns), _SAMPLE_BYTES * least // (size + 1))))


def _classify(cells: pa.Array, rows: int) -> _Sample:
    def shaped(array: pa.Array) -> NDArray[Any]:
        return np.asarray(array).reshape(-1, rows).T

    typed = fullmatch(words_to_null(cells, NA_VALUES), TYPED_VALUE)
    return _Sample(shaped(cells), shaped(typed.fill_null(False)), shaped(pc.invert(typed).fill_null(False)))


def _count_titles(sample: _Sample) -> int:
    """Sparse rows at the top are titles if the first full row after them reads as a header."""
    given = sample.text.astype(bool)
    used = int(given.any(axis=0).sum())
    for row in range(min(_MAX_TITLE_ROWS, len(given))):
        index_header = used == 2 and not given[row, 0] and row == 0  # pandas leaves its index unnamed
        if given[row].sum() * 2 > used or index_header:
            return row if row and not sample.below(row).starts_with_data else 0
    return 0


def _has_header(sample: _Sample, hints: Hints, line: int, notes: list[str]) -> bool:
    """Whether the sample's first row names the columns. Raises where that is ambiguous."""
    if hints.header is not None:
        return hints.header
    schema = hints.schema
    known = {name_key(name) for name in (schema.by_name if schema else hints.names)}
    unique_words = sample.text[0][sample.words[0] & ~sample.repeated_words]
    if sample.starts_with_header or any(name_key(word) in known for word in unique_words):
        return True
    first = [cell or "" for cell in sample.text[0]]
    ambiguous = (
        f"Line {line} looks like data, not column names: {preview(', '.join(first))}. If the file has no "
        "header, pass header=False (--no-header), and its columns are named 1, 2, 3 and so on. "
        "If these are the names, pass header=True (--header)."
    )
    if schema is None:
        if sample.starts_with_data:
            raise InputError(ambiguous)
        return True
    numbered_features = set(schema.features) <= set(numbered_names(len(schema.columns)))
    if set(schema.features) <= set(first):  # names that are numbers, or numbers that happen to be the names
        in_order = tuple(cell for cell in first if cell in schema.features) == schema.features
        if in_order and len(schema.features) > _MAX_CHANCE_MATCHES:
            return True
        if in_order or not numbered_features:
            raise InputError(ambiguous)
    if numbered_features:  # the dataset's own file had no header
        if not sample.starts_with_data and len(sample.text) > _MAX_TITLE_ROWS:
            raise InputError(
                f"Line {line} looks like a header, but the dataset's columns are named 1, 2, 3 and so on. "
                "Remove it, or pass header=False (--no-header) if it is a row."
            )
        return False
    if sample.starts_with_data:
        notes.append("The file has no header, so its columns were matched to the dataset's by position.")
    return not sample.starts_with_data


def drop_totals_row(table: RawTable) -> RawTable:
    """Leave out the last row if it starts with a word such as Total and most of its cells are column sums."""
    last = table.num_rows - 1
    if last < 2:
        return table
    cells = [
        (name, as_array(column[last:])[0].as_py())
        for name, column in zip(table.names, table.columns, strict=True)
    ]
    (_, label), *others = [(name, text) for name, text in cells if text] or cells
    if not _TOTAL_LABEL.fullmatch(label or ""):
        return table
    if 2 * sum(_ends_with_sum(table, name) for name, _ in others) <= len(others):
        return table
    table.origin.notes.append(f"The totals in {table.origin.describe_row(last)} were left out.")
    return replace(table, columns=[column[:last] for column in table.columns], num_rows=last)


def _ends_with_sum(table: RawTable, name: str) -> bool:
    try:
        numbers = parse_numbers(prepare_for_parsing(table.column(name).without_notes()))
    except InputError:
        return False
    total, parts = numbers[-1].as_py(), pc.sum(numbers[:-1]).as_py()
    return bool(total and parts and math.isclose(total, parts, rel_tol=1e-4))
