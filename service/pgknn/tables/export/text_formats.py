"""Writes rows as CSV or JSON Lines, with the escapes that make them read back as the same rows."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.arrow.blocks import as_array
from pgknn.tables.arrow.compute import count_valid, fullmatch, starts_with
from pgknn.tables.arrow.types import JsonValues, is_list
from pgknn.tables.column_types.inference import infer_values
from pgknn.tables.parsing.dates import DATE
from pgknn.tables.parsing.numbers import NUMBER, NUMBER_WITH_UNIT
from pgknn.tables.parsing.text import BRACKETED, FORMULA, MISREADABLE, NA_LABEL, PADDED, find_escaped
from pgknn.tables.parsing.vectors import float32_damages
from pgknn.tables.raw_column import RawColumn

Batches = Iterable[pa.RecordBatch | pa.Table]

_TEXT = (pa.string(), pa.large_string())
_CELLS_PER_PIECE = 1_000_000


def _pieces(batches: Batches, schema: pa.Schema) -> Iterator[list[pa.Array]]:
    """The columns of the batches, in pieces that are small enough to hold as text."""
    width = sum(getattr(field.type, "list_size", 1) for field in schema)
    step = max(1, _CELLS_PER_PIECE // max(width, 1))
    for batch in batches:
        for start in range(0, batch.num_rows, step):
            yield [_json_strings_as_text(as_array(column)) for column in batch.slice(start, step).columns]


def _json_strings_as_text(values: pa.Array) -> pa.Array:
    """JSON values that are all strings, as text. As JSON they would be read back with their quotes."""
    is_text = isinstance(values.type, JsonValues) and not starts_with(values.storage, '"').false_count
    return pa.array(values.to_pylist(), pa.string()) if is_text else values


def write_json_lines(batches: Batches, schema: pa.Schema, stream: IO[bytes]) -> None:
    keys = [json.dumps(name, ensure_ascii=False) for name in schema.names]
    keys = [f"{', ' if number else '{'}{key}: " for number, key in enumerate(keys)]
    for columns in _pieces(batches, schema):
        values = (_as_json(column).fill_null("null") for column in columns)
        parts = chain.from_iterable(zip(keys, values, strict=True))
        _write_lines(pc.binary_join_element_wise(*parts, "}", ""), stream)


def _as_json(values: pa.Array) -> pa.Array:
    if isinstance(values.type, JsonValues):
        return pc.replace_substring_regex(values.storage, r"[\r\n]", " ")
    if values.type in _TEXT:
        return _render_distinct(values, _json_strings)
    if is_list(values.type):
        return _vector_text(values)
    if pa.types.is_temporal(values.type):
        return _in_quotes(pc.replace_substring(_csv_cells(values), " ", "T"))
    if pa.types.is_floating(values.type):  # SQL can store NaN and infinity, which JSON has no way to write
        return pc.if_else(pc.is_finite(values), _csv_cells(values), None)
    return values.cast(pa.string())


def _render_distinct(text: pa.Array, render: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Render each distinct value only once."""
    encoded = text.cast(pa.string()).dictionary_encode()
    return render(encoded.dictionary).take(encoded.indices)


def _json_strings(text: pa.Array) -> pa.Array:
    """JSON strings. One that looks like a number or date gets a needless escape, so pgknn keeps it text."""
    quoted = _in_quotes(text)
    looks_typed = fullmatch(pc.utf8_trim_whitespace(text), f"{NUMBER}|{DATE}|{NUMBER_WITH_UNIT}")
    needs_escape = pc.match_substring_regex(text, r'["\\\x00-\x1f]')
    escaped = [json.dumps(cell, ensure_ascii=False) for cell in text.filter(needs_escape).to_pylist()]
    quoted = pc.replace_with_mask(quoted, needs_escape, pa.array(escaped, pa.string()))
    marked = quoted.filter(looks_typed)
    for character, code in ((r"(\d)", r"3\2"), ("i", "69"), ("I", "49")):  # "inf" has no digit
        marked = pc.replace_substring_regex(
            marked, rf"^((?:[^\d\\]|\\[^u]|\\u00[01].)*?){character}", rf"\1\\u00{code}"
        )
    return pc.replace_with_mask(quoted, looks_typed, marked)


def _write_lines(lines: pa.Array, stream: IO[bytes]) -> None:
    block = pc.binary_join(pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines), "\n")
    stream.write(block[0].as_buffer())
    stream.write(b"\n")


def write_csv(
    batches: Batches,
    schema: pa.Schema,
    stream: IO[bytes],
    *,
    delimiter: str = ",",
    round_trip: bool = False,
    target: str | None = None,
) -> None:
    """Write a header and the rows.

    An apostrophe goes before text that a spreadsheet would run. If `round_trip`, it also goes before text
    that would be read back as something else: a number, a date, a blank, or itself without its padding.
    """
    names = _csv_text_cells(pa.array(schema.names, pa.string()), PADDED if round_trip else "")
    stream.write((delimiter.join(names.to_pylist()) + "\n").encode())
    for columns in _pieces(batches, schema):
        texts = [
            _csv_text_cells(values, _misread_pattern(values, name == target) if round_trip else "")
            if values.type in _TEXT
            else _csv_cells(values)
            for name, values in zip(schema.names, columns, strict=True)
        ]
        blank = '""' if len(texts) == 1 else ""  # or the row would be a blank line
        lines = pc.binary_join_element_wise(*(text.fill_null(blank) for text in texts), delimiter)
        _write_lines(lines, stream)
    stream.flush()


def _csv_text_cells(text: pa.Array, escape: str = "") -> pa.Array:
    """Quoted cells, escaped where they are a formula, look escaped already or match `escape`."""

    def render(distinct: pa.Array) -> pa.Array:
        to_escape = pc.and_not(fullmatch(distinct, FORMULA), fullmatch(distinct, r"[+-][\d.]+"))
        if (looks_escaped := find_escaped(distinct)) is not None:
            to_escape = pc.or_(to_escape, looks_escaped)
        if escape:
            to_escape = pc.or_(to_escape, fullmatch(distinct, escape))
        return _quoted_where_needed(
            pc.if_else(to_escape, pc.binary_join_element_wise("'", distinct, ""), distinct)
        )

    return _render_distinct(text, render)


def _misread_pattern(text: pa.Array, is_target: bool) -> str:
    """A pattern for the cells that would not come back as text. One escape keeps a whole column text."""
    raw = RawColumn("", text.cast(pa.string()), "untyped")
    with suppress(InputError):
        # A note means a close call, which the rows of other batches could turn.
        is_text = infer_values(raw, "feature").type == pa.string() and not raw.origin.notes
        if not count_valid(text) or (is_text and fullmatch(text, BRACKETED).false_count):
            return f"{PADDED}|{NA_LABEL}" if is_target else PADDED
    return MISREADABLE


def _in_quotes(text: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', text, '"', "")


def _quoted_where_needed(text: pa.Array) -> pa.Array:
    """Quotes go around any separator that a reader might try, not just the one in use."""
    needs_quotes = pc.match_substring_regex(text, '[",;|\t\r\n]|^[#{\ufeff]')
    if not needs_quotes.true_count:
        return text
    quoted = _in_quotes(pc.replace_substring(text, '"', '""'))
    return pc.if_else(needs_quotes, quoted, text)


def _vector_text(vectors: pa.Array) -> pa.Array:
    # Copied, since casting a slice of lists would cast all that it was cut from.
    components = pa.concat_arrays([vectors]).cast(pa.list_(vectors.type.value_type))
    digits = components.cast(pa.list_(pa.string()))
    if vectors.type.value_type == pa.float32() and count_valid(vectors):
        read_back = digits.flatten().cast(pa.float64()).to_numpy().reshape(count_valid(vectors), -1)
        if float32_damages(read_back):  # the shortest digits would look like more than float32 can hold
            digits = components.cast(pa.list_(pa.float64())).cast(digits.type)
    return pc.binary_join_element_wise("[", pc.binary_join(digits, ","), "]", "")


def _csv_cells(values: pa.Array) -> pa.Array:
    """CSV cells for a column that is not text."""
    if isinstance(values.type, JsonValues):
        return _quoted_where_needed(values.storage)
    if is_list(values.type):
        return _in_quotes(_vector_text(values))
    if values.type == pa.bool_():
        return pc.if_else(values, "True", "False")
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        has_whole = pc.equal(pc.floor(values), values).true_count
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0") if has_whole else text
    if pa.types.is_timestamp(values.type):
        return pc.replace_substring_regex(text, r"\.0+(Z?)$", r"\1")
    return _csv_text_cells(text) if pa.types.is_dictionary(values.type) else text
