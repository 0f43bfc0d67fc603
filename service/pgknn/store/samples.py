"""A random draw of a dataset's rows that is the same for every client."""

import pyarrow as pa
from psycopg import sql

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import table_of
from pgknn.store.predicates import Predicate
from pgknn.store.server import Connection

HASHES = {"integer": "hashint8extended({}::int8, 0)", "text": "hashtextextended({}::text, 0)"}


def draw(
    connection: Connection, info: DatasetInfo, columns: list[Column], where: Predicate, most: int
) -> pa.Table:
    """The matching rows whose ids hash lowest. Storage order plays no part, and a write changes few."""
    key = info.schema.id_column
    id = sql.Identifier(key.stored)
    hashed = sql.SQL(HASHES[key.type]).format(id)
    query = sql.SQL(
        "SELECT {0}::text FROM (SELECT {0} FROM {1} WHERE {2} ORDER BY {3}, {0} LIMIT {4}) AS drawn"
    )
    found = connection.execute(query.format(id, table_of(info), where, hashed, most))
    return rows.with_ids(connection, info, columns, [id for (id,) in found.fetchall()])


def some_values(connection: Connection, info: DatasetInfo, column: Column, share: float) -> list[str | None]:
    """The distinct texts of a column on this share of the table's pages."""
    query = sql.SQL('SELECT DISTINCT {}::text COLLATE "C" FROM {} TABLESAMPLE SYSTEM ({}) REPEATABLE (0)')
    found = connection.execute(query.format(sql.Identifier(column.stored), table_of(info), 100 * share))
    return [value for (value,) in found.fetchall()]
