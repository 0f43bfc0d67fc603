"""What the catalog records of HNSW indexes, and the rows drawn to design and measure one."""

from collections.abc import Mapping
from typing import Any

from psycopg import sql
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import call, table_of, to_json
from pgknn.store.index_key import CATEGORY_AXES, Key
from pgknn.store.locks import lock_table
from pgknn.store.server import Connection, Server

Record = dict[str, Any]
"""A row of knn._indexes."""

INLINE_FEATURES = 40  # more would overflow the index's row in pg_index before Postgres 18
PLAIN_CATEGORIES = ("text", "bigint", "integer", "smallint", "boolean")  # their casts to text are immutable


def request(connection: Connection, name: str, recall: float) -> int:
    """Queue an index job, and return its id."""
    return int(call(connection, "create_index", name, recall))


def discard(connection: Connection, name: str) -> None:
    """Drop the dataset's index and cancel its jobs."""
    call(connection, "drop_index", name)


def status(connection: Connection, name: str) -> dict[str, Any] | None:
    """The dataset's row of knn.indexes, if it has an index or one is on its way."""
    query = "SELECT to_jsonb(i) - 'dataset' FROM knn.indexes i WHERE dataset = %s"
    row = connection.execute(query, [name]).fetchone()
    return dict(row[0]) if row else None


def why_unusable(connection: Connection, info: DatasetInfo) -> str | None:
    """Why no index answers for the settings described, or None if one does."""
    query = "SELECT (knn._ready_index(d, knn._space_of(d))).id FROM (SELECT %s::jsonb) AS given (d)"
    if connection.execute(query, [Jsonb(to_json(info))]).fetchall()[0][0] is not None:
        return None
    found = status(connection, info.name)
    if found is None:
        return "It has none. Build one with create_index()."
    if found["status"] in ("ready", "unused") and found["index"]:
        return "Its index is for the saved metric, scaling and feature weights, and this call has others."
    return f"Its index is {found['status']}: {found['reason']}"


def records(connection: Connection, info: DatasetInfo) -> list[Record]:
    """Oldest first, each with four more columns.

    `current`: it stands for the rows in the space described. `built`: it is there to use. `due`: enough has
    been written to call for a successor. `earlier_jobs`: those that were asked for before it was declared.
    """
    query = """
        SELECT i.*, knn._why_stale(i, knn._space_of(%s)) IS NULL AS current,
               accurate AND knn._index_relation(relation, id) IS NOT NULL AS built, knn._is_due(id) AS due,
               ARRAY(SELECT j.id FROM knn._jobs j
                     WHERE j.dataset = i.dataset AND j.created_at < i.declared_at) AS earlier_jobs
        FROM knn._indexes i JOIN knn._job_datasets ON uuid = dataset WHERE dataset = %s ORDER BY id
    """
    cursor = connection.cursor(row_factory=dict_row)
    return cursor.execute(query, [Jsonb(to_json(info)), info.uuid]).fetchall()


def known_codes(connection: Connection, info: DatasetInfo, block: str, place: int) -> list[int]:
    """See `index_key.KnownCodes`."""
    value = sql.SQL("SELECT (knn._space_of(%s)).{}[%s]").format(sql.Identifier(block))
    ((expression,),) = connection.execute(value, [Jsonb(to_json(info)), place])
    query = sql.SQL("SELECT DISTINCT knn._key_code({}) FROM {} LIMIT {}").format(
        sql.SQL(expression), table_of(info), CATEGORY_AXES + 1
    )
    return [code for (code,) in connection.execute(query)]


def drawn(
    connection: Connection, info: DatasetInfo, *, count: int | None = None, most: int | None = None
) -> dict[str, int]:
    """The `count` ids with the lowest draws, or those with draws up to `most`, each with its draw."""
    names = "SELECT knn._draw(s), (s).id ->> 'stored' FROM (SELECT knn._space_of(%s) AS s) AS given"
    ((draw, id),) = connection.execute(names, [Jsonb(to_json(info))])
    query = sql.SQL(
        "SELECT {0}::text, {1} FROM {2} WHERE ({1} > ({3})::int) IS NOT TRUE ORDER BY 2 LIMIT {4}"
    )
    parts = (sql.Identifier(id), sql.SQL(draw), table_of(info), most, count)
    return dict(connection.execute(query.format(*parts)).fetchall())


def declare(
    server: Server,
    info: DatasetInfo,
    key: Key,
    *,
    job: int,
    target: float,
    size: int,
    held_out: int | None = None,
) -> int:
    """Record an index that is about to be built, make the functions of its key, and return its id.

    With `held_out` it is a trial, which leaves out the rows whose draw is at most that.
    """
    insert = """
        INSERT INTO knn._indexes (dataset, signature, plain, enums, key_version,
                                  job, target, size, held_out, form, type, width, operator, lossy, known)
        SELECT (d ->> 'uuid')::uuid, knn._signature(space), knn._plain(d), knn._enum_features(space),
               knn._key_version(), %s, %s, %s, %s, %s, %s, %s, %s, %s, %s
        FROM (SELECT %s::jsonb) AS given (d), knn._space_of(d) AS space
        RETURNING id
    """
    shape = [_form(info, key), key.type, key.width, key.operator, key.lossy, Jsonb(key.known)]
    with server.transaction() as connection:
        lock_table(connection, info.name, "ACCESS SHARE")
        ((id,),) = connection.execute(insert, [job, target, size, held_out, *shape, Jsonb(to_json(info))])
        if key.body:
            connection.execute(
                "SELECT knn._create_key_functions(%s, %s, %s, %b)",
                [id, Jsonb(to_json(info)), key.body, list(key.constants)],
            )
    return int(id)


def save(server: Server, id: int, measured: Mapping[str, Any]) -> None:
    changes = sql.SQL(", ").join(sql.SQL("{} = {}").format(sql.Identifier(n), v) for n, v in measured.items())
    with server.transaction() as connection:
        connection.execute(sql.SQL("UPDATE knn._indexes SET {} WHERE id = {}").format(changes, id))


def drop(server: Server, id: int, *, forget: bool) -> None:
    """Drop an index without blocking its table. Unless told to forget, keep what was measured."""
    record = "FROM knn._indexes JOIN knn._job_datasets ON uuid = dataset WHERE id = %s"
    with server.connection() as connection:
        found = connection.execute(
            f"SELECT knn._name_parts(knn._index_relation(relation, id)) {record}", [id]
        )
        for (name,) in found.fetchall():
            if name:
                connection.execute(
                    sql.SQL("DROP INDEX CONCURRENTLY IF EXISTS {}").format(sql.Identifier(*name))
                )
    with server.transaction() as connection:
        connection.execute(f"SELECT knn._drop_index_objects(relation, id) {record}", [id])
        if forget:
            connection.execute("DELETE FROM knn._indexes WHERE id = %s", [id])
            connection.execute("DELETE FROM knn._wear WHERE index = %s", [id])


def _form(info: DatasetInfo, key: Key) -> str:
    if key.body is None:
        return "bits" if key.type == "bit" else "column"
    types = {each["name"]: each["sql_type"] for each in info.document["columns"]}
    plain = all(types[each.name] in PLAIN_CATEGORIES for each in info.layout.categories)
    return "arrays" if plain and len(info.schema.features) <= INLINE_FEATURES else "row"
