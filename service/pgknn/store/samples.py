"""A random draw of a dataset's rows that is the same for every client."""

import pyarrow as pa
from psycopg import sql

from pgknn.model.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection

SEED = 0


def draw(
    connection: Connection, entry: Entry, columns: list[Column], where: sql.Composable, most: int
) -> pa.Table:
    """The matching rows whose ids hash lowest. Storage order plays no part, and a write changes few."""
    query = sql.SQL("SELECT {0}::text FROM {1} WHERE {2} ORDER BY hashtextextended({0}::text, {3}) LIMIT {4}")
    found = connection.execute(
        query.format(rows.stored(entry, entry.schema.id), entry.table, where, SEED, most)
    )
    return rows.with_ids(connection, entry, columns, [id for (id,) in found.fetchall()])
