"""Reads Parquet and .npy files a block at a time, and Arrow files whole."""

import math
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.tables.arrow import blocks
from pgknn.tables.arrow.blocks import collect_blocks
from pgknn.tables.sources.conversion import to_arrow
from pgknn.tables.sources.in_memory import check_at_most_2d, from_arrow, read_in_memory
from pgknn.tables.sources.raw_table import RawTable


def read_parquet(file: IO[bytes]) -> RawTable:
    from pyarrow import parquet

    reader = parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    metadata = reader.metadata
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    if size <= blocks.BLOCK_BYTES or not metadata.num_rows:
        return from_arrow(reader.schema_arrow, reader.read(use_threads=False).columns, metadata.num_rows)
    batches = reader.iter_batches(max(1, blocks.BLOCK_BYTES * metadata.num_rows // size), use_threads=False)
    columns = collect_blocks(batch.columns for batch in batches)
    return from_arrow(reader.schema_arrow, columns, metadata.num_rows)


def read_arrow_file(file: IO[bytes]) -> RawTable:
    try:
        table = pa.ipc.open_file(file.read()).read_all()
    except TypeError as error:  # as for a categorical of intervals
        raise InputError(f"Arrow cannot read this file ({error}). Save its categoricals as text.") from None
    return from_arrow(table.schema, table.columns, table.num_rows)


def read_npy(file: IO[bytes], schema: Schema | None) -> RawTable:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    size, offset = math.prod(shape) * dtype.itemsize, file.tell()
    if size <= blocks.BLOCK_BYTES or dtype.hasobject or len(shape) < (1 if dtype.names else 2):
        file.seek(0)
        return read_in_memory(np.load(file, allow_pickle=False), schema)
    check_at_most_2d(shape)
    rows, step = shape[0], max(1, blocks.BLOCK_BYTES * shape[0] // size)

    def read_block(start: int) -> RawTable:
        # Mapped anew each time, so that the pages already read do not stay in this process's memory.
        mapped = np.memmap(file, dtype, "r", offset, shape, "F" if fortran_order else "C")
        return read_in_memory(np.array(mapped[start : start + step]), schema)

    first, parts = read_block(0), map(read_block, range(0, rows, step))
    if first.matrix is not None:
        (matrix,) = collect_blocks([to_arrow(part.matrix)] for part in parts)
        return replace(first, num_rows=rows, matrix=matrix)
    columns = collect_blocks(list(map(to_arrow, part.columns)) for part in parts)
    return replace(first, num_rows=rows, columns=columns)
