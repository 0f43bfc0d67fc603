"""Reading a dataset's rows, and counts of them.

Rows that cannot be measured are left out, except where `unmeasurable` asks for them.
"""

import itertools
import math
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
from psycopg import sql

from pgknn.features.info import DatasetInfo
from pgknn.features.limits import MAX_CELL_BYTES
from pgknn.features.schema import Column
from pgknn.store import aggregates, parallel
from pgknn.store.catalog import rows_of, table_of
from pgknn.store.predicates import EVERY_ROW, Predicate, has_id, has_target, stored
from pgknn.store.server import Connection

BATCH_BYTES = 2 << 20
COLUMNS_A_BATCH = 128  # more make it larger, since planning its query takes longer
PIECES = 16  # to a batch: for a larger value Postgres maps fresh memory, which triples its work
LEAST_PARALLEL_BATCHES = 8  # with no more, a second connection would come too late to help
MOST_REREADS = 3  # batches read again for an unmarked null, before every column is marked
IDS_AT_ONCE = 2_000
LONGEST_ID = {"integer": 8, "text": 2_700}  # in bytes; a primary key takes no more
LONGEST_VALUE = 10**9  # that Postgres sends
RUN_BYTES = 32 << 20  # of rows that are joined into one reply; Postgres refuses one of 1 GB
LONG_ROW = 8_000  # bytes of text, beyond which pages tell too little: they may hold it compressed 250 times

# Values are equal as they arrive here, whatever the column's own type says. Adding 0 turns -0 into 0.
GROUPING_VALUE = {"text": '{0}::text COLLATE "C"', "float": "{0}::float8 + 0"}

# The planner takes a range of pages for a share of the table, and would compile each batch's query.
SIZES = """
    SELECT pg_relation_size(found), pg_table_size(found), current_setting('block_size')::int,
        coalesce(pg_relation_size(reltoastrelid), 0) > 0, set_config('jit', 'off', true)
    FROM to_regclass(%s) AS found LEFT JOIN pg_class ON oid = found
"""

# Numbers the rows by the run of RUN_BYTES that they fall in.
RUNS = """
    (SELECT {columns}, sum({size}) OVER ({order} ROWS UNBOUNDED PRECEDING)::bigint / {run} AS _knn_run
     FROM {source} WHERE {where}) AS runs GROUP BY _knn_run ORDER BY _knn_run
"""

# IS TRUE keeps an index on a filtered column from being scanned once for each piece.
BATCH = """
    SELECT piece.* FROM generate_series({first}, {last}, {pages}) AS _knn_page, LATERAL (
        SELECT {joined} FROM {table}
        WHERE ctid >= format('(%s,0)', _knn_page)::tid AND ctid < format('(%s,0)', _knn_page + {pages})::tid
            AND ({where}) IS TRUE
    ) AS piece
"""


def batches(
    connection: Connection,
    info: DatasetInfo,
    columns: Sequence[Column],
    where: Predicate = EVERY_ROW,
    *,
    unmeasurable: bool = False,
) -> Generator[pa.Table, None, None]:
    """The rows that match, in storage order, in at least one batch. Needs a REPEATABLE READ transaction.

    Until it is spent or closed, a second connection may hold a lock on the table.
    """
    ((heap, with_toast, page, is_toasted, _),) = connection.execute(
        SIZES, (table_of(info).as_string(connection),)
    )
    source = rows_of(info, unmeasurable=unmeasurable)
    texts = [column for column in columns if column.type == "text" and not column.parts]
    is_long = sql.SQL("{} > {} AND ({})").format(_size(texts), LONG_ROW, where)
    if is_toasted and texts and count(connection, info, is_long, most=1, unmeasurable=unmeasurable):
        return _long_batches(connection, source, columns, where)
    size = BATCH_BYTES * math.ceil(len(columns) / COLUMNS_A_BATCH)
    pages, end = max(1, size // PIECES * heap // max(with_toast, 1) // page), heap // page + 1
    starts = range(0, end, pages * PIECES)
    nullable: set[Column] = set()  # most columns have no null, and marking them costs half as much as sending
    rereads = itertools.count(1)

    def read(connection: Connection, first: int) -> pa.Table:
        marked = nullable.copy()
        query = sql.SQL(BATCH).format(
            first=first,
            last=min(first + starts.step, end) - 1,
            pages=pages,
            joined=aggregates.select_list(columns, marked),
            table=source,
            where=where,
        )
        try:
            return aggregates.fetch(connection, query, columns, marked)
        except aggregates.UnmarkedNullsError as error:
            nullable.update(columns if next(rereads) >= MOST_REREADS else error.columns)
            return read(connection, first)

    sources = [lambda: closing(connection.another())] * (len(starts) > LEAST_PARALLEL_BATCHES)
    return parallel.read_all(connection, info, read, starts, sources)


def _long_batches(
    connection: Connection, source: sql.Composable, columns: Sequence[Column], where: Predicate
) -> Generator[pa.Table, None, None]:
    """Batches whose bounds come from the rows' true sizes."""
    runs = _runs(source, sql.SQL("ctid"), columns, where, order="ORDER BY ctid")
    bounds = connection.execute(sql.SQL("SELECT min(ctid)::text, max(ctid)::text FROM {}").format(runs))
    for first, last in bounds.fetchall():
        within = sql.SQL("ctid BETWEEN {} AND {} AND ({}) IS TRUE").format(first, last, where)
        yield aggregate(connection, source, columns, within, is_small=True)


def _size(columns: Sequence[Column]) -> sql.Composable:
    """SQL for about the bytes that a row's values take once sent."""
    lengths = (
        sql.SQL("coalesce(octet_length({}::text), 0)").format(sql.Identifier(column.stored))
        for column in columns
        if column.type == "text"
    )
    return sql.SQL(" + ").join([sql.Literal(sum(8 + 4 * column.dims for column in columns)), *lengths])


def _runs(
    source: sql.Composable,
    selected: sql.Composable,
    columns: Sequence[Column],
    where: Predicate,
    order: str = "",
) -> sql.Composable:
    return sql.SQL(RUNS).format(
        columns=selected, size=_size(columns), order=sql.SQL(order), run=RUN_BYTES, source=source, where=where
    )


def with_ids(
    connection: Connection,
    info: DatasetInfo,
    columns: Sequence[Column],
    ids: Sequence[Any],
    *,
    unmeasurable: bool = False,
) -> pa.Table:
    """The rows that have these ids, in no promised order."""
    is_small = fit_one_reply(info, columns, min(len(ids), IDS_AT_ONCE))
    source = rows_of(info, unmeasurable=unmeasurable)
    return pa.concat_tables(
        aggregate(connection, source, columns, has_id(info, ids[start : start + IDS_AT_ONCE]), is_small)
        for start in range(0, max(len(ids), 1), IDS_AT_ONCE)
    )


def fit_one_reply(info: DatasetInfo, columns: Sequence[Column], rows: int) -> bool:
    """Whether so many rows are surely small enough for `aggregate` to send as one run, which is quicker."""
    longest = sum(MAX_CELL_BYTES if column.type == "text" else 8 + 4 * column.dims for column in columns)
    # Nothing limits the length of an attached table's text.
    is_bounded = info.owns_table or all(
        each.type != "text" or each.name == info.schema.id for each in columns
    )
    return is_bounded and rows * longest < LONGEST_VALUE // 2


def ids(connection: Connection, info: DatasetInfo, where: Predicate, among: int) -> pa.ChunkedArray:
    """The ids of the rows that match, in a table of `among` rows. As one query, it may use an index."""
    key = info.schema.id_column
    query = sql.SQL("SELECT {} FROM {} WHERE {}").format(
        aggregates.select_list([key], ()), rows_of(info), where
    )
    if among * LONGEST_ID[key.type] > LONGEST_VALUE:
        query += sql.SQL(" GROUP BY hashtext({}::text) & 63").format(sql.Identifier(key.stored))
    return aggregates.fetch(connection, query, [key], ()).column(0)


def sample(connection: Connection, info: DatasetInfo, columns: Sequence[Column], rows: int) -> pa.Table:
    """The first few rows in storage order."""
    first = sql.SQL("ctid = ANY(ARRAY(SELECT ctid FROM {} LIMIT {}))").format(rows_of(info), rows)
    return aggregate(connection, rows_of(info), columns, first)


def count(
    connection: Connection,
    info: DatasetInfo,
    where: Predicate = EVERY_ROW,
    most: int | None = None,
    *,
    unmeasurable: bool = False,
) -> int:
    """The rows that match. Counting stops at `most`."""
    found = sql.SQL("{} WHERE {}").format(rows_of(info, unmeasurable=unmeasurable), where)
    if most is not None:
        found = sql.SQL("(SELECT FROM {} LIMIT {}) AS found").format(found, most)
    ((total,),) = connection.execute(sql.SQL("SELECT count(*) FROM {}").format(found))
    return int(total)


def has_all(connection: Connection, info: DatasetInfo, name: str, values: Sequence[str | None]) -> bool:
    """Whether a column holds each of these few texts. Each search stops at the first row that does."""
    query = sql.SQL(
        'SELECT bool_and(EXISTS (SELECT FROM {} WHERE {}::text COLLATE "C" IS NOT DISTINCT FROM _knn_value)) '
        "FROM unnest({}::text[]) AS _knn_value"
    )
    return (
        connection.execute(query.format(rows_of(info), stored(info, name), list(values))).fetchall()[0][0]
        is not False
    )


def count_labelled(
    connection: Connection, info: DatasetInfo, where: Predicate = EVERY_ROW
) -> tuple[int, int]:
    """The rows that match, and those of them with a target."""
    query = sql.SQL("SELECT count(*), count(*) FILTER (WHERE {}) FROM {} WHERE {}").format(
        has_target(info), rows_of(info), where
    )
    total, labelled = connection.execute(query).fetchall()[0]
    return total, labelled


def count_by(
    connection: Connection,
    info: DatasetInfo,
    column: Column,
    where: Predicate = EVERY_ROW,
    *,
    unmeasurable: bool = False,
) -> tuple[pa.Array, list[int]]:
    """The distinct values of a column, null included, and how many rows have each."""
    value = GROUPING_VALUE.get(column.type, "{0}")
    groups = sql.SQL(
        f"(SELECT {value} AS {{0}}, count(*) AS _knn_rows FROM {{1}} WHERE {{2}} GROUP BY 1) AS groups"
    )
    counted = Column("", "integer", "number", stored="_knn_rows")
    source = groups.format(sql.Identifier(column.stored), rows_of(info, unmeasurable=unmeasurable), where)
    table = aggregate(connection, source, [column, counted], EVERY_ROW, is_small=column.type != "text")
    return table.column(0).combine_chunks(), table.column(1).to_pylist()


def mean(connection: Connection, info: DatasetInfo, name: str, where: Predicate) -> float:
    query = sql.SQL("SELECT avg({}::float8) FROM {} WHERE {}").format(
        stored(info, name), rows_of(info), where
    )
    return float(connection.execute(query).fetchall()[0][0])


def text_bytes(connection: Connection, info: DatasetInfo, name: str, where: Predicate = EVERY_ROW) -> int:
    """The size of a column's values together, in UTF-8."""
    query = sql.SQL("SELECT coalesce(sum(octet_length(convert_to({}::text, 'UTF8'))), 0) FROM {} WHERE {}")
    return int(connection.execute(query.format(stored(info, name), rows_of(info), where)).fetchall()[0][0])


def extremes(
    connection: Connection, info: DatasetInfo, name: str, where: Predicate = EVERY_ROW
) -> tuple[Any, Any]:
    query = sql.SQL("SELECT min({0}), max({0}) FROM {1} WHERE {2}").format(
        stored(info, name), rows_of(info), where
    )
    least, most = connection.execute(query).fetchall()[0]
    return least, most


def count_missing(
    connection: Connection,
    info: DatasetInfo,
    names: Sequence[str],
    where: Predicate = EVERY_ROW,
    *,
    unmeasurable: bool = False,
) -> tuple[int, dict[str, int]]:
    """The number of rows that match, and of their nulls in each of these columns."""
    counts = sql.SQL(", ").join(sql.SQL("count(*) - count({})").format(stored(info, name)) for name in names)
    query = sql.SQL("SELECT count(*), {} FROM {} WHERE {}").format(
        counts, rows_of(info, unmeasurable=unmeasurable), where
    )
    total, *nulls = connection.execute(query).fetchall()[0]
    return total, dict(zip(names, nulls, strict=True))


def aggregate(
    connection: Connection,
    source: sql.Composable,
    columns: Sequence[Column],
    where: Predicate,
    is_small: bool = False,
) -> pa.Table:
    """The rows that match, in several runs unless the caller knows that one is small enough."""
    if is_small:
        found: sql.Composable = sql.SQL("{} WHERE {}").format(source, where)
    else:
        names = dict.fromkeys(column.stored for column in columns)
        found = _runs(source, sql.SQL(", ").join(map(sql.Identifier, names)), columns, where)
    query = sql.SQL("SELECT {} FROM {}").format(aggregates.select_list(columns, columns), found)
    return aggregates.fetch(connection, query, columns, columns, apart=True)
