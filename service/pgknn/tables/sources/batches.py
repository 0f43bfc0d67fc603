"""Reads rows that arrive in small batches of typed columns, as a database sends them."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from pgknn.tables.arrow import blocks
from pgknn.tables.raw_column import Origin, TextMode
from pgknn.tables.sources.raw_table import RawTable

Batch = Sequence[pa.Array]


def read_batches(names: Sequence[str], batches: Iterable[Batch], numbers: Collection[str]) -> RawTable:
    """From at least one batch. The columns in `numbers` are text that spells them, to keep every digit."""
    columns = blocks.collect_blocks(_joined(batches))
    modes: dict[str, TextMode] = dict.fromkeys(numbers, "untyped")
    return RawTable(names, columns, len(columns[0]), "typed", Origin(is_file=True), text_modes=modes)


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    waiting: list[Batch] = []
    size = 0
    for batch in batches:
        if size >= blocks.BLOCK_BYTES and len(batch[0]):
            yield [pa.concat_arrays(parts) for parts in zip(*waiting, strict=True)]
            waiting, size = [], 0
        waiting.append(batch)
        size += sum(column.nbytes for column in batch)
    yield [pa.concat_arrays(parts) for parts in zip(*waiting, strict=True)]
