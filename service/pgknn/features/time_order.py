"""The order in which a dataset's rows arrive."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimeOrder:
    columns: tuple[str, ...] = ()  # one, or a year and its finer parts; none if there is no order
    note: str | None = None  # on how it was found, unless the user named it

    def __bool__(self) -> bool:
        return bool(self.columns)

    def __str__(self) -> str:
        return ", ".join(map(repr, self.columns))
