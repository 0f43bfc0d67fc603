"""Writes rows to a file in the format that its name asks for: CSV, TSV, JSON Lines or Parquet."""

import gzip
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.export.parquet import write_parquet
from pgknn.tables.export.text_formats import Batches, write_csv, write_json_lines

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")


def write_file(
    batches: Batches,
    schema: pa.Schema,
    destination: str | os.PathLike[str],
    *,
    target: str | None = None,
    columns: Sequence[Column] = (),
) -> None:
    """Write in the format that the extension names, all or nothing.

    "-" is CSV on standard output. `target` names the column in which a bare NA would be read as missing.
    Parquet keeps the zones and orders of `columns`.
    """
    if not isinstance(destination, str | os.PathLike):
        raise InputError(
            f"Export takes a file's path, or - for standard output, not a {type(destination).__name__}."
        )
    if destination == "-":
        sys.stdout.flush()
        write_csv(batches, schema, sys.stdout.buffer, round_trip=True, target=target)
        return
    path = Path(destination).expanduser()
    gzipped = path.suffix.lower() == ".gz"
    suffix = (Path(path.stem) if gzipped else path).suffix.lower()
    if suffix not in (*_DELIMITERS, *_JSON_LINES) and (gzipped or suffix != ".parquet"):
        raise InputError(
            f"Cannot tell a format from the name {path.name!r}. "
            "End it in .parquet, or in .csv, .tsv or .jsonl, with .gz after those to compress."
        )
    with _atomic_write(path, gzipped) as stream:
        if suffix == ".parquet":
            write_parquet(batches, schema, columns, stream)
        elif suffix in _JSON_LINES:
            write_json_lines(batches, schema, stream)
        else:
            write_csv(batches, schema, stream, delimiter=_DELIMITERS[suffix], round_trip=True, target=target)


@contextmanager
def _atomic_write(path: Path, gzipped: bool) -> Iterator[Any]:
    """A stream whose content takes the place of `path` only once it is whole."""
    real = path.resolve()
    partial = real.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if real.exists():
                shutil.copymode(real, partial)
            with gzip.GzipFile(path.name, "wb", 6, file) if gzipped else nullcontext(file) as stream:
                yield stream
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()
