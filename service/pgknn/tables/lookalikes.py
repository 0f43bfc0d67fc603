"""One category under several spellings. catalog/37_lookalikes.sql has the same rules."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.spool import Values, blocks_of, each

SHORTEST_WORD = 3  # below this, case or a dot may be all that tells grades, codes and units apart
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u2060\ufeff"))
_EXPONENT = re.compile("[²³¹\u2070-\u209f]")  # NFKC would make 10² into 102
_MOST_BYTES_COUNTED = 1 << 20
_ROWS_AT_ONCE = 1 << 16


def plain(text: str) -> str:
    """Without what a reader cannot see: Unicode form, letter width, padding and the kind of space."""
    if not text.isascii():
        text = unicodedata.normalize("NFC" if _EXPONENT.search(text) else "NFKC", text.translate(_INVISIBLE))
    return " ".join(filter(None, text.strip().split(" ")))


def likeness(text: str) -> str:
    return plain(text).removesuffix(".").casefold()


def by_likeness(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[likeness(text)].append(text)
    return groups


def differ_in_style(left: str, right: str) -> bool:
    """Whether two texts of one likeness are the same word, unlike a and A, C and C., or Aaa and AAA."""
    left, right = _stem(left), _stem(right)
    return len(left) >= SHORTEST_WORD if left == right else _is_word(left) and _is_word(right)


def _stem(text: str) -> str:
    return plain(text).removesuffix(".")


def _is_word(text: str) -> bool:
    letters = set(filter(str.isalpha, text.lower()))
    return (
        text in (text.lower(), text.upper(), text.title(), text.capitalize())
        and not re.search("[0-9]", text)
        and (len(letters) >= SHORTEST_WORD or text.lower() == "no")
    )


def counted(text: Values) -> Counter[str]:
    """How many rows have each value; nothing for free text, whose values take too much room to list."""
    counts: Counter[str] = Counter()
    size = 0
    for _, block in blocks_of(text):
        for start in range(0, len(block), _ROWS_AT_ONCE):
            values, times = block.slice(start, _ROWS_AT_ONCE).drop_null().value_counts().flatten()
            found = dict(zip(values.to_pylist(), times.to_pylist(), strict=True))
            size += sum(map(len, found.keys() - counts.keys()))
            if size > _MOST_BYTES_COUNTED:
                return Counter()
            counts.update(found)
    return counts


def merged(name: str, text: Values, *, verbatim: bool) -> tuple[Values, list[str]]:
    """A new column with each stray spelling changed to the usual one, and notes on those and the doubtful."""
    counts = counted(text)
    if len(counts) >= max(10, 0.9 * counts.total()):  # names or prose, not categories
        return text, []
    meant: dict[str, str] = {}
    doubtful = []
    for key, group in by_likeness(
        sorted(counts, key=lambda each: (-counts[each], each != _stem(each)))
    ).items():
        kept = group[:1]
        for value in group[1:] if key else ():
            if same := [each for each in kept if plain(each) == plain(value)]:
                meant[value] = same[0]
            elif not verbatim and _is_stray(value, group[0], counts):
                meant[value] = group[0]
            else:
                kept.append(value)
        if len(kept) > 1 and not verbatim:
            doubtful.append(" and ".join(map(repr, kept)))
    notes = []
    if meant:
        text = respelled(text, meant)
        notes.append(
            f"Column {name!r} has values that were read as their usual spelling: {changes(meant)}."
            f"{how_to_keep(name, meant)}"
        )
    if doubtful:
        notes.append(
            f"Column {name!r} has values that differ only by case or a final dot, and were kept apart: "
            f"{examples(doubtful)}. Spell them alike if they are one; if not, pass categorical=[{name!r}]."
        )
    return text, notes


def _is_stray(value: str, usual: str, counts: Counter[str]) -> bool:
    """Polish and polish may both be meant, so another case is a slip only where it is rare."""
    is_rare = counts[value] * 10 <= counts[usual] or counts[value] == 1 < counts[usual]
    return differ_in_style(value, usual) and (is_rare or _stem(value) == _stem(usual))


def examples(pairs: list[str]) -> str:
    return "; ".join(pairs[:3]) + (f"; and {len(pairs) - 3} more" if len(pairs) > 3 else "")


def changes(meant: Mapping[str, str]) -> str:
    return examples([f"{new!a} as {old!a}" for new, old in meant.items()])


def how_to_keep(name: str, meant: Mapping[str, str]) -> str:
    if all(plain(new) == plain(old) for new, old in meant.items()):
        return ""
    return f" If they really differ, create the dataset with categorical=[{name!r}]."


def respelled(text: Values, meant: Mapping[str, str]) -> Values:
    given, stored = pa.array(meant.keys(), pa.string()), pa.array(meant.values(), pa.string())
    return each(lambda block: pc.coalesce(stored.take(pc.index_in(block, given)), block), text)
