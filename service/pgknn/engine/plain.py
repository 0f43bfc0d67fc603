"""Queries that need no reading go straight to `Points`: for one row, Arrow costs more than the search."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.engine.codebook import Codebook
from pgknn.model.layout import Layout
from pgknn.search.points import Points
from pgknn.tables.types import MAX_MAGNITUDE
from pgknn.tables.vectors import damaged

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def plain_points(layout: Layout, codebook: Codebook, rows: Any) -> Points | None:
    """`rows` as points; None unless the full reader would have nothing to convert, refuse or say."""
    if type(rows) is dict:
        return _from_dict(layout, codebook, rows)
    if type(rows) is np.ndarray and rows.dtype in (np.float32, np.float64) and rows.size:
        return _from_array(layout, rows[None] if rows.ndim == 1 else rows)
    return None


def _from_dict(layout: Layout, codebook: Codebook, row: dict[Any, Any]) -> Points | None:
    if len(row) != len(layout.features) or not layout.is_plain:
        return None
    numbers: list[Any] = [row.get(column.name) for column in layout.numbers]
    codes = [codebook.known(column.name, row.get(column.name, ...)) for column in layout.categories]
    if None in codes or not all(
        type(each) in (int, float) and abs(each) <= MAX_MAGNITUDE for each in numbers
    ):
        return None
    return Points(np.array([numbers], np.float64), np.empty((1, 0), np.float32), np.array([codes], np.int32))


def _from_array(layout: Layout, matrix: NDArray[Any]) -> Points | None:
    if matrix.ndim != 2 or matrix.shape[1] != layout.width or layout.categories:
        return None
    rows, largest = len(matrix), max(float(matrix.max()), -float(matrix.min()))
    no_codes = np.empty((rows, 0), np.int32)
    if layout.is_lone_vector and largest <= LARGEST_FLOAT32 and not damaged(matrix):
        return Points(np.empty((rows, 0)), np.ascontiguousarray(matrix, np.float32), no_codes)
    if layout.is_plain and largest <= MAX_MAGNITUDE:
        return Points(np.ascontiguousarray(matrix, np.float64), np.empty((rows, 0), np.float32), no_codes)
    return None
