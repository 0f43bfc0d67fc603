"""Work that is queued in Postgres, and so outlives the client that asked for it."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

from pgknn.choices import JobStatus
from pgknn.embedded.stack import Stack
from pgknn.engine.managing.datasets import Datasets
from pgknn.errors import InputError
from pgknn.imports import load_pandas
from pgknn.jobs import queue
from pgknn.report.progress import ProgressBar
from pgknn.results.base import Result

ResultT = TypeVar("ResultT", bound=Result, covariant=True)


class JobQueue:
    """A database's job queue. With the embedded stack, it starts the worker once there is work."""

    def __init__(self, datasets: Datasets, stack: Stack | None) -> None:
        self.server = datasets.server
        self.stack = stack

    def submit(self, dataset: str, kind: str, options: Mapping[str, Any]) -> "Job[Any]":
        job: Job[Any] = Job(self, queue.submit(self.server, dataset, kind, options))
        if self.stack is not None:
            self.stack.start_worker()  # so that the job runs even if nobody waits
        return job

    def embedder(self, dataset: str) -> Callable[[], None]:
        """The call that embeds a dataset's new texts in this process, with the help of any workers."""

        def embed() -> None:
            queue.embed_now(self.server, dataset)
            if self.stack is not None:
                self.stack.start_worker()  # for the rows that SQL may write

        return embed

    def ensure_worker(self, dataset: str) -> None:
        """Call this after a change for which SQL may have queued a job, such as rebuilding the index."""
        if self.stack is not None and queue.has_active(self.server, dataset):
            self.stack.start_worker()


class Job(Generic[ResultT]):
    """Work that is queued in Postgres, and outlives the client that asked for it.

    Get one from `Dataset.tune`, `Dataset.create_index`, `Dataset.audit` or `Dataset.predict_into`, or in any
    client from `Database.job`.

    Attributes
    ----------
    id : int
    dataset : str
    kind : str
        "tune", "index", "audit", "predict_into", "embed", or "learn", which only SQL queues.

    Examples
    --------
    >>> job = penguins.tune(k=[3, 5])
    >>> job.kind, job.dataset
    ('tune', 'example_penguins')
    """

    def __init__(self, jobs: JobQueue, id: int) -> None:
        if isinstance(id, bool) or not str(id).isdecimal():
            raise InputError(f"A job's id is a whole number, not {id!r}.")
        self._server, self._stack = jobs.server, jobs.stack
        state = queue.state(self._server, int(id))
        self.id: int = state.id
        self.dataset: str = state.dataset
        self.kind: str = state.kind

    def __repr__(self) -> str:
        return f"<pgknn.Job {self.id}: {self.kind} of {self.dataset!r}>"

    @property
    def status(self) -> JobStatus:
        """The job's status now: "queued", "running", "done", "failed" or "cancelled".

        Examples
        --------
        >>> job = penguins.audit()
        >>> result = job.wait()
        >>> job.status
        'done'
        """
        return queue.state(self._server, self.id).status

    @property
    def has_worker(self) -> bool:
        """Whether a process is running the job, or a worker that could run it is alive.

        Examples
        --------
        >>> job = penguins.audit()
        >>> result = job.wait() if job.has_worker else job.run()
        >>> result.rows
        344
        """
        return queue.state(self._server, self.id).attended

    def wait(self, timeout: float | None = None) -> ResultT:
        """Wait for workers to finish the job. It goes on after a timeout or Ctrl-C.

        Parameters
        ----------
        timeout : float, optional
            In seconds.

        Returns
        -------
        TuneResult, IndexResult, AuditResult or PredictIntoResult

        Raises
        ------
        JobError
            If the job failed, was cancelled, has no worker, or is not done in time. A failure that its
            owner can mend is an `InputError` or a `RightsError` instead.

        Examples
        --------
        >>> penguins.tune(k=[1, 5, 25]).wait(timeout=60).best["k"]
        25
        """
        if self._stack is not None:
            state = queue.state(self._server, self.id)
            if state.is_active and not state.attended:
                self._stack.start_worker()
        return self._result(lambda progress: queue.wait(self._server, self.id, timeout, progress))

    def run(self) -> ResultT:
        """Do the job in this process. That needs no worker, but shares the work with any.

        Returns
        -------
        TuneResult, IndexResult, AuditResult or PredictIntoResult

        Examples
        --------
        >>> penguins.tune(k=[1, 5, 25]).run().best["k"]
        25
        """
        return self._result(lambda progress: queue.run_here(self._server, self.id, progress))

    def cancel(self) -> bool:
        """Stop the job.

        Returns
        -------
        bool
            False if it had already ended.

        Examples
        --------
        >>> job = penguins.audit()
        >>> stopped = job.cancel()  # True, unless a worker was quicker
        >>> job.cancel()
        False
        """
        return queue.cancel(self._server, self.id)

    def _result(self, finish: Callable[[queue.JobProgress], queue.JobState]) -> ResultT:
        load_pandas()
        with ProgressBar(f"Job {self.id}: {self.kind} {self.dataset}") as bar:
            state = finish(bar.update)
        return cast(ResultT, queue.result(self._server, state))
