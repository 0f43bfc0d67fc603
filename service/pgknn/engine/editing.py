"""Adding, changing and removing rows. Each call is one transaction."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.engine import creation
from pgknn.engine.codebook import as_labels
from pgknn.engine.filters import negated
from pgknn.engine.spellings import Spellings
from pgknn.errors import InputError, unknown, warn
from pgknn.features.settings import DEFAULTS
from pgknn.store import catalog, rows, writes
from pgknn.store.catalog import Entry
from pgknn.store.server import Connection, Server
from pgknn.tables.categories import by_look, resembled
from pgknn.tables.cells import shown
from pgknn.tables.long_table import Table
from pgknn.tables.rows import Writes, read_ids, read_writes
from pgknn.tables.sources import is_spent
from pgknn.tables.spool import whole

Blanks = Literal["keep", "erase"]
"""What a file's blank cell does to a stored value."""


@dataclass(frozen=True)
class Upsert:
    """The arguments of `upsert`."""

    rows: Any
    target: Any
    id: Any
    header: bool | None
    blanks: Blanks | None


def upsert(server: Server, name: str, asked: Upsert, spellings: Spellings) -> NDArray[Any]:
    """Returns each row's id, generated ones included."""
    if asked.blanks not in (None, *get_args(Blanks)):
        raise unknown("value of blanks", asked.blanks, get_args(Blanks))
    while True:
        with server.connection() as connection:
            entry = catalog.describe(connection, name)
        if pending := entry.description["options"].get("pending"):
            with server.transaction() as connection:
                if locked := _locked(connection, entry, "ACCESS EXCLUSIVE"):
                    return _first_rows(connection, locked, creation.Recipe(**pending), asked)
            continue
        # Reading a file can be slow, so it comes before the lock.
        given = read_writes(asked.rows, entry.schema, header=asked.header, target=asked.target, id=asked.id)
        write = partial(_upsert, entry=entry, given=given, blanks=asked.blanks, spellings=spellings)
        if (ids := server.write(write)) is not None:
            return ids
        if is_spent(asked.rows) or any(isinstance(each, Iterator) for each in (asked.target, asked.id)):
            raise InputError(
                f"Dataset {name!r} got other columns while the rows were being read, and they cannot be "
                "read twice. Nothing was written: give them again."
            )


def _locked(connection: Connection, entry: Entry, mode: str) -> Entry | None:
    """The dataset as it is once locked, unless rows that were read for `entry` no longer suit it."""
    catalog.lock(connection, entry.schema.name, mode)
    locked = catalog.describe(connection, entry.schema.name)
    return locked if replace(locked.schema, features=entry.schema.features) == entry.schema else None


def _upsert(
    connection: Connection, entry: Entry, given: Writes, blanks: Blanks | None, spellings: Spellings
) -> NDArray[Any] | None:
    if not (locked := _locked(connection, entry, "ACCESS EXCLUSIVE" if given.retyped else "ROW EXCLUSIVE")):
        return None
    entry, name = locked, entry.schema.name
    warn(given.notes)
    for retype in given.retyped:
        column = retype.column
        if retype.error and not writes.is_all_null(connection, entry, column.name):
            raise retype.error
        catalog.call(connection, "_retype", name, column.name, column.stored_type, column.dims)
        entry = catalog.describe(connection, name)
    if given.traits:
        catalog.call(connection, "_declare", name, dict(given.traits))
    table = spellings.as_stored(connection, entry, given.table)
    kept = given.absent if blanks == "erase" else {**given.absent, **given.blank}
    added = [_write(connection, entry, part, kept) for part in _by_having_features(entry, table, given)]
    if entry.schema.id not in table.column_names:
        return as_labels(added[0])

    ids = whole(table[entry.schema.id])
    for column_name, keeps in kept.items():  # the write took every null in these columns for one that keeps
        if erased := ids.filter(pc.and_not(whole(table[column_name].is_null()), keeps)).to_pylist():
            writes.erase(connection, entry, column_name, erased)
    if blanks is None:
        _refuse_blanks_over_values(connection, entry, given.blank, ids, pa.concat_arrays(added))
    return as_labels(ids)


def _by_having_features(entry: Entry, table: Table, given: Writes) -> list[Table]:
    """Rows that give no feature, apart from the others and without the features' columns."""
    features = set(entry.schema.features).intersection(table.column_names)
    if not features or not features <= given.absent.keys():
        return [table]
    featureless = reduce(pc.and_, (given.absent[name] for name in features))
    if not featureless.true_count:
        return [table]
    others = [name for name in table.column_names if name not in features]
    return [table.select(others).filter(featureless), table.filter(pc.invert(featureless))]


def _write(connection: Connection, entry: Entry, table: Table, keeping: Collection[str]) -> pa.Array:
    added = writes.upsert(connection, entry, table, keeping)
    if len(added) and not set(entry.schema.features) & set(table.column_names):
        raise InputError(
            f"Dataset {entry.schema.name!r} has no row with id {added[0].as_py()!r} to change, "
            "and a new row needs features."
        )
    return added


def _refuse_blanks_over_values(
    connection: Connection, entry: Entry, blank: Mapping[str, pa.Array], ids: pa.Array, added: pa.Array
) -> None:
    """A blank may mean "no change" or "no value", and either guess would lose something."""
    if not blank:
        return
    is_new = pc.is_in(ids, added)
    for name, is_blank in blank.items():
        doubtful = ids.filter(pc.and_not(is_blank, is_new)).to_pylist()
        if doubtful and (id := writes.first_with_value(connection, entry, name, doubtful)) is not None:
            raise InputError(
                f"Dataset {entry.schema.name!r}: Column {name!r} is blank for id {id!r}, which has a value "
                "stored there. Say what blank cells mean: blanks='keep' (--blanks keep) leaves stored values "
                "as they are, and blanks='erase' makes them missing."
            )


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
        if not where:
            return writes.delete(
                connection, entry, rows.has_id(entry, read_ids(ids, entry.schema).to_pylist())
            )
        predicate = catalog.predicate(connection, entry, where)
        for column, values in negated(where).items():
            _refuse_misspelled(connection, entry, column, values, where)
        deleted = writes.delete(connection, entry, predicate)
        if deleted and negated(where) and not rows.count(connection, entry, most=1):
            raise InputError(
                f"No row of dataset {name!r} has a value given for != in {where}, so every row would go. "
                "Nothing was deleted. Check the spelling; to remove everything, use drop."
            )
        return deleted

    return server.write(remove)


def _refuse_misspelled(
    connection: Connection, entry: Entry, name: str, spared: list[Any], where: dict[str, Any]
) -> None:
    """Refuse a text for `!=` that no row has, if it resembles or lists the value of a row that would go."""
    column = entry.schema.by_name.get(name)
    texts = [each for each in spared if isinstance(each, str)]
    if not column or column.type != "text" or not texts:
        return

    def stored(where: dict[str, Any]) -> set[str | None]:
        predicate = catalog.predicate(connection, entry, where)
        return set(rows.count_by(connection, entry, column, predicate)[0].to_pylist())

    found = stored({name: texts})
    if not (absent := [text for text in texts if text not in found]):
        return
    going = stored(where)
    looks = by_look(going)
    for text in absent:
        parts = (part.strip(" '\"[](){}") for part in re.split("[,;|]", text))
        for part in (text, *filter(None, parts)):
            if alike := [part] if part in going else resembled(part, looks):
                raise InputError(
                    f"No row of dataset {entry.schema.name!r} has {shown(text)} in column {name!r}, and != "
                    f"would delete rows that have {shown(alike[0])}. Nothing was deleted. Spell each value "
                    "as it is stored, or leave it out. Give several as a list, or with a --where for each."
                )


def _first_rows(connection: Connection, entry: Entry, recipe: creation.Recipe, asked: Upsert) -> NDArray[Any]:
    name = entry.schema.name
    configured = {each: value for each, value in entry.settings.items() if value != DEFAULTS[each]}
    roles = {"target": asked.target, "id": asked.id}
    given = {role: value for role, value in roles.items() if value is not None}
    recipe = replace(recipe, **given, replace=True, settings=recipe.settings | configured)
    training = recipe.read(name, asked.rows, asked.header)
    warn(creation.load(connection, name, training, recipe).description["notes"])
    return as_labels(whole(training.table[training.id]))
