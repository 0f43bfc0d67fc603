"""Writing a dataset's rows. Callers hold a transaction, so a write is all or nothing."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from psycopg import sql

from pgknn.model.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import Entry, call, columns_from, table_of
from pgknn.store.server import Connection
from pgknn.store.wire import copy_stream, decode
from pgknn.tables.long_table import Table, in_blocks

INCOMING = sql.Identifier("pg_temp", "_knn_incoming")
TRAVELLING = {"integer": "int8", "float": "float8", "vector": "{vector}.vector"}


def stage(connection: Connection, columns: Sequence[Column], id: str, table: Table) -> dict[str, Any]:
    """Load `table` into a new staging table, for the catalog to adopt."""
    described = [{"name": column.name, "type": column.type, "dims": column.dims} for column in columns]
    staged: dict[str, Any] = call(connection, "_stage", described, id)
    _copy(connection, table_of(staged["table"]), columns_from(staged["columns"]), table)
    return staged


def upsert(connection: Connection, entry: Entry, table: Table) -> pa.Array:
    """Update the given columns of rows whose id is stored, and insert the rest. Returns the ids inserted."""
    columns = [entry.schema.by_name[name] for name in table.column_names]
    vector, types = _sql_types(connection, entry)
    names = {column: sql.Identifier(column.stored) for column in columns}
    definitions = (
        sql.SQL("{} " + TRAVELLING.get(column.type, column.type)).format(name, vector=vector)
        for column, name in names.items()
    )
    connection.execute(sql.SQL("CREATE TABLE {} ({})").format(INCOMING, sql.SQL(", ").join(definitions)))
    _copy(connection, INCOMING, columns, table)

    values = {
        column: sql.SQL("new.{}::{}").format(name, types[column.stored]) for column, name in names.items()
    }
    key = entry.schema.by_name[entry.schema.id]
    parts: dict[str, sql.Composable] = {
        "table": entry.table,
        "incoming": INCOMING,
        "id": sql.Identifier(key.stored),
        "names": sql.SQL(", ").join(names.values()),
        "values": sql.SQL(", ").join(values.values()),
    }
    insert = "INSERT INTO {table} ({names}) SELECT {values} FROM {incoming} AS new"
    if key in values:
        # Or the planner would take a few rows for thousands, and scan the dataset for them.
        connection.execute(sql.SQL("ANALYZE {incoming} ({id})").format(**parts))
        changed = [column for column in columns if column != key] or [key]
        parts["new_id"] = values[key]
        parts["changed"] = sql.SQL(", ").join(names[column] for column in changed)
        parts["updated"] = sql.SQL(", ").join(values[column] for column in changed)
        parts["raced"] = sql.SQL(", ").join(
            sql.SQL("excluded.{}").format(names[column]) for column in changed
        )
        # Updating apart from inserting lets a row leave out columns that a new row must have.
        # Locks are taken in id order, so two upserts wait for each other and never deadlock.
        for statement in (
            "SELECT count(*) FROM (SELECT FROM {table} AS old JOIN {incoming} AS new ON old.{id} = {new_id} "
            "ORDER BY old.{id} FOR NO KEY UPDATE OF old) AS locked",
            "UPDATE {table} AS old SET ({changed}) = ROW({updated}) FROM {incoming} AS new "
            "WHERE old.{id} = {new_id}",
        ):
            connection.execute(sql.SQL(statement).format(**parts))
        insert += (
            " WHERE NOT EXISTS (SELECT FROM {table} AS old WHERE old.{id} = {new_id}) ORDER BY {new_id}"
            " ON CONFLICT ({id}) DO UPDATE SET ({changed}) = ROW({raced})"
        )
    # As one run of bytes, since a Python object for each id would outweigh all else that a large write holds.
    returned = (
        "int8send({id}::int8), ''" if key.type == "integer" else "textsend({id}::text), decode('00', 'hex')"
    )
    query = f"WITH added AS ({insert} RETURNING {{id}}) SELECT count(*), string_agg({returned}) FROM added"
    ((count, ids),) = connection.execute(sql.SQL(query).format(**parts), binary=True).fetchall()
    connection.execute(sql.SQL("DROP TABLE {}").format(INCOMING))
    return decode(key, [ids] if count else [])


def delete(connection: Connection, entry: Entry, where: sql.Composable) -> int:
    return connection.execute(sql.SQL("DELETE FROM {} WHERE {}").format(entry.table, where)).rowcount


def is_all_null(connection: Connection, entry: Entry, name: str) -> bool:
    return not rows.count(
        connection, entry, sql.SQL("{} IS NOT NULL").format(rows.stored(entry, name)), most=1
    )


def _copy(connection: Connection, into: sql.Identifier, columns: Sequence[Column], table: Table) -> None:
    names = sql.SQL(", ").join(sql.Identifier(column.stored) for column in columns)
    # FREEZE suits a table that this transaction made, and spares the first reader a second pass of writes.
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary, FREEZE)").format(into, names)
    with connection.cursor().copy(statement) as copy:
        for block in copy_stream(in_blocks(table.select([column.name for column in columns]))):
            copy.write(block)


def _sql_types(connection: Connection, entry: Entry) -> tuple[sql.SQL, dict[str, sql.SQL]]:
    """pgvector's schema, and each column's type without its length: a cast to varchar(3) would cut text."""
    vector, types = connection.execute(
        """
        SELECT (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'),
               jsonb_object_agg(attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), -1))
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = %s::regclass AND attnum > 0
        """,
        (entry.table.as_string(connection),),
    ).fetchall()[0]
    return sql.SQL(vector), {name: sql.SQL(type_name) for name, type_name in types.items()}
