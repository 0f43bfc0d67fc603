"""Clean arrays and a few clean rows straight to `Points`: the full reader costs more than their search."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.features.codebook import Codebook
from pgknn.features.encoders import CategoryEncoder
from pgknn.features.layout import Layout
from pgknn.features.schema import MAX_MAGNITUDE
from pgknn.search.points import Points
from pgknn.tables import few_records, float32_damages, is_pgvector, to_dense

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
FEW_CELLS = 1_000
NUMBERS = {int, float, np.int64, np.float64, type(None)}
CATEGORIES = {"text": str, "integer": int, "boolean": bool}


def encode_directly(layout: Layout, codebook: Codebook, rows: Any) -> Points | None:
    """`rows` as points, gaps unfilled; None unless the full reader has nothing to convert, refuse or say."""
    if type(rows) is np.ndarray:
        return _from_array(layout, rows[None] if rows.ndim == 1 else rows)
    if is_pgvector(rows):
        return _from_array(layout, to_dense(rows)[None])
    if not takes_records(layout, 1) or not (
        records := few_records(rows, layout.axes.keys(), _most_records(layout))
    ):
        return None
    if layout.takes_scalars:
        return _from_scalars(layout, codebook, records)
    (vector,) = layout.vectors
    cells = [record[vector.name] for record in records]
    return (
        _from_array(layout, np.array(cells))
        if all(_is_vector(cell, vector.width) for cell in cells)
        else None
    )


def takes_records(layout: Layout, count: int) -> bool:
    """Whether `encode_directly` may take so many dicts."""
    is_plain = layout.width > 0 and (layout.takes_scalars or layout.is_lone_vector)
    return is_plain and count <= _most_records(layout)


def _most_records(layout: Layout) -> int:
    return max(1, FEW_CELLS // layout.width)


def _is_vector(cell: Any, dims: int) -> bool:
    if type(cell) is list:
        return len(cell) == dims and set(map(type, cell)) == {float}
    return type(cell) is np.ndarray and cell.shape == (dims,)


def _from_scalars(layout: Layout, codebook: Codebook, records: list[dict[str, Any]]) -> Points | None:
    numbers = [record[encoder.name] for record in records for encoder in layout.numbers]
    codes = [
        _code(codebook, encoder, record[encoder.name]) for record in records for encoder in layout.categories
    ]
    if None in codes or not NUMBERS.issuperset(map(type, numbers)):
        return None
    if any(abs(number) > MAX_MAGNITUDE for number in numbers if number):
        return None
    rows = len(records)
    return Points(
        np.array(numbers, np.float64).reshape(rows, -1),
        np.empty((rows, 0), np.float32),
        np.array(codes, np.int32).reshape(rows, -1),
    )


def _code(codebook: Codebook, encoder: CategoryEncoder, value: object) -> int | None:
    if type(value) is CATEGORIES.get(encoder.column.type):  # to a dict, True and 1 are one key
        return codebook.code(encoder.name, encoder.category(value))
    is_missing = value is None or (type(value) is float and math.isnan(value))
    return codebook.code(encoder.name, None) if is_missing else None


def _from_array(layout: Layout, matrix: NDArray[Any]) -> Points | None:
    if matrix.dtype not in (np.float32, np.float64) or not matrix.size:
        return None
    if matrix.shape[1:] != (layout.width,) or layout.categories:
        return None
    rows, largest = len(matrix), max(float(matrix.max()), -float(matrix.min()))
    no_codes = np.empty((rows, 0), np.int32)
    if (
        layout.is_lone_vector
        and largest <= LARGEST_FLOAT32
        and (matrix.dtype == np.float32 or not float32_damages(matrix))
    ):
        return Points(np.empty((rows, 0)), np.ascontiguousarray(matrix, np.float32), no_codes)
    if layout.takes_scalars and largest <= MAX_MAGNITUDE:
        return Points(np.ascontiguousarray(matrix, np.float64), np.empty((rows, 0), np.float32), no_codes)
    return None
