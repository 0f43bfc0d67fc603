"""Memory-mapped temporary files that hold the blocks of a large input, in Arrow's IPC format."""

import mmap
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from pgknn.errors import InputError

_HUGE_PAGE = 2 << 20  # reading one byte can make the kernel map this much around it
_open_files: dict[int, "weakref.ref[SpillFile]"] = {}  # by the address of the mapping


class SpillFile:
    """An append-only file with no name, which lives as long as any array that points into it.

    A mapping cannot grow, so the file is sparse and of a fixed size, and overflows into one twice as large.
    It is written through the file, not the mapping, so that a full disk is an error and not a SIGBUS.
    """

    def __init__(self, capacity: int) -> None:
        with explaining_disk_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed once no array needs it
            weakref.finalize(self, self._file.raw.close)
            self._file.truncate(capacity)
            self._mapping = mmap.mmap(self._file.fileno(), capacity, access=mmap.ACCESS_READ)
        self._address = address = pa.py_buffer(self._mapping).address
        self._offsets = [0]  # where each block starts, and the last ends
        self._overflow: SpillFile | None = None
        self._lock = threading.Lock()
        _open_files[address] = weakref.ref(self, lambda _: _open_files.pop(address))

    def append(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        """Write one block of columns, and return the same values backed by the file."""
        batch, sink = pa.record_batch(list(columns), [""] * len(columns)), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write(batch)
        return self._append_stream(sink.getvalue())

    def _append_stream(self, stream: pa.Buffer) -> list[pa.Array]:
        with explaining_disk_errors(), self._lock:
            offset, capacity = self._offsets[-1], len(self._mapping)
            if offset + stream.size > capacity:
                self._overflow = self._overflow or SpillFile(2 * max(capacity, stream.size))
                return self._overflow._append_stream(stream)
            self._file.seek(offset)  # past which a failed write may have left bytes
            self._file.write(stream)
            self._file.flush()
            self._offsets.append(offset + stream.size)
        mapped = pa.foreign_buffer(self._address + offset, stream.size, base=self)
        columns: list[pa.Array] = pa.ipc.open_stream(mapped).read_next_batch().columns
        self._release(offset, offset + stream.size)
        return columns

    def _release(self, start: int, stop: int) -> None:
        """Take these bytes out of the process's resident set. Reading them maps them again."""
        start = max(start // _HUGE_PAGE - 1, 0) * _HUGE_PAGE
        if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
            self._mapping.madvise(mmap.MADV_DONTNEED, start, stop + _HUGE_PAGE - start)

    @staticmethod
    def holding(block: pa.Array) -> "SpillFile | None":
        """The file that an array points into, or None if it is in memory."""
        address = _address_of(block)
        return next(
            (file for file in _live_files() if 0 <= address - file._address < len(file._mapping)), None
        )

    @staticmethod
    def release(block: pa.Array) -> None:
        """Release the pages of the block that an array points into."""
        if file := SpillFile.holding(block):
            after = bisect_right(file._offsets, _address_of(block) - file._address)
            file._release(file._offsets[after - 1], file._offsets[after])

    @staticmethod
    def release_all() -> None:
        for file in _live_files():
            file._release(0, file._offsets[-1])


def anything_spilled() -> bool:
    return bool(_open_files)


def _live_files() -> Iterator[SpillFile]:
    # From a copy, since another thread may open or drop a file meanwhile.
    return filter(None, (reference() for reference in _open_files.copy().values()))


def _address_of(block: pa.Array) -> int:
    """0 for an array with no data, such as one of the null type."""
    return next((buffer.address for buffer in block.buffers() if buffer is not None and buffer.size), 0)


@contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"A large input is read by way of {tempfile.gettempdir()!r}, which failed: {error.strerror}. "
            "Make room there, or name another folder in TMPDIR."
        ) from None
