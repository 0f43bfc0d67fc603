"""Column names: validating those of a source, and matching those that a user types."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from pgknn.errors import InputError, unknown
from pgknn.features.limits import MAX_COLUMNS, MAX_NAME_LENGTH


def name_key(name: str) -> str:
    """The name without case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered_names(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def find_name(name: str, valid: Collection[str]) -> str | None:
    """`name` if it is valid, else the only valid name with the same `name_key`, else None."""
    if name in valid:
        return name
    key = name_key(name)
    similar = [option for option in valid if name_key(option) == key]
    if len(similar) > 1:
        raise InputError(f"{name!r} could mean column {similar[0]!r} or {similar[1]!r}. Spell it exactly.")
    return similar[0] if similar else None


def resolve_name(name: object, valid: Collection[str], what: str = "column") -> str:
    """As `find_name`, but an unknown name is an error."""
    if (found := find_name(str(name), valid)) is None:
        raise unknown(what, name, valid)
    return found


def resolve_names(names: Iterable[str], valid: Collection[str], what: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(resolve_name(name, valid, what) for name in names))


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, with _2, _3 and so on if it is taken."""
    used = set(map(name_key, taken))
    name, number = wanted, 1
    while name_key(name) in used:
        number += 1
        name = f"{wanted}_{number}"
    return name


def check_column_count(count: int, *, with_id: bool = True) -> None:
    # The id does not count, or the export of a table whose ids were generated could not be read again.
    if count > MAX_COLUMNS + with_id:
        raise InputError(
            f"There are {count:,} columns, and the limit is {MAX_COLUMNS:,} besides the id. "
            "Give wide numeric data as a 2-D array or a column of vectors."
        )


def check_names(names: Sequence[str]) -> None:
    check_column_count(len(names))
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if len(name) > MAX_NAME_LENGTH or "\0" in name:
            raise InputError(
                f"Column {number} is named {name[:40]!r}, but a name has at most {MAX_NAME_LENGTH:,} "
                "characters and no NUL. Rename it."
            )
        if seen.setdefault(name, number) != number:
            raise InputError(f"Columns {seen[name]} and {number} are both named {name!r}. Rename one.")
