"""Any source of rows as a sheet. A file's format is told by its first bytes."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.cells import Origin, blanked, matches
from pgknn.tables.dates import date_like
from pgknn.tables.delimited import read_grid
from pgknn.tables.grid import Expected, Grid, to_sheet
from pgknn.tables.memory import from_arrow, from_memory
from pgknn.tables.sheet import Sheet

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
    return isinstance(source, str) and bool(date_like(pa.array([source])).true_count)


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
            return to_sheet(_read_workbook(data, name), expected)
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
    if re.match(rb'\s*(\[\s*)?\{\s*["}]', data):
        return replace(_read_json(data, name, expected), spelling="json", origin=Origin(file=True))
    return to_sheet(read_grid(data), expected)


def _read_json(data: bytes, name: str, expected: Expected) -> Sheet:
    """Python's parser, unlike Arrow's, keeps long integers, dates as written, and absent keys apart."""
    text = data.decode().strip()
    try:
        records = json.loads(
            text if text[0] == "[" else "[" + re.sub(r"(?<=\})\s*\n(?=\s*\{)", _comma, text) + "]"
        )
    except json.JSONDecodeError as error:
        raise InputError(f"{name} is not valid JSON Lines: {error.msg} on line {error.lineno}.") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply. Give one flat object a line.") from None
    return from_memory(records, expected.schema)


def _comma(gap: re.Match[str]) -> str:
    return "," + gap[0]


def _read_workbook(data: bytes, name: str) -> Grid:
    """The first visible sheet that holds anything, as the text of its cells."""
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        for number in range(len(book.sheet_names)):
            sheet = book.load_sheet(number, header_row=None, skip_rows=0, dtypes="string")
            if sheet.height and sheet.visible == "visible":
                break
        numbers = book.load_sheet(number, header_row=None, skip_rows=0, dtypes="float").to_arrow()
        texts = sheet.to_arrow()
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{name} is not a readable workbook ({reason}). Give a {_FORMATS} file.") from None
    columns = [_cell_text(*pair) for pair in zip(texts.columns, numbers.columns, strict=True)]
    return Grid(columns, np.arange(texts.num_rows) + 1)


def _cell_text(text: pa.Array, numbers: pa.Array) -> pa.Array:
    text = text.cast(pa.string())
    # The reader prints nine decimals at most, so the full number takes the place of one that was cut.
    printed = blanked(text, pc.invert(matches(text, r"-?\d+(\.\d*)?"))).cast(pa.float64())
    text = pc.if_else(pc.not_equal(printed, numbers).fill_null(False), numbers.cast(pa.string()), text)
    if not matches(text, r"[\d-]{10} [\d:.]*[1-9][\d:.]*").true_count:  # a date is stored as its midnight
        text = pc.replace_substring_regex(text, r"^([\d-]{10}) 00:00:00$", r"\1")
    return text.fill_null("")
