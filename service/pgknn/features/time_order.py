"""The order in which a dataset's rows arrive."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TimeOrder:
    columns: tuple[str, ...] = ()  # one, or a year and its finer parts; none if there is no order
    evidence: Literal["stored", "targets"] | None = None  # what showed it, unless the user named it
    note: str | None = None  # the same in words

    def __bool__(self) -> bool:
        return bool(self.columns)

    def __str__(self) -> str:
        return ", ".join(map(repr, self.columns))
