"""Building an HNSW index on a table of encoded vectors that no search uses yet."""

from contextlib import suppress

from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import to_json
from pgknn.store.long_statements import BuildInterruptedError, Check, run_cancellable
from pgknn.store.migrate import vector_schema
from pgknn.store.server import Connection, Server, SharedMemoryError

OPERATOR_CLASSES = {"<->": "l2_ops", "<+>": "l1_ops", "<=>": "cosine_ops", "<~>": "hamming_ops"}
AXIS_BYTES = {"vector": 4, "halfvec": 2, "bit": 1 / 8}
LINK_BYTES = 1_000  # what the graph keeps for a row beside its key
MAX_BUILD_MEMORY = 2 << 30
MIN_PARALLEL_VERSION = (0, 8, 2)  # earlier pgvector can overflow a buffer in a parallel build


def build(server: Server, info: DatasetInfo, id: int, rows: int, check: Check) -> None:
    """Build a declared index. It takes no lock on the dataset's table."""
    # A vendor may add to the version, as in 0.8.0.google-3.
    query = """
        SELECT string_to_array(substring(extversion FROM '[0-9]+(?:[.][0-9]+)*'), '.')::int[],
               pg_size_bytes(current_setting('maintenance_work_mem'))
        FROM pg_extension WHERE extname = 'vector'
    """
    with server.transaction() as connection:
        create, key_bytes = _definition(connection, info, id)
        ((version, memory),) = connection.execute(query)
    # A graph that outgrows this memory is built many times more slowly.
    memory = max(memory, min(rows * (LINK_BYTES + key_bytes), MAX_BUILD_MEMORY))
    settings = {"maintenance_work_mem": f"{int(memory) // 1024}kB"}
    if tuple(version or ()) >= MIN_PARALLEL_VERSION:
        with suppress(SharedMemoryError):  # only a parallel build keeps its graph there
            run_cancellable(server, create, None, check, settings)
            return
    run_cancellable(server, create, None, check, settings | {"max_parallel_maintenance_workers": "0"})


def _definition(connection: Connection, info: DatasetInfo, id: int) -> tuple[sql.Composed, float]:
    """The statement that creates the index, and the size of one key."""
    query = """
        SELECT knn._index_name(i.id), knn._encoded_table(encoding), knn._index_key_sql(i, 'vector'),
               knn._trial_predicate(knn._space_of(%s), i, 'id'), type, width, operator
        FROM knn._indexes i WHERE i.id = %s
    """
    found = connection.execute(query, [Jsonb(to_json(info)), id]).fetchone()
    if found is None:
        raise BuildInterruptedError
    name, table, key, where, type, width, operator = found
    create = sql.SQL("CREATE INDEX {} ON {} USING hnsw (({}) {}.{}) WHERE {}").format(
        sql.Identifier(name),
        sql.SQL(table),
        sql.SQL(key),
        sql.SQL(vector_schema(connection)),
        sql.Identifier(f"{type}_{OPERATOR_CLASSES[operator]}"),
        sql.SQL(where),
    )
    return create, width * AXIS_BYTES[type]
