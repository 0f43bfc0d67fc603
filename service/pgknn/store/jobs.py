"""The SQL that a client sends about jobs: queue, read, cancel, apply and restore."""

import json
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal

from pgknn import errors
from pgknn.choices import JobStatus
from pgknn.errors import InputError, JobError
from pgknn.features.info import DatasetInfo
from pgknn.store import calibrations, catalog
from pgknn.store.calibrations import StoredCalibration
from pgknn.store.server import READ_ONLY, Connection, Server

ACTIVE = ("queued", "running")


@dataclass(frozen=True)
class JobState:
    """A row of `knn.jobs`. `parts_total` grows when a job plans another round."""

    id: int
    dataset: str
    kind: str
    status: JobStatus
    parts_done: int
    parts_total: int
    request: dict[str, Any]
    result: dict[str, Any] | None
    error: str | None
    error_class: str | None
    attended: bool  # a process is running it, or a worker that could is alive
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    applied_at: datetime | None

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    def raise_unless_done(self) -> None:
        """A failure is raised as the class of error that caused it, if that is one the user can fix."""
        job = f"Job {self.id} ({self.kind} of {self.dataset!r})"
        if self.status == "failed":
            is_users_error = self.error_class in ("InputError", "NotFoundError", "RightsError")
            error_class = getattr(errors, str(self.error_class)) if is_users_error else JobError
            raise error_class(f"{job} failed: {self.error}")
        if self.status != "done":
            raise JobError(f"{job} {'is still' if self.is_active else 'was'} {self.status}.")


SELECT_STATES = f"SELECT {', '.join(field.name for field in fields(JobState))} FROM knn._job_states"


def submit(server: Server, dataset: str, kind: str, request: dict[str, Any]) -> int:
    try:
        text = json.dumps(request, default=json_default, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot queue this {kind} job for {dataset!r}: {error}.") from None
    return int(_write(server, "SELECT knn._queue(%s, %s, %s::jsonb)", dataset, kind, text))


def state(server: Server, id: int) -> JobState:
    if found := _states(server, "id = %s", id):
        return found[0]
    raise errors.NotFoundError(f"There is no job {id} on a dataset that you may read.")


def listing(server: Server, dataset: str | None = None) -> list[JobState]:
    """The jobs of one dataset or of all, oldest first. As in `knn.jobs`, upkeep is left out."""
    return _states(server, "dataset = coalesce(%s, dataset) AND kind <> 'upkeep'", dataset)


def has_active(server: Server, dataset: str) -> bool:
    """Whether the dataset has work for a worker, upkeep included."""
    return bool(_states(server, "dataset = %s AND finished_at IS NULL", dataset))


def _states(server: Server, condition: str, value: object) -> list[JobState]:
    with server.connection() as connection:  # in binary, since psycopg reads times in only one DateStyle
        found = connection.execute(f"{SELECT_STATES} WHERE {condition} ORDER BY id", [value], binary=True)
        rows: list[list[Any]] = [
            [each.astimezone(UTC) if isinstance(each, datetime) else each for each in row] for row in found
        ]
    return [JobState(*row) for row in rows]


def cancel(server: Server, id: int) -> bool:
    """False if the job had already ended."""
    return bool(_write(server, "SELECT knn.cancel(%s)", id))


def apply(server: Server, id: int, calibration: StoredCalibration | None = None) -> dict[str, Any]:
    """Give the dataset the settings that the job chose, and return them."""
    return _change_settings(server, "apply", id, calibration)


def restore(server: Server, id: int, calibration: StoredCalibration | None = None) -> dict[str, Any]:
    """Give the dataset back the settings that `apply` replaced, and return them."""
    return _change_settings(server, "restore", id, calibration)


def _change_settings(
    server: Server, function: str, id: int, calibration: StoredCalibration | None
) -> dict[str, Any]:
    def change(connection: Connection) -> dict[str, Any]:
        settings = dict(catalog.call(connection, function, id))
        if calibration:
            calibrations.store_on(connection, calibration)
        return settings

    return server.write(change)


def dataset_after(server: Server, function: Literal["apply", "restore"], job: JobState) -> DatasetInfo:
    """The job's dataset as that call would leave it. Nothing is changed."""
    with server.transaction() as connection:
        connection.execute("SAVEPOINT unchanged")
        catalog.call(connection, function, job.id)
        info = catalog.describe(connection, job.dataset)
        connection.execute("ROLLBACK TO unchanged")
    return info


def trials(server: Server, id: int) -> list[dict[str, Any]]:
    return list(_value(server, "SELECT trials FROM knn._job(%s)", id) or [])


def findings(server: Server, id: int) -> list[dict[str, Any]]:
    return list(_value(server, "SELECT findings FROM knn._job(%s)", id) or [])


def json_default(value: Any) -> Any:
    """For `json.dumps`: numpy values and ranges as Python values."""
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r:.80} is not a number, text, list or mapping")


def _value(server: Server, query: str, *arguments: object) -> Any:
    with server.transaction(READ_ONLY) as connection:
        return connection.execute(query, arguments).fetchall()[0][0]


def _write(server: Server, query: str, *arguments: object) -> Any:
    return server.write(lambda connection: connection.execute(query, arguments).fetchall()[0][0])
