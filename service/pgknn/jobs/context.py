"""What the code of a job is given while it runs one part."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Self

from pgknn.engine.calls.session import CallOptions, Session, open_session
from pgknn.engine.memory.cache import DatasetCache
from pgknn.errors import Error, JobError, RightsError
from pgknn.features.info import DatasetInfo
from pgknn.jobs import payloads
from pgknn.jobs.payloads import Payload
from pgknn.search import jit
from pgknn.store import deputies, parts
from pgknn.store.interruptible import InterruptibleServer
from pgknn.store.parts import Lease, Part
from pgknn.store.server import Server

HEARTBEAT_SECONDS = 1.0
MUTEX_POLL_SECONDS = 0.2


@dataclass
class KeptState:
    """What consecutive parts of one job share in one process."""

    loaded: dict[str, Payload] = field(default_factory=dict)
    cache: DatasetCache | None = None


class JobContext:
    """A job, as seen by the process that holds the lease on one of its parts.

    Inside its `with` block a heartbeat renews the lease, and cancels the part's statements if it is lost.
    """

    def __init__(self, queue_server: Server, lease: Lease, part: Part, kept: KeptState) -> None:
        self.id = lease.job
        self.dataset, self.dataset_uuid = part.dataset, part.dataset_uuid
        self.request = part.request  # unchecked, since SQL can queue anything
        self.workers = part.workers  # processes that may share the job; at least 1
        self.lease_lost = Event()
        self._queue_server, self.lease, self._kept = queue_server, lease, kept
        self._deputy = part.deputy
        self._dataset_server: Server | None = None
        self._finished = Event()
        self._heartbeat = Thread(target=self._renew_lease, name="pgknn-heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._heartbeat.join()
        if self._deputy and self._dataset_server:
            self._dataset_server.close()

    @property
    def server(self) -> Server:
        """The only way to the dataset: on a worker, it has no more rights than the dataset's owner."""
        if self._dataset_server is None:  # most parts only `load`, and so need no deputy role
            self._dataset_server = (
                deputies.create(self._queue_server, self._deputy, self.lease)
                if self._deputy
                else self._queue_server
            )
        return self._dataset_server

    @contextmanager
    def open_session(
        self, options: CallOptions | None = None, *, keep_rows: bool = False
    ) -> Iterator[Session]:
        """Raises if row-level security hides rows, since what a job stores would then pass for the whole.

        With `keep_rows`, the dataset stays cached for the parts that follow in this process.
        """
        cache = self._kept.cache or DatasetCache(self.server, self.dataset)
        cache.server = self.server  # each lease has a deputy of its own
        if keep_rows:
            self._kept.cache = cache
        with open_session(cache, options) as session:
            self.check_dataset(session.info)
            if session.row_security:
                raise RightsError(
                    f"Forced row-level security hides rows of dataset {self.dataset!r} from the role that "
                    "ran this job. Run the worker, or job.run(), as an owner that has BYPASSRLS."
                )
            yield session

    def check_dataset(self, info: DatasetInfo) -> None:
        """Raise if another dataset has taken the name of this job's."""
        if info.uuid != self.dataset_uuid:
            raise JobError(
                f"Dataset {self.dataset!r} was replaced after this job was queued. Queue it again."
            )

    def save(self, key: str, payload: Payload) -> None:
        """Store `payload` in Postgres for later parts, on any machine, until the job ends."""
        packed = payloads.pack(payload)
        parts.save_data(self._queue_server, self.lease, key, packed)
        self._kept.loaded[key] = payloads.unpack(packed)

    def load(self, key: str) -> Payload:
        """What was saved under `key`. Parts that follow in this process share it: do not change it."""
        if key not in self._kept.loaded:
            self._kept.loaded[key] = payloads.unpack(parts.load_data(self._queue_server, self.lease, key))
        return self._kept.loaded[key]

    @contextmanager
    def dataset_mutex(self) -> Iterator[None]:
        """Exclude other parts that ask for this dataset's mutex. It ties up no connection."""
        try:
            while not parts.acquire_mutex(self._queue_server, self.lease):
                self.lease_lost.wait(MUTEX_POLL_SECONDS)
                self.check_cancelled()
            yield
        finally:
            with suppress(Error):  # it expires by itself
                parts.release_mutex(self._queue_server, self.lease)

    def check_cancelled(self) -> None:
        """Raise if the lease is lost. It costs nothing, so call it between blocks of work."""
        if self.lease_lost.is_set():
            raise JobError(f"Job {self.id} was cancelled, or this part of it has passed to another process.")

    def _renew_lease(self) -> None:
        while not self._finished.wait(HEARTBEAT_SECONDS):
            with suppress(Error):  # the lease outlasts a short outage
                if jit.is_compiling():  # whoever waits for the job does not see this process's log
                    parts.announce_compiling(self._queue_server, self.id)
                if not parts.renew(self._queue_server, self.lease) and not self._finished.is_set():
                    self.lease_lost.set()
                    if isinstance(self._dataset_server, InterruptibleServer):  # a client's is shared
                        self._dataset_server.interrupt()
