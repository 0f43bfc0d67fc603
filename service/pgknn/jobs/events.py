"""What the log says of jobs. Each record also has `job`, `kind` and `dataset` as attributes."""

import logging
from contextlib import suppress
from typing import NamedTuple

from pgknn.errors import Error
from pgknn.report.formatting import printable
from pgknn.store import jobs
from pgknn.store.jobs import JobState
from pgknn.store.server import Server

log = logging.getLogger("pgknn.jobs")
# Or Python would print, for a host with no handler, what is also raised.
log.addHandler(logging.NullHandler())


class JobLog(NamedTuple):
    """SQL can queue any text as a kind, and a dataset can have any name, so both are escaped."""

    job: int
    kind: str
    dataset: str

    def write(self, level: int, message: str, *values: object) -> None:
        if self.kind == "upkeep" and level == logging.INFO:
            level = logging.DEBUG
        named = self.job, printable(self.kind), self.dataset
        log.log(level, f"Job %d (%s of %r) {message}", *named, *values, extra=self._asdict(), stacklevel=2)


def log_end(state: JobState) -> None:
    if state.finished_at is None:
        return
    job = JobLog(state.id, state.kind, state.dataset)
    began = state.started_at or state.finished_at
    times = (state.finished_at - began).total_seconds(), (began - state.created_at).total_seconds()
    if state.status == "failed":
        message = "failed after %.2f s, and %.2f s in the queue, with %s."
        message += " Its row has the whole error." * (state.kind != "upkeep")  # which knn.jobs does not list
        job.write(logging.ERROR, message, *times, printable(str(state.error_class)))
    else:
        ending = "finished in" if state.status == "done" else "was cancelled after"
        job.write(logging.INFO, "%s %.2f s, and %.2f s in the queue.", ending, *times)


def log_if_ended(server: Server, id: int) -> None:
    """Asks Postgres, since a commit does nothing once its lease is lost."""
    with suppress(Error):
        log_end(jobs.state(server, id))
