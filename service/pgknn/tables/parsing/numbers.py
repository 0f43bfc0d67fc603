"""Parses numbers as people write them: decimal commas, grouped digits, currency and percent signs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import MAX_MAGNITUDE
from pgknn.tables.arrow.blocks import ArrowColumn, map_blocks
from pgknn.tables.arrow.compute import (
    contains,
    count_valid,
    first_true,
    fullmatch,
    is_valid,
    set_null,
    starts_with,
    try_cast,
)
from pgknn.tables.raw_column import RawColumn

NOT_A_NUMBER = "is not a number. Correct it, or leave the cell blank."

_SPACER = r"[ '\x{2019}\x{a0}\x{202f}\x{2009}]"  # between groups of digits, or beside a sign
_CURRENCY = "[$€£¥₹]"


def _number_pattern(point: str, group: str) -> str:
    """Numbers with this decimal mark and this thousands separator."""
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d\d)*{group}\d{{3}}|(?:{group}\d{{3}})+|(?:{_SPACER}\d{{3}})+)"
    digits = rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    before, after = f"{_CURRENCY}{_SPACER}*", f"{_SPACER}*{_CURRENCY}"
    amount = rf"(?:{before}-?)?{digits}(?:{_SPACER}?%|{after})?"
    accounting = rf"\({amount}\)|{before}(?:\({digits}\)|-)|(?:\({digits}\)|-){after}"  # a dash is zero
    return rf"[+\-\x{{2212}}]?(?:{amount}|(?i:inf|infinity))|{accounting}"


_WITH_POINT = _number_pattern(r"\.", ",")
_WITH_COMMA = _number_pattern(",", r"\.")
NUMBER = f"{_WITH_POINT}|{_WITH_COMMA}"
# As in 39.1 mm. Letters are all past "@", and the class of them would be slow to compile.
NUMBER_WITH_UNIT = r"-?\d[\d.,]*[ \x{a0}\x{202f}]?(?P<unit>[^\x00-@]+(?:/[^\x00-@]+)?)"


def detect_decimal_mark(sample: pa.Array) -> str:
    """The decimal mark of those cells that can be read only one way; empty if they disagree or are none."""
    point, comma = fullmatch(sample, _WITH_POINT), fullmatch(sample, _WITH_COMMA)
    points, commas = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
    return "." if points > 10 * commas else "," if commas > 10 * points else ""


def parse_plain_numbers(raw: RawColumn) -> pa.Array | None:
    """The fast path: the numbers if all are written as a program would write them, else None."""
    text = raw.values
    if starts_with(text, "+").true_count:
        text = map_blocks(pc.replace_substring_regex, text, r"^\+(\d)", r"\1")
    if (integers := try_cast(text, pa.int64())) is not None:
        return integers
    origin = raw.origin
    point_may_group = origin.decimal_mark == "," or (origin.delimiter == ";" and not origin.decimal_mark)
    return None if point_may_group else try_cast(text, pa.float64())


def parse_numbers(raw: RawColumn) -> pa.Array:
    """Integers if all are written as such and fit, else floats."""
    if (plain := parse_plain_numbers(raw)) is not None:
        return plain
    raw.refuse(pc.invert(fullmatch(raw.values, NUMBER)), NOT_A_NUMBER)
    has_decimal_comma = _has_decimal_comma(raw)
    _check_symbols(raw)

    def to_plain(text: pa.Array) -> pa.Array:
        if has_decimal_comma:
            text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        text = pc.replace_substring_regex(text, rf"^\+|[,%)]|{_SPACER}|{_CURRENCY}", "")
        text = pc.replace_substring_regex(text, r"^[(\x{2212}]", "-")
        return pc.replace_substring_regex(text, "^-$", "0")

    text = map_blocks(to_plain, raw.values)
    integers = try_cast(text, pa.int64())
    return integers if integers is not None else raw.cast_or_refuse(text, pa.float64(), NOT_A_NUMBER)


def _has_decimal_comma(raw: RawColumn) -> bool:
    """Decided by the column's own cells, else by the rest of the file. If neither tells, it is an error."""
    point, comma = fullmatch(raw.values, _WITH_POINT), fullmatch(raw.values, _WITH_COMMA)
    if point.false_count and comma.false_count:
        fits, usual = (point, "point") if point.false_count <= comma.false_count else (comma, "comma")
        raise raw.error(
            first_true(pc.invert(fits)),
            f"is among numbers with a decimal {usual}. Write them all the same way.",
        )
    if point.false_count or comma.false_count:
        return bool(point.false_count)
    if raw.origin.decimal_mark:
        return raw.origin.decimal_mark == ","
    if (has_comma := contains(raw.values, ",")).true_count:
        if raw.origin.delimiter != ",":
            raw.refuse(
                has_comma,
                "may have a decimal comma or a thousands separator. "
                "Write it with a decimal point and no separator.",
            )
        example = raw.values[first_true(has_comma)].as_py()
        raw.note(f"has numbers like {example!r}, whose comma was read as a thousands separator.")
    if raw.origin.delimiter == ";":
        raw.refuse(
            contains(raw.values, "."),
            "may have a decimal point or a thousands separator. Write it with no separator, or add a 0 to "
            "its decimals.",
        )
    return False


def _check_symbols(raw: RawColumn) -> None:
    """Percent and currency signs are dropped, which is sound only if every cell has the same one."""
    percent = map_blocks(pc.ends_with, raw.values, "%")
    if percent.true_count:
        raw.refuse(pc.invert(percent), "is among percentages but has no % sign. Write them all one way.")
        raw.note("holds percentages, which were read without the sign: 12% is 12.")
    signs = map_blocks(
        lambda text: pc.struct_field(pc.extract_regex(text, f"(?P<sign>{_CURRENCY})"), "sign"), raw.values
    )
    if count_valid(signs):
        usual = signs[first_true(is_valid(signs))]
        raw.refuse(
            map_blocks(pc.not_equal, signs, usual), f"is among amounts in {usual}. Convert to one currency."
        )


def check_finite(raw: RawColumn, values: ArrowColumn, *, bounded: bool) -> ArrowColumn:
    """Make NaN null and refuse infinity; if `bounded`, also any float beyond `MAX_MAGNITUDE`."""
    if not pa.types.is_floating(values.type) or not count_valid(values):
        return values
    limit = MAX_MAGNITUDE if bounded else np.finfo(np.float64).max
    numbers = values.to_numpy(zero_copy_only=False)
    if -limit <= numbers.min() and numbers.max() <= limit:  # false with any NaN
        return values
    raw.refuse(pc.is_inf(values), "is infinite. Give a finite number, or leave the cell blank.")
    raw.refuse(pc.greater(pc.abs(values), limit), "is beyond the limit of ±1e100. Rescale the column.")
    return set_null(values, pc.is_nan(values))
