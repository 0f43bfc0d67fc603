"""Writing a dataset's rows. Callers hold a transaction, so a write is all or nothing."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from psycopg.types.json import Jsonb

from pgknn.features.info import DatasetInfo
from pgknn.features.schema import Column
from pgknn.store import incoming, rows
from pgknn.store.catalog import StagedTable, columns_from_json, table_of
from pgknn.store.ids import refuse_repeated_ids
from pgknn.store.predicates import Predicate, has_id, stored
from pgknn.store.server import Connection
from pgknn.store.wire import decode
from pgknn.tables import Training, map_blocks, with_columns

COPY_TYPES = {"integer": "int8", "float": "float8", "vector": "{vector}.vector"}

# In id order, so two upserts wait for each other and never deadlock.
LOCK = """
    SELECT count(*) FROM (SELECT FROM {table} AS old JOIN {incoming} AS new ON {matches}
                          ORDER BY old.{id} FOR NO KEY UPDATE OF old) AS locked
"""
# Updating apart from inserting lets a row leave out columns that a new row must have.
UPDATE = "UPDATE {table} AS old SET {updated} FROM {incoming} AS new WHERE {matches}"
INSERT = "INSERT INTO {table} AS old ({names}) SELECT {values} FROM {incoming} AS new"
IF_NEW = "WHERE NOT EXISTS (SELECT FROM {table} AS old WHERE {matches})"
OR_UPDATE = "ORDER BY {key} ON CONFLICT ({id}) DO UPDATE SET {on_conflict}"
# A list comes as JSON, which Postgres turns into an array only as the field of a record.
AS_ARRAY = """(
    SELECT list FROM jsonb_to_record(jsonb_build_object('list', CASE WHEN starts_with(new.{0}, '[')
        THEN new.{0}::jsonb ELSE to_jsonb(new.{0}) END)) AS given (list {1}))"""
# AS_ARRAY would take a list within an array of JSON values for another dimension.
AS_JSON_ARRAY = """CASE WHEN starts_with(new.{0}, '[')
    THEN ARRAY(SELECT nullif(value, 'null') FROM jsonb_array_elements(new.{0}::jsonb))::{1}
    ELSE new.{0}::{1} END"""
# Whether a value is the stored one as Python reads it, which may lack digits, spacing or a JSON null.
SAME_NUMBER = "old.{0}::float8 = {1}::float8"
SAME_JSON = "to_jsonb(old.{0}) = coalesce(to_jsonb({1}), 'null')"
# The inserted ids as one bytea, since a Python object for each would outweigh all else in a large write.
JOINED_IDS = {
    "integer": "string_agg(int8send({id}::int8), '')",
    "text": "string_agg(textsend({id}::text), decode('00', 'hex'))",
}


def stage(connection: Connection, training: Training) -> StagedTable:
    """Load the rows into a new staging table."""
    columns, table = training.columns, training.table
    types = [{"name": column.name, "type": column.stored_type, "dims": column.dims} for column in columns]
    ((table_name, described),) = connection.execute(
        "SELECT * FROM knn._stage(%s, %s)", [Jsonb(types), training.id]
    )
    for column, description in zip(columns, described, strict=True):
        description.update(column.traits)
    nested = {  # in binary, jsonb is its text after a version number
        column.name: map_blocks(pc.binary_join_element_wise, "\1", table[column.name], "")
        for column in columns
        if column.is_nested
    }
    table = with_columns(table, nested) if nested else table
    incoming.copy(connection, sql.SQL(table_name), columns_from_json(described), table)
    return StagedTable(table_name, described, training.id, training.generated_id, training.notes)


def upsert(
    connection: Connection, info: DatasetInfo, table: pa.Table, keep_on_null: Collection[str] = ()
) -> pa.Array:
    """Update the given columns of rows whose id is stored, and insert the rest. Returns the ids inserted.

    A null in one of the columns in `keep_on_null` leaves the stored value as it is.
    """
    columns = [info.schema.by_name[name] for name in table.column_names]
    vector, types, may_use_temporary = _look_up(connection, info)
    if not may_use_temporary and table.nbytes > incoming.MOST_PARAMETER_BYTES and len(table) > 1:
        halves = table[: len(table) // 2], table[len(table) // 2 :]
        return pa.concat_arrays([upsert(connection, info, half, keep_on_null) for half in halves])
    sent = {
        column: sql.SQL(
            "text" if _is_text(table, column) else COPY_TYPES.get(column.type, column.type)
        ).format(vector=vector)
        for column in columns
    }
    values: dict[Column, sql.Composable] = {
        column: sql.SQL(_cast_template(column)).format(sql.Identifier(column.stored), types[column.stored])
        for column in columns
    }
    send = incoming.as_table if may_use_temporary else incoming.as_parameters
    with send(connection, table, sent, info.schema.id_column) as given:
        return _merge(info, given, values, table, keep_on_null)


def _merge(
    info: DatasetInfo,
    given: incoming.Incoming,
    values: Mapping[Column, sql.Composable],
    table: pa.Table,
    keep_on_null: Collection[str],
) -> pa.Array:
    """`values` has SQL for each column of the row `new` of `given`, in the dataset's own type."""
    columns, key = list(values), info.schema.id_column
    parts: dict[str, sql.Composable] = {
        "table": table_of(info),
        "incoming": given.source,
        "id": sql.Identifier(key.stored),
        "names": incoming.names(columns),
        "values": sql.SQL(", ").join(values.values()),
    }

    def run(statement: str) -> Any:
        return given.run(sql.SQL(statement).format(**parts))

    def added(insert: str, beside: str = "") -> pa.Array:
        steps = f"WITH {beside} added AS ({insert} RETURNING {{id}})"
        # Text ids, whose order the caller has, may come to more than one value holds.
        groups = "GROUP BY hashtext({id}::text) & 63" if key.type == "text" else ""
        runs = run(f"{steps} SELECT {JOINED_IDS[key.type]} FROM added {groups}")
        return decode(key, [ids for (ids,) in runs if ids is not None])

    if key not in values:
        return added(INSERT)
    changed = [column for column in columns if column != key] or [key]
    parts["key"] = values[key]
    parts["matches"] = sql.SQL("old.{id} = {key}").format(**parts)
    parts["updated"] = _assignments({each: values[each] for each in changed}, keep_on_null, table)
    parts["on_conflict"] = _assignments(
        {each: sql.Identifier("excluded", each.stored) for each in changed}, keep_on_null, table
    )
    if key.type == "text" and len(table) > 1:
        refuse_repeated_ids(info, given, values[key])
    (existing,) = run(LOCK).fetchone()
    if existing == len(table):
        run(UPDATE)
        return decode(key, [])
    if existing:  # in one statement, or a row committed between the two would be missed by both
        return added(f"{INSERT} {IF_NEW} {OR_UPDATE}", beside=f"updated AS ({UPDATE}),")
    return added(f"{INSERT} {OR_UPDATE}")


def _is_text(table: pa.Table, column: Column) -> bool:
    return bool(table[column.name].type == pa.string())


def _cast_template(column: Column) -> str:
    if column.base_type == "numeric":  # straight from a float it would keep 15 digits
        return "new.{0}::text::{1}"
    if column.base_type in ("_json", "_jsonb"):
        return AS_JSON_ARRAY
    return AS_ARRAY if column.is_nested and column.base_type[0] == "_" else "new.{0}::{1}"


def _assignments(
    values: Mapping[Column, sql.Composable], keep_on_null: Collection[str], table: pa.Table
) -> sql.Composable:
    def assignment(column: Column) -> str:
        value = "coalesce({1}, old.{0})" if column.name in keep_on_null else "{1}"
        if column.is_nested or (column.base_type == "numeric" and not _is_text(table, column)):
            value = (
                f"CASE WHEN {SAME_JSON if column.is_nested else SAME_NUMBER} THEN old.{{0}} ELSE {value} END"
            )
        return "{0} = " + value

    return sql.SQL(", ").join(
        sql.SQL(assignment(column)).format(sql.Identifier(column.stored), value)
        for column, value in values.items()
    )


def set_null(connection: Connection, info: DatasetInfo, name: str, ids: Sequence[Any]) -> None:
    statement = sql.SQL("UPDATE {0} SET {1} = NULL WHERE {1} IS NOT NULL AND {2}")
    connection.execute(statement.format(table_of(info), stored(info, name), has_id(info, ids)))


def first_with_value(connection: Connection, info: DatasetInfo, name: str, ids: Sequence[Any]) -> Any:
    """The least of these ids whose row has a value in the column, or None."""
    query = sql.SQL("SELECT {0} FROM {1} WHERE {2} IS NOT NULL AND {3} ORDER BY 1 LIMIT 1").format(
        stored(info, info.schema.id), table_of(info), stored(info, name), has_id(info, ids)
    )
    found = connection.execute(query).fetchone()
    return found[0] if found else None


def delete(connection: Connection, info: DatasetInfo, where: Predicate) -> int:
    return connection.execute(sql.SQL("DELETE FROM {} WHERE {}").format(table_of(info), where)).rowcount


def is_all_null(connection: Connection, info: DatasetInfo, name: str) -> bool:
    return not rows.count(
        connection, info, sql.SQL("{} IS NOT NULL").format(stored(info, name)), most=1, unmeasurable=True
    )


def _look_up(connection: Connection, info: DatasetInfo) -> tuple[sql.SQL, dict[str, sql.SQL], bool]:
    """pgvector's schema, each column's type, and whether this role may make a temporary table.

    A type comes without its length, since a cast to varchar(3) would cut text.
    """
    vector, types, may_use_temporary = connection.execute(
        """
        SELECT (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'),
               jsonb_object_agg(attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), -1)),
               has_database_privilege(current_database(), 'TEMPORARY')
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = %s::regclass AND attnum > 0
        """,
        (table_of(info).as_string(connection),),
    ).fetchall()[0]
    return sql.SQL(vector), {name: sql.SQL(type_name) for name, type_name in types.items()}, may_use_temporary
