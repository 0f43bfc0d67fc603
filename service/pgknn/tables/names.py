"""Column names: checked as a source gives them, and matched as people type them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from pgknn.errors import InputError, unknown
from pgknn.tables.types import MAX_COLUMNS, MAX_NAME_LENGTH


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def find(name: str, valid: Collection[str]) -> str | None:
    """The valid name that is `name`, or else the only one that differs from it just in case and spaces."""
    if name in valid:
        return name
    key = folded(name)
    alike = [option for option in valid if folded(option) == key]
    if len(alike) > 1:
        raise InputError(f"{name!r} could mean column {alike[0]!r} or {alike[1]!r}. Spell it exactly.")
    return alike[0] if alike else None


def resolve(name: object, valid: Collection[str], what: str = "column") -> str:
    if (found := find(str(name), valid)) is None:
        raise unknown(what, name, valid)
    return found


def resolve_all(names: Iterable[str], valid: Collection[str], what: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(resolve(name, valid, what) for name in names))


def free_name(wanted: str, taken: Iterable[str]) -> str:
    used = {folded(name) for name in taken}
    name, number = wanted, 1
    while folded(name) in used:
        number += 1
        name = f"{wanted}_{number}"
    return name


def check_width(count: int, *, with_id: bool = True) -> None:
    """The id does not count, or the export of a table whose ids were generated could not be read again."""
    if count > MAX_COLUMNS + with_id:
        raise InputError(
            f"There are {count:,} columns, and the limit is {MAX_COLUMNS:,} besides the id. "
            "Give wide numeric data as a 2-D array or a column of vectors."
        )


def check_names(names: Sequence[str]) -> None:
    check_width(len(names))
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if len(name) > MAX_NAME_LENGTH or "\0" in name:
            raise InputError(
                f"Column {number} is named {name[:40]!r}, but a name has at most {MAX_NAME_LENGTH:,} "
                "characters and no NUL. Rename it."
            )
        if seen.setdefault(name, number) != number:
            raise InputError(f"Columns {seen[name]} and {number} are both named {name!r}. Rename one.")
