"""Parses dates and times. Every accepted format is rewritten as ISO 8601, which Arrow then validates."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.arrow.blocks import ArrowColumn, map_blocks
from pgknn.tables.arrow.compute import (
    contains,
    count_valid,
    fullmatch,
    is_valid,
    set_null,
    starts_with,
    try_cast,
)
from pgknn.tables.arrow.types import TIMESTAMP, TIMESTAMPTZ
from pgknn.tables.raw_column import RawColumn

NOT_A_DATE = "is not a date. Write it as 2024-01-31 or 2024-01-31 14:30:00, or leave the cell blank."

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?:[\s\pZ]?(?P<meridiem>[ap])m)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_YEAR_LAST = r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})"  # or the month first
_FORMATS = (
    _YEAR_FIRST,
    _YEAR_LAST,
    rf"{_WEEKDAY}{_DAY}[ -]{_MONTH},?[ -](?P<year>\d{{4}})",
    rf"{_WEEKDAY}{_MONTH} {_DAY},? (?P<year>\d{{4}})",
    r"(?P<year>[12]\d{3})-(?P<month>0[1-9]|1[0-2])(?P<day>)",
)
_SHORT_YEAR = rf"(?i:(?:\d\d?/\d\d?/\d\d|[0-3]\d[.-][0-3]\d[.-]\d\d|\d\d?[ -]{_MONTH}[ -]\d\d){_TIME})"
DATE = re.sub(r"\?P<\w+>", "?:", f"(?i:(?:{'|'.join(_FORMATS)}){_TIME})|{_SHORT_YEAR}")
_ISO_WITH_ZONE = r".*:\d\d(?:\.\d+)?(?:Z|[+-][\d:]+)"


def parse_iso_dates(text: ArrowColumn) -> pa.Array | None:
    """The fast path: dates or timestamps if all are in ISO 8601, else None."""
    if starts_with(text, "0000").true_count:  # a year that only Arrow has
        return None
    attempts = (try_cast(text, to) for to in (pa.date32(), TIMESTAMP, TIMESTAMPTZ))
    return next((dates for dates in attempts if dates is not None), None)


def parse_dates(raw: RawColumn) -> pa.Array:
    """Dates, or timestamps if any cell has a time. The formats may differ from cell to cell."""
    if (dates := parse_iso_dates(raw.values)) is not None:
        return dates
    raw.refuse(fullmatch(raw.values, _SHORT_YEAR), "has a two-digit year. Write dates as 2024-01-31.")
    lower = map_blocks(pc.utf8_lower, raw.values)
    iso = pa.nulls(len(lower), pa.string())
    for pattern in _FORMATS:
        fields = map_blocks(pc.extract_regex, lower, f"^{pattern}{_TIME}$")
        if count_valid(fields):
            month_first = pattern is _YEAR_LAST and _month_is_first(raw, fields)
            iso = map_blocks(pc.coalesce, iso, map_blocks(_to_iso, fields, month_first))
    raw.refuse(pc.and_(is_valid(lower), starts_with(iso, "0000").fill_null(True)), NOT_A_DATE)
    if not contains(lower, ":").true_count:
        return raw.cast_or_refuse(map_blocks(pc.utf8_slice_codeunits, iso, 0, 10), pa.date32(), NOT_A_DATE)
    zoned = fullmatch(iso, _ISO_WITH_ZONE)
    if zoned.true_count:
        raw.refuse(pc.invert(zoned), "has no time zone, while other rows do. Give one in all rows or none.")
    return raw.cast_or_refuse(iso, TIMESTAMPTZ if zoned.true_count else TIMESTAMP, NOT_A_DATE)


def time_zone_of(raw: RawColumn) -> str | None:
    """The zone of a column of zoned times. An offset in text names none, since summer may have another."""
    if not raw.is_text:
        zone = getattr(raw.source_type or raw.values.type, "tz", None)
        return "UTC" if zone in ("Etc/UTC", "GMT", "+00:00") else zone
    has_offset = fullmatch(raw.values, r".*:\d\d[^+-]*[+-][0:]*[1-9][\d:]*\s*")
    return None if has_offset.true_count else "UTC"


def _month_is_first(raw: RawColumn, fields: ArrowColumn) -> bool:
    """Tell 01/02/2024 by the cells that have a number over 12. Without any, it is an error."""
    digits = (map_blocks(pc.struct_field, fields, name) for name in ("day", "month"))
    left, right = (map_blocks(pc.cast, part, pa.int8()) for part in digits)
    day_first, month_first = pc.greater(left, 12), pc.greater(right, 12)
    if day_first.true_count or month_first.true_count:
        return bool(month_first.true_count > day_first.true_count)  # the others then fail as dates
    dotted = fullmatch(raw.values, r"\d+\.\d+\..*")  # nobody puts the month first with dots
    raw.refuse(
        pc.and_not(pc.not_equal(left, right), dotted),
        "is ambiguous: the day or the month may come first. Write dates as 2024-01-31.",
    )
    return False


def _to_iso(fields: pa.Array, month_first: bool) -> pa.Array:
    """ISO 8601 timestamps from the named groups of one of `_FORMATS`."""
    parts = {field.name: pc.struct_field(fields, field.name) for field in fields.type}
    if month_first:
        parts["day"], parts["month"] = parts["month"], parts["day"]

    def padded(digits: pa.Array) -> pa.Array:
        return pc.utf8_lpad(digits.cast(pa.string()), 2, "0")

    def part(name: str, default: str) -> pa.Array:
        return pc.if_else(pc.equal(parts[name], ""), default, parts[name])

    named_month = pc.add(pc.index_in(parts["month"], pa.array(_MONTHS)), 1)
    month = pc.coalesce(named_month.cast(pa.string()), parts["month"])
    hour = part("hour", "0").cast(pa.int64())
    meridiem = set_null(parts["meridiem"], pc.or_(pc.equal(parts["meridiem"], ""), pc.greater(hour, 12)))
    hour_mod_12 = pc.if_else(pc.equal(hour, 12), 0, hour)
    hour = pc.coalesce(pc.add(hour_mod_12, pc.if_else(pc.equal(meridiem, "p"), 12, 0)), hour)
    date = pc.binary_join_element_wise(parts["year"], padded(month), padded(part("day", "1")), "-")
    time = pc.binary_join_element_wise(padded(hour), part("minute", "00"), part("second", "00"), ":")
    zone = pc.replace_substring_regex(parts["zone"], "[a-z]+", "Z")
    return pc.binary_join_element_wise(date, "T", time, ".", part("fraction", "0"), zone, "")
