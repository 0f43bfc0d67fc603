"""Categories that print exactly as stored ones do, yet are other characters."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

import pyarrow.compute as pc

from pgknn.tables.labels import examples, respelled
from pgknn.tables.spool import Values

_NO_BREAK = "\xa0\u2007\u202f"
_AS_SPACES = str.maketrans(dict.fromkeys(_NO_BREAK, " "))


def _look(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip(_NO_BREAK).translate(_AS_SPACES)


def respellable(text: Values) -> list[str]:
    """The distinct values that could be written another way: those with a space or beyond ASCII."""
    distinct = text.unique().drop_null()
    is_plain = pc.and_not(pc.string_is_ascii(distinct), pc.match_substring(distinct, " "))
    return list(distinct.filter(pc.invert(is_plain)).to_pylist())


def by_look(stored: Iterable[str | None]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for category in sorted(filter(None, stored)):
        groups[_look(category)].append(category)
    return dict(groups)


def match_categories(
    name: str, text: Values, given: Iterable[str], stored: Mapping[str, list[str]]
) -> tuple[Values, list[str]]:
    """`text`, with each of `given` that only looks like a category in `stored` (see `by_look`) read as it."""
    alike = {category: stored.get(_look(category), [category]) for category in given}
    meant = {category: group[0] for category, group in alike.items() if category not in group}
    if not meant:
        return text, []
    note = (
        f"Column {name!r} has categories that differ from stored ones only in Unicode form or a non-breaking "
        f"space, and were read as those: {examples([f'{new!a} as {old!a}' for new, old in meant.items()])}."
    )
    return respelled(text, meant), [note]
