"""Vectors from arrays, lists and "[1, 2, 3]" text, and whether float32 can hold them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.tables.cells import Cells, attempt, contains, filled, first_failure, matches, starts
from pgknn.tables.spool import Long, Values, each, gathered
from pgknn.tables.types import MAX_DIMS, is_number

VECTOR = r"\[\s*[-+.\d][-+.,\d\seEnaNifIty]*\]"
# How Postgres prints a bit string, a sparsevec and an array.
POSTGRES_VECTOR = r"[01]+|\{(?:\d{1,5}:[-+.\de]+,?)*\}/\d{1,5}|\{[-+.,\de]+\}"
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


def bracketed(text: pa.Array) -> pa.Array:
    """The text, with each `POSTGRES_VECTOR` written as [1, 2, 3]."""
    if starts(text, "[").true_count == filled(text):
        return text
    return pa.array([value and _bracketed(value) for value in text.to_pylist()], pa.string())


def _bracketed(text: str) -> str:
    if not re.fullmatch(POSTGRES_VECTOR, text):
        return text
    if text[0] != "{":
        return f"[{','.join(text)}]"
    inner, _, size = text[1:].partition("}/")
    if not size:
        return f"[{text[1:-1]}]"
    components = ["0"] * int(size)
    for place, value in re.findall(r"(\d+):([^,]+)", inner):
        if not 1 <= int(place) <= len(components):
            return text
        components[int(place) - 1] = value
    return f"[{','.join(components)}]"


def parse_lists(cells: Cells) -> pa.Array:
    cells.refuse(pc.invert(matches(cells.values, r"(?s:\[.*\])")), NOT_A_VECTOR)
    inner = each(pc.ascii_trim, cells.values, "[] \t\r\n")
    commas = contains(inner, ",").true_count  # numpy prints none
    lists = each(pc.split_pattern, inner, ",") if commas else each(pc.ascii_split_whitespace, inner)

    def components(part: pa.Array) -> pa.Array | None:
        return attempt(pc.ascii_trim_whitespace(part.flatten()), pa.float64())

    def parsed(block: pa.Array) -> pa.Array:
        if (numbers := components(block)) is None:
            raise cells.error(first_failure(lists, lambda part: components(part) is not None), NOT_A_VECTOR)
        return pa.ListArray.from_arrays(block.offsets, numbers, mask=block.is_null())

    return each(parsed, lists)


def read_vectors(cells: Cells, dims: int = 0, *, stored: bool = True) -> Values:
    """Lists of numbers as float32 vectors. Damage by rounding is refused if they are to be `stored`."""
    dims = _checked_length(cells, dims)
    vectors = cells.by_block(lambda block: _rounded(block, dims))
    if damaged(cells.values.drop_null() if isinstance(cells.values, Long) else _matrix(cells.values, dims)):
        if stored:
            raise InputError(f"Column {cells.name!r} {DAMAGE}")
        cells.note("was rounded to float32, as stored vectors are, which lost digits that may matter.")
    return vectors


def _matrix(lists: pa.Array, dims: int) -> NDArray[Any]:
    """A row for each list that is not null."""
    matrix: NDArray[Any] = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, dims)
    return matrix.astype(np.float64) if matrix.dtype == object else matrix  # booleans with nulls


def _rounded(cells: Cells, dims: int) -> pa.Array:
    lists, matrix = cells.values, _matrix(cells.values, dims)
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
    if present is None:
        return as_lists(rounded)
    spread = np.zeros((len(lists), dims), np.float32)
    spread[present] = rounded
    return pa.FixedSizeListArray.from_arrays(pa.array(spread.reshape(-1)), dims, mask=lists.is_null())


def axes_of(vectors: Long, step: int) -> list[Values]:
    """Vectors with no nulls, cut into shorter ones of `step` components."""
    dims = vectors.type.list_size
    matrices = (_matrix(block, dims) for _, block in vectors.blocks())
    return gathered(
        [as_lists(matrix[:, axis : axis + step]) for axis in range(0, dims, step)] for matrix in matrices
    )


def _checked_length(cells: Cells, dims: int) -> int:
    lists = cells.values
    if pa.types.is_fixed_size_list(lists.type) and dims in (0, lists.type.list_size):
        dims = lists.type.list_size
    elif filled(lists):
        lengths = each(pc.list_value_length, lists)
        dims = dims or pc.mode(lengths)[0]["mode"].as_py()
        if (odd := pc.index(pc.not_equal(lengths, dims), True).as_py()) >= 0:
            raise cells.error(
                odd,
                f"has {lengths[odd]} components, not {dims}. Give vectors of one length, "
                "or exclude a column of other lists.",
            )
    if not 0 < dims <= MAX_DIMS:
        raise InputError(
            f"Column {cells.name!r} has vectors of {dims:,} dimensions. Give from 1 to {MAX_DIMS:,}."
        )
    return dims


def damaged(rows: NDArray[Any] | Long) -> bool:
    """Whether rounding to float32 would blur these rows, rather than only trim their noise."""
    if not len(rows):
        return False
    dims = len(rows[0])
    step = max(1, len(rows) // 256)

    def matrices() -> Iterable[NDArray[Any]]:
        return (_matrix(block, dims) for _, block in rows.blocks()) if isinstance(rows, Long) else [rows]

    skips = False
    for matrix in matrices():
        if not matrix.size or matrix.dtype == np.float32 or matrix.dtype.itemsize <= 2:
            return False
        largest = max(-float(matrix.min()), float(matrix.max()))
        if not np.isfinite(largest):
            return False  # refused for that instead
        skips |= largest > _EXACT_UP_TO and bool(_rounding(matrix[np.abs(matrix) > _EXACT_UP_TO]).any())
    if skips or len(rows) < 2:
        return skips
    # A sample's ranges are no wider than the true ones, so it clears most arrays without a full pass.
    sample = (
        _matrix(rows.take(np.arange(0, len(rows), step)), dims) if isinstance(rows, Long) else rows[::step]
    )
    return _blurred([sample], len(sample)) and _blurred(matrices(), len(rows))


def _rounding(values: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        return np.abs(values.astype(np.float32).astype(np.float64) - values)  # type: ignore[no-any-return]


def _blurred(matrices: Iterable[NDArray[Any]], rows: int) -> bool:
    error, low, high = np.array([[0], [np.inf], [-np.inf]])
    for matrix in matrices:
        error = np.maximum(error, _rounding(matrix).max(axis=0))
        low, high = np.minimum(low, matrix.min(axis=0)), np.maximum(high, matrix.max(axis=0))
    ranges = high - low
    varies = ranges > 1e-14 * np.maximum(-low, high)
    widest = ranges.max()
    blurred = error > 1e-4 * widest
    if rows >= 20:  # among fewer rows, one component of many is narrow by chance
        blurred |= (error > 1e-3 * ranges) & (error > 1e-12 * widest)
    return bool((blurred & varies).any())
