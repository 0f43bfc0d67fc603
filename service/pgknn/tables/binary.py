"""Parquet and .npy files, a block at a time, and Arrow files."""

import math
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.tables import spool
from pgknn.tables.memory import check_flat, from_arrow, from_memory
from pgknn.tables.natives import to_arrow
from pgknn.tables.sheet import Sheet
from pgknn.tables.spool import gathered


def read_parquet(file: IO[bytes]) -> Sheet:
    from pyarrow import parquet

    reader = parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    about = reader.metadata
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    if size <= spool.BLOCK_BYTES or not about.num_rows:
        return from_arrow(reader.schema_arrow, reader.read(use_threads=False).columns, about.num_rows)
    batches = reader.iter_batches(max(1, spool.BLOCK_BYTES * about.num_rows // size), use_threads=False)
    columns = gathered(batch.columns for batch in batches)
    return from_arrow(reader.schema_arrow, columns, about.num_rows)


def read_arrow(file: IO[bytes]) -> Sheet:
    try:
        table = pa.ipc.open_file(file.read()).read_all()
    except TypeError as error:  # as for a categorical of intervals
        raise InputError(f"Arrow cannot read this file ({error}). Save its categoricals as text.") from None
    return from_arrow(table.schema, table.columns, table.num_rows)


def read_npy(file: IO[bytes], schema: Schema | None) -> Sheet:
    header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = header(file)
    size, offset = math.prod(shape) * dtype.itemsize, file.tell()
    if size <= spool.BLOCK_BYTES or dtype.hasobject or len(shape) < (1 if dtype.names else 2):
        file.seek(0)
        return from_memory(np.load(file, allow_pickle=False), schema)
    check_flat(shape)
    rows, step = shape[0], max(1, spool.BLOCK_BYTES * shape[0] // size)

    def block(start: int) -> Sheet:
        # Mapped anew each time, so that the pages already read do not stay in this process's memory.
        mapped = np.memmap(file, dtype, "r", offset, shape, "F" if by_column else "C")
        return from_memory(np.array(mapped[start : start + step]), schema)

    top, sheets = block(0), map(block, range(0, rows, step))
    if top.matrix is not None:
        return replace(top, rows=rows, matrix=gathered([to_arrow(sheet.matrix)] for sheet in sheets)[0])
    return replace(top, rows=rows, columns=gathered(list(map(to_arrow, sheet.columns)) for sheet in sheets))
