"""A progress bar on standard error."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

from pgknn.report.wording import printable

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 0.5


class Bar:
    """Appears only on a terminal or in a notebook, and only once the work has proved slow."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._due = time.monotonic() + PATIENCE_SECONDS
        self._done, self._total = 0.0, 0.0
        self._shown: Progress | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._shown is not None:
            self._shown.stop()

    def expect(self, more: float) -> None:
        self._total += more

    def advance(self, more: float) -> None:
        with self._lock:
            self.show(self._done + more, self._total)

    def show(self, done: float, total: float) -> None:
        self._done, self._total = done, total
        if self._shown is None and time.monotonic() > self._due and _is_watched():
            self._shown = self._start()
        if self._shown is not None:
            self._shown.update(self._shown.task_ids[0], completed=done, total=total or None)

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        shown = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        shown.add_task(escape(printable(self._title)))
        shown.start()
        return shown


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
