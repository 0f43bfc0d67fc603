"""Text cells: padding, words for a missing value, booleans, and the apostrophe that escapes a cell.

As in a spreadsheet, a leading apostrophe keeps a cell literal: '007 is the text 007, and 'NA is not missing.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.limits import MAX_CELL_BYTES
from pgknn.features.schema import NA_WORDS
from pgknn.tables.arrow.blocks import ArrowColumn, distinct, filter_values, iter_blocks, map_blocks
from pgknn.tables.arrow.compute import contains, fullmatch, is_in, is_null, is_valid, set_null, starts_with
from pgknn.tables.parsing.dates import DATE
from pgknn.tables.parsing.numbers import NUMBER, NUMBER_WITH_UNIT
from pgknn.tables.parsing.vectors import VECTOR
from pgknn.tables.raw_column import RawColumn

# "None" and "-" make good labels, so they are missing only among numbers, dates, booleans and vectors.
NA_LABELS = tuple(word for word in NA_WORDS if word not in ("None", ""))
NA_VALUES = (*NA_WORDS, "na", "n.a.", "NAN", "NaT", "none", "Null", "-", "--", ".", "\u2013", "—")

BOOLEAN = "(?i:true|false)"
FORMULA = r"(?s:[=+\-@\t\r].+)"
PADDED = r"(?s:|[\s\pZ\v\x1c-\x1f\x85].*|.*[\s\pZ\v\x1c-\x1f\x85])"
NA_LABEL = "|".join(rf"\Q{word}\E" for word in NA_LABELS)
BRACKETED = r"(?s:\[.*\]|\{.*\})"
TYPED_VALUE = f"{BOOLEAN}|{NUMBER}|{DATE}|{VECTOR}"
MISREADABLE = f"{PADDED}|{NA_LABEL}|{TYPED_VALUE}|{BRACKETED}|{NUMBER_WITH_UNIT}"
# An apostrophe is an escape only before text that needs one, so 'tis and 'quoted' keep theirs.
_ESCAPED = f"'+(?:{FORMULA}|{MISREADABLE})"


def trim_cells(text: pa.Array) -> pa.Array:
    """Strip the spaces around cells that are not escaped, and make blank ones null."""
    trimmed = text
    # Spaces, the apostrophe and, as signed bytes, all beyond ASCII come before "(": most columns have none.
    if np.frombuffer(text.buffers()[2] or b"", np.int8).min(initial=127) < ord("("):
        trimmed = pc.utf8_trim_whitespace(text)
        if (escaped := find_escaped(text)) is not None:
            trimmed = pc.if_else(escaped, text, trimmed)
    return set_null(trimmed, pc.invert(pc.binary_length(trimmed).cast(pa.bool_())))


def find_escaped(text: ArrowColumn) -> pa.Array | None:
    """A mask of the escaped cells, or None if there are none."""
    if not starts_with(text, "'").true_count:
        return None
    escaped = fullmatch(text, _ESCAPED)
    return escaped if escaped.true_count else None


def unescape(text: ArrowColumn) -> ArrowColumn:
    if (escaped := find_escaped(text)) is None:
        return text
    return map_blocks(
        lambda mask, block: pc.if_else(mask, pc.utf8_slice_codeunits(block, 1), block), escaped, text
    )


def words_to_null(text: ArrowColumn, words: tuple[str, ...]) -> ArrowColumn:
    return set_null(text, is_in(text, words))


def words_present(text: ArrowColumn, words: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `words` that some cell equals."""
    found = is_in(text, words)
    present = distinct(filter_values(text, found)).to_pylist() if found.true_count else ()
    return tuple(word for word in words if word in present)


def prepare_for_parsing(raw: RawColumn) -> RawColumn:
    """Trim the cells, and make `NA_VALUES` null."""
    text = raw.values if raw.is_untyped else map_blocks(pc.utf8_trim_whitespace, raw.values)
    return raw.with_values(words_to_null(text, NA_VALUES))


def to_text(
    raw: RawColumn, *, missing: tuple[str, ...] = (), silent: Collection[str] = NA_LABELS
) -> ArrowColumn:
    """The column as text that Postgres can store.

    An untyped column is unescaped, and its `missing` words become null, with a note unless they are `silent`.
    """
    text = raw.values
    if raw.is_untyped:
        if words := words_present(text, tuple(word for word in missing if word not in silent)):
            raw.note(
                f"has {' or '.join(map(repr, words))} in {is_in(text, words).true_count:,} of its "
                f"{len(text):,} rows, which was read as no label. If it is a class, create the dataset with "
                f"categorical=[{raw.name!r}]."
            )
        text = unescape(words_to_null(text, missing) if missing else text)
    may_be_long = may_have_nul = False  # by the raw bytes, which is quicker than looking at each cell
    for _, block in iter_blocks(text):
        if (data := block.buffers()[2]) is not None:
            may_be_long = may_be_long or data.size > MAX_CELL_BYTES
            may_have_nul = may_have_nul or b"\0" in data.to_pybytes()
    if may_be_long:
        too_long = pc.greater(map_blocks(pc.binary_length, text), MAX_CELL_BYTES)
        raw.refuse(too_long, "is longer than the 1 MB that a cell may hold. Shorten it.")
    if may_have_nul:
        raw.refuse(contains(text, "\0"), "holds a NUL character, which Postgres cannot store. Remove it.")
    return text


def parse_booleans(raw: RawColumn) -> pa.Array:
    lower = map_blocks(pc.utf8_lower, raw.values)
    true = is_in(lower, ("true", "t", "yes", "y", "1", "1.0"))
    false = is_in(lower, ("false", "f", "no", "n", "0", "0.0"))
    raw.refuse(pc.and_not(is_valid(lower), pc.or_(true, false)), "is not true or false. Correct it.")
    return set_null(true, is_null(lower))
