"""Class labels that are rarely meant: lists, and those that differ only by case, padding or a final dot."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.cells import Cells, first, matches, naming, starts
from pgknn.tables.intervals import AS_JSON, stored_intervals
from pgknn.tables.lookalikes import SHORTEST_WORD, by_likeness, examples, plain, respelled
from pgknn.tables.spool import Values, each
from pgknn.tables.types import is_list

# As JSON or Python writes a list of words, or a dict. Labels such as [deleted] and [0, 10] are neither.
JSON_LIKE = r"""(?s:\[\s*["'{\[].*\]|\{\s*["'].*:.*\})"""


def refuse_lists(labels: Cells) -> None:
    """As text, each order of a list's members would be a class of its own."""
    values = labels.values
    problem = (
        "is a list or an object, but a target holds one label or number for each row. "
        "Pick one of its values, or make a dataset for each label with a target of true or false."
    )
    if is_list(values.type):
        labels.refuse(values.is_valid(), problem)
    elif values.type == pa.string() and any(starts(values, bracket).true_count for bracket in "[{"):
        labels.refuse(pc.and_not(matches(values, JSON_LIKE), matches(values, AS_JSON)), problem)


def match_labels(
    labels: Values, classes: Iterable[Any], *, dataset: str, written: Column | None = None
) -> tuple[Values, tuple[str, ...]]:
    """The labels, with each new one that looks like a single stored class read as that class; and notes.

    Labels to be `written` to a column may begin a class, so a stays apart from A, with a note.
    """
    if labels.type != pa.string():
        return labels, ()
    stored = {str(label) for label in classes}
    stored_groups = by_likeness(sorted(stored))
    given = labels.unique().drop_null().to_pylist()
    if intervals := stored_intervals(given, stored):
        labels, given = respelled(labels, intervals), [label for label in given if label not in intervals]
    meant: dict[str, str] = {}
    doubtful = []
    for key, group in by_likeness(label for label in given if label not in stored).items():
        candidates = stored_groups.get(key, [])
        if len(candidates) > 1:
            row = first(each(pc.equal, labels, group[0]))
            problem = (
                f"The label {group[0]!r} in row {row} (counting from 0) could mean the stored class "
                f"{candidates[0]!r} or {candidates[1]!r}. Spell it as one of them."
            )
            raise naming(dataset, InputError(problem))
        may_differ = written is not None and ("verbatim" in written.traits or len(key) < SHORTEST_WORD)
        for label in group:
            if candidates and (not may_differ or plain(label) == plain(candidates[0])):
                meant[label] = candidates[0]
        if len(apart := candidates + [label for label in group if label not in meant]) > 1:
            doubtful.append(" and ".join(map(repr, apart)))
    notes: tuple[str, ...] = ()
    if doubtful:
        notes = (
            "Some labels differ only by case, spaces or a final dot, and count as separate classes: "
            f"{examples(doubtful)}. Spell them alike if they are one.",
        )
    if not meant:
        return labels, notes
    note = (
        "Labels that differ from a stored class only by case, spaces or a final dot were read as that class: "
        f"{examples([f'{label!r} as {stored_label!r}' for label, stored_label in meant.items()])}."
    )
    return respelled(labels, meant), (note, *notes)
