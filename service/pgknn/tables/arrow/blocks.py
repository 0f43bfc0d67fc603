"""Columns and tables that may be larger than memory.

A large input is *spilled*: each column is a `pa.ChunkedArray` whose chunks, or blocks, are memory-mapped
from a temporary file. Any Arrow call gives the right result on one, but leaves the pages that it read
resident and builds its whole result in memory. The functions here work a block at a time instead. They also
take arrays in memory, so a rule is written once and no result depends on where a block ends.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import accumulate, chain, islice, pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from pgknn.tables.arrow.spill import SpillFile, anything_spilled

BLOCK_BYTES = 8 << 20

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray


def collect_blocks(blocks: Iterable[Sequence[pa.Array]]) -> list[ArrowColumn]:
    """Join one or more blocks of rows into columns. They are spilled unless there is only one block."""
    blocks = iter(blocks)
    head = list(islice(blocks, 2))
    if len(head) == 1:
        return list(head[0])
    file, types = SpillFile(8 * BLOCK_BYTES), [column.type for column in head[0]]
    blocks, head = chain(iter(head), blocks), []  # so that the first two blocks are freed once written
    chunks = zip(*map(file.append, blocks), strict=True)
    return [_chunked(*column) for column in zip(chunks, types, strict=True)]


def _chunked(chunks: Iterable[pa.Array], type: pa.DataType) -> ArrowColumn:
    values = pa.chunked_array(filter(len, chunks), type)
    return values if is_spilled(values) else as_array(values)


def _spill_file(values: object) -> SpillFile | None:
    if not isinstance(values, pa.ChunkedArray) or not len(values) or not anything_spilled():
        return None
    return SpillFile.holding(values.chunk(values.num_chunks - 1))


def is_spilled(values: object) -> bool:
    return _spill_file(values) is not None


def spill_like(values: ArrowColumn, other: object) -> ArrowColumn:
    """Spill `values` in the same blocks as `other`, a column of the same rows, if that is spilled."""
    if (file := _spill_file(other)) is None or is_spilled(values):
        return values
    parts = (as_array(values[start:stop]) for start, stop in pairwise(_block_edges(other)))
    return _chunked((file.append([part])[0] for part in parts), values.type)


def _block_edges(values: pa.ChunkedArray) -> list[int]:
    return [0, *accumulate(map(len, values.chunks))]


def iter_blocks(values: ArrowColumn) -> Iterator[tuple[int, pa.Array]]:
    """Yield each block with the position of its first row. A column in memory is one block."""
    if not is_spilled(values):
        yield 0, as_array(values)
        return
    for start, block in zip(_block_edges(values), values.chunks, strict=False):
        try:
            yield start, block
        finally:
            SpillFile.release(block)


def as_array(values: ArrowColumn) -> pa.Array:
    """The whole column as one array in memory, copied only if it is spilled or in several chunks."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    if is_spilled(values):
        return pa.concat_arrays([_copied(block) for _, block in iter_blocks(values)])
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def _copied(block: pa.Array) -> pa.Array:
    return pa.concat_arrays([block])


def load_if_small(values: ArrowColumn) -> ArrowColumn:
    """Bring a column into memory, unless it is more than a block of text or vectors."""
    is_large = is_spilled(values) and not _is_narrow(values.type)
    return values if is_large and values.get_total_buffer_size() > BLOCK_BYTES else as_array(values)


def _is_narrow(type: pa.DataType) -> bool:
    """Whether a value takes so few bytes that one whole column may be held in memory."""
    return bool(pa.types.is_primitive(type) or pa.types.is_decimal(type) or pa.types.is_null(type))


def map_blocks(function: Callable[..., ArrowColumn], *arguments: object) -> ArrowColumn:
    """Call an element-wise function. A result of numbers or booleans is in memory; others may be spilled."""
    for spilled in arguments:
        if isinstance(spilled, pa.ChunkedArray) and is_spilled(spilled):
            break
    else:
        return as_array(function(*arguments))

    def call(start: int, block: pa.Array) -> pa.Array:
        def part(argument: object) -> object:
            return (
                as_array(argument.slice(start, len(block))) if isinstance(argument, ArrowColumn) else argument
            )

        return function(*(block if argument is spilled else part(argument) for argument in arguments))

    return map_blocks_with_start(call, spilled)


def map_blocks_with_start(function: Callable[[int, pa.Array], pa.Array], values: ArrowColumn) -> ArrowColumn:
    """As `map_blocks`, for a function of a block's first position and the block."""
    if (file := _spill_file(values)) is None:
        return function(0, as_array(values))
    results = []
    for start, block in iter_blocks(values):
        result = function(start, block)
        if _is_narrow(result.type):
            results.append(_copied(result) if SpillFile.holding(result) else result)
        else:
            results.append(block if result.equals(block) else file.append([result])[0])
    return _chunked(results, results[0].type)


def filter_values(values: ArrowColumn, mask: pa.Array) -> ArrowColumn:
    """`values.filter(mask)`. The result of a spilled column is spilled."""
    if (file := _spill_file(values)) is None:
        return values.filter(mask)
    kept = []
    for start, block in iter_blocks(values):
        wanted = mask.slice(start, len(block))
        if wanted.true_count == len(block):
            kept.append(block)
        elif wanted.true_count:
            kept += file.append([block.filter(wanted)])
    return _chunked(kept, values.type)


def distinct(values: ArrowColumn) -> pa.Array:
    """`values.unique()`: in order of first appearance, null included."""
    if not is_spilled(values):
        return values.unique()
    return pa.chunked_array([block.unique() for _, block in iter_blocks(values)]).unique()


def every_nth(values: ArrowColumn, step: int) -> pa.Array:
    """`values[::step]`, in memory."""
    return pa.concat_arrays(
        [block.take(np.arange(-start % step, len(block), step)) for start, block in iter_blocks(values)]
    )


def table_from_columns(columns: Mapping[str, ArrowColumn]) -> pa.Table:
    """`pa.table(columns)`, which would read a page of every spilled block in order to validate it."""
    if not anything_spilled() or not any(map(is_spilled, columns.values())):
        return pa.table(columns)
    placeholder = pa.nulls(len(next(iter(columns.values()))))
    return with_columns(pa.table(dict.fromkeys(columns, placeholder)), columns)


def with_columns(table: pa.Table, replacements: Mapping[str, ArrowColumn]) -> pa.Table:
    """The table with the named columns replaced."""
    for name, values in replacements.items():
        table = table.set_column(table.schema.get_field_index(name), name, values)
    return table


def filter_rows(table: pa.Table, mask: pa.Array) -> pa.Table:
    """`table.filter(mask)`. The result of a spilled table is spilled."""
    return table_from_columns({name: filter_values(table[name], mask) for name in table.column_names})


def row_slices(rows: Sized, max_rows: int | None = None) -> Iterator[slice]:
    """Split rows into one or more slices of at most `max_rows`.

    A slice of a spilled table also spans at most two blocks, whose pages are released as the iteration moves
    on. The rows of such a slice are not split again, unless `max_rows` is smaller.
    """
    columns = rows.columns if anything_spilled() and isinstance(rows, pa.Table) else ()
    spilled = next(filter(is_spilled, columns), None)
    starts = [0] if spilled is None else _block_edges(spilled)[:-1:2]
    for low, high in pairwise([*starts, len(rows)]):
        step = max(high - low if max_rows is None else max_rows, 1)
        for start in range(low, max(high, 1), step):
            yield slice(start, min(start + step, high))
        if spilled is not None:
            SpillFile.release_all()  # the caller may have read the same rows of another table


def row_blocks(table: pa.Table) -> Iterator[pa.Table]:
    """The table in parts that are small enough to hold in memory."""
    return (table[rows] for rows in row_slices(table))
