"""Cleans the text columns of rows to be stored: what NA means in each, and which spellings are one value."""

from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import NA_WORDS, Traits
from pgknn.tables.arrow.blocks import ArrowColumn, distinct, filter_values, map_blocks
from pgknn.tables.arrow.compute import fullmatch, is_in, is_null, set_null
from pgknn.tables.arrow.types import is_number
from pgknn.tables.categories.spellings import merge_spellings
from pgknn.tables.column_types.traits import holds_json
from pgknn.tables.messages import examples
from pgknn.tables.parsing.text import NA_LABELS, find_escaped, to_text, words_present, words_to_null
from pgknn.tables.raw_column import RawColumn


def clean_text_columns(
    raw_columns: Mapping[str, RawColumn],
    arrays: dict[str, ArrowColumn],
    features: Collection[str],
    target: str | None,
    categorical: Collection[str],
    notes: list[str],
    *,
    respell: bool,
) -> tuple[dict[str, ArrowColumn], dict[str, Traits]]:
    """The typed `arrays` as they are to be stored, and the traits of those that are text."""
    file_na = na_words_among_numbers(raw_columns, arrays)
    arrays = na_words_to_null(raw_columns, arrays, file_na, except_in={target, *categorical})
    traits: dict[str, Traits] = {}
    mixed = []
    for name in (name for name in raw_columns if arrays[name].type == pa.string()):
        raw, text, verbatim = raw_columns[name], arrays[name], name in categorical
        if name == target and raw.is_untyped:
            text = _file_labels(raw, file_na, verbatim)
        elif name == target and not verbatim and (na_classes := words_present(text, NA_LABELS)):
            raw.note(
                f"has {' or '.join(map(repr, na_classes))}, which was read as a class. If it means no label, "
                f"make it a missing value; if not, pass categorical=[{name!r}]."
            )
        is_exported = raw.is_untyped and find_escaped(raw.values) is not None
        if respell and (name == target or name in features) and not is_exported and not holds_json(raw, text):
            text, spelling_notes = merge_spellings(name, text, verbatim=verbatim)
            notes += spelling_notes
        arrays[name], traits[name] = text, Traits(verbatim=True) if verbatim else Traits()
        if name == target:
            if words := words_present(text, NA_WORDS):
                traits[name]["na_labels"] = list(words)
            continue
        na_forms = len(words_present(text, NA_WORDS)) + bool(text.null_count)
        if na_forms and not (text.null_count and _are_region_codes(text)) and not (verbatim and na_forms > 1):
            traits[name]["na_is_missing"] = True
            if na_forms > 1 and name in features:
                mixed.append(repr(name))
    if mixed:
        notes.append(
            "Blanks and words such as NA or None are stored as given, and compared as one missing value, in "
            f"{examples(mixed)}. Name a column in categorical= to keep them apart."
        )
    return arrays, traits


def _file_labels(raw: RawColumn, file_na: Collection[str], verbatim: bool) -> ArrowColumn:
    """A file's labels. NA is a class if the target is named in categorical=, or stands among region codes."""
    if verbatim:
        return to_text(raw)
    words = words_present(raw.values, NA_LABELS)
    is_region = "NA" in words and _are_region_codes(raw.values)
    if is_region and "NA" not in file_na:
        raw.note(
            "has the label 'NA' among other codes, so it is a class. If it means no label, leave the cells "
            f"blank; if not, pass categorical=[{raw.name!r}]."
        )
        words = tuple(word for word in words if word != "NA")
    return to_text(raw, missing=words, silent=() if is_region else file_na)


def _are_region_codes(text: ArrowColumn) -> bool:
    """Whether the values are codes like EU and ZA, among which NA may be North America or Namibia."""
    if pc.max(map_blocks(pc.binary_length, text)).as_py() not in range(2, 6):  # and so cheap to list
        return False
    others = words_to_null(distinct(text), NA_WORDS)
    if fullmatch(others, "[A-Z]{2,5}").false_count:
        return False
    return bool(fullmatch(words_to_null(others, ("NO", "OK")), "[A-Z]{2}|EMEA|APAC").true_count)


def _untyped_text(raw_columns: Mapping[str, RawColumn]) -> dict[str, ArrowColumn]:
    return {name: raw.values for name, raw in raw_columns.items() if raw.is_untyped and raw.is_text}


def na_words_among_numbers(
    raw_columns: Mapping[str, RawColumn], arrays: Mapping[str, ArrowColumn]
) -> tuple[str, ...]:
    """The words that a file writes for a missing number. `arrays` are its columns once typed."""
    words: set[str] = set()
    for name, text in _untyped_text(raw_columns).items():
        if is_number(arrays[name].type) and arrays[name].null_count > text.null_count:
            words.update(distinct(filter_values(text, is_null(arrays[name]))).to_pylist())
    return tuple(words & set(NA_LABELS))


def na_words_to_null(
    raw_columns: Mapping[str, RawColumn],
    arrays: dict[str, ArrowColumn],
    words: tuple[str, ...],
    except_in: Collection[str | None],
) -> dict[str, ArrowColumn]:
    """A file that writes NA for a missing number means the same in any text column that has no blanks."""
    return arrays | {
        name: set_null(arrays[name], is_in(text, words))
        for name, text in _untyped_text(raw_columns).items()
        if words and name not in except_in and arrays[name].type == pa.string()
        if not text.null_count and words_present(text, words) and not _are_region_codes(text)
    }
