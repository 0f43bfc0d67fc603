"""Any source of rows as a sheet. A file's format is told by its first bytes."""

import codecs
import gzip
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.tables import spool
from pgknn.tables.binary import read_arrow, read_npy, read_parquet
from pgknn.tables.cells import Origin, matches
from pgknn.tables.dates import DATE
from pgknn.tables.delimited import read_grid
from pgknn.tables.documents import rows_in
from pgknn.tables.grid import Expected, to_sheet
from pgknn.tables.json_lines import is_json, read_json
from pgknn.tables.memory import from_memory
from pgknn.tables.sheet import Sheet
from pgknn.tables.spool import needing_room
from pgknn.tables.totals import without_totals
from pgknn.tables.vectors import POSTGRES_VECTOR, VECTOR

_FORMATS = "CSV, TSV, Parquet, Arrow, JSON Lines, xlsx or .npy"


def load(source: Any, expected: Expected) -> Sheet:
    if isinstance(source, str | os.PathLike):
        if source == "-":
            return _from_stream(sys.stdin.buffer, "Standard input", expected)
        return _from_path(source, expected)
    if _is_stream(source):
        return _from_stream(source, "The file", expected)
    if isinstance(source, Mapping):
        source = rows_in(source, expected) or source
    return from_memory(source, expected.schema)


def is_spent(source: Any) -> bool:
    """Whether reading `source` a second time would find it empty."""
    if isinstance(source, str | os.PathLike):
        return source == "-" or not Path(source).expanduser().is_file()
    return isinstance(source, Iterator | pa.RecordBatchReader) or _is_stream(source)


def _is_stream(source: object) -> bool:
    return callable(getattr(source, "read", None))


def _from_path(source: str | os.PathLike[str], expected: Expected) -> Sheet:
    schema = expected.schema
    try:
        file = Path(source).expanduser().open("rb")
    except (OSError, ValueError) as error:
        if schema and _is_one_value(source, schema):
            return from_memory([source], schema)
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            f"Cannot read {os.fspath(source)[:200]!r}: {reason}. Give the path of a {_FORMATS} file."
        ) from None
    with file:
        read = _from_file if file.seekable() else _from_stream
        return read(file, repr(os.fspath(source)), expected)


def _is_one_value(source: object, schema: Schema) -> bool:
    """Whether text that names no file spells a value of the dataset's only feature."""
    kinds = " ".join(column.kind for column in schema.feature_columns)
    pattern = {"date": DATE, "vector": f"{VECTOR}|{POSTGRES_VECTOR}"}.get(kinds)
    return bool(pattern and isinstance(source, str) and matches(pa.array([source]), pattern).true_count)


def _from_stream(stream: Any, name: str, expected: Expected) -> Sheet:
    """A file is read more than once, so what cannot be rewound is copied first."""
    with needing_room(), tempfile.SpooledTemporaryFile(spool.BLOCK_BYTES) as file:
        while data := _read(stream, name):
            file.write(data)
        file.seek(0)
        return _from_file(file, name, expected)


def _read(stream: Any, name: str) -> bytes:
    try:
        data = stream.read(spool.BLOCK_BYTES)
        return data.encode() if isinstance(data, str) else bytes(data)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        if isinstance(stream, gzip.GzipFile):
            raise _damaged(name, error) from None
        raise InputError(f"The open file cannot be read: {error}.") from None


def _damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is damaged, or is not {_FORMATS}: {error}")


def _from_file(file: IO[bytes], name: str, expected: Expected) -> Sheet:
    try:
        head = file.read(1 << 16)
        file.seek(0)
        if head.startswith(b"\x1f\x8b"):
            return _from_stream(gzip.GzipFile(mode="rb", fileobj=file), name, expected)
        if head.startswith(b"PAR1") and b"\0" in head[:1_000]:
            sheet = read_parquet(file)
        elif head.startswith(b"ARROW1\0"):
            sheet = read_arrow(file)
        elif head.startswith(b"\x93NUMPY"):
            sheet = read_npy(file, expected.schema)
        elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from pgknn.tables.workbook import read_workbook

            return without_totals(read_workbook(file.read(), name, expected))
        else:
            return _from_text(file, head, name, expected)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, pa.ArrowException) as error:
        raise _damaged(name, error) from None
    return replace(sheet, origin=Origin(file=True))


def _from_text(file: IO[bytes], head: bytes, name: str, expected: Expected) -> Sheet:
    _check_text(file, name)
    start = file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    if is_json(head[start:]) or re.search(r"\.(jsonl?|ndjson)(\.gz)?'$", name):
        return read_json(file, name, expected)
    return without_totals(to_sheet(read_grid(file), expected))


def _check_text(file: IO[bytes], name: str) -> None:
    decoder, line, data = codecs.getincrementaldecoder("utf-8")(), 1, b" "
    while data:
        data = file.read(spool.BLOCK_BYTES)
        try:
            decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"{name} is not UTF-8 text: line {line} has the byte {error.object[error.start]:#04x}. "
                f"Save it as UTF-8, or give a {_FORMATS} file."
            ) from None
        if (nul := data.find(b"\0")) >= 0:
            line += data.count(b"\n", 0, nul)
            raise InputError(f"{name} has a NUL byte on line {line}. Remove it, or save the file as UTF-8.")
        line += data.count(b"\n")
