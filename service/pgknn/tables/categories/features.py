"""Matches the categories in a query or a write to the spellings that the dataset has stored."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from pgknn.features.schema import NA_WORDS, Column
from pgknn.tables.arrow.blocks import ArrowColumn
from pgknn.tables.arrow.compute import replace_values
from pgknn.tables.categories.spellings import (
    advice_to_keep_apart,
    are_same_word,
    describe_replacements,
    normalize,
    spelling_key,
)
from pgknn.tables.messages import examples, preview
from pgknn.tables.parsing.intervals import match_intervals
from pgknn.tables.parsing.text import words_to_null

Category = str | None
CategoryGroups = Mapping[Category, list[Category]]
"""Stored categories by spelling key. Those that may stand for a missing value are also under None."""


def _key(category: Category) -> Category:
    return category and re.sub(r"^0+(?=[0-9]+$)", "", spelling_key(category))  # pandas reads 007 as 7


def _is_na(category: Category) -> bool:
    return category is None or normalize(category) in NA_WORDS


def is_unusual(category: Category) -> bool:
    """Whether it has a space, goes beyond ASCII, or spells a missing value."""
    return category is not None and (not category.isascii() or " " in category or category in NA_WORDS)


def group_categories(stored: Iterable[Category]) -> CategoryGroups:
    groups = defaultdict(list)
    for category in sorted(stored, key=lambda value: value or ""):
        for key in {_key(category), None if _is_na(category) else _key(category)}:
            groups[key].append(category)
    return dict(groups)


def similar_categories(new: Category, stored: CategoryGroups) -> list[Category]:
    """The stored categories that `new` may stand for; none if it is stored itself."""
    similar = stored.get(_key(new)) or (stored.get(None, []) if _is_na(new) else [])
    return [] if new in similar else similar


def match_categories(
    column: Column, text: ArrowColumn, given: list[Category], stored: CategoryGroups, *, querying: bool
) -> tuple[ArrowColumn, list[str]]:
    """Change each new spelling of a stored category to the stored one. Returns the column, and notes.

    `given` are the distinct values to look at. When `querying`, a word such as NA that no stored row has
    becomes null, if some stored row is null.
    """
    name, verbatim = column.name, "verbatim" in column.traits
    replacements, na_words, kept_apart = {}, [], {}
    added: dict[Category, list[Category]] = {}  # by this write, whose first spelling stands
    known = ChainMap(added, dict(stored)) if stored and not querying else stored
    if intervals := match_intervals(given, chain.from_iterable(stored.values())):
        text, given = replace_values(text, intervals), [new for new in given if new not in intervals]
    for new in given:
        if not (similar := similar_categories(new, known)):
            if _key(new) not in stored:
                added.setdefault(_key(new), [new])
            continue
        if new is not None and (old := _stored_spelling(new, similar, verbatim, querying)) is not None:
            replacements[new] = old
        elif new is not None and querying and _is_na(new) and None in stored.get(None, ()):
            na_words.append(new)
        else:
            kept_apart[new] = similar[0]
    notes = []
    if na_words:
        text = words_to_null(text, tuple(na_words))
    if replacements:
        text = replace_values(text, replacements)
        keep = advice_to_keep_apart(name, {} if verbatim else replacements)
        how = "case or punctuation" if keep else "Unicode form, padding or a non-breaking space"
        notes.append(
            f"Column {name!r} has categories that differ from stored ones only in {how}, and were read as "
            f"those: {describe_replacements(replacements)}.{keep}"
        )
    if kept_apart:
        pairs = examples([f"{preview(new)} is not {preview(old)}" for new, old in kept_apart.items()])
        notes.append(
            f"Column {name!r} has new categories that resemble stored ones: {pairs}. "
            "Spell them alike if they are one."
        )
    return text, notes


def _stored_spelling(new: str, similar: list[Category], verbatim: bool, querying: bool) -> str | None:
    """The one of the similar stored categories that `new` is surely a spelling of, if any."""
    texts = [old for old in similar if old is not None and _key(old) == _key(new)]
    if same := [old for old in texts if normalize(old) == normalize(new)]:
        return same[0]
    if len(texts) != 1:
        return None
    if spelling_key(new) != spelling_key(texts[0]):  # a code that has lost its leading zeros
        return texts[0] if querying and not new.startswith("0") else None
    return texts[0] if not verbatim and are_same_word(new, texts[0]) else None
