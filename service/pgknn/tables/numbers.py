"""Numbers as people write them: decimal commas, grouped digits, currency and percent signs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import MAX_MAGNITUDE
from pgknn.tables.cells import Cells, attempt, blanked, contains, filled, first, matches, starts
from pgknn.tables.spool import each

NOT_A_NUMBER = "is not a number. Correct it, or leave the cell blank."

_GAP = r"[ '\x{2019}\x{a0}\x{202f}\x{2009}]"
_CURRENCY = "[$€£¥₹]"


def _form(point: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d\d)*{group}\d{{3}}|(?:{group}\d{{3}})+|(?:{_GAP}\d{{3}})+)"
    digits = rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    before, after = f"{_CURRENCY}{_GAP}*", f"{_GAP}*{_CURRENCY}"
    amount = rf"(?:{before}-?)?{digits}(?:{_GAP}?%|{after})?"
    accounting = rf"\({amount}\)|{before}(?:\({digits}\)|-)|(?:\({digits}\)|-){after}"  # a dash is zero
    return rf"[+\-\x{{2212}}]?(?:{amount}|(?i:inf|infinity))|{accounting}"


_WITH_POINT = _form(r"\.", ",")
_WITH_COMMA = _form(",", r"\.")
NUMBER = f"{_WITH_POINT}|{_WITH_COMMA}"
# As in 39.1 mm. Letters are all past "@", and the class of them would be slow to compile.
MEASURE = r"-?\d[\d.,]*[ \x{a0}\x{202f}]?(?P<unit>[^\x00-@]+(?:/[^\x00-@]+)?)"


def decimal_mark(sample: pa.Array) -> str:
    """The decimal mark of those cells that can be read only one way; empty if they disagree or are none."""
    point, comma = matches(sample, _WITH_POINT), matches(sample, _WITH_COMMA)
    points, commas = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
    return "." if points > 10 * commas else "," if commas > 10 * points else ""


def plain_numbers(cells: Cells) -> pa.Array | None:
    """The numbers, if all are written as a program would write them."""
    text = cells.values
    if starts(text, "+").true_count:
        text = each(pc.replace_substring_regex, text, r"^\+(\d)", r"\1")
    if (integers := attempt(text, pa.int64())) is not None:
        return integers
    origin = cells.origin
    point_may_group = origin.decimal == "," or (origin.delimiter == ";" and not origin.decimal)
    return None if point_may_group else attempt(text, pa.float64())


def read_numbers(cells: Cells) -> pa.Array:
    """Integers if all are written as such and fit, else floats."""
    if (plain := plain_numbers(cells)) is not None:
        return plain
    text = cells.values
    cells.refuse(pc.invert(matches(text, NUMBER)), NOT_A_NUMBER)
    if _uses_comma(cells):
        text = each(pc.replace_substring, each(pc.replace_substring, text, ".", ""), ",", ".")
    _check_units(cells)
    text = each(pc.replace_substring_regex, text, rf"^\+|[,%)]|{_GAP}|{_CURRENCY}", "")
    text = each(pc.replace_substring_regex, text, r"^[(\x{2212}]", "-")
    text = each(pc.replace_substring_regex, text, "^-$", "0")
    integers = attempt(text, pa.int64())
    return integers if integers is not None else cells.convert(text, pa.float64(), NOT_A_NUMBER)


def _uses_comma(cells: Cells) -> bool:
    point, comma = matches(cells.values, _WITH_POINT), matches(cells.values, _WITH_COMMA)
    if point.false_count and comma.false_count:
        odd, usual = (point, "point") if point.false_count <= comma.false_count else (comma, "comma")
        raise cells.error(
            first(pc.invert(odd)), f"is among numbers with a decimal {usual}. Write them all the same way."
        )
    if point.false_count or comma.false_count:
        return bool(point.false_count)
    doubtful = contains(cells.values, ",")
    if doubtful.true_count and not cells.origin.decimal:
        if cells.origin.delimiter != ",":
            cells.refuse(
                doubtful,
                "may have a decimal comma or a thousands separator. "
                "Write it with a decimal point and no separator.",
            )
        example = cells.values[first(doubtful)].as_py()
        cells.note(f"has numbers like {example!r}, whose comma was read as a thousands separator.")
    dotted = contains(cells.values, ".")
    if dotted.true_count and not cells.origin.decimal and cells.origin.delimiter == ";":
        cells.refuse(
            dotted,
            "may have a decimal point or a thousands separator. Write it with no separator, or add a 0 to "
            "its decimals.",
        )
    return cells.origin.decimal == ","


def _check_units(cells: Cells) -> None:
    """Signs are dropped, which is sound only if they are the same all the way down."""
    percent = each(pc.ends_with, cells.values, "%")
    if percent.true_count:
        cells.refuse(pc.invert(percent), "is among percentages but has no % sign. Write them all one way.")
        cells.note("holds percentages, which were read without the sign: 12% is 12.")
    signs = each(pc.struct_field, each(pc.extract_regex, cells.values, f"(?P<sign>{_CURRENCY})"), "sign")
    if filled(signs):
        usual = signs[first(signs.is_valid())]
        cells.refuse(
            each(pc.not_equal, signs, usual), f"is among amounts in {usual}. Convert to one currency."
        )


def finite(cells: Cells, numbers: pa.Array, *, bounded: bool) -> pa.Array:
    """NaN becomes null. Infinity is refused, and if `bounded` so is a value too large to measure with."""
    if not pa.types.is_floating(numbers.type) or not filled(numbers):
        return numbers
    limit = MAX_MAGNITUDE if bounded else np.finfo(np.float64).max
    values = numbers.to_numpy(zero_copy_only=False)
    if -limit <= values.min() and values.max() <= limit:  # false with any NaN
        return numbers
    cells.refuse(pc.is_inf(numbers), "is infinite. Give a finite number, or leave the cell blank.")
    cells.refuse(pc.greater(pc.abs(numbers), limit), "is beyond the limit of ±1e100. Rescale the column.")
    return blanked(numbers, pc.is_nan(numbers))
