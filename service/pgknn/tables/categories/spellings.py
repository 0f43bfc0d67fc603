"""Recognises one category under several spellings. 1_common/37_lookalikes.sql has the same rules."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from pgknn.tables.arrow.blocks import ArrowColumn, iter_blocks
from pgknn.tables.arrow.compute import replace_values
from pgknn.tables.messages import examples

MIN_WORD_LENGTH = 3  # below this, case or a dot may be all that tells grades, codes and units apart
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u2060\ufeff"))
_EXPONENT = re.compile("[²³¹\u2070-\u209f]")  # NFKC would make 10² into 102
_MAX_BYTES_COUNTED = 1 << 20
_ROWS_PER_COUNT = 1 << 16


def normalize(text: str) -> str:
    """Remove invisible differences: Unicode form, letter width, padding and the kind of space."""
    if not text.isascii():
        text = unicodedata.normalize("NFC" if _EXPONENT.search(text) else "NFKC", text.translate(_INVISIBLE))
    return " ".join(filter(None, text.strip().split(" ")))


def spelling_key(text: str) -> str:
    """Equal for texts that differ only by `normalize`, case or a final dot."""
    return _stem(text).casefold()


def group_by_spelling(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[spelling_key(text)].append(text)
    return groups


def are_same_word(left: str, right: str) -> bool:
    """Whether two texts with one `spelling_key` are one word, unlike a and A, C and C., or Aaa and AAA."""
    left, right = _stem(left), _stem(right)
    return len(left) >= MIN_WORD_LENGTH if left == right else _is_word(left) and _is_word(right)


def _stem(text: str) -> str:
    return normalize(text).removesuffix(".")


def _is_word(text: str) -> bool:
    """Whether it is an ordinary word in an ordinary case, as opposed to a code."""
    letters = set(filter(str.isalpha, text.lower()))
    return (
        text in (text.lower(), text.upper(), text.title(), text.capitalize())
        and not re.search("[0-9]", text)
        and (len(letters) >= MIN_WORD_LENGTH or text.lower() == "no")
    )


def _value_counts(text: ArrowColumn) -> Counter[str]:
    """How many rows have each value; nothing for free text, whose values take too much room to list."""
    counts: Counter[str] = Counter()
    size = 0
    for _, block in iter_blocks(text):
        for start in range(0, len(block), _ROWS_PER_COUNT):
            values, occurrences = block.slice(start, _ROWS_PER_COUNT).drop_null().value_counts().flatten()
            found = dict(zip(values.to_pylist(), occurrences.to_pylist(), strict=True))
            size += sum(map(len, found.keys() - counts.keys()))
            if size > _MAX_BYTES_COUNTED:
                return Counter()
            counts.update(found)
    return counts


def merge_spellings(name: str, text: ArrowColumn, *, verbatim: bool) -> tuple[ArrowColumn, list[str]]:
    """Change each rare spelling in a new column to the usual one. Returns the column, and notes."""
    counts = _value_counts(text)
    if len(counts) >= max(10, 0.9 * counts.total()):  # names or prose, not categories
        return text, []
    replacements: dict[str, str] = {}
    kept_apart = []
    commonest_first = sorted(counts, key=lambda value: (-counts[value], value != _stem(value)))
    for key, group in group_by_spelling(commonest_first).items():
        kept = group[:1]
        for value in group[1:] if key else ():
            if same := [other for other in kept if normalize(other) == normalize(value)]:
                replacements[value] = same[0]
            elif not verbatim and _is_typo(value, group[0], counts):
                replacements[value] = group[0]
            else:
                kept.append(value)
        if len(kept) > 1 and not verbatim:
            kept_apart.append(" and ".join(map(repr, kept)))
    notes = []
    if replacements:
        text = replace_values(text, replacements)
        notes.append(
            f"Column {name!r} has values that were read as their usual spelling: "
            f"{describe_replacements(replacements)}.{advice_to_keep_apart(name, replacements)}"
        )
    if kept_apart:
        notes.append(
            f"Column {name!r} has values that differ only by case or a final dot, and were kept apart: "
            f"{examples(kept_apart)}. Spell them alike if they are one; if not, pass categorical=[{name!r}]."
        )
    return text, notes


def _is_typo(value: str, usual: str, counts: Counter[str]) -> bool:
    """Polish and polish may both be meant, so another case is a typo only where it is rare."""
    is_rare = counts[value] * 10 <= counts[usual] or counts[value] == 1 < counts[usual]
    return are_same_word(value, usual) and (is_rare or _stem(value) == _stem(usual))


def describe_replacements(replacements: Mapping[str, str]) -> str:
    return examples([f"{new!a} as {old!a}" for new, old in replacements.items()])


def advice_to_keep_apart(name: str, replacements: Mapping[str, str]) -> str:
    if all(normalize(new) == normalize(old) for new, old in replacements.items()):
        return ""
    return f" If they really differ, create the dataset with categorical=[{name!r}]."
