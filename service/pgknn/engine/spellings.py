"""Giving the categories in queries and writes the spelling that stored rows have."""

from collections.abc import Callable

from pgknn.errors import warn
from pgknn.features.schema import NA_WORDS, Column
from pgknn.store import rows, samples
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection
from pgknn.tables.categories import Category, Looks, by_look, is_unusual, match_categories, resembled
from pgknn.tables.labels import match_labels
from pgknn.tables.long_table import Table, with_columns

FEW = 10
MOST_ROWS_LISTED = 100_000
"""Beyond this, listing a column's categories costs too much to do for every new value."""
ROWS_SAMPLED = 20_000
MOST_SAMPLES = 256
_samples: dict[tuple[str, str], Looks] = {}  # by the dataset's uuid and the column


class Spellings:
    """Respells what a client writes to one dataset. Of a large one it remembers the categories it has met."""

    def __init__(self) -> None:
        self._met: dict[str, tuple[str, frozenset[Category]]] = {}  # by column, beside the dataset's uuid

    def as_stored(self, connection: Connection, entry: Entry, table: Table) -> Table:
        schema = entry.schema
        target = schema.by_name.get(schema.target or "")
        if target and target.type == "text" and target.name in table.column_names:
            labels = table[target.name]
            stored = self._stored(connection, entry, target, labels.unique().drop_null().to_pylist())
            if stored is not None:
                labels, notes = match_labels(labels, stored - {None}, dataset=schema.name, written=target)
                warn(notes)
                table = with_columns(table, {target.name: labels})

        def looks(column: Column, given: list[Category]) -> Looks:
            return by_look(self._stored(connection, entry, column, given) or ())

        return with_stored_categories(table, entry, looks, lambda: connection, asking=False)

    def _stored(
        self, connection: Connection, entry: Entry, column: Column, given: list[Category]
    ) -> frozenset[Category] | None:
        """All of a column's categories, or None if those given are among them."""
        uuid, met = self._met.get(column.name, ("", frozenset()))
        if uuid == entry.description["uuid"] and met.issuperset(given):
            return None
        if are_stored(connection, entry, column, given):
            return None
        stored = frozenset(rows.count_by(connection, entry, column)[0].to_pylist())
        if _is_large(entry) and len(stored) <= MOST_ROWS_LISTED:
            self._met[column.name] = entry.description["uuid"], stored
        return stored


def _is_large(entry: Entry) -> bool:
    return bool((entry.description["fit"]["rows"] or 0) > MOST_ROWS_LISTED)


def with_stored_categories(
    table: Table,
    entry: Entry,
    looks: Callable[[Column, list[Category]], Looks],
    connect: Callable[[], Connection],
    *,
    asking: bool,
) -> Table:
    """`looks` gives a column's stored categories, or none if all those asked about are stored."""
    names = set(table.column_names)
    for column in entry.layout.categories:
        name = column.name
        if column.type == "text" and name in names:
            values = table[name]
            given = values.unique().to_pylist()
            if "na_is_missing" in column.traits:
                given = [each for each in given if each is not None and each not in NA_WORDS]
            if given and _is_large(entry):
                sample = _sample(connect, entry, column)
                given = [each for each in given if is_unusual(each) or resembled(each, sample)]
            if given:
                text, notes = match_categories(column, values, given, looks(column, given), asking=asking)
                warn(notes)
                table = table if text is values else with_columns(table, {name: text})
    return table


def _sample(connect: Callable[[], Connection], entry: Entry, column: Column) -> Looks:
    """The commoner categories of a large dataset, read once. They only tell which values to look up."""
    key = entry.description["uuid"], column.name
    if (looks := _samples.get(key)) is None:
        if len(_samples) >= MOST_SAMPLES:
            _samples.clear()
        share = min(1, ROWS_SAMPLED / entry.description["fit"]["rows"])
        looks = _samples[key] = by_look(samples.some_values(connect(), entry, column, share))
    return looks


def are_stored(connection: Connection, entry: Entry, column: Column, given: list[Category]) -> bool:
    """A quick look that spares a small call the listing of a whole column."""
    return len(given) <= FEW and rows.has_all(connection, entry, column.name, given)


def stored_looks(connection: Connection, entry: Entry, column: Column) -> Looks:
    return by_look(rows.count_by(connection, entry, column)[0].to_pylist())
