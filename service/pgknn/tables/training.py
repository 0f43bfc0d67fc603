"""Reads the rows of a new dataset: infers each column's type, and finds the id, target and features."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.limits import MAX_COLUMNS
from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, table_from_columns
from pgknn.tables.arrow.types import new_column
from pgknn.tables.categories.labels import refuse_list_labels
from pgknn.tables.categories.text_columns import clean_text_columns
from pgknn.tables.column_types.ids import check_ids, infer_ids
from pgknn.tables.column_types.inference import Role, as_untyped, infer_values
from pgknn.tables.column_types.traits import with_traits
from pgknn.tables.declared_kinds import DeclaredKinds
from pgknn.tables.feature_checks import find_target_copies, precision_notes
from pgknn.tables.messages import naming_dataset
from pgknn.tables.names import (
    check_column_count,
    check_names,
    find_name,
    name_key,
    resolve_name,
    resolve_names,
    unused_name,
)
from pgknn.tables.parsing.vectors import FLOAT32_DAMAGE, float32_damages
from pgknn.tables.partition_keys import infer_keys
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.raw_table import Hints, RawTable, is_column_name
from pgknn.tables.sources.reader import read_source

Names = Iterable[str | int] | str | int | None


@dataclass(frozen=True)
class Training:
    """The rows of a new dataset, and the role of each column."""

    table: pa.Table
    columns: tuple[Column, ...]  # as in the table
    id: str
    generated_id: bool
    target: str | None
    features: tuple[str, ...] | None  # None unless the user chose them
    exclude: tuple[str, ...]
    categorical: tuple[str, ...]
    notes: tuple[str, ...]
    unscaled: bool = False  # an array became columns, which should be measured as the vector would have been
    partition_by: str | None = None
    undecided: bool = False  # there are no rows, and nothing else tells the columns' types
    kinds: DeclaredKinds = field(default_factory=DeclaredKinds)  # with the ordinals that were found


def read_training(
    source: object,
    *,
    name: str,
    target: object = None,
    id: object = None,
    features: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    partition_by: object = None,
    kinds: DeclaredKinds | None = None,
    task: str | None = None,
    header: bool | None = None,
) -> Training:
    """Read the rows for dataset `name`. `target` and `id` each name a column or hold its values."""
    with naming_dataset(name):
        features = None if features is None else _name_list(features)
        exclude, categorical, kinds = _name_list(exclude), _name_list(categorical), kinds or DeclaredKinds()
        named = [str(option) for option in (target, id, partition_by) if is_column_name(option)]
        table = read_source(source, Hints(header, named))
        mentioned = [*named, *_name_list(features), *exclude, *categorical, *kinds.names]
        table, unscaled = _name_columns(table, mentioned)

        raw = {column: table.column(column) for column in table.names}
        target = _column_for_option(table, raw, target, "target")
        id = _column_for_option(table, raw, id, "id")
        if partition_by is not None and not is_column_name(partition_by):
            raise InputError("partition_by takes the name of one column. Store the keys as one first.")
        partition_by = _column_for_option(table, raw, partition_by, "partition")
        id, ids = _choose_id(table, raw, id, target, _name_list(features))
        generated = id not in raw
        check_column_count(len(raw), with_id=not generated)
        valid = [*raw, id] if generated else list(raw)
        chosen = None if features is None else resolve_names(features, valid, "feature column")
        excluded = resolve_names(exclude, valid, "column to exclude")
        categories = named_categories = resolve_names(categorical, valid, "categorical column")
        declared = kinds.resolved(valid)
        _check_roles(id, target, chosen, excluded)

        used = [column for column in chosen or raw if column not in (id, target, partition_by, *excluded)]
        by_dtype = [column for column in used if raw[column].categorical and not raw[column].is_text]
        categories += tuple(column for column in by_dtype if column not in (*categories, *declared.names))
        task = "classification" if target in categories else task

        def read(column: str) -> ArrowColumn:
            if column == id:
                return ids
            if column == target:
                return _read_target(raw[column], task)
            if column == partition_by:
                return infer_keys(raw[column])
            if column in declared.names:
                return declared.read(raw[column])
            role: Role = "category" if column in categories else "feature" if column in used else "stored"
            return infer_values(raw[column], role, chosen=column in (chosen or ()))

        order = [id, *raw] if generated else raw
        arrays = {column: table.spill(read(column)) for column in order}
        notes = table.origin.notes
        others = {
            column: raw[column] for column in raw if column not in (id, partition_by, *(declared.text or ()))
        }
        verbatim = (*categories, *(declared.ordinal or ()))
        arrays, traits = clean_text_columns(
            others, arrays, used, target, verbatim, notes, respell=partition_by is None
        )
        if chosen is None and target is not None and target not in table.names:
            excluded += find_target_copies({column: arrays[column] for column in used}, arrays[target], notes)
            used = [column for column in used if column not in excluded]
        notes += precision_notes({column: arrays[column] for column in used if column not in categories})

        all_null = [column for column, values in arrays.items() if values.type == pa.null()]
        for column in all_null:  # integer is the type that a later write widens most easily
            blank = pa.nulls(table.num_rows, pa.string() if column in verbatim else pa.int64())
            arrays[column] = table.spill(blank)

        def describe(name: str) -> Column:
            column = new_column(name, arrays[name].type, categorical=name in categories)
            if name in categories and column.type == "vector":
                raise InputError(f"Column {name!r} holds vectors, which cannot be categorical.")
            compared = name in (id, target, partition_by, *verbatim, *(chosen or ()))
            if name in raw:
                column = with_traits(column, raw[name], arrays[name], compared=compared)
            return replace(column, traits=column.traits | traits.get(name, {}))

        columns = tuple(map(describe, arrays))
        unnamed = set(used) - set(named_categories)
        kinds = declared.with_found_orders([each for each in columns if each.name in unnamed], raw)
        return Training(
            table=table_from_columns(arrays),
            columns=columns,
            id=id,
            generated_id=generated,
            target=target,
            features=chosen,
            exclude=excluded,
            categorical=tuple(
                each for each in categories if each in named_categories or each not in kinds.names
            ),
            notes=tuple(notes),
            unscaled=unscaled,
            partition_by=partition_by,
            undecided=not table.num_rows and (bool(all_null) or not used),
            kinds=kinds,
        )


def _name_list(names: Names) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [] if names is None else [str(names)]
    return list(map(str, names))


def _name_columns(table: RawTable, mentioned: list[str]) -> tuple[RawTable, bool]:
    """Name and check the columns. `mentioned` are the names in the options.

    Also returns whether an array became columns only because float32 would damage it.
    """
    table, unscaled = _name_array(table, by_column=any(map(str.isdecimal, mentioned)))
    check_names(table.names)
    if not table.names and table.num_rows:
        raise InputError("The rows have no columns. Give at least one feature.")
    return table if table.names else RawTable.empty(list(dict.fromkeys(mentioned))), unscaled


def _name_array(table: RawTable, by_column: bool) -> tuple[RawTable, bool]:
    """An array is one vector, unless the options name its columns or float32 would damage it."""
    if table.matrix is None:
        return table, False
    if by_column:
        check_column_count(table.width)
        return table.matrix_as_columns(), False
    if not float32_damages(table.matrix):
        return table.matrix_as_vector("vector"), False
    if table.width > MAX_COLUMNS - 2:
        raise InputError(f"The array {FLOAT32_DAMAGE}")
    table.origin.notes.append(
        "The array holds numbers that a vector's float32 would damage, so it is stored in full precision as "
        "columns named 1, 2, 3 and so on."
    )
    return table.matrix_as_columns(), True


def _column_for_option(table: RawTable, raw: dict[str, RawColumn], option: object, what: str) -> str | None:
    """The column that `target=` or `id=` names, or that is added to `raw` for the values it holds."""
    if option is None:
        return None
    if is_column_name(option):
        if table.positional and not str(option).isdecimal() and find_name(str(option), raw) is None:
            raise InputError(
                f"The rows have no column names, so the {what} cannot be {option!r}. Give its column's "
                "number, or save the rows with names (for JSON from pandas, orient='records')."
            )
        return resolve_name(option, raw, f"{what} column")
    label = getattr(option, "name", None)
    label = label if isinstance(label, str) and label else what
    given = table.column_from_option(unused_name(label, raw), option, what)
    if label in raw and _are_equal(as_array(raw[label].values), given.values):
        return label  # as in target=frame["y"], where the column would otherwise give the answer away
    raw[given.name] = given
    return given.name


def _are_equal(left: pa.Array, right: pa.Array) -> bool:
    if left.type == right.type == pa.float64():  # where NaN must equal NaN
        return np.array_equal(np.asarray(left), np.asarray(right), equal_nan=True)
    return bool(left.equals(right))


def _choose_id(
    table: RawTable, raw: dict[str, RawColumn], given: str | None, target: str | None, features: list[str]
) -> tuple[str, pa.Array]:
    """The `given` column, else a valid one called id, else a named index, else new row numbers.

    It must be known before the other columns are typed. `knn._choose_id` does the same for a query.
    """
    if given is not None:
        return given, check_ids(raw[given], infer_ids(raw[given]))
    wanted = {name_key(feature) for feature in features}
    candidates = sorted((name for name in raw if name_key(name) == "id"), key=lambda name: name != "id")
    if table.index and not pa.types.is_temporal(raw[table.index].values.type):  # dates are a feature
        candidates.append(table.index)
    for name in candidates:
        if name == target or name_key(name) in wanted:
            continue
        try:
            return name, check_ids(raw[name], infer_ids(raw[name]))
        except InputError as error:
            if name != table.index:
                table.origin.notes.append(
                    f"Rows were given new ids, and {name!r} is an ordinary column. {error}"
                )
    taken = "id" in map(name_key, raw)
    return unused_name("row_id" if taken else "id", raw), pa.array(np.arange(table.num_rows))


def _check_roles(
    id: str, target: str | None, features: tuple[str, ...] | None, exclude: tuple[str, ...]
) -> None:
    if id == target:
        raise InputError(f"Column {id!r} cannot be both the id and the target. Choose another for one.")
    if features == ():
        raise InputError("features= is empty. Name at least one column, or leave it out to use all.")
    for name in features or ():
        if name in (id, target):
            role = "id" if name == id else "target"
            raise InputError(
                f"Column {name!r} is the {role}, so it cannot be a feature. Take it out of features=."
            )
        if name in exclude:
            raise InputError(f"Column {name!r} is in both features= and exclude=. Take it out of one.")


def _read_target(raw: RawColumn, task: str | None) -> ArrowColumn:
    refuse_list_labels(raw)
    if task == "regression":
        values = infer_values(as_untyped(raw), "target")
    else:
        is_text = not raw.is_untyped and raw.is_text
        values = infer_values(raw, "label" if task == "classification" or is_text else "target")
    if pa.types.is_fixed_size_list(values.type):
        refuse_list_labels(raw.with_values(values))
    return values
