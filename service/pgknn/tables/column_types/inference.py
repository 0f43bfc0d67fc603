"""Infers the type of a new dataset's column from its values."""

import re
from dataclasses import replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.features.limits import LIST_NAME_PATTERN
from pgknn.tables.arrow.blocks import ArrowColumn, distinct, every_nth, filter_values, iter_blocks, map_blocks
from pgknn.tables.arrow.compute import count_valid, drop_null, first_true, fullmatch
from pgknn.tables.arrow.types import is_list
from pgknn.tables.parsing.dates import DATE, parse_dates, parse_iso_dates
from pgknn.tables.parsing.numbers import (
    NUMBER,
    NUMBER_WITH_UNIT,
    check_finite,
    parse_numbers,
    parse_plain_numbers,
)
from pgknn.tables.parsing.text import (
    BOOLEAN,
    NA_LABELS,
    find_escaped,
    parse_booleans,
    prepare_for_parsing,
    to_text,
)
from pgknn.tables.parsing.vectors import VECTOR, parse_lists, to_vectors
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.conversion import to_json_text

Role = Literal["feature", "target", "category", "label", "stored"]
"""What a column is for. A "feature" or "target" must parse or be refused. The others fall back on text, which
loses nothing: "category" and "label" were declared to be categorical, and "stored" is never compared."""

_SAMPLE_SIZE = 2_000
_FEW_DISTINCT = 10


def infer_values(raw: RawColumn, role: Role, *, chosen: bool = False) -> ArrowColumn:
    """The values in one of the column types, or of Arrow's null type if nothing tells which.

    Lists of numbers in a column `chosen` as a feature must be vectors.
    """
    strict = role in ("feature", "target")
    raw = raw.load_if_small()
    values = raw.values
    if role in ("feature", "stored") and not chosen and _are_integer_lists(raw):
        return to_text(raw.with_values(to_json_text(raw)) if is_list(values.type) else raw)
    if raw.is_text:
        if raw.is_untyped and not count_valid(values):
            return pa.nulls(len(values))
        try:
            parsed = _parse(raw, role)
            if parsed is not None and (strict or _keeps_distinct(raw, parsed)):
                return _finish(raw, parsed, role)
        except InputError:
            if strict:
                raise
        return to_text(raw, missing=NA_LABELS if role in ("target", "label") else ())
    try:
        return _finish(raw, values, role)
    except InputError:
        if strict or not is_list(values.type):
            raise
        return to_text(raw.with_values(to_json_text(raw)))


def _are_integer_lists(raw: RawColumn) -> bool:
    """Whether these are lists of integers and not vectors, going by their lengths or the column's name."""
    values, whole_numbers = raw.values, r"\[[-\d,\s]*\]"
    if is_list(values.type) and pa.types.is_integer(values.type.value_type):
        lengths = map_blocks(pc.list_value_length, values)
    elif raw.is_text and not any(
        fullmatch(part, whole_numbers).false_count for part in (values.slice(0, 10), values)
    ):
        lengths = map_blocks(pc.count_substring_regex, values, r"\d+")
    else:
        return False
    return bool(count_valid(lengths.unique()) > (0 if re.search(LIST_NAME_PATTERN, raw.name, re.I) else 1))


def _finish(raw: RawColumn, values: ArrowColumn, role: Role) -> ArrowColumn:
    """Check floats, and make vectors of lists."""
    if not is_list(values.type):
        return check_finite(raw, values, bounded=role != "stored")
    if not count_valid(values) and not pa.types.is_fixed_size_list(values.type):
        return pa.nulls(len(values))
    return to_vectors(raw.with_values(values))


def _keeps_distinct(raw: RawColumn, parsed: ArrowColumn) -> bool:
    """Whether codes that are written differently, like 1.1 and 1.10, still differ."""
    if not pa.types.is_floating(parsed.type):
        return True
    return bool(pc.count_distinct(parsed).as_py() == count_valid(distinct(prepare_for_parsing(raw).values)))


def _parse(raw: RawColumn, role: Role) -> ArrowColumn | None:
    """The numbers, dates, booleans or vectors that the text spells; None if it is just text."""
    if raw.text_mode == "typed" or (raw.is_untyped and find_escaped(raw.values) is not None):
        return None
    # Declared classes are taken for numbers or dates only if untyped, and in their plainest spelling.
    declared = role in ("category", "label")
    if declared and not raw.is_untyped:
        return None
    raw = prepare_for_parsing(raw)
    text = raw.values
    if not count_valid(text):
        return None
    numbers = parse_plain_numbers(raw)
    if numbers is not None and pc.is_nan(numbers).false_count:  # Nan alone is a name
        return None if _are_codes(raw, role) else _numbers_unless_too_long(raw, numbers, role)
    present = drop_null(text)
    sample = every_nth(present, max(1, len(present) // _SAMPLE_SIZE))

    def is_common(pattern: str) -> bool:
        return bool(fullmatch(sample, pattern).true_count * 3 >= len(sample))

    if is_common(NUMBER):
        if _are_codes(raw, role) or declared or not _all_match(raw, NUMBER, "a number", role):
            return None
        return _numbers_unless_too_long(raw, parse_numbers(raw), role)
    if is_common(DATE):
        if (dates := parse_iso_dates(text)) is not None:
            return dates
        return parse_dates(raw) if not declared and _all_match(raw, DATE, "a date", role) else None
    if is_common(VECTOR) and not declared and raw.text_mode != "json":
        return parse_lists(raw) if _all_match(raw, VECTOR, "a vector", role) else None
    if raw.is_untyped and not any(fullmatch(part, BOOLEAN).false_count for part in (sample, text)):
        return parse_booleans(raw)
    if role == "feature" and is_common(NUMBER_WITH_UNIT):
        _refuse_units(raw)
    return None


def _refuse_units(raw: RawColumn) -> None:
    """Amounts with a unit would pass for categories. Dropping the unit is unsafe: a query may use another."""
    found = map_blocks(pc.extract_regex, raw.values, f"^{NUMBER_WITH_UNIT}$")
    if count_valid(found) < count_valid(raw.values) or not _has_many_distinct(drop_null(raw.values)):
        return
    if len(distinct(map_blocks(pc.struct_field, found, "unit")).drop_null()) == 1:
        raw.refuse_any(
            "has a unit, as the column's other values do. Remove the units, or if the column holds "
            f"categories, pass categorical=[{raw.name!r}].",
        )


def _are_codes(raw: RawColumn, role: Role) -> bool:
    """Whether digits with leading zeros, like 007 or 0x1F, make this a column of codes."""
    text = raw.values
    zeros = filter_values(text, map_blocks(_leads_with_zero, text))
    codes = filter_values(zeros, fullmatch(zeros, r"0\d+|0[xX][[:xdigit:]]+")) if len(zeros) else zeros
    if not len(codes):
        return False
    fractions = fullmatch(text, r"-?\d*[.,]\d+").true_count
    if fractions * 2 > count_valid(text) and not fullmatch(codes, "0[xX].*").true_count:
        return False  # a padded number among measurements
    are_rare = len(codes) * 20 < count_valid(text)
    if role == "feature" and are_rare and len(map_blocks(pc.binary_length, text).unique()) > 1:
        raw.note(f"has codes like {codes[0].as_py()!r}, so it is text. Drop the zeros if it holds amounts.")
    return True


def _leads_with_zero(text: pa.Array) -> pa.Array:
    """A quick filter for codes, which 0, 0.5 and 0,5 do not pass."""
    return pc.and_(pc.starts_with(text, "0"), pc.greater_equal(text, pa.scalar("00", pa.string())))


def _all_match(raw: RawColumn, pattern: str, what: str, role: Role) -> bool:
    """True if all cells fit, False if the column is text after all. A few that do not fit are an error."""
    fits = fullmatch(raw.values, pattern)
    if not fits.false_count:
        return True
    mismatch = pc.invert(fits)
    words = filter_values(raw.values, mismatch)
    if fits.false_count > fits.true_count:
        return False
    # Many different words among numbers are codes, such as ticket numbers.
    if fits.false_count * 10 > count_valid(fits) and _has_many_distinct(words):
        if fullmatch(words, NUMBER_WITH_UNIT).true_count * 2 > len(words):
            raw.note(f"mixes numbers with text like {words[0].as_py()!r}, so all were taken as categories.")
        return False
    option = "task='classification'" if role == "target" else f"categorical=[{raw.name!r}]"
    raise raw.error(
        first_true(mismatch),
        f"is not {what}, unlike {fits.true_count:,} of the column's {count_valid(fits):,} values. "
        f"Correct it or leave the cell blank; if the column holds categories, pass {option}.",
    )


def _has_many_distinct(text: ArrowColumn) -> bool:
    seen: set[str] = set()
    for _, block in iter_blocks(text):
        seen.update(block.unique()[: _FEW_DISTINCT + 1].to_pylist())
    return len(seen) > _FEW_DISTINCT


def _numbers_unless_too_long(raw: RawColumn, numbers: pa.Array, role: Role) -> pa.Array | None:
    """The numbers, or None if they are integers beyond 64 bits, which are better kept as text."""
    if pa.types.is_floating(numbers.type):
        large = pc.greater_equal(pc.abs(numbers), 2.0**63)
        if large.true_count and not fullmatch(raw.values, r"[+-]?\d+").false_count:
            if role == "feature":
                raw.note("has whole numbers too long to store as numbers, so it was kept as text.")
            return None
    if not raw.is_untyped and role == "feature":
        raw.note("holds numbers as text, which were read as numbers. Name it in categorical= if it is not.")
    return numbers


def as_untyped(raw: RawColumn) -> RawColumn:
    """Treat a column's text as a CSV file's, whatever its source."""
    if raw.is_untyped or not raw.is_text:
        return raw
    return replace(prepare_for_parsing(raw), text_mode="untyped")
