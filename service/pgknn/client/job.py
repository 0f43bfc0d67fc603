"""Work that is queued in Postgres, and so outlives the client that asked for it."""

from collections.abc import Callable
from dataclasses import asdict
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pgknn.embedded.stack import Stack
from pgknn.errors import InputError
from pgknn.imports import load_pandas
from pgknn.jobs import queue
from pgknn.report.progress import Bar
from pgknn.store.server import Server

if TYPE_CHECKING:
    import pandas as pd

RESULTS = {
    "tune": "pgknn.client.tuning:TuneResult",
    "index": "pgknn.client.results:IndexResult",
    "audit": "pgknn.client.results:AuditResult",
}
"""By kind, the class that presents its stored result."""

LISTED = [
    "id",
    "dataset",
    "kind",
    "status",
    "parts_done",
    "parts_total",
    "created_at",
    "finished_at",
    "error",
]


class Job:
    """Get one from `Dataset.tune`, `create_index` or `audit`, or from any client with `db.job(id)`."""

    def __init__(self, server: Server, id: int, stack: Stack | None = None) -> None:
        if isinstance(id, bool) or not str(id).isdecimal():
            raise InputError(f"A job's id is a whole number, not {id!r}.")
        self._server, self._stack = server, stack
        state = queue.state(server, int(id))
        self.id, self.dataset, self.kind = state.id, state.dataset, state.kind

    def __repr__(self) -> str:
        return f"<pgknn.Job {self.id}: {self.kind} of {self.dataset!r}>"

    @property
    def status(self) -> str:
        """queued, running, done, failed or cancelled."""
        return queue.state(self._server, self.id).status

    def wait(self, timeout: float | None = None) -> Any:
        """The result, once workers have finished. The job goes on if `timeout` seconds pass, or on Ctrl-C."""
        if self._stack is not None:
            state = queue.state(self._server, self.id)
            if state.is_active and not state.attended:
                self._stack.start_worker()
        return self._follow(lambda progress: queue.wait(self._server, self.id, timeout, progress))

    def run(self) -> Any:
        """The result, computed in this process. It needs no worker, but shares the parts with any."""
        return self._follow(lambda progress: queue.run_here(self._server, self.id, progress))

    def cancel(self) -> bool:
        """Stop the job. False if it had already ended."""
        return queue.cancel(self._server, self.id)

    def _follow(self, finish: Callable[[queue.Progress], queue.JobState]) -> Any:
        load_pandas()
        with Bar(f"Job {self.id}: {self.kind} {self.dataset}") as bar:
            state = finish(bar.show)
        return resolve_name(RESULTS[self.kind])(self._server, queue.result(self._server, state))


def submit(server: Server, stack: Stack | None, dataset: str, kind: str, request: dict[str, Any]) -> Job:
    """Queue a job. The embedded stack starts its worker, so that the job runs even if nobody waits."""
    job = Job(server, queue.submit(server, dataset, kind, request), stack)
    if stack is not None:
        stack.start_worker()
    return job


def attend(server: Server, stack: Stack | None, dataset: str) -> None:
    """Start the embedded worker if SQL has queued a job on the dataset."""
    if stack is not None and any(state.is_active for state in queue.listing(server, dataset)):
        stack.start_worker()


def jobs_table(server: Server, dataset: str | None = None) -> "pd.DataFrame":
    """A row for each job that this role may see, oldest first."""
    import pandas as pd

    return pd.DataFrame([asdict(state) for state in queue.listing(server, dataset)], columns=LISTED)
