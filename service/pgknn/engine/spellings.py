"""Giving the categories in queries and writes the spelling that stored rows have."""

from collections.abc import Callable, Mapping

from pgknn.errors import point_out
from pgknn.model.schema import Column, Schema
from pgknn.store import rows
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection
from pgknn.tables.categories import by_look, match_categories, respellable
from pgknn.tables.long_table import Table, with_columns

FEW = 10

Looks = Mapping[str, list[str]]


def with_stored_categories(
    table: Table, schema: Schema, looks: Callable[[Column, list[str]], Looks]
) -> Table:
    """`looks` gives a column's stored categories, or none if all those asked about are stored."""
    for column in schema.feature_columns:
        name = column.name
        if column.type == "text" and name in table.column_names and (given := respellable(table[name])):
            text, notes = match_categories(name, table[name], given, looks(column, given))
            if notes:
                point_out(notes)
                table = with_columns(table, {name: text})
    return table


def are_stored(connection: Connection, entry: Entry, column: Column, given: list[str]) -> bool:
    """A quick look that spares a small call the listing of a whole column."""
    return len(given) <= FEW and rows.has_all(connection, entry, column.name, given)


def stored_looks(connection: Connection, entry: Entry, column: Column) -> Looks:
    return by_look(rows.count_by(connection, entry, column)[0].to_pylist())
