"""Float32 vectors from arrays, lists and text such as "[1, 2, 3]", and whether float32 can hold them."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features import limits
from pgknn.features.scaling import ROUNDING
from pgknn.tables.arrow.blocks import (
    ArrowColumn,
    as_array,
    collect_blocks,
    every_nth,
    is_spilled,
    iter_blocks,
    map_blocks,
    map_blocks_with_start,
)
from pgknn.tables.arrow.compute import (
    contains,
    count_valid,
    drop_null,
    first_failure,
    fullmatch,
    starts_with,
    try_cast,
)
from pgknn.tables.raw_column import RawColumn

VECTOR = r"\[\s*[-+.\d][-+.,\d\seEnaNifIty]*\]"
# How Postgres prints a bit string, a sparsevec and an array.
POSTGRES_VECTOR = r"[01]+|\{(?:\d{1,5}:[-+.\de]+,?)*\}/\d{1,5}|\{[-+.,\de]+\}"
NOT_A_VECTOR = "is not a vector. Write it as [1, 2, 3], with every component."
FLOAT32_DAMAGE = (
    "holds numbers that a vector's float32 would damage (it keeps about 7 digits). "
    "Subtract their offset, give them as separate columns, or round them yourself with astype('float32')."
)


def matrix_to_lists(matrix: NDArray[Any]) -> pa.Array:
    """The rows of a matrix as Arrow lists that share its memory."""
    if not matrix.shape[1]:
        raise InputError("The array has no columns. Give one of shape (rows, features).")
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])


def _lists_to_matrix(lists: pa.Array, dims: int) -> NDArray[Any]:
    """A row for each list that is not null."""
    matrix: NDArray[Any] = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, dims)
    return matrix.astype(np.float64) if matrix.dtype == object else matrix  # booleans with nulls


def expand_postgres_vectors(text: pa.Array) -> pa.Array:
    """Rewrite each `POSTGRES_VECTOR` as [1,2,3], and leave other text as it is."""
    if starts_with(text, "[").true_count == count_valid(text):
        return text
    return pa.array([value and _expand(value) for value in text.to_pylist()], pa.string())


def _expand(text: str) -> str:
    if not re.fullmatch(POSTGRES_VECTOR, text):
        return text
    if text[0] != "{":
        return f"[{','.join(text)}]"
    entries, _, dims = text[1:].partition("}/")
    if not dims:
        return f"[{text[1:-1]}]"
    components = ["0"] * int(dims)
    for index, value in re.findall(r"(\d+):([^,]+)", entries):
        if not 1 <= int(index) <= len(components):
            return text
        components[int(index) - 1] = value
    return f"[{','.join(components)}]"


def parse_lists(raw: RawColumn) -> ArrowColumn:
    """Text such as [1, 2] or [1. 2.] as lists of float64, of any lengths."""
    raw.refuse(pc.invert(fullmatch(raw.values, r"(?s:\[.*\])")), NOT_A_VECTOR)
    inner = map_blocks(pc.ascii_trim, raw.values, "[] \t\r\n")
    has_commas = contains(inner, ",").true_count  # numpy prints none
    split = partial(pc.split_pattern, pattern=",") if has_commas else pc.ascii_split_whitespace
    lists = map_blocks(split, inner)

    def components(part: pa.Array) -> pa.Array | None:
        return try_cast(pc.ascii_trim_whitespace(part.flatten()), pa.float64())

    def parse(block: pa.Array) -> pa.Array:
        if (numbers := components(block)) is None:
            raise raw.error(first_failure(lists, lambda part: components(part) is not None), NOT_A_VECTOR)
        return pa.ListArray.from_arrays(block.offsets, numbers, mask=block.is_null())

    return map_blocks(parse, lists)


def to_vectors(raw: RawColumn, dims: int = 0, *, storing: bool = True) -> ArrowColumn:
    """Lists of numbers as float32 vectors. Damage by rounding is an error when `storing`, else a note."""
    dims = _common_length(raw, dims)
    vectors = map_blocks_with_start(partial(_to_float32, raw, dims), raw.values)
    if raw.values.type.value_type != pa.float32() and float32_damages(drop_null(raw.values)):
        if storing:
            raise InputError(f"Column {raw.name!r} {FLOAT32_DAMAGE}")
        raw.note("was rounded to float32, as stored vectors are, which lost digits that may matter.")
    return vectors


def _common_length(raw: RawColumn, dims: int) -> int:
    """The length that every list must have: `dims`, or if that is 0, the commonest."""
    lists = raw.values
    if pa.types.is_fixed_size_list(lists.type) and dims in (0, lists.type.list_size):
        dims = lists.type.list_size
    elif count_valid(lists):
        lengths = map_blocks(pc.list_value_length, lists)
        dims = dims or pc.mode(lengths)[0]["mode"].as_py()
        if (row := pc.index(pc.not_equal(lengths, dims), True).as_py()) >= 0:
            raise raw.error(
                row,
                f"has {lengths[row]} components, not {dims}. Give vectors of one length, "
                "or exclude a column of other lists.",
            )
    if not 0 < dims <= limits.MAX_DIMS:
        raise InputError(
            f"Column {raw.name!r} has vectors of {dims:,} dimensions. Give from 1 to {limits.MAX_DIMS:,}."
        )
    return dims


def _to_float32(raw: RawColumn, dims: int, start: int, lists: pa.Array) -> pa.Array:
    """Round one block of `raw`, whose first row is `start`."""
    matrix = _lists_to_matrix(lists, dims)
    with np.errstate(over="ignore"):
        rounded = matrix.astype(np.float32, copy=False)
    present = lists.is_valid().to_numpy(zero_copy_only=False) if lists.null_count else None
    if rounded.size and not (np.isfinite(rounded.min()) and np.isfinite(rounded.max())):
        row, component = np.argwhere(~np.isfinite(rounded))[0]
        raise raw.error(
            start + int(row if present is None else np.flatnonzero(present)[row]),
            f"has {matrix[row, component]} as component {component}, but a vector holds only finite float32 "
            "numbers. Fill it in, or give the values as separate columns, which may have gaps.",
        )
    if present is None:
        return matrix_to_lists(rounded)
    padded = np.zeros((len(lists), dims), np.float32)
    padded[present] = rounded
    return pa.FixedSizeListArray.from_arrays(pa.array(padded.reshape(-1)), dims, mask=lists.is_null())


def split_components(vectors: ArrowColumn, width: int) -> list[ArrowColumn]:
    """Cut vectors with no nulls into columns of shorter ones, of `width` components each."""
    dims = vectors.type.list_size
    matrices = (_lists_to_matrix(block, dims) for _, block in iter_blocks(vectors))
    return collect_blocks(
        [matrix_to_lists(matrix[:, axis : axis + width]) for axis in range(0, dims, width)]
        for matrix in matrices
    )


def component_groups(vectors: ArrowColumn, max_groups: int) -> Iterator[pa.Array]:
    """Every row of a few components at a time, in memory. Vectors that are not spilled are one group."""
    width = math.ceil(vectors.type.list_size / max_groups)
    return map(as_array, split_components(vectors, width) if is_spilled(vectors) else [vectors])


def float32_damages(rows: NDArray[Any] | ArrowColumn) -> bool:
    """Whether rounding a matrix, or lists with no nulls, to float32 would change more than their noise.

    It would if a value beyond 2^24 changes, or if the rounding error is large beside the values' range.
    `knn._float32_damages` is the same test, for rows that are in Postgres.
    """
    if not len(rows):
        return False
    dims, step = len(rows[0]), max(1, len(rows) // 256)

    def matrices() -> Iterable[NDArray[Any]]:
        if isinstance(rows, np.ndarray):
            return [rows]
        return (_lists_to_matrix(block, dims) for _, block in iter_blocks(rows))

    changes_large_value = False
    for matrix in matrices():
        if not matrix.size or matrix.dtype == np.float32 or matrix.dtype.itemsize <= 2:
            return False
        largest = max(-float(matrix.min()), float(matrix.max()))
        if not np.isfinite(largest):
            return False  # refused for that instead
        if largest > limits.FLOAT32_EXACT_INTEGERS:
            large = matrix[np.abs(matrix) > limits.FLOAT32_EXACT_INTEGERS]
            changes_large_value |= bool(_rounding_error(large).any())
    if changes_large_value or len(rows) < 2:
        return changes_large_value
    # A sample's ranges are no wider than the true ones, so it clears most arrays without a full pass.
    sample = rows[::step] if isinstance(rows, np.ndarray) else _lists_to_matrix(every_nth(rows, step), dims)
    return _error_is_large([sample], len(sample)) and _error_is_large(matrices(), len(rows))


def _rounding_error(values: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        return np.abs(values.astype(np.float32).astype(np.float64) - values)  # type: ignore[no-any-return]


def _error_is_large(matrices: Iterable[NDArray[Any]], rows: int) -> bool:
    """Whether a component's rounding error is large beside the widest component's range, or its own."""
    error, low, high = np.array([[0], [np.inf], [-np.inf]])
    for matrix in matrices:
        error = np.maximum(error, _rounding_error(matrix).max(axis=0))
        low, high = np.minimum(low, matrix.min(axis=0)), np.maximum(high, matrix.max(axis=0))
    ranges = high - low
    varies = ranges > ROUNDING * np.maximum(-low, high)
    widest = ranges.max()
    is_large = error > limits.FLOAT32_ERROR_OF_WIDEST * widest
    if rows >= limits.FLOAT32_MIN_ROWS:
        negligible = limits.FLOAT32_NEGLIGIBLE_ERROR * widest
        is_large |= error > np.maximum(limits.FLOAT32_ERROR_OF_OWN * ranges, negligible)
    return bool((is_large & varies).any())
