"""Reads an Excel workbook as text, so that the rules for a CSV file apply to it."""

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.arrow.compute import count_valid, fullmatch, set_null
from pgknn.tables.parsing.text import trim_cells
from pgknn.tables.sources.raw_table import Hints, RawTable
from pgknn.tables.sources.text_table import TextTable, to_raw_table


def read_workbook(data: bytes, name: str, hints: Hints) -> RawTable:
    """Read the first visible sheet that holds a table, as opposed to a cover note."""
    try:
        book = fastexcel.read_excel(data)
        sheets = [
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
            for sheet in book.sheet_names
        ]
        sheets = [sheet for sheet in sheets if sheet.visible == "visible"] or sheets
        with_rows = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
        sheet = with_rows[0] if with_rows else max(sheets, key=lambda sheet: sheet.height)
        texts, cell_errors = sheet.to_arrow_with_errors()
        numbers = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_arrow()
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{name} is not a readable workbook ({reason}). Unzip it, or save it anew."
        ) from None
    columns = [_cell_text(*pair) for pair in zip(texts.columns, numbers.columns, strict=True)]
    table = to_raw_table(TextTable(columns, np.arange(texts.num_rows) + 1), hints)
    if len(with_rows) > 1:
        table.origin.notes.append(
            f"The workbook has {len(with_rows)} sheets of rows. Only {sheet.name!r} was read."
        )
    if cell_errors and (errors := cell_errors.errors):
        row, column = min(error.position for error in errors)
        cell = f"{_column_letters(sheet.selected_columns[column].absolute_index)}{row + 1}"
        table.origin.notes.append(
            f"Cells with an error such as #DIV/0! or #REF! were read as blank: {len(errors):,} in all, "
            f"from {cell} of sheet {sheet.name!r}. Correct their formulas if they should have values."
        )
    # The reader cannot tell a blank from a formula that has no saved result.
    blank = [
        repr(title) for title, cells in zip(table.names, table.columns, strict=True) if not count_valid(cells)
    ]
    if blank and table.num_rows:
        table.origin.notes.append(
            f"These columns have no values: {', '.join(blank)}. If they hold formulas, the results were "
            "never saved: open the workbook in Excel or LibreOffice and save it."
        )
    return table


def _column_letters(column: int) -> str:
    """A, B, ... Z, AA for columns 0, 1, ... 25, 26."""
    return "" if column < 0 else _column_letters(column // 26 - 1) + chr(ord("A") + column % 26)


def _cell_text(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """Combine a column as read for text with the same column as read for numbers."""
    text = text.cast(pa.string())
    # The reader prints nine decimals at most, so the full number takes the place of one that was cut.
    printed = set_null(text, pc.invert(fullmatch(text, r"-?\d+(\.\d*)?"))).cast(pa.float64())
    text = pc.if_else(pc.not_equal(printed, numbers).fill_null(False), numbers.cast(pa.string()), text)
    if not fullmatch(text, r"[\d-]{10} [\d:.]*[1-9][\d:.]*").true_count:  # a date is stored as its midnight
        text = pc.replace_substring_regex(text, r"^([\d-]{10}) 00:00:00$", r"\1")
    return trim_cells(text)
