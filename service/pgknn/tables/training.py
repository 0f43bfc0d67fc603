"""The rows of a new dataset: typed, checked, and with the part that each column plays."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.cells import Cells, about
from pgknn.tables.declared import declared
from pgknn.tables.doubts import precision_notes, set_aside_target
from pgknn.tables.grid import Expected
from pgknn.tables.ids import check_ids
from pgknn.tables.inference import Role, as_written, infer, infer_ids
from pgknn.tables.labels import refuse_lists
from pgknn.tables.long_table import Table, table_of
from pgknn.tables.names import check_names, check_width, find, folded, free_name, resolve, resolve_all
from pgknn.tables.sheet import Sheet, empty, is_name
from pgknn.tables.sources import load
from pgknn.tables.spool import Values, whole
from pgknn.tables.text_columns import settle_text
from pgknn.tables.types import MAX_COLUMNS, column_of
from pgknn.tables.vectors import DAMAGE, damaged

Names = Iterable[str | int] | str | int | None


@dataclass(frozen=True)
class Training:
    table: Table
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
    source: Any,
    *,
    name: str,
    target: Any = None,
    id: Any = None,
    features: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    task: str | None = None,
    header: bool | None = None,
) -> Training:
    """Read the rows for dataset `name`. `target` and `id` each name a column or hold its values."""
    with about(name):
        features = None if features is None else _listed(features)
        exclude, categorical = _listed(exclude), _listed(categorical)
        named = [str(option) for option in (target, id) if is_name(option)]
        sheet = load(source, Expected(header, named))
        sheet, unscaled = _with_named_columns(sheet, [*named, *_listed(features), *exclude, *categorical])

        cells = {column: sheet.cells(column) for column in sheet.names}
        target = _place(sheet, cells, target, "target")
        id, ids = _choose_id(sheet, cells, _place(sheet, cells, id, "id"), target, _listed(features))
        generated = id not in cells
        check_width(len(cells), with_id=not generated)
        valid = [*cells, id] if generated else list(cells)
        chosen = None if features is None else resolve_all(features, valid, "feature column")
        excluded = resolve_all(exclude, valid, "column to exclude")
        classes = resolve_all(categorical, valid, "categorical column")
        _check_parts(id, target, chosen, excluded)

        used = [each for each in chosen or cells if each not in (id, target, *excluded)]
        coded = [each for each in used if cells[each].categorical and cells[each].values.type != pa.string()]
        classes += tuple(each for each in coded if each not in classes)
        task = "classification" if target in classes else task

        def read(column: str) -> Values:
            if column == id:
                return ids
            if column == target:
                return _read_target(cells[column], task)
            role: Role = "category" if column in classes else "feature" if column in used else "stored"
            return infer(cells[column], role, chosen=column in (chosen or ()))

        order = [id, *cells] if generated else cells
        arrays = {column: sheet.stow(read(column)) for column in order}
        notes = sheet.origin.notes
        others = {each: cells[each] for each in cells if each != id}
        arrays, traits = settle_text(others, arrays, used, target, classes, notes)
        if chosen is None and target is not None and target not in sheet.names:
            excluded += set_aside_target({each: arrays[each] for each in used}, arrays[target], notes)
            used = [each for each in used if each not in excluded]
        notes += precision_notes({each: arrays[each] for each in used if each not in classes})

        untyped = [column for column, values in arrays.items() if values.type == pa.null()]
        for column in untyped:  # integer is the type that a later write widens most easily
            blank = pa.nulls(sheet.rows, pa.string() if column in classes else pa.int64())
            arrays[column] = sheet.stow(blank)

        def described(name: str) -> Column:
            column = _described(name, arrays[name], name in classes)
            compared = name in (id, target, *classes, *(chosen or ()))
            if name in cells:
                column = declared(column, cells[name], arrays[name], compared=compared)
            return replace(column, traits=column.traits | traits.get(name, {}))

        return Training(
            table=table_of(arrays),
            columns=tuple(map(described, arrays)),
            id=id,
            generated_id=generated,
            target=target,
            features=chosen,
            exclude=excluded,
            categorical=classes,
            notes=tuple(notes),
            unscaled=unscaled,
            undecided=not sheet.rows and (bool(untyped) or not used),
        )


def _described(name: str, values: Values, categorical: bool) -> Column:
    column = column_of(name, values.type, categorical=categorical)
    if categorical and column.type == "vector":
        raise InputError(f"Column {name!r} holds vectors, which cannot be categorical.")
    return column


def _listed(names: Names) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [] if names is None else [str(names)]
    return list(map(str, names))


def _with_named_columns(sheet: Sheet, mentioned: list[str]) -> tuple[Sheet, bool]:
    """Also whether an array had to become columns. `mentioned` are the columns that the options name."""
    sheet, unscaled = _with_array_named(sheet, by_column=any(map(str.isdecimal, mentioned)))
    check_names(sheet.names)
    if not sheet.names and sheet.rows:
        raise InputError("The rows have no columns. Give at least one feature.")
    return sheet if sheet.names else empty(list(dict.fromkeys(mentioned))), unscaled


def _with_array_named(sheet: Sheet, by_column: bool) -> tuple[Sheet, bool]:
    """An array is one vector, unless the options name its columns or float32 would damage it."""
    if sheet.matrix is None:
        return sheet, False
    if by_column:
        check_width(sheet.width)
        return sheet.in_columns(), False
    if not damaged(sheet.matrix):
        return replace(sheet, names=["vector"], columns=[sheet.matrix], matrix=None), False
    if sheet.width > MAX_COLUMNS - 2:
        raise InputError(f"The array {DAMAGE}")
    sheet.origin.notes.append(
        "The array holds numbers that a vector's float32 would damage, so it is stored in full precision as "
        "columns named 1, 2, 3 and so on."
    )
    return sheet.in_columns(), True


def _place(sheet: Sheet, cells: dict[str, Cells], option: Any, what: str) -> str | None:
    """The column that `target=` or `id=` names, or that is added to `cells` for the values it holds."""
    if option is None:
        return None
    if is_name(option):
        if sheet.positional and not str(option).isdecimal() and find(str(option), cells) is None:
            raise InputError(
                f"The rows have no column names, so the {what} cannot be {option!r}. Give its column's "
                "number, or save the rows with names (for JSON from pandas, orient='records')."
            )
        return resolve(option, cells, f"{what} column")
    label = getattr(option, "name", None)
    label = label if isinstance(label, str) and label else what
    given = sheet.beside(free_name(label, cells), option, what)
    if label in cells and _same(whole(cells[label].values), given.values):
        return label  # as in target=frame["y"], where the column would otherwise give the answer away
    cells[given.name] = given
    return given.name


def _same(left: pa.Array, right: pa.Array) -> bool:
    if left.type == right.type == pa.float64():  # where NaN must equal NaN
        return np.array_equal(np.asarray(left), np.asarray(right), equal_nan=True)
    return bool(left.equals(right))


def _choose_id(
    sheet: Sheet, cells: dict[str, Cells], given: str | None, target: str | None, features: list[str]
) -> tuple[str, pa.Array]:
    if given is not None:
        return given, check_ids(cells[given], infer_ids(cells[given]))
    wanted = {folded(feature) for feature in features}
    candidates = sorted((name for name in cells if folded(name) == "id"), key=lambda name: name != "id")
    if sheet.index and not pa.types.is_temporal(cells[sheet.index].values.type):  # dates are to be measured
        candidates.append(sheet.index)
    for name in candidates:
        if name == target or folded(name) in wanted:
            continue
        try:
            return name, check_ids(cells[name], infer_ids(cells[name]))
        except InputError as error:
            if name != sheet.index:
                sheet.origin.notes.append(
                    f"Rows were given new ids, and {name!r} is an ordinary column. {error}"
                )
    taken = "id" in map(folded, cells)
    return free_name("row_id" if taken else "id", cells), pa.array(np.arange(sheet.rows))


def _check_parts(
    id: str, target: str | None, features: tuple[str, ...] | None, exclude: tuple[str, ...]
) -> None:
    if id == target:
        raise InputError(f"Column {id!r} cannot be both the id and the target. Choose another for one.")
    if features == ():
        raise InputError("features= is empty. Name at least one column, or leave it out to use all.")
    for name in features or ():
        if name in (id, target):
            part = "id" if name == id else "target"
            raise InputError(
                f"Column {name!r} is the {part}, so it cannot be a feature. Take it out of features=."
            )
        if name in exclude:
            raise InputError(f"Column {name!r} is in both features= and exclude=. Take it out of one.")


def _read_target(cells: Cells, task: str | None) -> pa.Array:
    refuse_lists(cells)
    if task == "regression":
        values = infer(as_written(cells), "target")
    else:
        is_text = cells.spelling != "written" and cells.values.type == pa.string()
        values = infer(cells, "label" if task == "classification" or is_text else "target")
    if pa.types.is_fixed_size_list(values.type):
        refuse_lists(cells.holding(values))
    return values
