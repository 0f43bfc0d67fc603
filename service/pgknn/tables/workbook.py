"""An Excel workbook as a grid of text, so that it is read by the same rules as a CSV file."""

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.cells import blanked, filled, matches
from pgknn.tables.grid import Expected, Grid, to_sheet
from pgknn.tables.sheet import Sheet
from pgknn.tables.text import trimmed


def read_workbook(data: bytes, name: str, expected: Expected) -> Sheet:
    """The first visible sheet that holds a table, as opposed to a cover note."""
    try:
        book = fastexcel.read_excel(data)
        pages = [
            book.load_sheet(page, header_row=None, skip_rows=0, dtypes="string") for page in book.sheet_names
        ]
        pages = [page for page in pages if page.visible == "visible"] or pages
        tables = [page for page in pages if page.height > 1 and page.width > 1]
        page = tables[0] if tables else max(pages, key=lambda each: each.height)
        texts, faults = page.to_arrow_with_errors()
        numbers = book.load_sheet(page.name, header_row=None, skip_rows=0, dtypes="float").to_arrow()
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{name} is not a readable workbook ({reason}). Unzip it, or save it anew."
        ) from None
    columns = [_cell_text(*pair) for pair in zip(texts.columns, numbers.columns, strict=True)]
    sheet = to_sheet(Grid(columns, np.arange(texts.num_rows) + 1), expected)
    if len(tables) > 1:
        sheet.origin.notes.append(
            f"The workbook has {len(tables)} sheets of rows. Only {page.name!r} was read."
        )
    if faults and (errors := faults.errors):
        row, column = min(error.position for error in errors)
        cell = f"{_letters(page.selected_columns[column].absolute_index)}{row + 1}"
        sheet.origin.notes.append(
            f"Cells with an error such as #DIV/0! or #REF! were read as blank: {len(errors):,} in all, "
            f"from {cell} of sheet {page.name!r}. Correct their formulas if they should have values."
        )
    # The reader cannot tell a blank from a formula that has no saved result.
    blank = [repr(each) for each, cells in zip(sheet.names, sheet.columns, strict=True) if not filled(cells)]
    if blank and sheet.rows:
        sheet.origin.notes.append(
            f"These columns have no values: {', '.join(blank)}. If they hold formulas, the results were "
            "never saved: open the workbook in Excel or LibreOffice and save it."
        )
    return sheet


def _letters(column: int) -> str:
    """A, B, ... Z, AA for columns 0, 1, ... 25, 26."""
    return "" if column < 0 else _letters(column // 26 - 1) + chr(ord("A") + column % 26)


def _cell_text(text: pa.Array, numbers: pa.Array) -> pa.Array:
    text = text.cast(pa.string())
    # The reader prints nine decimals at most, so the full number takes the place of one that was cut.
    printed = blanked(text, pc.invert(matches(text, r"-?\d+(\.\d*)?"))).cast(pa.float64())
    text = pc.if_else(pc.not_equal(printed, numbers).fill_null(False), numbers.cast(pa.string()), text)
    if not matches(text, r"[\d-]{10} [\d:.]*[1-9][\d:.]*").true_count:  # a date is stored as its midnight
        text = pc.replace_substring_regex(text, r"^([\d-]{10}) 00:00:00$", r"\1")
    return trimmed(text)
