"""Columns too long to hold, which wait in a temporary file and are worked on a block at a time.

A `Long` answers the few methods of an Arrow array that reading needs, and each function here takes either.
So a rule is written once, for a whole column, and no result depends on where a block ends.
"""

import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, chain, islice, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.types import contiguous

BLOCK_BYTES = 8 << 20

Values: TypeAlias = Any
"""An Arrow array or a `Long`."""


@dataclass(frozen=True)
class _Piece:
    offset: int
    size: int
    rows: int
    nulls: int


class _Spool:
    """A file with no name, so nothing is left behind however the process ends."""

    def __init__(self) -> None:
        with needing_room():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed once no column needs it
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.raw.close)

    def put(self, block: pa.Array) -> _Piece:
        batch, sink = pa.record_batch([block], [""]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write(batch)
        data = sink.getvalue()
        with needing_room(), self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(data)
            self._file.flush()
        return _Piece(offset, data.size, len(block), block.null_count)

    def get(self, piece: _Piece) -> pa.Array:
        with self._lock:
            self._file.seek(piece.offset)
            data = self._file.read(piece.size)
        return pa.ipc.open_stream(data).read_next_batch().column(0)


@contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"A large input is read by way of {tempfile.gettempdir()!r}, which failed: {error.strerror}. "
            "Make room there, or name another folder in TMPDIR."
        ) from None


class Long:
    def __init__(self, spool: _Spool, type: pa.DataType, pieces: Sequence[_Piece]) -> None:
        self._spool, self.type = spool, type
        self._pieces = [piece for piece in pieces if piece.rows]
        self._edges = [0, *accumulate(piece.rows for piece in self._pieces)]
        self.null_count = sum(piece.nulls for piece in pieces)
        self.nbytes = sum(piece.size for piece in pieces)

    def __len__(self) -> int:
        return self._edges[-1]

    def __getitem__(self, position: int) -> pa.Scalar:
        return self.slice(position % len(self), 1)[0]

    @property
    def fits(self) -> bool:
        """Whether this column alone may be held in memory."""
        return _is_narrow(self.type) or self.nbytes <= BLOCK_BYTES

    def blocks(self) -> Iterator[tuple[int, pa.Array]]:
        return zip(self._edges, map(self._spool.get, self._pieces), strict=False)

    def slice(self, start: int, length: int) -> pa.Array:
        """These rows in memory."""
        first, last = (bisect_right(self._edges, row) - 1 for row in (start, start + length - 1))
        blocks = pa.chunked_array(map(self._spool.get, self._pieces[first : last + 1]), self.type)
        return contiguous(blocks.slice(start - self._edges[first], length))

    def take(self, positions: Any) -> pa.Array:
        """The rows at a few rising positions, in memory."""
        cuts = pairwise(np.searchsorted(positions, self._edges))
        return pa.concat_arrays(
            [
                block.take(positions[low:high] - start)
                for (start, block), (low, high) in zip(self.blocks(), cuts, strict=True)
            ]
        )

    def filter(self, mask: pa.Array) -> Values:
        pieces = []
        for start, piece in zip(self._edges, self._pieces, strict=False):
            kept = mask.slice(start, piece.rows)
            if kept.true_count == piece.rows:
                pieces.append(piece)
            elif kept.true_count:
                pieces.append(self._spool.put(self._spool.get(piece).filter(kept)))
        return Long(self._spool, self.type, pieces) if pieces else pa.nulls(0, self.type)

    def drop_null(self) -> Values:
        return self.filter(self.is_valid()) if self.null_count else self

    def is_valid(self) -> pa.Array:
        return each(pc.is_valid, self)

    def is_null(self) -> pa.Array:
        return each(pc.is_null, self)

    def cast(self, to: pa.DataType) -> Values:
        return each(pc.cast, self, to)

    def unique(self) -> pa.Array:
        return pc.unique(pa.chunked_array([block.unique() for _, block in self.blocks()], self.type))

    def remade(self, make: Callable[[int, pa.Array], pa.Array]) -> Values:
        held, pieces = [], []
        for (start, block), piece in zip(self.blocks(), self._pieces, strict=True):
            made = make(start, block)
            if _is_narrow(made.type):
                held.append(made)
            else:
                pieces.append(piece if made.equals(block) else self._spool.put(made))
        return pa.concat_arrays(held) if held else Long(self._spool, made.type, pieces)

    def beside(self, values: pa.Array) -> "Long":
        """Other values for the same rows."""
        blocks = (values[start:stop] for start, stop in pairwise(self._edges))
        return Long(self._spool, values.type, [self._spool.put(block) for block in blocks])

    def under(self, top: pa.Array) -> "Long":
        return Long(self._spool, self.type, [self._spool.put(top), *self._pieces])


def _is_narrow(type: pa.DataType) -> bool:
    """Whether a value takes so few bytes that one whole column may be held."""
    return bool(pa.types.is_primitive(type) or pa.types.is_decimal(type) or pa.types.is_null(type))


def gathered(blocks: Iterable[Sequence[pa.Array]]) -> list[Values]:
    """Columns from at least one block of them. A lone block stays in memory."""
    blocks = iter(blocks)
    head = list(islice(blocks, 2))
    if len(head) == 1:
        return list(head[0])
    spool, types = _Spool(), [column.type for column in head[0]]
    blocks, head = chain(iter(head), blocks), []
    pieces = [[spool.put(column) for column in block] for block in blocks]
    columns = [Long(spool, *column) for column in zip(types, zip(*pieces, strict=True), strict=True)]
    return [column if len(column) else pa.nulls(0, column.type) for column in columns]


def blocks_of(values: Values) -> Iterable[tuple[int, pa.Array]]:
    """Each block, with the position of its first row."""
    return values.blocks() if isinstance(values, Long) else [(0, values)]


def each(function: Callable[..., pa.Array], *arguments: Any) -> Values:
    """Call a function that treats every row by itself. A mask or numbers come back in memory."""
    for long in arguments:
        if isinstance(long, Long):
            break
    else:
        return contiguous(function(*arguments))

    def call(start: int, block: pa.Array) -> pa.Array:
        def part(argument: Any) -> Any:
            return argument.slice(start, len(block)) if isinstance(argument, Long | pa.Array) else argument

        return function(*(block if argument is long else part(argument) for argument in arguments))

    return long.remade(call)


def whole(values: Values) -> pa.Array:
    return values.slice(0, len(values)) if isinstance(values, Long) else contiguous(values)


def cut(values: Values, start: int, stop: int) -> Values:
    """A slice that stays on disk if the values are there."""
    if not isinstance(values, Long):
        return values[start:stop]
    kept = np.zeros(len(values), bool)
    kept[start:stop] = True
    return values.filter(pa.array(kept))


def stowed(values: Values, other: object) -> Values:
    """The values on disk, if that is where another column of the same rows is."""
    return other.beside(values) if isinstance(other, Long) and not isinstance(values, Long) else values
