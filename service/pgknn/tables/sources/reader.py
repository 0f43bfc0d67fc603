"""The one entry point for every source of rows. A file's format is detected from its first bytes."""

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
from pgknn.features.limits import TIME_OF_DAY_PATTERN
from pgknn.features.schema import Schema
from pgknn.tables.arrow import blocks
from pgknn.tables.arrow.compute import fullmatch
from pgknn.tables.arrow.spill import explaining_disk_errors
from pgknn.tables.parsing.dates import DATE
from pgknn.tables.parsing.vectors import POSTGRES_VECTOR, VECTOR
from pgknn.tables.raw_column import Origin
from pgknn.tables.sources.binary import read_arrow_file, read_npy, read_parquet
from pgknn.tables.sources.delimited import read_delimited
from pgknn.tables.sources.in_memory import is_lone_text, read_in_memory
from pgknn.tables.sources.json_files import is_json, read_json
from pgknn.tables.sources.json_layouts import records_in
from pgknn.tables.sources.raw_table import Hints, RawTable
from pgknn.tables.sources.text_table import drop_totals_row, to_raw_table

_FORMATS = "CSV, TSV, Parquet, Arrow, JSON Lines, xlsx or .npy"
_LIKE_A_PATH = re.compile(
    r"\S*[/\\]\S*|.*\.(csv|tsv|txt|parquet|arrow|jsonl?|ndjson|xlsx?|npy|gz)", re.IGNORECASE
)


def read_source(source: object, hints: Hints) -> RawTable:
    """Read a path, "-" for standard input, an open file, or rows in memory."""
    if isinstance(source, RawTable):
        return source
    if isinstance(source, str | os.PathLike):
        if source == "-":
            return _from_stream(sys.stdin.buffer, "Standard input", hints)
        return _from_path(source, hints)
    if _is_stream(source):
        return _from_stream(source, "The file", hints)
    if isinstance(source, Mapping):
        source = records_in(source, hints) or source
    return read_in_memory(source, hints.schema)


def is_single_use(source: object) -> bool:
    """Whether reading `source` a second time would find it empty."""
    if isinstance(source, str | os.PathLike):
        return source == "-" or not Path(source).expanduser().is_file()
    return isinstance(source, Iterator | pa.RecordBatchReader) or _is_stream(source)


def _is_stream(source: object) -> bool:
    return callable(getattr(source, "read", None))


def _from_path(source: str | os.PathLike[str], hints: Hints) -> RawTable:
    schema = hints.schema
    try:
        file = Path(source).expanduser().open("rb")
    except (OSError, ValueError) as error:
        if schema and _is_one_value(source, schema, writing=hints.writing):
            return read_in_memory([source], schema)
        reason = error.strerror if isinstance(error, OSError) else error
        may_be_text = isinstance(source, str) and not hints.writing and is_lone_text(schema)
        raise InputError(
            f"Cannot read {os.fspath(source)[:200]!r}: {reason}. Give the path of a {_FORMATS} file."
            + f" If it is the text to ask about, pass it in a list: [{str(source)[:200]!r}]." * may_be_text
        ) from None
    with file:
        read = _from_file if file.seekable() else _from_stream
        return read(file, repr(os.fspath(source)), hints)


def _is_one_value(source: object, schema: Schema, *, writing: bool) -> bool:
    """Whether text that names no file spells a value of the dataset's only feature."""
    if not isinstance(source, str) or len(schema.features) != 1:
        return False
    (feature,) = schema.feature_columns
    if feature.embedding:
        return not writing and not _LIKE_A_PATH.fullmatch(source)
    pattern = DATE if feature.is_temporal else f"{VECTOR}|{POSTGRES_VECTOR}" if feature.dims else None
    if feature.kind == "cyclic" and feature.type == "text":
        pattern = TIME_OF_DAY_PATTERN
    return bool(pattern and fullmatch(pa.array([source]), pattern).true_count)


def _from_stream(stream: Any, name: str, hints: Hints) -> RawTable:
    """A file is read more than once, so what cannot be rewound is copied first."""
    with explaining_disk_errors(), tempfile.SpooledTemporaryFile(blocks.BLOCK_BYTES) as file:
        while data := _read_block(stream, name):
            file.write(data)
        file.seek(0)
        return _from_file(file, name, hints)


def _read_block(stream: Any, name: str) -> bytes:
    try:
        data = stream.read(blocks.BLOCK_BYTES)
        return data.encode() if isinstance(data, str) else bytes(data)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        if isinstance(stream, gzip.GzipFile):
            raise _damaged_file(name, error) from None
        raise InputError(f"The open file cannot be read: {error}.") from None


def _damaged_file(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is damaged, or is not {_FORMATS}: {error}")


def _from_file(file: IO[bytes], name: str, hints: Hints) -> RawTable:
    try:
        head = file.read(1 << 16)
        file.seek(0)
        if head.startswith(b"\x1f\x8b"):
            return _from_stream(gzip.GzipFile(mode="rb", fileobj=file), name, hints)
        if head.startswith(b"PAR1") and b"\0" in head[:1_000]:
            table = read_parquet(file)
        elif head.startswith(b"ARROW1\0"):
            table = read_arrow_file(file)
        elif head.startswith(b"\x93NUMPY"):
            table = read_npy(file, hints.schema)
        elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from pgknn.tables.sources.workbook import read_workbook  # fastexcel is slow to import

            return drop_totals_row(read_workbook(file.read(), name, hints))
        else:
            return _from_text(file, head, name, hints)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, pa.ArrowException) as error:
        raise _damaged_file(name, error) from None
    return replace(table, origin=Origin(is_file=True))


def _from_text(file: IO[bytes], head: bytes, name: str, hints: Hints) -> RawTable:
    _check_utf8(file, name)
    start = file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    if is_json(head[start:]) or re.search(r"\.(jsonl?|ndjson)(\.gz)?'$", name):
        return read_json(file, name, hints)
    return drop_totals_row(to_raw_table(read_delimited(file), hints))


def _check_utf8(file: IO[bytes], name: str) -> None:
    """Refuse a file that is not UTF-8 or has a NUL byte, naming the line."""
    decoder, line, data = codecs.getincrementaldecoder("utf-8")(), 1, b" "
    while data:
        data = file.read(blocks.BLOCK_BYTES)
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
