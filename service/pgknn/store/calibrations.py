"""A dataset's stored calibration, and how far the rows have moved on from it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.predict.calibration import Calibration
from pgknn.predict.constants import FEW_ROWS, RENEWAL_SHARE
from pgknn.store.catalog import call
from pgknn.store.server import Connection, Server


@dataclass(frozen=True)
class StoredCalibration:
    """A row of `knn._calibrations`."""

    dataset: str  # its uuid
    key: int  # stands for the settings
    changes: int
    rows: int
    document: Calibration


@dataclass(frozen=True)
class CalibrationState:
    """A reply of `knn._calibration_state`."""

    dataset: str
    key: int  # of the stored settings
    changes: int  # a count of changed rows that only grows
    may_store: bool
    stored: StoredCalibration | None  # for this key

    @classmethod
    def of(cls, reply: Mapping[str, Any] | None) -> "CalibrationState | None":
        """None for a role that row-level security restricts."""
        if reply is None:
            return None
        stored = reply["stored"]
        if stored is not None:
            stored = StoredCalibration(**{**stored, "document": Calibration(**stored["document"])})
        return cls(**{**reply, "stored": stored})

    def usable(self) -> Calibration | None:
        """An owner renews one that is due. Other roles, like SQL, go on until it expires."""
        if (stored := self.stored) is None:
            return None
        changed = self.changes - stored.changes
        is_due = changed > stored.rows * RENEWAL_SHARE
        is_unusable = is_due and (self.may_store or stored.rows < FEW_ROWS or changed >= stored.rows)
        return None if is_unusable else stored.document

    def keeping(self, earlier: "CalibrationState | None") -> "CalibrationState":
        """With the one that this client measured and could not store, unless Postgres has one to use."""
        if self.usable() or earlier is None or (earlier.dataset, earlier.key) != (self.dataset, self.key):
            return self
        return replace(self, stored=earlier.stored)


def read_state(connection: Connection, info: DatasetInfo) -> CalibrationState | None:
    return CalibrationState.of(call(connection, "_calibration_state", info))


def store(server: Server, measured: StoredCalibration) -> None:
    """Raises rather than wait for a change to the dataset that is under way."""
    with server.transaction() as connection:
        connection.execute("SET LOCAL lock_timeout = '100ms'")
        store_on(connection, measured)


def store_on(connection: Connection, measured: StoredCalibration) -> None:
    """Does nothing unless it is for the settings that the dataset has."""
    query = "SELECT knn._store_calibration(jsonb_populate_record(NULL::knn._calibrations, %s))"
    connection.execute(query, [Jsonb(asdict(measured))])


def read_partial_state(
    connection: Connection, info: DatasetInfo, compared: Sequence[str], blank: Sequence[str]
) -> CalibrationState | None:
    """For queries that are compared on these columns, and lack the `blank` features among them."""
    return read_state(
        connection, replace(info, document={**info.document, "compared": compared, "blank": blank})
    )


def store_partial(server: Server, measured: Sequence[StoredCalibration]) -> None:
    """As `store`, for partial queries."""
    with server.transaction() as connection:
        connection.execute("SET LOCAL lock_timeout = '100ms'")
        call(connection, "_store_partial_calibrations", list(map(asdict, measured)))
