"""From a grid of text to a sheet: blank rows and titles go, and the header is found or found missing."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.tables.cells import Origin, filled, matches, shown
from pgknn.tables.names import folded, numbered
from pgknn.tables.numbers import decimal_mark
from pgknn.tables.sheet import Sheet
from pgknn.tables.spool import Values, cut
from pgknn.tables.text import NO_VALUE, VALUE, unmarked, without

_MAX_TITLE_ROWS = 20
_MAX_CHANCE_MATCHES = 4
_SAMPLE_CELLS = 20_000
_SAMPLE_BYTES = 1 << 20
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


@dataclass(frozen=True)
class Grid:
    columns: list[Values]  # of trimmed strings, null where blank
    lines: NDArray[np.int64]  # of each row
    delimiter: str = ""
    titled: bool = False  # lines above these rows were passed over
    null_lines: Collection[int] = ()  # that look blank, but are rows: "" in a file of one column


@dataclass(frozen=True)
class Expected:
    """What the caller knows about a file."""

    header: bool | None = None
    names: Collection[str] = ()  # that the caller has used for its columns
    schema: Schema | None = None  # of the dataset that is queried or written
    writing: bool = False  # so a key that a row lacks must be told from a null


@dataclass(frozen=True)
class _Sample:
    """The top of a grid, as (row, column) arrays."""

    text: NDArray[np.object_]  # None where blank
    values: NDArray[np.bool_]  # numbers, dates, booleans and vectors
    words: NDArray[np.bool_]  # any other text, except that which stands for a gap

    def below(self, row: int) -> "_Sample":
        return _Sample(self.text[row:], self.values[row:], self.words[row:])

    @property
    def heads_values(self) -> bool:
        """Whether the first row has a word above a column of values, and no values but a run of them."""
        above_values = self.values[1:].sum(axis=0) > self.words[1:].sum(axis=0)
        return bool((self.words[0] & above_values).any()) and _is_run(list(self.text[0][self.values[0]]))

    @property
    def recurs(self) -> NDArray[np.bool_]:
        return np.asarray((self.text[1:] == self.text[0]).any(axis=0) & self.words[0])

    @property
    def starts_with_data(self) -> bool:
        if self.heads_values:
            return False
        return bool(self.values[0].any() or self.recurs.sum() * 2 >= max(self.words[0].sum(), 1))

    @property
    def starts_with_units(self) -> bool:
        """Whether the first row has words above columns of values, and nothing that could be data."""
        if len(self.text) < 2 or len(self.text[0]) < 2 or self.values[0].any():
            return False
        measured = self.values[1:].any(axis=0) & ~self.words[1:].any(axis=0)
        others = self.text[0][self.words[0] & ~measured]
        return bool((self.words[0] & measured).any()) and all(map(_BRACKETED.fullmatch, others))


def _is_run(cells: list[str]) -> bool:
    """Whether values rise or fall throughout, as years, dates or wavelengths in a header do."""
    try:
        run = [float(cell) for cell in cells]
    except ValueError:
        return len(set(cells)) == len(cells)
    return sorted(set(run)) in (run, run[::-1])


def to_sheet(grid: Grid, expected: Expected) -> Sheet:
    columns, lines = _without_blank_rows(grid)
    if not len(lines):
        raise InputError("The file is empty. Give one with a header or rows.")
    top = min(len(lines), _rows_to_sample(columns))
    cells = pa.concat_arrays([column.slice(0, top) for column in columns])
    sample = _sample(cells, top)
    notes: list[str] = []

    titles = 0 if expected.header is False else _count_titles(sample)
    sample = sample.below(titles)
    header = _has_header(sample, expected, int(lines[titles]), notes)
    if grid.titled and not header:
        notes.append(f"The text above line {lines[0]} was taken for a title and skipped.")
    start = titles + 1 if header else 0
    if header and sample.below(1).starts_with_units:
        units = shown(", ".join(filter(None, sample.text[1])))
        notes.append(f"Line {lines[start]} was taken for units and skipped: {units}.")
        start += 1
    columns, lines = [cut(column, start, len(lines)) for column in columns], lines[start:]
    if header:
        given = unmarked(pa.array(sample.text[0], pa.string())).to_pylist()
        named = [
            (name or f"Unnamed: {number}", column)
            for number, (name, column) in enumerate(zip(given, columns, strict=True))
            if name or filled(column)
        ]
        names, columns = [name for name, _ in named], [column for _, column in named]
    else:
        while len(columns) > 1 and expected.schema is None and not filled(columns[-1]):
            columns.pop()  # a separator ends each line
        names = numbered(len(columns))
    origin = Origin(notes, True, lines, decimal_mark(cells), grid.delimiter)
    return Sheet(names, columns, len(lines), "written", origin, positional=not header)


def _without_blank_rows(grid: Grid) -> tuple[list[Values], NDArray[np.int64]]:
    blank = pa.array(~np.isin(grid.lines, list(grid.null_lines)))
    for column in grid.columns:
        blank = pc.and_(blank, column.is_null())
        if not blank.true_count:
            return list(grid.columns), grid.lines
    kept = pc.invert(blank)
    return [column.filter(kept) for column in grid.columns], grid.lines[np.asarray(kept)]


def _rows_to_sample(columns: list[Values]) -> int:
    least = 2 * _MAX_TITLE_ROWS
    size = (
        pc.sum(pc.binary_length(pa.concat_arrays([column.slice(0, least) for column in columns]))).as_py()
        or 0
    )
    return int(max(least, min(_SAMPLE_CELLS // len(columns), _SAMPLE_BYTES * least // (size + 1))))


def _sample(cells: pa.Array, rows: int) -> _Sample:
    def shaped(array: pa.Array) -> NDArray[np.generic]:
        return np.asarray(array.to_numpy(zero_copy_only=False).reshape(-1, rows).T)

    present = without(cells, NO_VALUE)
    values = matches(present, VALUE)
    words = pc.invert(values)
    return _Sample(
        shaped(cells).astype(object),
        shaped(values.fill_null(False)).astype(bool),
        shaped(words.fill_null(False)).astype(bool),
    )


def _count_titles(sample: _Sample) -> int:
    """Sparse rows at the top are titles if the first full row after them reads as a header."""
    given = sample.text.astype(bool)
    used = int(given.any(axis=0).sum())
    for row in range(min(_MAX_TITLE_ROWS, len(given))):
        index_header = used == 2 and not given[row, 0] and row == 0  # pandas leaves its index unnamed
        if given[row].sum() * 2 > used or index_header:
            return row if row and not sample.below(row).starts_with_data else 0
    return 0


def _has_header(sample: _Sample, expected: Expected, line: int, notes: list[str]) -> bool:
    if expected.header is not None:
        return expected.header
    schema = expected.schema
    known = {folded(name) for name in (schema.by_name if schema else expected.names)}
    unique_words = sample.text[0][sample.words[0] & ~sample.recurs]
    if sample.heads_values or any(folded(word) in known for word in unique_words):
        return True
    first = [cell or "" for cell in sample.text[0]]
    doubt = (
        f"Line {line} looks like data, not column names: {shown(', '.join(first))}. If the file has no "
        "header, pass header=False (--no-header), and its columns are named 1, 2, 3 and so on. "
        "If these are the names, pass header=True (--header)."
    )
    if schema is None:
        if sample.starts_with_data:
            raise InputError(doubt)
        return True
    numbered_features = set(schema.features) <= set(numbered(len(schema.columns)))
    if set(schema.features) <= set(first):  # names that are numbers, or numbers that happen to be the names
        in_order = tuple(cell for cell in first if cell in schema.features) == schema.features
        if in_order and len(schema.features) > _MAX_CHANCE_MATCHES:
            return True
        if in_order or not numbered_features:
            raise InputError(doubt)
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
