"""The SQL of upkeep: which steps are due, and those that Postgres does by itself."""

from pgknn.store.server import Server


def queue_due(server: Server) -> None:
    """Queue a job for each dataset that needs one, and that this role may serve as a worker."""
    with server.transaction() as connection:
        connection.execute("SELECT knn._queue_due_upkeep()")


def due_steps(server: Server, dataset_uuid: str) -> list[str]:
    query = "SELECT unnest(knn._due_upkeep(d)) FROM knn._datasets d WHERE uuid = %s"
    with server.transaction() as connection:
        return [step for (step,) in connection.execute(query, [dataset_uuid])]
