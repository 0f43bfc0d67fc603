"""Arrow columns to and from Postgres's binary formats, a whole column at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.features.schema import Column

SIGNATURE = b"PGCOPY\n\xff\r\n\0" + bytes(8)
END = b"\xff\xff"
NULL = b"\xff\xff\xff\xff"
WRITE_BYTES = 1 << 20
COLUMN_BYTES = 1 << 14  # with less of each column in a write, the calls cost more than the copying

DAYS_TO_2000 = 10_957  # Postgres counts time from then
MICROSECONDS_TO_2000 = DAYS_TO_2000 * 86_400_000_000

# Each fixed-width type: its Arrow type, its bytes on the wire, and where its zero lies.
FIXED: dict[str, tuple[pa.DataType, str, int]] = {
    "integer": (pa.int64(), ">i8", 0),
    "float": (pa.float64(), ">f8", 0),
    "boolean": (pa.bool_(), "?", 0),
    "date": (pa.date32(), ">i4", DAYS_TO_2000),
    "timestamp": (pa.timestamp("us"), ">i8", MICROSECONDS_TO_2000),
    "timestamptz": (pa.timestamp("us", "UTC"), ">i8", MICROSECONDS_TO_2000),
}


def copy_stream(tables: Iterable[pa.Table]) -> Iterator[bytes | memoryview]:
    """The bytes that `COPY ... FROM STDIN (FORMAT binary)` takes, a megabyte or so at a time."""
    yield SIGNATURE
    for table in tables:
        size = max(WRITE_BYTES, COLUMN_BYTES * table.num_columns)
        batches = table.to_batches(max(1, size * len(table) // max(table.nbytes, 1)))
        yield from (_encode(batch) for batch in batches if len(batch))
    yield END


def binary_array(column: pa.ChunkedArray, element_oid: int) -> bytes:
    """The column as a one-dimensional array, in the form that a binary parameter takes."""
    head = np.array([1, column.null_count > 0, element_oid, len(column), 1], ">u4").tobytes()
    return b"".join([head, *(_joined(_cells(chunk)) for chunk in column.chunks if len(chunk))])


def _encode(batch: pa.RecordBatch) -> memoryview:
    count = np.full((len(batch), 1), batch.num_columns, ">i2").view(np.uint8)
    if not any(column.null_count or pa.types.is_string(column.type) for column in batch.columns):
        return np.hstack([count, *map(_fixed_cells, batch.columns)]).reshape(-1).data
    return _joined(pc.binary_join_element_wise(_as_binary(count), *map(_cells, batch.columns), b""))


def _joined(cells: pa.Array) -> memoryview:
    return memoryview(cells.buffers()[2])[: pc.sum(pc.binary_length(cells)).as_py()]


def _cells(column: pa.Array) -> pa.Array:
    """Each value behind its length."""
    if pa.types.is_string(column.type):
        lengths = pc.binary_length(column).fill_null(0).to_numpy().astype(">i4")[:, None].view(np.uint8)
        cells = pc.binary_join_element_wise(_as_binary(lengths), column.cast(pa.binary()), b"")
    else:
        cells = _as_binary(_fixed_cells(column))
    return pc.if_else(column.is_null(), NULL, cells) if column.null_count else cells


def _fixed_cells(column: pa.Array) -> NDArray[np.uint8]:
    """A (rows, bytes) matrix of lengths and values. A null's row holds anything."""
    values: NDArray[Any]
    if pa.types.is_fixed_size_list(column.type):
        dims = column.type.list_size
        cells = np.empty(len(column), [("length", ">i4"), ("head", ">i2", 2), ("value", ">f4", dims)])
        cells["head"] = dims, 0
        flat = column.values.slice(column.offset * dims, len(column) * dims)
        values = flat.to_numpy(zero_copy_only=False).reshape(-1, dims)
    else:
        _, wire, zero = next(fixed for fixed in FIXED.values() if fixed[0] == column.type)
        cells = np.empty(len(column), [("length", ">i4"), ("value", wire)])
        plain = column.view(pa.from_numpy_dtype(np.dtype(wire).newbyteorder("=")))
        filled = plain.fill_null(pa.scalar(0).cast(plain.type)) if plain.null_count else plain
        values = filled.to_numpy(zero_copy_only=False)
        values = values - zero if zero else values
    cells["length"], cells["value"] = cells.itemsize - 4, values
    return cells.view(np.uint8).reshape(len(column), -1)


def _as_binary(matrix: NDArray[np.uint8]) -> pa.Array:
    rows, width = matrix.shape
    return pa.Array.from_buffers(pa.binary(width), rows, [None, pa.py_buffer(matrix)]).cast(pa.binary())


def decode(column: Column, runs: list[bytes]) -> pa.Array:
    """A column from runs of its values in binary form, each end to end (text: with NUL between)."""
    if column.type == "text":
        return pc.split_pattern(pa.array(runs, pa.binary()), b"\0").values.cast(pa.string())
    if column.type == "vector":
        components = [np.frombuffer(run, ">f4").reshape(-1, column.dims + 1)[:, 1:] for run in runs or [b""]]
        return pa.FixedSizeListArray.from_arrays(
            np.concatenate(components, dtype=np.float32).ravel(), column.dims
        )
    arrow, wire, zero = FIXED[column.type]
    plain = np.frombuffer(b"".join(runs), wire).astype(np.dtype(wire).newbyteorder("="))
    if not zero:
        return pa.array(plain).view(arrow)
    limits = np.iinfo(plain.dtype)  # which stand for infinity. Arrow has none, so it arrives as null.
    return pa.array(plain + zero, mask=(plain == limits.min) | (plain == limits.max)).view(arrow)


def with_nulls(values: pa.Array, present: NDArray[np.bool_]) -> pa.Array:
    """`values` spread over the places that are `present`."""
    return values if present.all() else values.take(pa.array(np.cumsum(present) - 1, mask=~present))
