"""Reading the rows of some partitions."""

from collections.abc import Iterable, Sequence
from datetime import date

import pyarrow as pa
from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import rows_of, table_of, to_json
from pgknn.store.predicates import EVERY_ROW, Predicate, both
from pgknn.store.server import Connection

Key = int | str | bool | date | None
"""A value of the partition column. None is in no partition."""


def key_column(info: DatasetInfo) -> Column:
    assert info.schema.partition_by is not None
    return info.schema.by_name[info.schema.partition_by]


def has_key(
    connection: Connection, info: DatasetInfo, keys: Iterable[Key], among: Predicate = EVERY_ROW
) -> Predicate:
    """The rows of these partitions. Postgres writes the test, so that it is the same as in SQL."""
    query = "SELECT knn._in_partitions_sql(%s, knn._column_in_role(%s, 'partition_by'), %s::text[])"
    texts = [str(key) for key in keys if key is not None]
    found = connection.execute(query, [table_of(info).as_string(), Jsonb(to_json(info)), texts])
    return both(sql.SQL(found.fetchall()[0][0]), among)


def sizes(
    connection: Connection, info: DatasetInfo, where: Predicate = EVERY_ROW, *, unmeasurable: bool = False
) -> dict[Key, int]:
    """How many of the rows that match each partition has. With `unmeasurable`, an index alone may tell."""
    keys, counts = rows.count_by(connection, info, key_column(info), where, unmeasurable=unmeasurable)
    return dict(zip(keys.to_pylist(), counts, strict=True))


def read(
    connection: Connection, info: DatasetInfo, columns: Sequence[Column], where: Predicate, most: int
) -> pa.Table:
    """The rows that match, at `most` so many. Unlike `rows.batches` an index can serve it."""
    return rows.aggregate(connection, rows_of(info), columns, where, rows.fit_one_reply(info, columns, most))


def are_encoded(connection: Connection, info: DatasetInfo) -> bool:
    """Whether a search in Postgres can take a partition's rows from the table of encoded vectors."""
    query = """
        SELECT e.is_copy AND knn._tail(e, %s::regclass) IS NOT NULL
        FROM knn._current_encoding(%s::uuid, knn._space_of(%s)) AS e
    """
    found = connection.execute(query, [table_of(info).as_string(), info.uuid, Jsonb(to_json(info))])
    return bool(found.fetchall()[0][0])


def are_interleaved(connection: Connection, info: DatasetInfo) -> bool:
    """Whether Postgres's statistics show that the table is far from the order of its partitions."""
    query = """
        SELECT FROM pg_stats WHERE (schemaname, tablename, attname) = (%s, %s, %s) AND abs(correlation) < 0.5
    """
    return bool(connection.execute(query, [*info.relation, key_column(info).stored]).rowcount)


def seldom_missing(connection: Connection, info: DatasetInfo, features: Sequence[str]) -> list[str]:
    """Those that a null leaves out, for a role that may not read the statistics which tell."""
    ((function,),) = connection.execute("SELECT knn._owner_function(%s::uuid)::text", [info.uuid]).fetchall()
    query = sql.SQL("SELECT unnest({}(%s::text[]))").format(sql.SQL(function))
    return [name for (name,) in connection.execute(query, [list(features)]).fetchall()]
