"""Deciding a new column's type from its values."""

import re
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.cells import Cells, filled, first, matches
from pgknn.tables.dates import DATE, iso_dates, read_dates
from pgknn.tables.natives import nested_text
from pgknn.tables.numbers import MEASURE, NUMBER, finite, plain_numbers, read_numbers
from pgknn.tables.spool import Values, blocks_of, each
from pgknn.tables.text import BOOLEAN, NO_LABEL, marks, read_booleans, read_text, spelled
from pgknn.tables.types import is_list
from pgknn.tables.vectors import VECTOR, parse_lists, read_vectors

# A "feature" or "target" must be read right or refused. The others fall back on text, which loses nothing:
# "category" and "label" were declared to be classes, and "stored" is never measured.
Role = Literal["feature", "target", "category", "label", "stored"]

_SAMPLE = 2_000
_FEW = 10  # distinct values
_NAME_OF_LISTS = r"(?i)(^|[_ ])(tag|id|key|code|label)s$"  # as in knn._conversion


def infer(cells: Cells, role: Role, *, chosen: bool = False) -> pa.Array:
    """The values in one of the table's types, or of Arrow's null type if nothing tells which.

    Lists of numbers in a column `chosen` as a feature must be vectors.
    """
    strict = role in ("feature", "target")
    cells = cells.loaded()
    values = cells.values
    if role in ("feature", "stored") and not chosen and _are_lists(cells):
        return read_text(cells.holding(nested_text(cells)) if is_list(values.type) else cells)
    if values.type == pa.string():
        if cells.spelling == "written" and not filled(values):
            return pa.nulls(len(values))
        try:
            parsed = _parse(cells, role)
            if parsed is not None and (strict or _keeps_apart(cells, parsed)):
                return _checked(cells, parsed, role)
        except InputError:
            if strict:
                raise
        return read_text(cells, missing=NO_LABEL if role in ("target", "label") else ())
    try:
        return _checked(cells, values, role)
    except InputError:
        if strict or not is_list(values.type):
            raise
        return read_text(cells.holding(nested_text(cells)))


def _are_lists(cells: Cells) -> bool:
    """Whether these are lists of whole numbers that their lengths or their name show to be no vectors."""
    values, whole_numbers = cells.values, r"\[[-\d,\s]*\]"
    if is_list(values.type) and pa.types.is_integer(values.type.value_type):
        lengths = each(pc.list_value_length, values)
    elif values.type == pa.string() and not any(
        matches(part, whole_numbers).false_count for part in (values.slice(0, 10), values)
    ):
        lengths = each(pc.count_substring_regex, values, r"\d+")
    else:
        return False
    return bool(filled(lengths.unique()) > (0 if re.search(_NAME_OF_LISTS, cells.name) else 1))


def _checked(cells: Cells, values: pa.Array, role: Role) -> pa.Array:
    if not is_list(values.type):
        return finite(cells, values, bounded=role != "stored")
    if not filled(values) and not pa.types.is_fixed_size_list(values.type):
        return pa.nulls(len(values))
    return read_vectors(cells.holding(values))


def _keeps_apart(cells: Cells, parsed: pa.Array) -> bool:
    """Whether codes that are written differently, like 1.1 and 1.10, still differ."""
    if not pa.types.is_floating(parsed.type):
        return True
    return bool(pc.count_distinct(parsed).as_py() == filled(spelled(cells).values.unique()))


def _parse(cells: Cells, role: Role) -> pa.Array | None:
    """The numbers, dates, booleans or vectors that the text spells; None if it is just text."""
    written = cells.spelling == "written"
    if cells.spelling == "typed" or (written and marks(cells.values) is not None):
        return None
    if not written and role in ("category", "label"):
        return None
    cells = spelled(cells)
    text = cells.values
    if not filled(text):
        return None
    numbers = plain_numbers(cells)
    if numbers is not None and pc.is_nan(numbers).false_count:  # Nan alone is a name
        return None if _are_codes(cells, role) else _unless_meant_as_text(cells, numbers, role)
    present = text.drop_null()
    sample = present.take(np.arange(0, len(present), max(1, len(present) // _SAMPLE)))

    def common(pattern: str) -> bool:
        return bool(matches(sample, pattern).true_count * 3 >= len(sample))

    # Declared classes are taken for numbers or dates only in their plainest spelling.
    declared = role in ("category", "label")
    if common(NUMBER):
        if _are_codes(cells, role) or declared or not _all_fit(cells, NUMBER, "a number", role):
            return None
        return _unless_meant_as_text(cells, read_numbers(cells), role)
    if common(DATE):
        if (dates := iso_dates(text)) is not None:
            return dates
        return read_dates(cells) if not declared and _all_fit(cells, DATE, "a date", role) else None
    if common(VECTOR) and not declared and cells.spelling != "json":
        return parse_lists(cells) if _all_fit(cells, VECTOR, "a vector", role) else None
    if written and not matches(sample, BOOLEAN).false_count and not matches(text, BOOLEAN).false_count:
        return read_booleans(cells)
    if role == "feature" and common(MEASURE):
        _refuse_measures(cells)
    return None


def _refuse_measures(cells: Cells) -> None:
    """Amounts with a unit would pass for categories. Dropping it is unsafe, as a query may use another."""
    found = each(pc.extract_regex, cells.values, f"^{MEASURE}$")
    if filled(found) < filled(cells.values) or not _is_varied(cells.values.drop_null()):
        return
    if len(each(pc.struct_field, found, "unit").unique().drop_null()) == 1:
        cells.refuse(
            cells.values.is_valid(),
            "has a unit, as the column's other values do. Remove the units, or if the column holds "
            f"categories, pass categorical=[{cells.name!r}].",
        )


def _are_codes(cells: Cells, role: Role) -> bool:
    """Whether digits with leading zeros, like 007 or 0x1F, make this a column of codes."""
    text = cells.values
    zeros = text.filter(each(_leads_with_zero, text))
    codes = zeros.filter(matches(zeros, r"0\d+|0[xX][[:xdigit:]]+")) if len(zeros) else zeros
    if not len(codes):
        return False
    fractions = matches(text, r"-?\d*[.,]\d+").true_count
    if fractions * 2 > filled(text) and not matches(codes, "0[xX].*").true_count:
        return False  # a padded number among measurements
    if (
        role == "feature"
        and len(codes) * 20 < filled(text)
        and len(each(pc.binary_length, text).unique()) > 1
    ):
        cells.note(f"has codes like {codes[0].as_py()!r}, so it is text. Drop the zeros if it holds amounts.")
    return True


def _leads_with_zero(text: pa.Array) -> pa.Array:
    """A quick sieve, which 0, 0.5 and 0,5 do not pass."""
    return pc.and_(pc.starts_with(text, "0"), pc.greater_equal(text, pa.scalar("00", pa.string())))


def _all_fit(cells: Cells, pattern: str, what: str, role: Role) -> bool:
    """True if all cells fit, False if the column is text after all. A few that do not fit are an error."""
    fits = matches(cells.values, pattern)
    if not fits.false_count:
        return True
    misfit = pc.invert(fits)
    words = cells.values.filter(misfit)
    if fits.false_count > fits.true_count:
        return False
    if fits.false_count * 10 > filled(fits) and _is_varied(words):  # codes, such as ticket numbers
        if matches(words, MEASURE).true_count * 2 > len(words):
            cells.note(f"mixes numbers with text like {words[0].as_py()!r}, so all were taken as categories.")
        return False
    remedy = "task='classification'" if role == "target" else f"categorical=[{cells.name!r}]"
    raise cells.error(
        first(misfit),
        f"is not {what}, unlike {fits.true_count:,} of the column's {filled(fits):,} values. Correct it or "
        f"leave the cell blank; if the column holds categories, pass {remedy}.",
    )


def _is_varied(text: Values) -> bool:
    seen: set[str] = set()
    for _, block in blocks_of(text):
        seen.update(block.unique()[: _FEW + 1].to_pylist())
    return len(seen) > _FEW


def _unless_meant_as_text(cells: Cells, numbers: pa.Array, role: Role) -> pa.Array | None:
    """The numbers, unless the digits are better kept as they are."""
    if pa.types.is_floating(numbers.type):
        large = pc.greater_equal(pc.abs(numbers), 2.0**63)
        if large.true_count and not matches(cells.values, r"[+-]?\d+").false_count:
            if role == "feature":
                cells.note("has whole numbers too long to store as numbers, so it was kept as text.")
            return None
    if cells.spelling != "written" and role == "feature":
        cells.note("holds numbers as text, which were read as numbers. Name it in categorical= if it is not.")
    return numbers


def infer_ids(cells: Cells) -> pa.Array:
    """Integers where every id is one, else text."""
    cells = cells.loaded()
    values = cells.values
    if values.type == pa.string():
        integral = cells.spelling == "written" and not matches(values, r"-?(0|[1-9]\d*)(\.0+)?").false_count
        digits = each(pc.replace_substring_regex, values, r"\.0+$", "") if integral else None
        numbers = None if digits is None else plain_numbers(cells.holding(digits))
        return numbers if numbers is not None and numbers.type == pa.int64() else read_text(cells)
    if pa.types.is_temporal(values.type):
        return values.cast(pa.string())
    values = finite(cells, values, bounded=False)
    problem = "cannot be an id. Ids are whole numbers or text."
    if values.type == pa.bool_():
        cells.refuse(values.is_valid(), problem)
    if pa.types.is_floating(values.type):
        cells.refuse(pc.greater(pc.abs(values), 2.0**53), "is a float too large to be an exact id.")
    return cells.convert(values, pa.int64(), problem)


def as_written(cells: Cells) -> Cells:
    """Text that is known to spell values, whatever its source."""
    if cells.spelling == "written" or cells.values.type != pa.string():
        return cells
    return replace(spelled(cells), spelling="written")
