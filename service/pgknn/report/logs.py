"""What a log may say of an error, and the handler of pgknn's own programs.

An error's message can quote a row, so a log names only its class, its SQLSTATE and where it arose.
"""

import logging
import os
import re
import traceback
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from pgknn.errors import unknown
from pgknn.report.formatting import printable

LEVEL_VARIABLE = "PGKNN_LOG_LEVEL"
LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
MOST_FRAMES = 8

library_log = logging.getLogger("pgknn")


def chosen_level(given: str | None = None) -> str | None:
    """The level that is given, or else that of the environment, if either is."""
    level = given or os.environ.get(LEVEL_VARIABLE)
    if level and level.upper() not in LEVELS:
        raise unknown("log level", level, map(str.lower, LEVELS))
    return level.upper() if level else None


def cause(error: BaseException) -> str:
    """An error without its message, unless it is a failure to connect, which can know of no row."""
    name, earlier = type(error).__name__, error
    while not hasattr(earlier, "sqlstate") and earlier.__context__:
        earlier = earlier.__context__
    if state := getattr(earlier, "sqlstate", None):
        return f"{name} (SQLSTATE {state}, {type(earlier).__name__})"
    if hasattr(earlier, "sqlstate") and any(
        each.__name__ == "OperationalError" for each in type(earlier).mro()
    ):
        return f"{name} ({printable(' '.join(str(earlier).split()))})"
    return name


def origin(error: BaseException) -> str:
    """The end of the traceback on one line, innermost first."""
    frames = traceback.extract_tb(error.__traceback__)[::-1][:MOST_FRAMES]
    return " < ".join(f"{Path(each.filename).name}:{each.lineno} {each.name}" for each in frames)


def log_to_stderr(level: str) -> None:
    """For the command line: pgknn's own records."""
    library_log.setLevel(level)
    library_log.handlers = [_handler(())]


def log_everything_to_stderr(
    level: str, secrets: Iterable[str], meanings: Mapping[type[Warning], str]
) -> None:
    """For a worker: other libraries' records too, from WARNING up, since below it they quote their data.

    So may a warning. It is logged as what `meanings` says of its class, or else by its class and place.
    """

    def log_warning(_: object, category: type[Warning], filename: str, lineno: int, *rest: object) -> None:
        library_log.warning(meanings.get(category, f"{category.__name__} at {Path(filename).name}:{lineno}"))

    library_log.setLevel(level)
    threshold = max(logging.WARNING, library_log.level)
    logging.basicConfig(level=threshold, handlers=[_handler(secrets)], force=True)
    logging.captureWarnings(True)  # first, or Celery's call would undo the next line
    warnings.showwarning = log_warning  # type: ignore[assignment]


def _handler(secrets: Iterable[str]) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLineFormatter(secrets))
    return handler


class _OneLineFormatter(logging.Formatter):
    """A record is one line, with no secret. A server's reply can repeat the password that it was sent."""

    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__()
        self._secrets = "|".join(map(re.escape, sorted(filter(None, secrets), key=len, reverse=True)))

    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            for quoted in filter(None, (repr(error), str(error))):
                text = text.replace(quoted, "…")
            text += f" {cause(error)} at {origin(error)}"
        if self._secrets:
            text = re.sub(self._secrets, "***", text)
        time = self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z")
        return f"{time} {record.levelname} {record.name}[{record.process}] {printable(text)}"
