"""Random samples of a dataset's rows that are the same for every client."""

from collections.abc import Sequence

import pyarrow as pa
from psycopg import sql

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import rows_of, table_of
from pgknn.store.predicates import Predicate
from pgknn.store.server import Connection


def id_hash(info: DatasetInfo) -> sql.Composed:
    """SQL for the hash by which rows are sampled."""
    id = info.schema.id_column
    template = "knn._sample_hash({}::bigint)" if id.type == "integer" else "knn._sample_hash({})"
    return sql.SQL(template).format(sql.Identifier(id.stored))


def lowest_hashes(
    connection: Connection, info: DatasetInfo, where: Predicate, limit: int | None
) -> dict[str, int]:
    """The lowest hashes among the matching rows, by id. Storage order plays no part; a write changes few."""
    query = sql.SQL(
        "SELECT id::text, hash FROM (SELECT {}, {} FROM {} WHERE {} ORDER BY 2, 1 LIMIT {}) sample (id, hash)"
    )
    id = sql.Identifier(info.schema.id_column.stored)
    return dict(connection.execute(query.format(id, id_hash(info), rows_of(info), where, limit)).fetchall())


def sample_rows(
    connection: Connection, info: DatasetInfo, columns: Sequence[Column], where: Predicate, limit: int | None
) -> pa.Table:
    """The matching rows whose ids hash lowest."""
    return rows.with_ids(connection, info, columns, list(lowest_hashes(connection, info, where, limit)))


def sample_values(
    connection: Connection, info: DatasetInfo, column: Column, share: float
) -> list[str | None]:
    """The distinct texts of a column on this share of the table's pages."""
    query = sql.SQL('SELECT DISTINCT {}::text COLLATE "C" FROM {} TABLESAMPLE SYSTEM ({}) REPEATABLE (0)')
    found = connection.execute(query.format(sql.Identifier(column.stored), table_of(info), 100 * share))
    return [value for (value,) in found.fetchall()]
