"""Text as files spell it: padding, words for "missing", and the apostrophe that keeps a cell literal."""

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.cells import Cells, blanked, matches
from pgknn.tables.dates import DATE
from pgknn.tables.numbers import NUMBER
from pgknn.tables.types import MAX_CELL_BYTES
from pgknn.tables.vectors import VECTOR

# "None" and "-" make good labels, so they stand for a gap only among numbers, dates, booleans and vectors.
NO_LABEL = ("NA", "N/A", "n/a", "#N/A", "<NA>", "?", "NaN", "nan", "NULL", "null", "\\N")
NO_VALUE = (*NO_LABEL, "", "na", "n.a.", "NAN", "NaT", "None", "none", "Null", "-", "--", ".", "\u2013", "—")

BOOLEAN = "(?i:true|false)"
FORMULA = r"(?s:[=+\-@\t\r].+)"
PADDED = r"(?s:|[\s\pZ\v\x1c-\x1f\x85].*|.*[\s\pZ\v\x1c-\x1f\x85])"
_GAP = "|".join(rf"\Q{word}\E" for word in NO_LABEL)
VALUE = f"{BOOLEAN}|{NUMBER}|{DATE}|{VECTOR}"
# An apostrophe is a mark only before text that needs one, so 'tis and 'quoted' keep theirs.
MARKED = f"'+(?:{FORMULA}|{PADDED}|{_GAP}|{VALUE})"


def trimmed(text: pa.Array) -> pa.Array:
    """Cells without the spaces around them, blank ones null. Marked cells are left as they are."""
    bare = pc.utf8_trim_whitespace(text)
    if (marked := marks(text)) is not None:
        bare = pc.if_else(marked, text, bare)
    return blanked(bare, pc.equal(pc.binary_length(bare), 0))


def marks(text: pa.Array) -> pa.Array | None:
    """Which cells are marked as literal text, or None if none is."""
    if not pc.starts_with(text, "'").true_count:
        return None
    marked = matches(text, MARKED)
    return marked if marked.true_count else None


def unmarked(text: pa.Array) -> pa.Array:
    marked = marks(text)
    return text if marked is None else pc.if_else(marked, pc.utf8_slice_codeunits(text, 1), text)


def without(text: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return blanked(text, pc.is_in(text, pa.array(words)))


def spelled(cells: Cells) -> Cells:
    """The cells ready to be parsed as something other than text."""
    text = cells.values if cells.spelling == "written" else pc.utf8_trim_whitespace(cells.values)
    return cells.holding(without(text, NO_VALUE))


def read_text(cells: Cells, *, label: bool = False) -> pa.Array:
    text = cells.values
    if cells.spelling == "written":
        text = unmarked(without(text, NO_LABEL) if label else text)
    data = text.buffers()[2]
    if data is not None and data.size > MAX_CELL_BYTES:
        too_long = pc.greater(pc.binary_length(text), MAX_CELL_BYTES)
        cells.refuse(too_long, "is longer than the 1 MB that a cell may hold. Shorten it.")
    if data is not None and b"\0" in data.to_pybytes():
        has_nul = pc.match_substring(text, "\0")
        cells.refuse(has_nul, "holds a NUL character, which Postgres cannot store. Remove it.")
    return text


def read_booleans(cells: Cells) -> pa.Array:
    lower = pc.utf8_lower(cells.values)
    true = pc.is_in(lower, pa.array(["true", "t", "yes", "y", "1", "1.0"]))
    false = pc.is_in(lower, pa.array(["false", "f", "no", "n", "0", "0.0"]))
    cells.refuse(pc.and_not(lower.is_valid(), pc.or_(true, false)), "is not true or false. Correct it.")
    return blanked(true, lower.is_null())
