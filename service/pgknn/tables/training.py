"""Reads the rows of a new dataset: infers each column's type, and finds the id, target and features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, table_from_columns
from pgknn.tables.arrow.types import MAX_COLUMNS, new_column
from pgknn.tables.categories.labels import refuse_list_labels
from pgknn.tables.categories.text_columns import clean_text_columns
from pgknn.tables.column_types.ids import check_ids, infer_ids
from pgknn.tables.column_types.inference import Role, as_untyped, infer_values
from pgknn.tables.column_types.traits import with_traits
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
    undecided: bool = False  # there are no rows, and nothing else tells the columns' types


def read_training(
    source: object,
    *,
    name: str,
    target: object = None,
    id: object = None,
    features: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    task: str | None = None,
    header: bool | None = None,
) -> Training:
    """Read the rows for dataset `name`. `target` and `id` each name a column or hold its values."""
    with naming_dataset(name):
        features = None if features is None else _name_list(features)
        exclude, categorical = _name_list(exclude), _name_list(categorical)
        named = [str(option) for option in (target, id) if is_column_name(option)]
        raw_table = read_source(source, Hints(header, named))
        raw_table, unscaled = _name_columns(
            raw_table, [*named, *_name_list(features), *exclude, *categorical]
        )

        raw_columns = {column: raw_table.column(column) for column in raw_table.names}
        target = _column_for_option(raw_table, raw_columns, target, "target")
        id, ids = _choose_id(
            raw_table,
            raw_columns,
            _column_for_option(raw_table, raw_columns, id, "id"),
            target,
            _name_list(features),
        )
        generated = id not in raw_columns
        check_column_count(len(raw_columns), with_id=not generated)
        valid = [*raw_columns, id] if generated else list(raw_columns)
        chosen = None if features is None else resolve_names(features, valid, "feature column")
        excluded = resolve_names(exclude, valid, "column to exclude")
        categories = resolve_names(categorical, valid, "categorical column")
        _check_roles(id, target, chosen, excluded)

        used = [column for column in chosen or raw_columns if column not in (id, target, *excluded)]
        categorical_dtypes = [
            column for column in used if raw_columns[column].categorical and not raw_columns[column].is_text
        ]
        categories += tuple(column for column in categorical_dtypes if column not in categories)
        task = "classification" if target in categories else task

        def read(column: str) -> ArrowColumn:
            if column == id:
                return ids
            if column == target:
                return _read_target(raw_columns[column], task)
            role: Role = "category" if column in categories else "feature" if column in used else "stored"
            return infer_values(raw_columns[column], role, chosen=column in (chosen or ()))

        order = [id, *raw_columns] if generated else raw_columns
        arrays = {column: raw_table.spill(read(column)) for column in order}
        notes = raw_table.origin.notes
        others = {column: raw_columns[column] for column in raw_columns if column != id}
        arrays, traits = clean_text_columns(others, arrays, used, target, categories, notes)
        if chosen is None and target is not None and target not in raw_table.names:
            excluded += find_target_copies({column: arrays[column] for column in used}, arrays[target], notes)
            used = [column for column in used if column not in excluded]
        notes += precision_notes({column: arrays[column] for column in used if column not in categories})

        untyped = [column for column, values in arrays.items() if values.type == pa.null()]
        for column in untyped:  # integer is the type that a later write widens most easily
            blank = pa.nulls(raw_table.num_rows, pa.string() if column in categories else pa.int64())
            arrays[column] = raw_table.spill(blank)

        def describe(name: str) -> Column:
            column = _describe(name, arrays[name], name in categories)
            compared = name in (id, target, *categories, *(chosen or ()))
            if name in raw_columns:
                column = with_traits(column, raw_columns[name], arrays[name], compared=compared)
            return replace(column, traits=column.traits | traits.get(name, {}))

        return Training(
            table=table_from_columns(arrays),
            columns=tuple(map(describe, arrays)),
            id=id,
            generated_id=generated,
            target=target,
            features=chosen,
            exclude=excluded,
            categorical=categories,
            notes=tuple(notes),
            unscaled=unscaled,
            undecided=not raw_table.num_rows and (bool(untyped) or not used),
        )


def _describe(name: str, values: ArrowColumn, categorical: bool) -> Column:
    column = new_column(name, values.type, categorical=categorical)
    if categorical and column.type == "vector":
        raise InputError(f"Column {name!r} holds vectors, which cannot be categorical.")
    return column


def _name_list(names: Names) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [] if names is None else [str(names)]
    return list(map(str, names))


def _name_columns(raw_table: RawTable, mentioned: list[str]) -> tuple[RawTable, bool]:
    """The table with valid names, and whether an array had to become columns. Options name `mentioned`."""
    raw_table, unscaled = _name_array(raw_table, by_column=any(map(str.isdecimal, mentioned)))
    check_names(raw_table.names)
    if not raw_table.names and raw_table.num_rows:
        raise InputError("The rows have no columns. Give at least one feature.")
    return raw_table if raw_table.names else RawTable.empty(list(dict.fromkeys(mentioned))), unscaled


def _name_array(raw_table: RawTable, by_column: bool) -> tuple[RawTable, bool]:
    """An array is one vector, unless the options name its columns or float32 would damage it."""
    if raw_table.matrix is None:
        return raw_table, False
    if by_column:
        check_column_count(raw_table.width)
        return raw_table.matrix_as_columns(), False
    if not float32_damages(raw_table.matrix):
        return raw_table.matrix_as_vector("vector"), False
    if raw_table.width > MAX_COLUMNS - 2:
        raise InputError(f"The array {FLOAT32_DAMAGE}")
    raw_table.origin.notes.append(
        "The array holds numbers that a vector's float32 would damage, so it is stored in full precision as "
        "columns named 1, 2, 3 and so on."
    )
    return raw_table.matrix_as_columns(), True


def _column_for_option(
    raw_table: RawTable, raw_columns: dict[str, RawColumn], option: object, what: str
) -> str | None:
    """The column that `target=` or `id=` names, or that is added to `raw` for the values it holds."""
    if option is None:
        return None
    if is_column_name(option):
        if (
            raw_table.positional
            and not str(option).isdecimal()
            and find_name(str(option), raw_columns) is None
        ):
            raise InputError(
                f"The rows have no column names, so the {what} cannot be {option!r}. Give its column's "
                "number, or save the rows with names (for JSON from pandas, orient='records')."
            )
        return resolve_name(option, raw_columns, f"{what} column")
    label = getattr(option, "name", None)
    label = label if isinstance(label, str) and label else what
    given = raw_table.column_from_option(unused_name(label, raw_columns), option, what)
    if label in raw_columns and _are_equal(as_array(raw_columns[label].values), given.values):
        return label  # as in target=frame["y"], where the column would otherwise give the answer away
    raw_columns[given.name] = given
    return given.name


def _are_equal(left: pa.Array, right: pa.Array) -> bool:
    if left.type == right.type == pa.float64():  # where NaN must equal NaN
        return np.array_equal(np.asarray(left), np.asarray(right), equal_nan=True)
    return bool(left.equals(right))


def _choose_id(
    raw_table: RawTable,
    raw_columns: dict[str, RawColumn],
    given: str | None,
    target: str | None,
    features: list[str],
) -> tuple[str, pa.Array]:
    """The `given` column, else a valid one called id, else a named index, else new row numbers."""
    if given is not None:
        return given, check_ids(raw_columns[given], infer_ids(raw_columns[given]))
    wanted = {name_key(feature) for feature in features}
    candidates = sorted(
        (name for name in raw_columns if name_key(name) == "id"), key=lambda name: name != "id"
    )
    if raw_table.index and not pa.types.is_temporal(
        raw_columns[raw_table.index].values.type
    ):  # dates are to be measured
        candidates.append(raw_table.index)
    for name in candidates:
        if name == target or name_key(name) in wanted:
            continue
        try:
            return name, check_ids(raw_columns[name], infer_ids(raw_columns[name]))
        except InputError as error:
            if name != raw_table.index:
                raw_table.origin.notes.append(
                    f"Rows were given new ids, and {name!r} is an ordinary column. {error}"
                )
    taken = "id" in map(name_key, raw_columns)
    return unused_name("row_id" if taken else "id", raw_columns), pa.array(np.arange(raw_table.num_rows))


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
