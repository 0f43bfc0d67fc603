"""Giving the categories in queries and writes the spelling that stored rows have."""

from collections.abc import Callable

from pgknn.errors import point_out
from pgknn.model.schema import Column
from pgknn.store import rows
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection
from pgknn.tables.categories import Category, Looks, by_look, match_categories, respellable
from pgknn.tables.long_table import Table, with_columns

FEW = 10
MOST_ROWS_LISTED = 100_000
"""Beyond this, listing a column's categories costs too much to do for a mere warning."""


def with_stored_categories(
    table: Table, entry: Entry, looks: Callable[[Column, list[Category]], Looks], *, asking: bool
) -> Table:
    """`looks` gives a column's stored categories, or none if all those asked about are stored."""
    is_large = (entry.description["fit"]["rows"] or 0) > MOST_ROWS_LISTED
    for column in entry.layout.categories:
        name = column.name
        if column.type == "text" and name in table.column_names:
            values = table[name]
            if given := (respellable(values.unique()) if is_large else values.unique()).to_pylist():
                text, notes = match_categories(name, values, given, looks(column, given), asking=asking)
                point_out(notes)
                table = table if text is values else with_columns(table, {name: text})
    return table


def are_stored(connection: Connection, entry: Entry, column: Column, given: list[Category]) -> bool:
    """A quick look that spares a small call the listing of a whole column."""
    return len(given) <= FEW and rows.has_all(connection, entry, column.name, given)


def stored_looks(connection: Connection, entry: Entry, column: Column) -> Looks:
    return by_look(rows.count_by(connection, entry, column)[0].to_pylist())
