"""Adding, changing and removing rows. Each call is one transaction."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, get_args

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.choices import Blanks
from pgknn.engine.calls.filters import negated
from pgknn.engine.calls.sql_sources import Query, fetch_rows
from pgknn.engine.managing import creation, embedding
from pgknn.engine.memory.cache import DatasetCache
from pgknn.engine.memory.spellings import Spellings
from pgknn.errors import InputError, unknown, warn
from pgknn.features.arrays import as_labels
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import DEFAULTS
from pgknn.store import catalog, locks, predicates, rows, writes
from pgknn.store.server import LONG_WRITE, READ_ONLY, Connection, Server
from pgknn.tables import (
    Writes,
    as_array,
    filter_rows,
    group_categories,
    is_single_use,
    map_blocks,
    preview,
    read_ids,
    read_writes,
    similar_categories,
)


@dataclass(frozen=True)
class UpsertRequest:
    """The arguments of `upsert`."""

    rows: Any
    target: Any
    id: Any
    header: bool | None
    blanks: Blanks | None


def upsert(cache: DatasetCache, request: UpsertRequest, embed: creation.Embed) -> NDArray[Any]:
    """Returns each row's id, generated ones included."""
    server, name = cache.server, cache.name
    if request.blanks not in (None, *get_args(Blanks)):
        raise unknown("value of blanks", request.blanks, get_args(Blanks))
    while True:
        with server.connection() as connection:
            info = catalog.describe(connection, name)
            if not info.owns_table:
                catalog.require_own_table(connection, name)
        if isinstance(request.rows, Query):
            with server.transaction(READ_ONLY) as connection:
                request = replace(request, rows=fetch_rows(connection, info.schema, request.rows))
        if deferred := info.deferred_options:
            with server.transaction(LONG_WRITE) as connection:
                if not (locked := _lock_and_describe(connection, info, altering=True)):
                    continue
                first = _create_from_first_rows(
                    connection, locked, creation.CreateOptions(**deferred), request
                )
            if deferred.get("text") and len(first):
                embed()
            return first
        # Reading a file can be slow, so it comes before the lock.
        given = read_writes(
            request.rows, info.schema, header=request.header, target=request.target, id=request.id
        )
        write = partial(_upsert, info=info, given=given, blanks=request.blanks, spellings=cache.spellings)
        ids = embedding.write_rows(server, info, given.table, write, embed)
        if ids is not None:
            return ids
        if is_single_use(request.rows) or any(
            isinstance(each, Iterator) for each in (request.target, request.id)
        ):
            raise InputError(
                f"Dataset {name!r} got other columns while the rows were being read, and they cannot be "
                "read twice. Nothing was written: give them again."
            )


def _lock_and_describe(connection: Connection, info: DatasetInfo, *, altering: bool) -> DatasetInfo | None:
    """The dataset once its table is locked, or None if its columns are no longer those of `info`."""
    if altering:
        locks.lock_for_altering(connection, info.name)
    else:
        locks.lock_table(connection, info.name, "ROW EXCLUSIVE")
    locked = catalog.describe(connection, info.name)
    return (
        locked
        if locked.owns_table and replace(locked.schema, features=info.schema.features) == info.schema
        else None
    )


def _upsert(
    connection: Connection, info: DatasetInfo, given: Writes, blanks: Blanks | None, spellings: Spellings
) -> NDArray[Any] | None:
    reranks = any(info.schema.by_name[name].kind == "ordinal" for name in given.traits)
    if not (locked := _lock_and_describe(connection, info, altering=bool(given.retyped) or reranks)):
        return None
    info, name = locked, info.name
    warn(given.notes)
    for retype in given.retyped:
        column = retype.column
        if retype.error and not writes.is_all_null(connection, info, column.name):
            raise retype.error
        catalog.retype(connection, name, column)
        info = catalog.describe(connection, name)
    if given.traits:
        catalog.add_traits(connection, name, given.traits)
    table = spellings.respell_writes(connection, info, given.table)
    kept = given.absent if blanks == "erase" else {**given.absent, **given.blank}
    added = [_write(connection, info, part, kept) for part in _split_off_featureless(info, table, given)]
    if info.schema.id not in table.column_names:
        return as_labels(added[0])

    ids = as_array(table[info.schema.id])
    for column_name, keeps in kept.items():  # the write skipped every null here, also those that erase
        if erased := ids.filter(pc.and_not(map_blocks(pc.is_null, table[column_name]), keeps)).to_pylist():
            writes.set_null(connection, info, column_name, erased)
    if blanks is None:
        _refuse_blanks_over_values(connection, info, given.blank, ids, pa.concat_arrays(added))
    return as_labels(ids)


def _split_off_featureless(info: DatasetInfo, table: pa.Table, given: Writes) -> list[pa.Table]:
    """The rows that give no feature, without the features' columns, and then the other rows."""
    features = set(info.schema.features).intersection(table.column_names)
    if not features or not features <= given.absent.keys():
        return [table]
    featureless = reduce(pc.and_, (given.absent[name] for name in features))
    if not featureless.true_count:
        return [table]
    others = [name for name in table.column_names if name not in features]
    return [filter_rows(table.select(others), featureless), filter_rows(table, pc.invert(featureless))]


def _write(
    connection: Connection, info: DatasetInfo, table: pa.Table, keep_on_null: Collection[str]
) -> pa.Array:
    added = writes.upsert(connection, info, table, keep_on_null)
    if len(added) and not set(info.schema.features) & set(table.column_names):
        raise InputError(
            f"Dataset {info.name!r} has no row with id {added[0].as_py()!r} to change, "
            "and a new row needs features."
        )
    if len(added) and (key := info.schema.partition_by) and key not in table.column_names:
        raise InputError(f"A new row of dataset {info.name!r} needs the partition column {key!r}. Add it.")
    return added


def _refuse_blanks_over_values(
    connection: Connection, info: DatasetInfo, blank: Mapping[str, pa.Array], ids: pa.Array, added: pa.Array
) -> None:
    """A blank may mean "no change" or "no value", and either guess would lose something."""
    if not blank:
        return
    is_new = pc.is_in(ids, added)
    for name, is_blank in blank.items():
        ambiguous = ids.filter(pc.and_not(is_blank, is_new)).to_pylist()
        if ambiguous and (id := writes.first_with_value(connection, info, name, ambiguous)) is not None:
            raise InputError(
                f"Dataset {info.name!r}: Column {name!r} is blank for id {id!r}, which has a value "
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
        catalog.require_own_table(connection, name)
        locks.lock_table(connection, name, "ROW EXCLUSIVE")
        info = catalog.describe(connection, name)
        if not info.owns_table:  # it took the name during the wait
            catalog.require_own_table(connection, name)
        if not where:
            return writes.delete(
                connection, info, predicates.has_id(info, read_ids(ids, info.schema).to_pylist())
            )
        predicate = predicates.matching(connection, info, where)
        for column, values in negated(where).items():
            _refuse_misspelled(connection, info, column, values, where)
        deleted = writes.delete(connection, info, predicate)
        if deleted and negated(where) and not rows.count(connection, info, most=1, unmeasurable=True):
            raise InputError(
                f"No row of dataset {name!r} has a value given for != in {where}, so every row would go. "
                "Nothing was deleted. Check the spelling; to remove everything, use drop."
            )
        return deleted

    return server.write(remove, computes=True)


def _refuse_misspelled(
    connection: Connection, info: DatasetInfo, name: str, spared: list[Any], where: dict[str, Any]
) -> None:
    """Refuse a text for `!=` that no row has, if it resembles or lists the value of a row that would go."""
    column = info.schema.by_name.get(name)
    texts = [each for each in spared if isinstance(each, str)]
    if not column or column.type != "text" or not texts:
        return

    def stored(where: dict[str, Any]) -> set[str | None]:
        predicate = predicates.matching(connection, info, where)
        return set(rows.count_by(connection, info, column, predicate)[0].to_pylist())

    found = stored({name: texts})
    if not (absent := [text for text in texts if text not in found]):
        return
    to_delete = stored(where)
    looks = group_categories(to_delete)
    for text in absent:
        parts = (part.strip(" '\"[](){}") for part in re.split("[,;|]", text))
        for part in (text, *filter(None, parts)):
            if alike := [part] if part in to_delete else similar_categories(part, looks):
                raise InputError(
                    f"No row of dataset {info.name!r} has {preview(text)} in column {name!r}, and != "
                    f"would delete rows that have {preview(alike[0])}. Nothing was deleted. Spell each value "
                    "as it is stored, or leave it out. Give several as a list, or with a --where for each."
                )


def _create_from_first_rows(
    connection: Connection, info: DatasetInfo, options: creation.CreateOptions, request: UpsertRequest
) -> NDArray[Any]:
    name = info.name
    # In a dataset of release 0.1, `configure` left the options as they were.
    configured = {each: value for each, value in info.settings.items() if value != DEFAULTS[each]}
    roles = {"target": request.target, "id": request.id}
    given = {role: value for role, value in roles.items() if value is not None}
    options = replace(options, **given, replace=True, settings=options.settings | configured)
    training = options.read(name, request.rows, request.header)
    warn(creation.load(connection, name, training, options).notes)
    return as_labels(as_array(training.table[training.id]))
