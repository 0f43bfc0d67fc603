"""The SQL of upkeep: which steps are due, and those that Postgres does by itself."""

from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import call
from pgknn.store.server import READ_WRITE, Server


def queue_due(server: Server) -> None:
    """Queue a job for each dataset that needs one, and that this role may serve as a worker."""
    with server.transaction() as connection:
        connection.execute("SELECT knn._queue_due_upkeep()")


def due_steps(server: Server, dataset_uuid: str) -> list[str]:
    query = "SELECT unnest(knn._due_upkeep(d)) FROM knn._datasets d WHERE uuid = %s"
    with server.transaction() as connection:
        return [step for (step,) in connection.execute(query, [dataset_uuid])]


def store_columns(server: Server, name: str) -> None:
    """Store the description of an attached table whose columns have changed."""
    server.write(lambda connection: call(connection, "_store_columns", name))


def refit(server: Server, dataset_uuid: str) -> None:
    """Store a new fit if the old one is out of date."""
    server.write(lambda connection: call(connection, "_refit_if_outdated", dataset_uuid))


def offer_fit(server: Server, info: DatasetInfo) -> None:
    """Store the statistics that were taken for `info`, if this role owns the dataset and need not wait."""
    # `transaction` would move a reader from its standby to the primary.
    with server.connection() as connection, server.transaction_on(connection, READ_WRITE):
        connection.execute("SET LOCAL lock_timeout = '20ms'")
        call(connection, "_refit_if_outdated", info.uuid, info)


def prune_log(server: Server, dataset_uuid: str) -> None:
    server.write(lambda connection: call(connection, "_prune_log", dataset_uuid))
