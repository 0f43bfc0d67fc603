"""Writing rows out, a batch at a time, so that reading them back gives the same rows."""

import gzip
import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.cells import Cells, filled, matches, starts
from pgknn.tables.dates import DATE
from pgknn.tables.inference import infer
from pgknn.tables.numbers import MEASURE, NUMBER
from pgknn.tables.parquet_export import write_parquet
from pgknn.tables.text import FORMULA, GAP, NESTED, PADDED, VALUE, marks
from pgknn.tables.types import Nested, contiguous, is_list
from pgknn.tables.vectors import damaged

Batches = Iterable[pa.RecordBatch | pa.Table]

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
_TEXT = (pa.string(), pa.large_string())
_CELLS_AT_ONCE = 1_000_000


def write(
    batches: Batches,
    schema: pa.Schema,
    destination: str | os.PathLike[str],
    *,
    target: str | None = None,
    columns: Sequence[Column] = (),
) -> int:
    """Write in the format that the extension names, all or nothing, and return the number of rows.

    "-" is CSV on standard output. `target` names the column in which a bare NA would be read as missing.
    Parquet keeps the zones and orders of `columns`.
    """
    if not isinstance(destination, str | os.PathLike):
        raise InputError(
            f"Export takes a file's path, or - for standard output, not a {type(destination).__name__}."
        )
    if destination == "-":
        sys.stdout.flush()
        return write_csv(batches, schema, sys.stdout.buffer, restorable=True, target=target)
    path = Path(destination).expanduser()
    zipped = path.suffix.lower() == ".gz"
    suffix = (Path(path.stem) if zipped else path).suffix.lower()
    if suffix not in (*_DELIMITERS, *_JSON_LINES) and (zipped or suffix != ".parquet"):
        raise InputError(
            f"Cannot tell a format from the name {path.name!r}. "
            "End it in .parquet, or in .csv, .tsv or .jsonl, with .gz after those to compress."
        )
    with _replacing(path, zipped) as stream:
        if suffix == ".parquet":
            return write_parquet(batches, schema, columns, stream)
        if suffix in _JSON_LINES:
            return _write_json_lines(batches, schema, stream)
        return write_csv(
            batches, schema, stream, delimiter=_DELIMITERS[suffix], restorable=True, target=target
        )


@contextmanager
def _replacing(path: Path, zipped: bool) -> Iterator[Any]:
    """A stream whose content takes the place of `path` only once it is whole."""
    real = path.resolve()
    partial = real.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if real.exists():
                shutil.copymode(real, partial)
            if zipped:
                with gzip.GzipFile(path.name, "wb", 6, file) as compressed:
                    yield compressed
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def _pieces(batches: Batches, schema: pa.Schema) -> Iterator[list[pa.Array]]:
    """The columns of runs of rows few enough to hold as text."""
    width = sum(getattr(field.type, "list_size", 1) for field in schema)
    step = max(1, _CELLS_AT_ONCE // max(width, 1))
    for batch in batches:
        for start in range(0, batch.num_rows, step):
            yield [_unnested(contiguous(column)) for column in batch.slice(start, step).columns]


def _unnested(values: pa.Array) -> pa.Array:
    """JSON values that are all strings, as text. As JSON they would be read back with their quotes."""
    is_text = isinstance(values.type, Nested) and not starts(values.storage, '"').false_count
    return pa.array(values.to_pylist(), pa.string()) if is_text else values


def _write_json_lines(batches: Batches, schema: pa.Schema, stream: IO[bytes]) -> int:
    keys = [json.dumps(name, ensure_ascii=False) for name in schema.names]
    keys = [f"{', ' if number else '{'}{key}: " for number, key in enumerate(keys)]
    rows = 0
    for columns in _pieces(batches, schema):
        values = (_as_json(column).fill_null("null") for column in columns)
        parts = chain.from_iterable(zip(keys, values, strict=True))
        rows += _write_lines(pc.binary_join_element_wise(*parts, "}", ""), stream)
    return rows


def _as_json(values: pa.Array) -> pa.Array:
    if isinstance(values.type, Nested):
        return pc.replace_substring_regex(values.storage, r"[\r\n]", " ")
    if values.type in _TEXT:
        return _by_distinct(values, _json_strings)
    if is_list(values.type):
        return _bracketed(values)
    if pa.types.is_temporal(values.type):
        return pc.binary_join_element_wise('"', pc.replace_substring(_printed(values), " ", "T"), '"', "")
    if pa.types.is_floating(values.type):  # SQL can store NaN and infinity, which JSON has no way to write
        return pc.if_else(pc.is_finite(values), _printed(values), None)
    return values.cast(pa.string())


def _by_distinct(text: pa.Array, spell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    encoded = text.cast(pa.string()).dictionary_encode()
    return spell(encoded.dictionary).take(encoded.indices)


def _json_strings(text: pa.Array) -> pa.Array:
    """Text that spells a number or a date has a character escaped, which tells pgknn to keep it text."""
    quoted = pc.binary_join_element_wise('"', text, '"', "")
    spells = matches(pc.utf8_trim_whitespace(text), f"{NUMBER}|{DATE}|{MEASURE}")
    odd = pc.match_substring_regex(text, r'["\\\x00-\x1f]')
    escaped = [json.dumps(cell, ensure_ascii=False) for cell in text.filter(odd).to_pylist()]
    quoted = pc.replace_with_mask(quoted, odd, pa.array(escaped, pa.string()))
    marked = quoted.filter(spells)
    for character, code in ((r"(\d)", r"3\2"), ("i", "69"), ("I", "49")):  # "inf" has no digit
        marked = pc.replace_substring_regex(
            marked, rf"^((?:[^\d\\]|\\[^u]|\\u00[01].)*?){character}", rf"\1\\u00{code}"
        )
    return pc.replace_with_mask(quoted, spells, marked)


def _write_lines(lines: pa.Array, stream: IO[bytes]) -> int:
    block = pc.binary_join(pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines), "\n")
    stream.write(block[0].as_buffer())
    stream.write(b"\n")
    return len(lines)


def write_csv(
    batches: Batches,
    schema: pa.Schema,
    stream: IO[bytes],
    *,
    delimiter: str = ",",
    restorable: bool = False,
    target: str | None = None,
) -> int:
    """Write a header and the rows, and return the number of rows.

    An apostrophe goes before text that a spreadsheet would run. If `restorable`, it also goes before text
    that would be read back as something else: a number, a date, a blank, or itself without its padding.
    """
    names = _csv_text(pa.array(schema.names, pa.string()), PADDED if restorable else "")
    stream.write((delimiter.join(names.to_pylist()) + "\n").encode())
    rows = 0
    for columns in _pieces(batches, schema):
        texts = [
            _csv_text(values, _mistaken(values, name == target) if restorable else "")
            if values.type in _TEXT
            else _printed(values)
            for name, values in zip(schema.names, columns, strict=True)
        ]
        gap = '""' if len(texts) == 1 else ""  # or the row would be a blank line
        lines = pc.binary_join_element_wise(*(text.fill_null(gap) for text in texts), delimiter)
        rows += _write_lines(lines, stream)
    stream.flush()
    return rows


def _csv_text(text: pa.Array, also: str = "") -> pa.Array:
    """Marked where it is a formula, looks marked already or matches the pattern `also`; and quoted."""

    def spell(distinct: pa.Array) -> pa.Array:
        marked = pc.and_not(matches(distinct, FORMULA), matches(distinct, r"[+-][\d.]+"))
        if (like_marked := marks(distinct)) is not None:
            marked = pc.or_(marked, like_marked)
        if also:
            marked = pc.or_(marked, matches(distinct, also))
        return _quoted(pc.if_else(marked, pc.binary_join_element_wise("'", distinct, ""), distinct))

    return _by_distinct(text, spell)


def _mistaken(text: pa.Array, label: bool) -> str:
    """A pattern for the cells that would not come back as text. One mark keeps a whole column text."""
    cells = Cells("", text.cast(pa.string()), "written")
    with suppress(InputError):
        # A note means a close call, which the rows of other batches could turn.
        is_text = infer(cells, "feature").type == pa.string() and not cells.origin.notes
        if not filled(text) or (is_text and matches(text, NESTED).false_count):
            return f"{PADDED}|{GAP}" if label else PADDED
    return f"{PADDED}|{GAP}|{VALUE}|{NESTED}|{MEASURE}"


def _quoted(text: pa.Array) -> pa.Array:
    """Quotes go around any separator that a reader might try, not just the one in use."""
    needs = pc.match_substring_regex(text, '[",;|\t\r\n]|^[#{\ufeff]')
    if not needs.true_count:
        return text
    return pc.if_else(
        needs, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text
    )


def _bracketed(vectors: pa.Array) -> pa.Array:
    # Copied, since casting a slice of lists would cast all that it was cut from.
    components = pa.concat_arrays([vectors]).cast(pa.list_(vectors.type.value_type))
    digits = components.cast(pa.list_(pa.string()))
    if vectors.type.value_type == pa.float32() and filled(vectors):
        read_back = digits.flatten().cast(pa.float64()).to_numpy().reshape(filled(vectors), -1)
        if damaged(read_back):  # the shortest digits would look like more than float32 can hold
            digits = components.cast(pa.list_(pa.float64())).cast(digits.type)
    return pc.binary_join_element_wise("[", pc.binary_join(digits, ","), "]", "")


def _printed(values: pa.Array) -> pa.Array:
    if isinstance(values.type, Nested):
        return _quoted(values.storage)
    if is_list(values.type):
        return pc.binary_join_element_wise('"', _bracketed(values), '"', "")
    if values.type == pa.bool_():
        return pc.if_else(values, "True", "False")
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        has_whole = pc.equal(pc.floor(values), values).true_count
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0") if has_whole else text
    if pa.types.is_timestamp(values.type):
        return pc.replace_substring_regex(text, r"\.0+(Z?)$", r"\1")
    return _csv_text(text) if pa.types.is_dictionary(values.type) else text
