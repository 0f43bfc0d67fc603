"""HNSW indexes in Postgres: building, recording and dropping them."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from pgknn.errors import Error
from pgknn.store.connection import CANCEL_SECONDS
from pgknn.store.index_key import CATEGORY_AXES, Key
from pgknn.store.server import Connection, Server

Description = dict[str, Any]
Record = dict[str, Any]
"""A row of knn._indexes."""

OPERATOR_CLASSES = {"<->": "l2_ops", "<+>": "l1_ops", "<=>": "cosine_ops", "<~>": "hamming_ops"}
INLINE_FEATURES = 40  # more would overflow the index's row in pg_index before Postgres 18
PLAIN_CATEGORIES = ("text", "bigint", "integer", "smallint", "boolean")  # their casts to text are immutable
MOST_BUILD_MEMORY = 2 << 30
CHECK_SECONDS = 0.2  # well within deadlock_timeout, or a drop that waits for a build could be the victim
LINK_BYTES = 1_000  # what the graph keeps for a row beside its key
SAFE_IN_PARALLEL = (0, 8, 2)  # earlier pgvector can overflow a buffer in a parallel build


class GaveWayError(Error):
    """The work stopped for a drop, replace or TRUNCATE, behind which every reader would have waited."""


def status(connection: Connection, description: Description) -> dict[str, Any] | None:
    """The dataset's row of knn.indexes, if it has an index or one is on its way."""
    query = "SELECT to_jsonb(i) - 'dataset' FROM knn.indexes i WHERE dataset = %s"
    row = connection.execute(query, [description["name"]]).fetchone()
    return dict(row[0]) if row else None


def why_unusable(connection: Connection, description: Description) -> str | None:
    """Why no index answers for the settings described, or None if one does."""
    query = "SELECT (knn._ready_index(d, knn._space_of(d))).id FROM (SELECT %s::jsonb) AS given (d)"
    if connection.execute(query, [Jsonb(description)]).fetchall()[0][0] is not None:
        return None
    found = status(connection, description)
    if found is None:
        return "It has none. Build one with create_index()."
    if found["status"] in ("ready", "unused") and found["index"]:
        return "Its index is for the saved metric, scaling and feature weights, and this call has others."
    return f"Its index is {found['status']}: {found['reason']}"


def records(connection: Connection, description: Description) -> list[Record]:
    """Each with `current`, whether it is for the space described, and `built`, whether it is there to use."""
    query = """
        SELECT i.*, signature = knn._signature(knn._space_of(%s)) AS current,
               accurate AND knn._index_relation(id) IS NOT NULL AS built
        FROM knn._indexes i WHERE dataset = %s ORDER BY id
    """
    cursor = connection.cursor(row_factory=dict_row)
    return [
        {**row, "dataset": description["uuid"]}
        for row in cursor.execute(query, [Jsonb(description), description["uuid"]])
    ]


def vector_schema(connection: Connection) -> str:
    query = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    return str(connection.execute(query).fetchall()[0][0])


def known_codes(connection: Connection, description: Description, block: str, place: int) -> list[int]:
    """See `index_key.KnownCodes`."""
    value = sql.SQL("SELECT (knn._space_of(%s)).{}[%s]").format(sql.Identifier(block))
    ((expression,),) = connection.execute(value, [Jsonb(description), place])
    query = sql.SQL("SELECT DISTINCT knn._key_code({}) FROM {} LIMIT {}").format(
        sql.SQL(expression), _table(description), CATEGORY_AXES + 1
    )
    return [code for (code,) in connection.execute(query)]


def drawn(
    connection: Connection, description: Description, *, count: int | None = None, most: int | None = None
) -> dict[str, int]:
    """The `count` ids with the lowest draws, or those with draws up to `most`, each with its draw."""
    names = "SELECT knn._draw(s), (s).id ->> 'stored' FROM (SELECT knn._space_of(%s) AS s) AS given"
    ((draw, id),) = connection.execute(names, [Jsonb(description)])
    query = sql.SQL(
        "SELECT {0}::text, {1} FROM {2} WHERE ({1} > ({3})::int) IS NOT TRUE ORDER BY 2 LIMIT {4}"
    )
    parts = (sql.Identifier(id), sql.SQL(draw), _table(description), most, count)
    return dict(connection.execute(query.format(*parts)).fetchall())


@contextmanager
def turn(server: Server, uuid: str, check: Callable[[], None]) -> Iterator[None]:
    """Be the only job at work on this dataset's index.

    The lock is a transaction's, so a pooler keeps it and a crash frees it. That transaction holds no snapshot
    and waits for no lock, either of which would keep a concurrent build from finishing.
    """
    lock = sql.SQL("SELECT pg_try_advisory_xact_lock(hashtextextended({}, 0))").format(f"pgknn index {uuid}")
    with server.transaction("ISOLATION LEVEL READ COMMITTED") as connection:
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        while not connection.execute(lock).fetchall()[0][0]:
            check()
            time.sleep(CHECK_SECONDS)
        yield


def declare(
    server: Server,
    description: Description,
    key: Key,
    *,
    job: int,
    target: float,
    held_out: int | None = None,
) -> int:
    """Record an index that is about to be built, make the functions of its key, and return its id.

    With `held_out` it is a trial, which leaves out the rows whose draw is at most that.
    """
    insert = """
        INSERT INTO knn._indexes
            (dataset, signature, plain, job, target, held_out, form, type, width, operator, lossy, known)
        VALUES (%s, knn._signature(knn._space_of(%s)), knn._plain(%s), %s, %s, %s, %s, %s, %s, %s, %s, %s)
        RETURNING id
    """
    form = _form(description, key)
    with server.transaction() as connection:
        connection.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(_table(description)))
        given = [description["uuid"], Jsonb(description), Jsonb(description), job, target, held_out, form]
        ((id,),) = connection.execute(
            insert, [*given, key.type, key.width, key.operator, key.lossy, Jsonb(key.known)]
        )
        if key.body:
            connection.execute(
                "SELECT knn._create_key_functions(%s, %s, %s, %b)",
                [id, Jsonb(description), key.body, list(key.constants)],
            )
    return int(id)


def is_awaited(server: Server, name: str) -> bool:
    """Whether something waits to drop, empty or alter the table. All who come after it wait too."""
    query = """
        SELECT EXISTS (
            SELECT FROM pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()
            WHERE relation = to_regclass(knn._table_name(%s)) AND NOT granted
              AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock'))
    """
    with server.connection() as connection:
        return bool(connection.execute(query, [name]).fetchall()[0][0])


def build(server: Server, description: Description, id: int, rows: int, check: Callable[[], None]) -> None:
    """Build a declared index while reads and writes go on. The build stops as soon as `check` raises."""
    parts = """
        SELECT knn._index_name(id), (knn._index_keys(space, i)).stored, type, width, operator,
               coalesce('WHERE ' || knn._draw(space) || ' > ' || held_out, ''),
               (SELECT string_to_array(extversion, '.')::int[] FROM pg_extension WHERE extname = 'vector'),
               pg_size_bytes(current_setting('maintenance_work_mem')), pg_backend_pid()
        FROM (SELECT knn._space_of(%s) AS space) AS given, knn._indexes i WHERE id = %s
    """
    with server.connection() as connection:
        name, key, type, width, operator, where, version, memory, backend = connection.execute(
            parts, [Jsonb(description), id]
        ).fetchall()[0]
        create = sql.SQL("CREATE INDEX CONCURRENTLY {} ON {} USING hnsw (({}) {}.{}) {}").format(
            sql.Identifier(name),
            _table(description),
            sql.SQL(key),
            sql.SQL(vector_schema(connection)),
            sql.Identifier(f"{type}_{OPERATOR_CLASSES[operator]}"),
            sql.SQL(where),
        )
        serial = tuple(version) < SAFE_IN_PARALLEL
        if backend != connection.info.backend_pid:  # a pooler would pass session settings on to other clients
            with _no_workers(connection, description, serial):
                _execute_watched(connection, create, check)
            return
        # A graph that outgrows this memory is built many times more slowly.
        needed = rows * (LINK_BYTES + width * {"vector": 4, "halfvec": 2, "bit": 1 / 8}[type])
        settings = {
            "maintenance_work_mem": f"{int(max(memory, min(needed, MOST_BUILD_MEMORY))) // 1024}kB",
            "statement_timeout": "0",
            "client_connection_check_interval": "1s",  # or the build would outlive a killed worker
            **({"max_parallel_maintenance_workers": "0"} if serial else {}),
        }
        with closing(connection):  # and its settings with it
            for setting in settings.items():
                with suppress(
                    psycopg.errors.InvalidParameterValue
                ):  # not every platform can check a connection
                    connection.execute("SELECT set_config(%s, %s, false)", setting)
            _execute_watched(connection, create, check)


def save(server: Server, id: int, measured: Mapping[str, Any]) -> None:
    changes = sql.SQL(", ").join(sql.SQL("{} = {}").format(sql.Identifier(n), v) for n, v in measured.items())
    with server.connection() as connection:
        connection.execute(sql.SQL("UPDATE knn._indexes SET {} WHERE id = {}").format(changes, id))


def drop(server: Server, id: int, *, forget: bool) -> None:
    """Drop an index without blocking its table. Unless told to forget, keep what was measured."""
    with server.connection() as connection:
        ((name,),) = connection.execute("SELECT knn._index_name(%s)", [id])
        connection.execute(
            sql.SQL("DROP INDEX CONCURRENTLY IF EXISTS {}").format(sql.Identifier("knn_data", name))
        )
        connection.execute("SELECT knn._drop_index_objects(%s)", [id])
        if forget:
            connection.execute("DELETE FROM knn._indexes WHERE id = %s", [id])


def _execute_watched(connection: Connection, statement: sql.Composed, check: Callable[[], None]) -> None:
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
            raise GaveWayError(str(error)) from None


def _table(description: Description) -> sql.Identifier:
    return sql.Identifier("knn_data", description["name"])


def _form(description: Description, key: Key) -> str:
    if key.body is None:
        return "bits" if key.type == "bit" else "column"
    features = [each for each in description["columns"] if each["name"] in description["features"]]
    plain = all(each["sql_type"] in PLAIN_CATEGORIES for each in features if each["kind"] == "category")
    return "arrays" if plain and len(features) <= INLINE_FEATURES else "row"


@contextmanager
def _no_workers(connection: Connection, description: Description, wanted: bool) -> Iterator[None]:
    alter = sql.SQL("ALTER TABLE {} ").format(_table(description))
    if wanted:
        connection.execute(alter + sql.SQL("SET (parallel_workers = 0)"))
    try:
        yield
    finally:
        if wanted:
            connection.execute(alter + sql.SQL("RESET (parallel_workers)"))
