"""Dates and times written as text. Every form is respelled as ISO 8601, which Arrow then checks."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.cells import Cells, attempt, blanked, contains, filled, first, matches, starts
from pgknn.tables.spool import Values, each
from pgknn.tables.types import TIMESTAMP, TIMESTAMPTZ

NOT_A_DATE = "is not a date. Write it as 2024-01-31 or 2024-01-31 14:30:00, or leave the cell blank."

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?:[\s\pZ]?(?P<half>[ap])m)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_YEAR_LAST = r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})"  # or the month first
_FORMS = (
    _YEAR_FIRST,
    _YEAR_LAST,
    rf"{_WEEKDAY}{_DAY}[ -]{_MONTH},?[ -](?P<year>\d{{4}})",
    rf"{_WEEKDAY}{_MONTH} {_DAY},? (?P<year>\d{{4}})",
    r"(?P<year>[12]\d{3})-(?P<month>0[1-9]|1[0-2])(?P<day>)",
)
_SHORT_YEAR = rf"(?i:(?:\d\d?/\d\d?/\d\d|[0-3]\d[.-][0-3]\d[.-]\d\d|\d\d?[ -]{_MONTH}[ -]\d\d){_TIME})"
DATE = re.sub(r"\?P<\w+>", "?:", f"(?i:(?:{'|'.join(_FORMS)}){_TIME})|{_SHORT_YEAR}")
_ZONED = r".*:\d\d(?:\.\d+)?(?:Z|[+-][\d:]+)"


def iso_dates(text: pa.Array) -> pa.Array | None:
    if starts(text, "0000").true_count:  # a year that only Arrow has
        return None
    attempts = (attempt(text, to) for to in (pa.date32(), TIMESTAMP, TIMESTAMPTZ))
    return next((dates for dates in attempts if dates is not None), None)


def read_dates(cells: Cells) -> pa.Array:
    if (dates := iso_dates(cells.values)) is not None:
        return dates
    cells.refuse(matches(cells.values, _SHORT_YEAR), "has a two-digit year. Write dates as 2024-01-31.")
    lower = each(pc.utf8_lower, cells.values)
    iso = pa.nulls(len(lower), pa.string())
    for form in _FORMS:
        found = each(pc.extract_regex, lower, f"^{form}{_TIME}$")
        if filled(found):
            swapped = form is _YEAR_LAST and _month_is_first(cells, found)
            iso = each(pc.coalesce, iso, each(_respelled, found, swapped))
    cells.refuse(pc.and_(lower.is_valid(), starts(iso, "0000").fill_null(True)), NOT_A_DATE)
    if not contains(lower, ":").true_count:
        return cells.convert(each(pc.utf8_slice_codeunits, iso, 0, 10), pa.date32(), NOT_A_DATE)
    zoned = matches(iso, _ZONED)
    if zoned.true_count:
        cells.refuse(pc.invert(zoned), "has no time zone, while other rows do. Give one in all rows or none.")
    return cells.convert(iso, TIMESTAMPTZ if zoned.true_count else TIMESTAMP, NOT_A_DATE)


def zone_of(cells: Cells) -> str | None:
    """The zone of times that have one. An offset in text names none, since summer may have another."""
    if cells.values.type != pa.string():
        zone = getattr(cells.source_type or cells.values.type, "tz", None)
        return "UTC" if zone in ("Etc/UTC", "GMT", "+00:00") else zone
    elsewhere = matches(cells.values, r".*:\d\d[^+-]*[+-][0:]*[1-9][\d:]*\s*")
    return None if elsewhere.true_count else "UTC"


def _month_is_first(cells: Cells, found: Values) -> bool:
    left, right = (each(pc.struct_field, found, name).cast(pa.int8()) for name in ("day", "month"))
    day_first, month_first = pc.greater(left, 12), pc.greater(right, 12)
    if day_first.true_count or month_first.true_count:
        return bool(month_first.true_count > day_first.true_count)  # the others then fail as dates
    dotted = matches(cells.values, r"\d+\.\d+\..*")  # nobody puts the month first with dots
    doubtful = pc.and_not(pc.not_equal(left, right), dotted)
    if doubtful.true_count:
        raise cells.error(
            first(doubtful), "is ambiguous: the day or the month may come first. Write dates as 2024-01-31."
        )
    return False


def _respelled(found: pa.Array, month_first: bool) -> pa.Array:
    parts = {field.name: pc.struct_field(found, field.name) for field in found.type}
    if month_first:
        parts["day"], parts["month"] = parts["month"], parts["day"]

    def padded(digits: pa.Array) -> pa.Array:
        return pc.utf8_lpad(digits.cast(pa.string()), 2, "0")

    def part(name: str, default: str) -> pa.Array:
        return pc.if_else(pc.equal(parts[name], ""), default, parts[name])

    named = pc.add(pc.index_in(parts["month"], pa.array(_MONTHS)), 1)
    month = pc.coalesce(named.cast(pa.string()), parts["month"])
    hour = part("hour", "0").cast(pa.int64())
    half = blanked(parts["half"], pc.or_(pc.equal(parts["half"], ""), pc.greater(hour, 12)))
    on_dial = pc.if_else(pc.equal(hour, 12), 0, hour)
    hour = pc.coalesce(pc.add(on_dial, pc.if_else(pc.equal(half, "p"), 12, 0)), hour)
    date = pc.binary_join_element_wise(parts["year"], padded(month), padded(part("day", "1")), "-")
    time = pc.binary_join_element_wise(padded(hour), part("minute", "00"), part("second", "00"), ":")
    zone = pc.replace_substring_regex(parts["zone"], "[a-z]+", "Z")
    return pc.binary_join_element_wise(date, "T", time, ".", part("fraction", "0"), zone, "")
