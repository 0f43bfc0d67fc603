"""Checks class labels, and matches them to the spellings of the stored classes."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, distinct, map_blocks
from pgknn.tables.arrow.compute import first_true, fullmatch, replace_values, starts_with
from pgknn.tables.arrow.types import is_list
from pgknn.tables.categories.spellings import MIN_WORD_LENGTH, group_by_spelling, normalize
from pgknn.tables.messages import examples, with_dataset_name
from pgknn.tables.parsing.intervals import JSON_INTERVAL, match_intervals
from pgknn.tables.raw_column import RawColumn

# As JSON or Python writes a list of words, or a dict. Labels such as [deleted] and [0, 10] are neither.
_JSON_LIKE = r"""(?s:\[\s*["'{\[].*\]|\{\s*["'].*:.*\})"""


def refuse_list_labels(labels: RawColumn) -> None:
    """Refuse lists and objects as labels. As text, each order of a list would be a class of its own."""
    values = labels.values
    problem = (
        "is a list or an object, but a target holds one label or number for each row. "
        "Pick one of its values, or make a dataset for each label with a target of true or false."
    )
    if is_list(values.type):
        labels.refuse_any(problem)
    elif labels.is_text and any(starts_with(values, bracket).true_count for bracket in "[{"):
        labels.refuse(pc.and_not(fullmatch(values, _JSON_LIKE), fullmatch(values, JSON_INTERVAL)), problem)


def match_labels(
    labels: ArrowColumn, classes: Iterable[object], *, dataset: str, written: Column | None = None
) -> tuple[ArrowColumn, tuple[str, ...]]:
    """Change each new label that resembles one stored class to that class. Returns the labels, and notes.

    Labels to be `written` to a column may start a new class, so short ones such as a and A stay apart.
    """
    if labels.type != pa.string():
        return labels, ()
    stored = {str(label) for label in classes}
    stored_groups = group_by_spelling(sorted(stored))
    given = distinct(labels).drop_null().to_pylist()
    if intervals := match_intervals(given, stored):
        labels = replace_values(labels, intervals)
        given = [label for label in given if label not in intervals]
    replacements: dict[str, str] = {}
    kept_apart = []
    for key, group in group_by_spelling(label for label in given if label not in stored).items():
        candidates = stored_groups.get(key, [])
        if len(candidates) > 1:
            row = first_true(map_blocks(pc.equal, labels, group[0]))
            problem = (
                f"The label {group[0]!r} in row {row} (counting from 0) could mean the stored class "
                f"{candidates[0]!r} or {candidates[1]!r}. Spell it as one of them."
            )
            raise with_dataset_name(dataset, InputError(problem))
        may_differ = written is not None and ("verbatim" in written.traits or len(key) < MIN_WORD_LENGTH)
        for label in group:
            if candidates and (not may_differ or normalize(label) == normalize(candidates[0])):
                replacements[label] = candidates[0]
        if len(apart := candidates + [label for label in group if label not in replacements]) > 1:
            kept_apart.append(" and ".join(map(repr, apart)))
    notes = []
    if replacements:
        labels = replace_values(labels, replacements)
        notes.append(
            "Labels that differ from a stored class only by case, spaces or a final dot were read as that "
            f"class: {examples([f'{new!r} as {old!r}' for new, old in replacements.items()])}."
        )
    if kept_apart:
        notes.append(
            "Some labels differ only by case, spaces or a final dot, and count as separate classes: "
            f"{examples(kept_apart)}. Spell them alike if they are one."
        )
    return labels, tuple(notes)
