"""Adding, changing and removing rows. Each call is one transaction."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.engine import creation
from pgknn.engine.codebook import as_labels, classes_in
from pgknn.engine.spellings import are_stored, stored_looks, with_stored_categories
from pgknn.errors import InputError, point_out
from pgknn.model.schema import Column
from pgknn.model.settings import DEFAULTS
from pgknn.store import catalog, rows, writes
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection, Server
from pgknn.tables.categories import Category, Looks
from pgknn.tables.labels import match_labels
from pgknn.tables.long_table import Table, with_columns
from pgknn.tables.rows import Writes, read_ids, read_writes
from pgknn.tables.sources import is_spent
from pgknn.tables.spool import whole


def upsert(
    server: Server, name: str, source: Any, *, target: Any, id: Any, header: bool | None
) -> NDArray[Any]:
    """Returns each row's id, generated ones included."""
    while True:
        with server.connection() as connection:
            entry = catalog.describe(connection, name)
        if pending := entry.description["options"].get("pending"):
            with server.transaction() as connection:
                if locked := _locked(connection, entry, "ACCESS EXCLUSIVE"):
                    recipe = creation.Recipe(**pending)
                    return _first_rows(connection, locked, recipe, source, target, id, header)
            continue
        # Reading a file can be slow, so it comes before the lock.
        given = read_writes(source, entry.schema, header=header, target=target, id=id)
        if (ids := server.write(partial(_upsert, entry=entry, given=given))) is not None:
            return ids
        if is_spent(source) or any(isinstance(each, Iterator) for each in (target, id)):
            raise InputError(
                f"Dataset {name!r} got other columns while the rows were being read, and they cannot be "
                "read twice. Nothing was written: give them again."
            )


def _locked(connection: Connection, entry: Entry, mode: str) -> Entry | None:
    """The dataset as it is once locked, unless rows that were read for `entry` no longer suit it."""
    catalog.lock(connection, entry.schema.name, mode)
    locked = catalog.describe(connection, entry.schema.name)
    return locked if replace(locked.schema, features=entry.schema.features) == entry.schema else None


def _upsert(connection: Connection, entry: Entry, given: Writes) -> NDArray[Any] | None:
    if not (locked := _locked(connection, entry, "ACCESS EXCLUSIVE" if given.retyped else "ROW EXCLUSIVE")):
        return None
    entry, name = locked, entry.schema.name
    point_out(given.notes)
    for retype in given.retyped:
        column = retype.column
        if retype.error and not writes.is_all_null(connection, entry, column.name):
            raise retype.error
        catalog.call(connection, "_retype", name, column.name, column.type, column.dims)
        entry = catalog.describe(connection, name)

    def looks(column: Column, categories: list[Category]) -> Looks:
        return (
            {}
            if are_stored(connection, entry, column, categories)
            else stored_looks(connection, entry, column)
        )

    table = with_stored_categories(
        _with_stored_labels(connection, entry, given.table), entry, looks, asking=False
    )
    added = [_write(connection, entry, part) for part in given.split(table)]
    if entry.schema.id in table.column_names:
        return as_labels(whole(table[entry.schema.id]))
    return np.concatenate([as_labels(part) for part in added])


def delete(server: Server, name: str, ids: Any, where: dict[str, Any] | None) -> int:
    """Returns the number of rows deleted."""
    if (ids is None) == (not where):
        raise InputError(
            "delete takes either ids or a where= that names a column. To remove everything, use drop."
        )
    ids = list(ids) if isinstance(ids, Iterator) else ids  # the write may be made twice

    def remove(connection: Connection) -> int:
        catalog.lock(connection, name, "ROW EXCLUSIVE")
        entry = catalog.describe(connection, name)
        if where:
            return writes.delete(connection, entry, catalog.predicate(connection, entry, where))
        return writes.delete(connection, entry, rows.has_id(entry, read_ids(ids, entry.schema).to_pylist()))

    return server.write(remove)


def _first_rows(
    connection: Connection,
    entry: Entry,
    recipe: creation.Recipe,
    source: Any,
    target: Any,
    id: Any,
    header: bool | None,
) -> NDArray[Any]:
    name = entry.schema.name
    configured = {each: value for each, value in entry.settings.items() if value != DEFAULTS[each]}
    given = {role: value for role, value in {"target": target, "id": id}.items() if value is not None}
    recipe = replace(recipe, **given, replace=True, settings=recipe.settings | configured)
    training = recipe.read(name, source, header)
    point_out(creation.load(connection, name, training, recipe).description["notes"])
    return as_labels(whole(training.table[training.id]))


def _with_stored_labels(connection: Connection, entry: Entry, table: Table) -> Table:
    """`table` with labels that differ from stored ones only in spelling made the same."""
    target = entry.schema.target
    if target is None or target not in table.column_names or entry.schema.by_name[target].type != "text":
        return table
    labels, column = table[target], entry.schema.by_name[target]
    if are_stored(connection, entry, column, labels.unique().drop_null().to_pylist()):
        return table
    classes = classes_in(rows.count_by(connection, entry, column)[0])
    labels, notes = match_labels(labels, classes, dataset=entry.schema.name)
    point_out(notes)
    return with_columns(table, {target: labels})


def _write(connection: Connection, entry: Entry, table: Table) -> pa.Array:
    added = writes.upsert(connection, entry, table)
    if len(added) and not set(entry.schema.features) & set(table.column_names):
        raise InputError(
            f"Dataset {entry.schema.name!r} has no row with id {added[0].as_py()!r} to change, "
            "and a new row needs features."
        )
    return added
