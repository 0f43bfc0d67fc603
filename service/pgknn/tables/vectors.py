"""Vectors from arrays, lists and "[1, 2, 3]" text, and whether float32 can hold them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.tables.cells import Cells, attempt, filled, first_failure, matches
from pgknn.tables.types import MAX_DIMS, is_number

VECTOR = r"\[\s*[-+.\d][-+.,\d\seEnaNifIty]*\]"
NOT_A_VECTOR = "is not a vector. Write it as [1, 2, 3], with every component."
DAMAGE = (
    "holds numbers that a vector's float32 would damage (it keeps about 7 digits). "
    "Subtract their offset, give them as separate columns, or round them yourself with astype('float32')."
)

_EXACT_UP_TO = 2**24  # beyond this float32 skips whole numbers


def as_lists(matrix: NDArray[Any]) -> pa.Array:
    """The rows of a matrix as Arrow lists that share its memory."""
    if not matrix.shape[1]:
        raise InputError("The array has no columns. Give one of shape (rows, features).")
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])


def holds_numbers(lists: pa.DataType) -> bool:
    return is_number(lists.value_type) or lists.value_type in (pa.bool_(), pa.null())


def parse_lists(cells: Cells) -> pa.Array:
    cells.refuse(pc.invert(matches(cells.values, r"(?s:\[.*\])")), NOT_A_VECTOR)
    inner = pc.ascii_trim(cells.values, "[] \t\r\n")
    commas = pc.match_substring(inner, ",").true_count  # numpy prints none
    lists = pc.split_pattern(inner, ",") if commas else pc.ascii_split_whitespace(inner)

    def components(part: pa.Array) -> pa.Array | None:
        return attempt(pc.ascii_trim_whitespace(part.flatten()), pa.float64())

    if (numbers := components(lists)) is None:
        raise cells.error(first_failure(lists, lambda part: components(part) is not None), NOT_A_VECTOR)
    return pa.ListArray.from_arrays(lists.offsets, numbers, mask=lists.is_null())


def read_vectors(cells: Cells, dims: int = 0, *, stored: bool = True) -> pa.Array:
    """Lists of numbers as float32 vectors. Damage by rounding is refused if they are to be `stored`."""
    lists = cells.values
    dims = _checked_length(cells, dims)
    matrix = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, dims)
    if matrix.dtype == object:  # booleans with nulls
        matrix = matrix.astype(np.float64)
    with np.errstate(over="ignore"):
        rounded = matrix.astype(np.float32, copy=False)
    present = lists.is_valid().to_numpy(zero_copy_only=False) if lists.null_count else None
    if rounded.size and not (np.isfinite(rounded.min()) and np.isfinite(rounded.max())):
        row, component = np.argwhere(~np.isfinite(rounded))[0]
        raise cells.error(
            int(row if present is None else np.flatnonzero(present)[row]),
            f"has {matrix[row, component]} as component {component}, but a vector holds only finite float32 "
            "numbers. Fill it in, or give the values as separate columns, which may have gaps.",
        )
    if damaged(matrix):
        if stored:
            raise InputError(f"Column {cells.name!r} {DAMAGE}")
        cells.note("was rounded to float32, as stored vectors are, which lost digits that may matter.")
    if present is None:
        return as_lists(rounded)
    spread = np.zeros((len(lists), dims), np.float32)
    spread[present] = rounded
    return pa.FixedSizeListArray.from_arrays(pa.array(spread.reshape(-1)), dims, mask=lists.is_null())


def _checked_length(cells: Cells, dims: int) -> int:
    lists = cells.values
    if pa.types.is_fixed_size_list(lists.type) and dims in (0, lists.type.list_size):
        dims = lists.type.list_size
    elif filled(lists):
        lengths = pc.list_value_length(lists)
        dims = dims or pc.mode(lengths)[0]["mode"].as_py()
        if (odd := pc.index(pc.not_equal(lengths, dims), True).as_py()) >= 0:
            raise cells.error(odd, f"has {lengths[odd]} components, not {dims}. Give vectors of one length.")
    if not 0 < dims <= MAX_DIMS:
        raise InputError(
            f"Column {cells.name!r} has vectors of {dims:,} dimensions. Give from 1 to {MAX_DIMS:,}."
        )
    return dims


def damaged(matrix: NDArray[Any]) -> bool:
    """Whether rounding to float32 would blur these rows, rather than only trim their noise."""
    if not matrix.size or matrix.dtype == np.float32 or matrix.dtype.itemsize <= 2:
        return False
    largest = max(-float(matrix.min()), float(matrix.max()))
    if not np.isfinite(largest):
        return False  # refused for that instead
    if largest > _EXACT_UP_TO and _rounding(matrix[np.abs(matrix) > _EXACT_UP_TO]).any():
        return True
    # A sample's ranges are no wider than the true ones, so it clears most arrays without a full pass.
    return _blurred(matrix[:: max(1, len(matrix) // 256)]) and _blurred(matrix)


def _rounding(values: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        return np.abs(values.astype(np.float32).astype(np.float64) - values)  # type: ignore[no-any-return]


def _blurred(matrix: NDArray[Any]) -> bool:
    if len(matrix) < 2:
        return False
    error = _rounding(matrix).max(axis=0)
    ranges = np.ptp(matrix.astype(np.float64, copy=False), axis=0)
    varies = ranges > 1e-14 * np.abs(matrix).max(axis=0)
    widest = ranges.max()
    blurred = error > 1e-4 * widest
    if len(matrix) >= 20:  # among fewer rows, one component of many is narrow by chance
        blurred |= (error > 1e-3 * ranges) & (error > 1e-12 * widest)
    return bool((blurred & varies).any())
