"""Building an HNSW index while its table is in use. The build stops for DDL that waits on the table."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.errors import Error
from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import relation_of, table_of, to_json
from pgknn.store.connection import CANCEL_SECONDS
from pgknn.store.migrate import vector_schema
from pgknn.store.server import Connection, Server

OPERATOR_CLASSES = {"<->": "l2_ops", "<+>": "l1_ops", "<=>": "cosine_ops", "<~>": "hamming_ops"}
AXIS_BYTES = {"vector": 4, "halfvec": 2, "bit": 1 / 8}
LINK_BYTES = 1_000  # what the graph keeps for a row beside its key
MAX_BUILD_MEMORY = 2 << 30
CHECK_SECONDS = 0.2  # well within deadlock_timeout, or a drop that waits for a build could be the victim
MIN_PARALLEL_VERSION = (0, 8, 2)  # earlier pgvector can overflow a buffer in a parallel build


class BuildInterruptedError(Error):
    """The build stopped for a drop, replace or TRUNCATE, behind which every reader would have queued."""


def has_waiting_ddl(connection: Connection, name: str) -> bool:
    """Whether something waits to drop, empty or alter the table. All who come after it wait too."""
    query = """
        SELECT EXISTS (
            SELECT FROM (SELECT relation FROM knn._job_datasets WHERE name = %s) AS dataset (wanted),
                pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
            WHERE locktype = 'advisory' AND (classid::bigint << 32) + objid::bigint = knn._waiting_key(wanted)
               OR relation = wanted AND NOT granted
                  AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock'))
    """
    return bool(connection.execute(query, [name]).fetchall()[0][0])


def build(server: Server, info: DatasetInfo, id: int, rows: int, check: Callable[[], None]) -> None:
    """Build a declared index while reads and writes go on. The build stops as soon as `check` raises."""
    query = """
        SELECT (SELECT string_to_array(extversion, '.')::int[] FROM pg_extension WHERE extname = 'vector'),
               pg_size_bytes(current_setting('maintenance_work_mem')), pg_backend_pid()
    """
    with server.connection() as connection:
        info = replace(info, relation=relation_of(connection, info.name))  # it may have been renamed since
        create, key_bytes = _definition(connection, info, id)
        ((version, memory, backend),) = connection.execute(query)
        serial = tuple(version) < MIN_PARALLEL_VERSION
        if backend != connection.info.backend_pid:  # a pooler would pass session settings on to other clients
            with _without_parallel_workers(connection, info) if serial else nullcontext():
                _execute_cancellable(connection, create, check)
            return
        # A graph that outgrows this memory is built many times more slowly.
        memory = max(memory, min(rows * (LINK_BYTES + key_bytes), MAX_BUILD_MEMORY))
        with closing(connection):  # and its settings with it
            _prepare_session(connection, int(memory), serial)
            _execute_cancellable(connection, create, check)


def _definition(connection: Connection, info: DatasetInfo, id: int) -> tuple[sql.Composed, float]:
    """The statement that creates the index, and the size of one key."""
    query = """
        SELECT knn._index_name(i.id), (knn._index_key_sql(space, i)).stored, type, width, operator,
               coalesce('WHERE ' || knn._trial_predicate(space, i), '')
        FROM knn._space_of(%s) AS space, knn._indexes i WHERE i.id = %s
    """
    ((name, key, type, width, operator, where),) = connection.execute(query, [Jsonb(to_json(info)), id])
    create = sql.SQL("CREATE INDEX CONCURRENTLY {} ON {} USING hnsw (({}) {}.{}) {}").format(
        sql.Identifier(name),
        table_of(info),
        sql.SQL(key),
        sql.SQL(vector_schema(connection)),
        sql.Identifier(f"{type}_{OPERATOR_CLASSES[operator]}"),
        sql.SQL(where),
    )
    return create, width * AXIS_BYTES[type]


def _prepare_session(connection: Connection, memory: int, serial: bool) -> None:
    connection.execute(f"SET maintenance_work_mem = '{memory // 1024}kB'; SET statement_timeout = 0")
    if serial:
        connection.execute("SET max_parallel_maintenance_workers = 0")
    # Or the build would outlive a killed worker. Not every platform can check a connection.
    with suppress(psycopg.errors.InvalidParameterValue):
        connection.execute("SET client_connection_check_interval = '1s'")


def _execute_cancellable(connection: Connection, statement: sql.Composed, check: Callable[[], None]) -> None:
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(connection.execute, statement)
        try:
            while wait([running], CHECK_SECONDS).not_done:
                check()
        finally:
            if not running.done():
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=CANCEL_SECONDS)
                if wait([running], CANCEL_SECONDS).not_done:  # the cancel was lost, or the server is frozen
                    connection.abandon()
        try:
            running.result()
        except (psycopg.errors.QueryCanceled, psycopg.errors.DeadlockDetected) as error:
            raise BuildInterruptedError(str(error)) from None


@contextmanager
def _without_parallel_workers(connection: Connection, info: DatasetInfo) -> Iterator[None]:
    table = table_of(info)
    connection.execute(sql.SQL("ALTER TABLE {} SET (parallel_workers = 0)").format(table))
    try:
        yield
    finally:
        connection.execute(sql.SQL("ALTER TABLE {} RESET (parallel_workers)").format(table))
