"""The row of totals that a spreadsheet often ends with, which is no observation."""

import math
import re
from dataclasses import replace

import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.numbers import read_numbers
from pgknn.tables.sheet import Sheet
from pgknn.tables.spool import cut
from pgknn.tables.text import spelled

_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def without_totals(sheet: Sheet) -> Sheet:
    """The last row goes only if it starts by saying that it is a total, and most of its cells are sums."""
    last = sheet.rows - 1
    if last < 2:
        return sheet
    cells = [(name, column[last].as_py()) for name, column in zip(sheet.names, sheet.columns, strict=True)]
    (_, label), *others = [(name, text) for name, text in cells if text] or cells
    if not _LABEL.fullmatch(label or "") or sum(_adds_up(sheet, name) for name, _ in others) * 2 <= len(
        others
    ):
        return sheet
    sheet.origin.notes.append(f"The totals in {sheet.origin.row(last)} were left out.")
    return replace(sheet, columns=[cut(column, 0, last) for column in sheet.columns], rows=last)


def _adds_up(sheet: Sheet, name: str) -> bool:
    try:
        numbers = read_numbers(spelled(sheet.cells(name).quiet()))
    except InputError:
        return False
    total, parts = numbers[-1].as_py(), pc.sum(numbers[:-1]).as_py()
    return bool(total and parts and math.isclose(total, parts, rel_tol=1e-4))
