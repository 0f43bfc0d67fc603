"""Any source of rows as a sheet. A file's format is told by its first bytes."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.tables.cells import Origin, matches
from pgknn.tables.dates import DATE
from pgknn.tables.delimited import read_grid
from pgknn.tables.grid import Expected, to_sheet
from pgknn.tables.json_lines import is_json, read_json
from pgknn.tables.memory import from_arrow, from_memory
from pgknn.tables.sheet import Sheet
from pgknn.tables.totals import without_totals

_FORMATS = "CSV, TSV, Parquet, JSON Lines, xlsx or .npy"


def load(source: Any, expected: Expected) -> Sheet:
    if isinstance(source, str | os.PathLike):
        if source == "-":
            return _from_bytes(sys.stdin.buffer.read(), "Standard input", expected)
        return _from_path(source, expected)
    if isinstance(source, io.IOBase) or callable(getattr(type(source), "read", None)) or _wraps_file(source):
        try:
            data = source.read()
        except (OSError, ValueError) as error:
            raise InputError(f"The open file cannot be read: {error}.") from None
        return _from_bytes(data.encode() if isinstance(data, str) else data, "The file", expected)
    return from_memory(source, expected.schema)


def _wraps_file(source: object) -> bool:
    return isinstance(getattr(source, "__dict__", {}).get("file"), io.IOBase)  # as tempfile's objects do


def _from_path(source: str | os.PathLike[str], expected: Expected) -> Sheet:
    schema = expected.schema
    try:
        data = Path(source).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        if schema and [column.kind for column in schema.feature_columns] == ["date"] and _is_date(source):
            return from_memory([source], schema)
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            f"Cannot read {os.fspath(source)[:200]!r}: {reason}. Give the path of a {_FORMATS} file."
        ) from None
    return _from_bytes(data, repr(os.fspath(source)), expected)


def _is_date(source: object) -> bool:
    return isinstance(source, str) and bool(matches(pa.array([source]), DATE).true_count)


def _from_bytes(data: bytes, name: str, expected: Expected) -> Sheet:
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        if data.startswith(b"PAR1") and b"\0" in data[:1_000]:
            from pyarrow import parquet

            sheet = from_arrow(parquet.ParquetFile(pa.BufferReader(data)).read())
        elif data.startswith(b"\x93NUMPY"):
            sheet = from_memory(np.load(io.BytesIO(data), allow_pickle=False), expected.schema)
        elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from pgknn.tables.workbook import read_workbook

            return without_totals(read_workbook(data, name, expected))
        else:
            return _from_text(data, name, expected)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"{name} is damaged, or is not {_FORMATS}: {error}") from None
    return replace(sheet, origin=Origin(file=True))


def _from_text(data: bytes, name: str, expected: Expected) -> Sheet:
    try:
        data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not UTF-8 text: line {line} has the byte {data[error.start]:#04x}. "
            f"Save it as UTF-8, or give a {_FORMATS} file."
        ) from None
    if (nul := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, nul) + 1
        raise InputError(f"{name} has a NUL byte on line {line}. Remove it, or save the file as UTF-8.")
    data = data.removeprefix(codecs.BOM_UTF8)
    if is_json(data) or re.search(r"\.(jsonl?|ndjson)(\.gz)?'$", name):
        return read_json(data, name, expected.schema)
    return without_totals(to_sheet(read_grid(data), expected))
