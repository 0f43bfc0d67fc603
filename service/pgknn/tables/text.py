"""Text as files spell it: padding, words for "missing", and the apostrophe that keeps a cell literal."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import NA_WORDS
from pgknn.tables.cells import Cells, blanked, contains, matches, starts
from pgknn.tables.dates import DATE
from pgknn.tables.numbers import MEASURE, NUMBER
from pgknn.tables.spool import Values, blocks_of, each
from pgknn.tables.types import MAX_CELL_BYTES, is_number
from pgknn.tables.vectors import VECTOR

# "None" and "-" make good labels, so they stand for a gap only among numbers, dates, booleans and vectors.
NO_LABEL = tuple(word for word in NA_WORDS if word not in ("None", ""))
NO_VALUE = (*NO_LABEL, "", "na", "n.a.", "NAN", "NaT", "None", "none", "Null", "-", "--", ".", "\u2013", "—")

BOOLEAN = "(?i:true|false)"
FORMULA = r"(?s:[=+\-@\t\r].+)"
PADDED = r"(?s:|[\s\pZ\v\x1c-\x1f\x85].*|.*[\s\pZ\v\x1c-\x1f\x85])"
GAP = "|".join(rf"\Q{word}\E" for word in NO_LABEL)
NESTED = r"(?s:\[.*\]|\{.*\})"
VALUE = f"{BOOLEAN}|{NUMBER}|{DATE}|{VECTOR}"
# An apostrophe is a mark only before text that needs one, so 'tis and 'quoted' keep theirs.
_MARKED = f"'+(?:{FORMULA}|{PADDED}|{GAP}|{VALUE}|{NESTED}|{MEASURE})"


def trimmed(text: pa.Array) -> pa.Array:
    """Cells without the spaces around them, blank ones null. Marked cells are left as they are."""
    bare = text
    # Spaces, the mark and, as signed bytes, all beyond ASCII come before "(": most columns have none.
    if np.frombuffer(text.buffers()[2] or b"", np.int8).min(initial=127) < ord("("):
        bare = pc.utf8_trim_whitespace(text)
        if (marked := marks(text)) is not None:
            bare = pc.if_else(marked, text, bare)
    return blanked(bare, pc.invert(pc.binary_length(bare).cast(pa.bool_())))


def marks(text: pa.Array) -> pa.Array | None:
    """Which cells are marked as literal text, or None if none is."""
    if not starts(text, "'").true_count:
        return None
    marked = matches(text, _MARKED)
    return marked if marked.true_count else None


def unmarked(text: pa.Array) -> pa.Array:
    marked = marks(text)
    return text if marked is None else each(pc.if_else, marked, each(pc.utf8_slice_codeunits, text, 1), text)


def _among(text: Values, words: tuple[str, ...]) -> pa.Array:
    return each(lambda block: pc.is_in(block, pa.array(words, pa.string())), text)


def without(text: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return blanked(text, _among(text, words))


def spelled(cells: Cells) -> Cells:
    """The cells ready to be parsed as something other than text."""
    text = cells.values if cells.spelling == "written" else each(pc.utf8_trim_whitespace, cells.values)
    return cells.holding(without(text, NO_VALUE))


def words_in(text: Values, words: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `words` that the text has."""
    found = _among(text, words)
    present = text.filter(found).unique().to_pylist() if found.true_count else ()
    return tuple(word for word in words if word in present)


def are_places(text: Values) -> bool:
    """Whether the values are codes like EU and ZA, among which NA may be North America or Namibia."""
    if pc.max(each(pc.binary_length, text)).as_py() not in range(2, 6):  # and so cheap to list
        return False
    others = without(text.unique(), NA_WORDS)
    if matches(others, "[A-Z]{2,5}").false_count:
        return False
    return bool(matches(without(others, ("NO", "OK")), "[A-Z]{2}|EMEA|APAC").true_count)


def read_text(cells: Cells, *, missing: tuple[str, ...] = (), quiet: Collection[str] = NO_LABEL) -> pa.Array:
    """A file's `missing` words are no labels. Those that are not `quiet` get a note."""
    text = cells.values
    if cells.spelling == "written":
        if doubtful := words_in(text, tuple(word for word in missing if word not in quiet)):
            cells.note(
                f"has {' or '.join(map(repr, doubtful))} in {_among(text, doubtful).true_count:,} of its "
                f"{len(text):,} rows, which was read as no label. If it is a class, create the dataset with "
                f"categorical=[{cells.name!r}]."
            )
        text = unmarked(without(text, missing) if missing else text)
    large = nul = False
    for _, block in blocks_of(text):
        if (data := block.buffers()[2]) is not None:
            large, nul = large or data.size > MAX_CELL_BYTES, nul or b"\0" in data.to_pybytes()
    if large:
        too_long = pc.greater(each(pc.binary_length, text), MAX_CELL_BYTES)
        cells.refuse(too_long, "is longer than the 1 MB that a cell may hold. Shorten it.")
    if nul:
        cells.refuse(contains(text, "\0"), "holds a NUL character, which Postgres cannot store. Remove it.")
    return text


def _written(cells: Mapping[str, Cells]) -> dict[str, Values]:
    return {
        name: each.values
        for name, each in cells.items()
        if each.spelling == "written" and each.values.type == pa.string()
    }


def gaps_in_numbers(cells: Mapping[str, Cells], read: Mapping[str, Values]) -> tuple[str, ...]:
    """The words that a file writes for a missing number."""
    words: set[str] = set()
    for name, text in _written(cells).items():
        if is_number(read[name].type) and read[name].null_count > text.null_count:
            words.update(text.filter(read[name].is_null()).unique().to_pylist())
    return tuple(words & set(NO_LABEL))


def with_gaps_as_in_numbers(
    cells: Mapping[str, Cells],
    read: dict[str, Values],
    gaps: tuple[str, ...],
    keeping: Collection[str | None],
) -> dict[str, Values]:
    """A file that writes NA for a missing number means the same in text, unless that has blanks for gaps."""
    return read | {
        name: blanked(read[name], _among(text, gaps))
        for name, text in _written(cells).items()
        if gaps and name not in keeping and read[name].type == pa.string()
        if not text.null_count and words_in(text, gaps) and not are_places(text)
    }


def read_booleans(cells: Cells) -> pa.Array:
    lower = each(pc.utf8_lower, cells.values)
    true = _among(lower, ("true", "t", "yes", "y", "1", "1.0"))
    false = _among(lower, ("false", "f", "no", "n", "0", "0.0"))
    cells.refuse(pc.and_not(lower.is_valid(), pc.or_(true, false)), "is not true or false. Correct it.")
    return blanked(true, lower.is_null())
