"""A new dataset's categories and labels: what NA means in each, and which spellings are one value."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from pgknn.features.schema import NA_WORDS, Traits
from pgknn.tables.cells import Cells
from pgknn.tables.declared import is_nested
from pgknn.tables.lookalikes import examples, merged
from pgknn.tables.spool import Values
from pgknn.tables.text import (
    NO_LABEL,
    are_places,
    gaps_in_numbers,
    marks,
    read_text,
    with_gaps_as_in_numbers,
    words_in,
)


def settle_text(
    cells: Mapping[str, Cells],
    arrays: dict[str, Values],
    features: Collection[str],
    target: str | None,
    declared: Collection[str],
    notes: list[str],
) -> tuple[dict[str, Values], dict[str, Traits]]:
    """The columns as they are to be stored, and their traits. `declared` were named in categorical=."""
    gaps = gaps_in_numbers(cells, arrays)
    arrays = with_gaps_as_in_numbers(cells, arrays, gaps, keeping={target, *declared})
    traits: dict[str, Traits] = {}
    mixed = []
    for name in (name for name in cells if arrays[name].type == pa.string()):
        given, text, verbatim = cells[name], arrays[name], name in declared
        if name == target and given.spelling == "written":
            text = _labels(given, gaps, verbatim)
        elif name == target and not verbatim and (doubtful := words_in(text, NO_LABEL)):
            given.note(
                f"has {' or '.join(map(repr, doubtful))}, which was read as a class. If it means no label, "
                f"make it a missing value; if not, pass categorical=[{name!r}]."
            )
        is_exported = given.spelling == "written" and marks(given.values) is not None
        if (name == target or name in features) and not is_exported and not is_nested(given, text):
            text, said = merged(name, text, verbatim=verbatim)
            notes += said
        arrays[name], traits[name] = text, Traits(verbatim=True) if verbatim else Traits()
        if name == target:
            if words := words_in(text, NA_WORDS):
                traits[name]["na_labels"] = list(words)
            continue
        spellings = len(words_in(text, NA_WORDS)) + bool(text.null_count)
        if spellings and not (text.null_count and are_places(text)) and not (verbatim and spellings > 1):
            traits[name]["na_is_missing"] = True
            if spellings > 1 and name in features:
                mixed.append(repr(name))
    if mixed:
        notes.append(
            "Blanks and words such as NA or None are stored as given, and compared as one missing value, in "
            f"{examples(mixed)}. Name a column in categorical= to keep them apart."
        )
    return arrays, traits


def _labels(cells: Cells, gaps: Collection[str], verbatim: bool) -> Values:
    """A file's labels. NA is a class if the target was declared categorical, or if the others are places."""
    if verbatim:
        return read_text(cells)
    words = words_in(cells.values, NO_LABEL)
    is_place = "NA" in words and are_places(cells.values)
    if is_place and "NA" not in gaps:
        cells.note(
            "has the label 'NA' among other codes, so it is a class. If it means no label, leave the cells "
            f"blank; if not, pass categorical=[{cells.name!r}]."
        )
        words = tuple(word for word in words if word != "NA")
    return read_text(cells, missing=words, quiet=() if is_place else gaps)
