"""Categories in queries and writes that are new to a dataset, yet resemble one that it has."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from pgknn.features.schema import NA_WORDS, Column
from pgknn.tables.cells import shown
from pgknn.tables.intervals import stored_intervals
from pgknn.tables.lookalikes import (
    changes,
    differ_in_style,
    examples,
    how_to_keep,
    likeness,
    plain,
    respelled,
)
from pgknn.tables.spool import Values
from pgknn.tables.text import without

Category = str | None
Looks = Mapping[Category, list[Category]]
"""Stored categories, grouped with those that they resemble."""


def _look(category: Category) -> Category:
    return category and re.sub(r"^0+(?=[0-9]+$)", "", likeness(category))  # pandas reads 007 as 7


def _is_gap(category: Category) -> bool:
    return category is None or plain(category) in NA_WORDS


def is_unusual(category: Category) -> bool:
    """Whether it has a space, goes beyond ASCII, or spells a missing value."""
    return category is not None and (not category.isascii() or " " in category or category in NA_WORDS)


def by_look(stored: Iterable[Category]) -> Looks:
    groups = defaultdict(list)
    for category in sorted(stored, key=lambda each: each or ""):
        for look in {_look(category), None if _is_gap(category) else _look(category)}:
            groups[look].append(category)
    return dict(groups)


def resembled(new: Category, stored: Looks) -> list[Category]:
    """The stored categories that `new` may stand for; none if it is stored itself."""
    alike = stored.get(_look(new)) or (stored.get(None, []) if _is_gap(new) else [])
    return [] if new in alike else alike


def match_categories(
    column: Column, text: Values, given: list[Category], stored: Looks, *, asking: bool
) -> tuple[Values, list[str]]:
    """`text` and notes. A new spelling of a stored category is read as it; a doubtful one gets a note.

    When only `asking`, a word such as NA that no row has is a missing value, if some row's is missing.
    """
    name, meant, gaps, doubtful = column.name, {}, [], {}
    added: dict[Category, list[Category]] = {}  # by this write, whose first spelling stands
    known = ChainMap(added, dict(stored)) if stored and not asking else stored
    if intervals := stored_intervals(given, chain.from_iterable(stored.values())):
        text, given = respelled(text, intervals), [new for new in given if new not in intervals]
    for new in given:
        if not (alike := resembled(new, known)):
            if _look(new) not in stored:
                added.setdefault(_look(new), [new])
            continue
        if new is not None and (old := _meant(new, alike, "verbatim" in column.traits, asking)) is not None:
            meant[new] = old
        elif new is not None and asking and _is_gap(new) and None in stored.get(None, ()):
            gaps.append(new)
        else:
            doubtful[new] = alike[0]
    notes = []
    if gaps:
        text = without(text, tuple(gaps))
    if meant:
        text = respelled(text, meant)
        keep = how_to_keep(name, {} if "verbatim" in column.traits else meant)
        how = "case or punctuation" if keep else "Unicode form, padding or a non-breaking space"
        notes.append(
            f"Column {name!r} has categories that differ from stored ones only in {how}, and were read as "
            f"those: {changes(meant)}.{keep}"
        )
    if doubtful:
        pairs = examples([f"{shown(new)} is not {shown(old)}" for new, old in doubtful.items()])
        notes.append(
            f"Column {name!r} has new categories that resemble stored ones: {pairs}. "
            "Spell them alike if they are one."
        )
    return text, notes


def _meant(new: str, alike: list[Category], verbatim: bool, asking: bool) -> str | None:
    texts = [old for old in alike if old is not None and _look(old) == _look(new)]
    if same := [old for old in texts if plain(old) == plain(new)]:
        return same[0]
    if len(texts) != 1:
        return None
    if likeness(new) != likeness(texts[0]):  # a code that has lost its leading zeros
        return texts[0] if asking and not new.startswith("0") else None
    return texts[0] if not verbatim and differ_in_style(new, texts[0]) else None
