"""Class labels that are rarely meant: lists, and those that differ only by case, padding or a final dot."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.tables.cells import Cells, first, matches, naming, starts
from pgknn.tables.spool import Values, each
from pgknn.tables.types import is_list

# As JSON or Python writes a list of words, or a dict. Labels such as [deleted] and [0, 10] are neither.
NESTED = r"""(?s:\[\s*["'{\[].*\]|\{\s*["'].*:.*\})"""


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
        labels.refuse(matches(values, NESTED), problem)


def likeness(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").casefold()


def _by_likeness(labels: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[likeness(label)].append(label)
    return groups


def examples(pairs: list[str]) -> str:
    return "; ".join(pairs[:3]) + (f"; and {len(pairs) - 3} more" if len(pairs) > 3 else "")


def lookalike_notes(labels: pa.Array) -> tuple[str, ...]:
    if labels.type != pa.string():
        return ()
    groups = _by_likeness(labels.unique().drop_null().to_pylist()).values()
    alike = [" and ".join(map(repr, group)) for group in groups if len(group) > 1]
    if not alike:
        return ()
    return (
        f"Some labels differ only by case, spaces or a final dot, and count as separate classes: "
        f"{examples(alike)}. Spell them alike if they are one.",
    )


def match_labels(labels: Values, classes: Iterable[Any], *, dataset: str) -> tuple[Values, tuple[str, ...]]:
    """The labels, with each new one that looks like a single stored class read as that class; and notes."""
    if labels.type != pa.string():
        return labels, ()
    stored = {str(label) for label in classes}
    stored_groups = _by_likeness(sorted(stored))
    given = labels.unique().drop_null().to_pylist()
    meant: dict[str, str] = {}
    for key, group in _by_likeness(label for label in given if label not in stored).items():
        candidates = stored_groups.get(key, [])
        if len(candidates) > 1:
            row = first(each(pc.equal, labels, group[0]))
            problem = (
                f"The label {group[0]!r} in row {row} (counting from 0) could mean the stored class "
                f"{candidates[0]!r} or {candidates[1]!r}. Spell it as one of them."
            )
            raise naming(dataset, InputError(problem))
        if candidates:
            meant |= dict.fromkeys(group, candidates[0])
    new = [label for label in given if label not in stored and label not in meant]
    notes = lookalike_notes(pa.array(new, pa.string()))
    if not meant:
        return labels, notes
    note = (
        "Labels that differ from a stored class only by case, spaces or a final dot were read as that class: "
        f"{examples([f'{label!r} as {stored_label!r}' for label, stored_label in meant.items()])}."
    )
    return respelled(labels, meant), (note, *notes)


def respelled(text: Values, meant: dict[str, str]) -> Values:
    given, stored = pa.array(meant.keys(), pa.string()), pa.array(meant.values(), pa.string())
    return each(lambda block: pc.coalesce(stored.take(pc.index_in(block, given)), block), text)
