"""Categories in queries and writes that are new to a dataset, yet resemble one that it has."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.cells import shown
from pgknn.tables.labels import examples, likeness, respelled
from pgknn.tables.spool import Values
from pgknn.tables.text import NO_LABEL, without

Category = str | None
Looks = Mapping[Category, list[Category]]
"""Stored categories, grouped with those that they resemble."""

_NO_BREAK = "\xa0\u2007\u202f"
_AS_SPACES = str.maketrans(dict.fromkeys(_NO_BREAK, " "))


def _look(category: Category) -> Category:
    return None if category is None or category in NO_LABEL else likeness(category)


def _print(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip(_NO_BREAK).translate(_AS_SPACES)


def respellable(distinct: pa.Array) -> pa.Array:
    """The values that might be read as another: those with a space, beyond ASCII, or that spell a gap."""
    is_plain = pc.and_not(pc.string_is_ascii(distinct), pc.match_substring(distinct, " "))
    return distinct.filter(pc.or_(pc.invert(is_plain), pc.is_in(distinct, pa.array(NO_LABEL))))


def by_look(stored: Iterable[Category]) -> Looks:
    groups = defaultdict(list)
    for category in sorted(stored, key=lambda each: each or ""):
        groups[_look(category)].append(category)
    return dict(groups)


def match_categories(
    name: str, text: Values, given: Iterable[Category], stored: Looks, *, asking: bool
) -> tuple[Values, list[str]]:
    """`text` and notes. A category that prints as a stored one does is read as it; a near miss gets a note.

    When only `asking`, a word such as NA that no row has is a missing value, if some row's is missing.
    """
    meant, gaps, doubtful = {}, [], {}
    for new in given:
        alike = stored.get(_look(new), [new])
        if new in alike:
            continue
        if new and (twins := [old for old in alike if old and _print(old) == _print(new)]):
            meant[new] = twins[0]
        elif new and asking and None in alike:
            gaps.append(new)
        else:
            doubtful[new] = alike[0]
    notes = []
    if gaps:
        text = without(text, tuple(gaps))
    if meant:
        text = respelled(text, meant)
        pairs = examples([f"{new!a} as {old!a}" for new, old in meant.items()])
        notes.append(
            f"Column {name!r} has categories that differ from stored ones only in Unicode form or a "
            f"non-breaking space, and were read as those: {pairs}."
        )
    if doubtful:
        pairs = examples([f"{shown(new)} is not {shown(old)}" for new, old in doubtful.items()])
        notes.append(
            f"Column {name!r} has new categories that resemble stored ones: {pairs}. "
            "Spell them alike if they are one."
        )
    return text, notes
