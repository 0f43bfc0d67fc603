"""How long finished jobs are kept, and pruning the older ones."""

import logging

from pgknn.store.server import READ_ONLY, READ_WRITE, Server

log = logging.getLogger(__name__)


def days(server: Server, new: float | None) -> float:
    """The setting, after any change."""
    with server.transaction(READ_ONLY if new is None else READ_WRITE) as connection:
        return float(connection.execute("SELECT knn.retention(%s::float8)", [new]).fetchall()[0][0])


def prune_jobs(server: Server) -> None:
    """Those of the datasets that this role owns."""
    with server.transaction() as connection:
        ((pruned,),) = connection.execute("SELECT knn._prune_jobs()")
    if pruned:
        log.info("Pruned old jobs: %d.", pruned)
