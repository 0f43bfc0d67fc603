"""A progress bar on standard error."""

import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from pgknn.report.formatting import printable

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY_SECONDS = 0.5


class ProgressBar:
    """Appears only on a terminal or in a notebook, and only once the work has proved slow."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._show_at = time.monotonic() + DELAY_SECONDS
        self._done, self._total = 0.0, 0.0
        self._display: Progress | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._display is not None:
            self._display.stop()

    def expect(self, more: float) -> None:
        """Add to the total."""
        self._total += more

    def stage(self, more: float) -> Callable[[float], None]:
        """Add to the total, and return the function to call as that work is done."""
        self.expect(more)
        return self.advance

    def advance(self, more: float) -> None:
        with self._lock:
            self.update(self._done + more, self._total)

    def update(self, done: float, total: float) -> None:
        self._done, self._total = done, total
        if self._display is None and time.monotonic() > self._show_at and _is_interactive():
            self._display = self._start()
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=done, total=total or None)

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        display.add_task(escape(printable(self._title)))
        display.start()
        return display


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
