"""Keeping a dataset's encoded vectors in Postgres: a step of upkeep, and the start of an index job."""

from contextlib import suppress
from functools import partial

from pgknn.errors import Error
from pgknn.jobs.context import JobContext
from pgknn.store import encodings, indexes
from pgknn.store.long_statements import BuildInterruptedError, has_waiting_ddl
from pgknn.store.server import Connection


def renew(job: JobContext) -> None:
    """Fold in the writes, or encode every row anew. If it has to give way, the next upkeep tries again."""
    server, check = job.server, partial(check_or_yield, job)
    with suppress(BuildInterruptedError):
        if encodings.renew(server, job.dataset, check):
            with job.open_session() as session:
                info = session.info
            design = encodings.choose_design(server, info, check)
            try:
                id = encodings.create(server, info, design, job.id, check)
                encodings.serve_unless_indexed(server, job.dataset, id)
            finally:
                with suppress(Error):  # the next one to be made clears it away
                    encodings.drop_unfinished(server, job.id)
            if info.schema.partition_by is not None:  # only now is it known whether any is large
                indexes.queue_if_needed(server, job.dataset)


def check_or_yield(job: JobContext, connection: Connection | None = None) -> None:
    """Raise if the job is cancelled or another session waits for the table.

    A caller in a transaction gives its `connection`, since a pooler may have no other.
    """
    job.check_cancelled()
    if has_waiting_ddl(connection, job.dataset) if connection else has_waiters(job):
        raise BuildInterruptedError


def has_waiters(job: JobContext) -> bool:
    with job.server.connection() as connection:
        return has_waiting_ddl(connection, job.dataset)
