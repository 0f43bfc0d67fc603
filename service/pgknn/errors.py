"""Everything that pgknn raises."""

import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """The root of all pgknn errors."""


class InputError(Error, ValueError):
    """Rows, settings or options that cannot be used. Nothing was changed."""


class NotFoundError(InputError, KeyError):
    """No dataset, row or job goes by that name or id."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the message


class RightsError(Error):
    """The database role may not do this."""


class ServerError(Error):
    """Postgres or Redis is unreachable, not set up, or failed."""


class JobError(Error):
    """A job failed, was cancelled, or has no worker to run it."""


class DataWarning(UserWarning):
    """A choice that pgknn made about the data, or a doubt about it, that its owner should know of."""


def warn(notes: Iterable[str]) -> None:
    """Issue each note as a `DataWarning`, from the line of the user's own code that led to it."""
    for note in notes:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("pgknn.", "contextlib")):
            frame, level = frame.f_back, level + 1
        warnings.warn(note, DataWarning, stacklevel=level)


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, pointing to the nearest one that is."""
    by_folded = {option.casefold(): option for option in valid}
    if close := get_close_matches(str(name).casefold(), by_folded, n=1):
        return InputError(f"Unknown {what} {name!r}. Did you mean {by_folded[close[0]]!r}?")
    options = list(by_folded.values())
    listed = ", ".join(options[:20]) + (", …" if len(options) > 20 else "")
    return InputError(f"Unknown {what} {name!r}. Choose from: {listed}.")
