"""What a kind of job is given and what it gives back. A kind is a module with `advance` and `run`."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, cast

from pgknn.errors import Error, JobError, unknown
from pgknn.jobs import payloads
from pgknn.jobs.hold import Hold
from pgknn.store import parts
from pgknn.store.jobs import JobState
from pgknn.store.server import Server

Spec = dict[str, Any]  # JSON values
Payload = dict[str, Any]  # JSON values and numpy arrays (not of objects), nested at will

TURN_SECONDS = 0.2
KINDS = {name: f"pgknn.jobs.{name}" for name in ("tune", "index", "audit")}


class Done(NamedTuple):
    spec: Spec
    payload: Payload


@dataclass(frozen=True)
class Outcome:
    """What a finished job keeps. NaN and infinity are stored as null."""

    result: dict[str, Any]
    trials: list[dict[str, Any]] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Assignment:
    """A job, as seen by the process that holds the lease on one of its parts."""

    id: int
    dataset: str
    uuid: str
    request: dict[str, Any]  # as the user gave it: the kind checks it
    workers: int  # processes that may share the job
    _hold: Hold
    _thawed: dict[str, Payload]

    @property
    def server(self) -> Server:
        """The only way to the dataset: on a worker, it has no more rights than the dataset's owner."""
        return self._hold.dataset_server

    def freeze(self, key: str, payload: Payload) -> None:
        """Keep `payload` for later parts, on any machine, until the job ends."""
        packed = payloads.pack(payload)
        parts.freeze(self._hold.server, self._hold.lease, key, packed)
        self._thawed[key] = payloads.unpack(packed)

    def frozen(self, key: str) -> Payload:
        """What was frozen under `key`. Parts that follow in this process share it: do not change it."""
        if key not in self._thawed:
            self._thawed[key] = payloads.unpack(parts.thaw(self._hold.server, self._hold.lease, key))
        return self._thawed[key]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait to be the only part with a turn on this dataset. It holds no connection meanwhile."""
        server, lease = self._hold.server, self._hold.lease
        try:
            while not parts.take_turn(server, lease):
                self._hold.lost.wait(TURN_SECONDS)
                self.check()
            yield
        finally:
            with suppress(Error):  # it lapses by itself
                parts.end_turn(server, lease)

    def check(self) -> None:
        """Raise if this part is no longer wanted. It costs nothing, so call it between blocks of work."""
        if self._hold.lost.is_set():
            raise JobError(f"Job {self.id} was cancelled, or this part of it has passed to another process.")


class Kind(Protocol):
    def submit(self, server: Server, dataset: str, options: Mapping[str, Any]) -> int:
        """In the client: check the options, queue the job and return its id."""

    def advance(self, job: Assignment, done: list[Done]) -> list[Spec] | Outcome:
        """Plan the next round or end the job. `done` holds every earlier round, in planning order."""

    def run(self, job: Assignment, spec: Spec) -> Payload:
        """Do one part. It may be run again after a fault."""

    def result(self, server: Server, job: JobState) -> object:
        """In the client: read what the finished job stored, as a dataclass."""


def find(name: str) -> Kind:
    if name not in KINDS:
        raise unknown("kind of job", name, KINDS)
    return cast(Kind, importlib.import_module(KINDS[name]))
