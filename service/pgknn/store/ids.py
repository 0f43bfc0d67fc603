"""Text ids that differ in spelling and that their column takes for equal, as uuid, char(n) and citext do."""

from psycopg import sql

from pgknn.errors import InputError
from pgknn.features.info import DatasetInfo
from pgknn.store.catalog import rows_of, table_of
from pgknn.store.incoming import Incoming
from pgknn.store.predicates import has_composite_id, has_id, stored
from pgknn.store.server import Connection

# The empty half of the union lends the id column's collation.
REPEATED = """
    SELECT array_agg(given) FROM (SELECT {id} AS id, NULL AS given FROM {table} WHERE false
                                  UNION ALL SELECT {key}, new.{id} FROM {incoming} AS new) AS ids
    WHERE knn._has_loose_equality({relation}, {stored}) GROUP BY id HAVING count(*) > 1 LIMIT 1
"""
BY_KEY = """
    SELECT _knn_place, (SELECT {1} FROM {2} WHERE {3})
    FROM unnest({0}::text[]) WITH ORDINALITY AS given (_knn_text, _knn_place)
"""


def stored_ids(connection: Connection, info: DatasetInfo, ids: list[str]) -> list[str | None]:
    """For each text, the stored id that equals it."""
    id, rows = stored(info, info.schema.id), rows_of(info, unmeasurable=True)
    if info.schema.id_column.parts:
        query = sql.SQL(BY_KEY).format(ids, id, rows, has_composite_id(info, sql.SQL("ARRAY[_knn_text]")))
    else:
        query = sql.SQL("SELECT unnest(array_positions({0}, {1})), {1}::text FROM {2} WHERE {3}").format(
            ids, id, rows, has_id(info, ids)
        )
    found = dict(connection.execute(query).fetchall())
    return [found.get(place + 1) for place in range(len(ids))]


def refuse_repeated_ids(info: DatasetInfo, incoming: Incoming, key: sql.Composable) -> None:
    """`key` is SQL for the id of the row `new` of `incoming`, in the dataset's own type."""
    column = info.schema.id_column
    query = sql.SQL(REPEATED).format(
        id=sql.Identifier(column.stored),
        table=table_of(info),
        key=key,
        incoming=incoming.source,
        relation=table_of(info).as_string(),
        stored=column.stored,
    )
    for ((one, other, *_),) in incoming.run(query):
        raise InputError(
            f"To column {column.name!r} of dataset {info.name!r}, {one!r} and {other!r} are one id. "
            "Give each row once."
        )
