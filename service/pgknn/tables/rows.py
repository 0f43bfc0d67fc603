"""Rows for a dataset that exists: queries, writes and ids, in the types of its columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pgknn.errors import InputError, unknown
from pgknn.features.schema import Column, Schema, Traits
from pgknn.tables.casting import cast, exactly
from pgknn.tables.cells import Cells, Origin, about, attempt, naming
from pgknn.tables.declared import declared, newly_declared
from pgknn.tables.grid import Expected
from pgknn.tables.ids import check_ids
from pgknn.tables.inference import infer, infer_ids
from pgknn.tables.labels import refuse_lists
from pgknn.tables.long_table import Table, table_of
from pgknn.tables.lossless import as_nested, as_numeric
from pgknn.tables.matching import aligned, require
from pgknn.tables.names import find, resolve, resolve_all
from pgknn.tables.natives import to_cells
from pgknn.tables.numbers import finite
from pgknn.tables.sheet import Sheet, empty, is_name
from pgknn.tables.sources import load
from pgknn.tables.spool import whole
from pgknn.tables.text import gaps_in_numbers, with_gaps_as_in_numbers
from pgknn.tables.types import arrow_type, column_of


@dataclass(frozen=True)
class Queries:
    table: Table  # the features, then the target if labelled
    kept: Table  # the source's id column if it has one, then the columns asked for
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Retype:
    column: Column  # as it must become to hold the values
    error: InputError | None  # to raise unless the stored column is all null; None if integers only widen


@dataclass(frozen=True)
class Writes:
    table: Table  # the columns given, in the dataset's order; a `numeric` may be its digits as text
    retyped: tuple[Retype, ...] = ()
    notes: tuple[str, ...] = ()
    # Of rows with ids, for each column that has any: those that omit it, and those whose cell is blank.
    absent: Mapping[str, pa.Array] = field(default_factory=dict)
    blank: Mapping[str, pa.Array] = field(default_factory=dict)
    traits: Mapping[str, Traits] = field(default_factory=dict)  # that the rows declare, and columns lack


def read_queries(
    source: Any,
    schema: Schema,
    *,
    header: bool | None = None,
    labelled: bool = False,
    target: Any = None,
    keep: Iterable[str] = (),
) -> Queries:
    """Read rows to search for. Measured numbers come as float64, and so does a regression target."""
    labelled = labelled or target is not None
    with about(schema.name):
        sheet = load(source, Expected(header, schema=schema))
        if not sheet.rows and not sheet.width:
            sheet = empty(list(schema.by_name))
        sheet, given = _arranged(sheet, schema, labelled, target, None)
        require(sheet, schema.features, "feature", schema)
        arrays = {
            column.name: sheet.stow(_measured(sheet.cells(column.name), column, column.kind == "number"))
            for column in schema.feature_columns
        }
        if labelled:
            name = _target_of(schema)
            if name not in given:
                require(sheet, [name], "target", schema)
            cells = given.get(name) or sheet.cells(name)
            refuse_lists(cells)
            arrays[name] = _measured(cells, schema.by_name[name], schema.task == "regression", label=True)
        return Queries(table_of(arrays), _kept(sheet, schema, keep), tuple(sheet.origin.notes))


def _measured(cells: Cells, column: Column, number: bool, *, label: bool = False) -> pa.Array:
    is_ready = number and cells.values.type == pa.float64()
    column = Column(column.name, "float", "number") if number else column
    values = whole(cells.values) if is_ready else exactly(cells, column, label=label)
    if column.kind == "vector" and values.null_count:
        cells.refuse(values.is_null(), "is no vector, and has no distance. Give one, or leave the row out.")
    return finite(cells, values, bounded=True)


def _kept(sheet: Sheet, schema: Schema, keep: Iterable[str]) -> Table:
    """Columns to show beside the answers."""
    id = schema.id if schema.id in sheet.names else None
    if id is None and "id" in sheet.names and "id" not in schema.features:
        id = "id"
    arrays = {}
    for name in dict.fromkeys([*([id] if id else []), *resolve_all(keep, sheet.names, "column to keep")]):
        cells = sheet.cells(name)
        if name == id and cells.values.type == pa.float64():  # as pandas and some JSON write whole numbers
            integers = attempt(cells.values, pa.int64())
            arrays[name] = cells.values if integers is None else sheet.stow(integers)
        elif cells.values.type != pa.string():
            arrays[name] = cells.values
        elif name == id:
            arrays[name] = sheet.stow(infer_ids(cells))
        else:
            arrays[name] = sheet.stow(infer(cells.quiet(), "category"))
    return table_of(arrays)


def _target_of(schema: Schema) -> str:
    if schema.target is None:
        raise InputError("It has no target, so rows cannot be labelled. Create it with target=.")
    return schema.target


def _arranged(
    sheet: Sheet, schema: Schema, labelled: bool, target: Any, id: Any
) -> tuple[Sheet, dict[str, Cells]]:
    """The sheet under the dataset's names, and the columns that `target=` and `id=` give apart from it."""
    options = {"target": (_target_of(schema), target)} if target is not None else {}
    options |= {"id": (schema.id, id)} if id is not None else {}
    sheet = aligned(sheet, schema, labelled=labelled and (target is None or is_name(target)))
    given = {}
    for what, (name, option) in options.items():
        # With one row, a lone value that names no column is that row's label or id.
        if is_name(option) and (sheet.rows != 1 or (isinstance(option, str) and find(option, sheet.names))):
            source_name = resolve(option, sheet.names, f"{what} column")
            given[name] = sheet.cells(source_name)
            if source_name not in schema.by_name:
                sheet = sheet.without(source_name)
        else:
            given[name] = sheet.beside(name, option, what)
    return sheet, given


def read_writes(
    source: Any, schema: Schema, *, header: bool | None = None, target: Any = None, id: Any = None
) -> Writes:
    """Read rows to upsert. Only the columns given are returned."""
    with about(schema.name):
        sheet = load(source, Expected(header, schema=schema, writing=True))
        sheet, given = _arranged(sheet, schema, True, target, id)
        for name in sheet.names:
            if name not in schema.by_name:
                raise unknown("column", name, schema.by_name)
            given.setdefault(name, sheet.cells(name))
        if sheet.rows and not given:
            raise InputError("The rows have no columns. Give the ones to write.")
        if sheet.rows and not schema.generated_id and schema.id not in given:
            raise InputError(
                f"The rows lack the id column {schema.id!r}. Its ids are your own, so give one a row."
            )

        arrays, retyped, traits = {}, [], {}
        for column in (column for column in schema.columns if column.name in given):
            cells = given[column.name]
            if column.name == schema.id:
                arrays[column.name] = check_ids(cells, _as_ids(cells, column))
                continue
            values, error = _fitted(cells, column, schema)
            arrays[column.name] = sheet.stow(values)
            if (arrow := values.type) != arrow_type(column):
                needed = replace(column_of(column.name, arrow), stored=column.stored)
                compared = column.name in (schema.target, *schema.features)
                needed = declared(needed, cells, values, compared=compared) if error else needed
                retyped.append(Retype(needed, error and naming(schema.name, error)))
                if error and needed.traits:
                    traits[column.name] = needed.traits
            elif news := newly_declared(column, cells):
                traits[column.name] = news
        keeping = {
            schema.id,
            schema.target,
            *(column.name for column in schema.columns if "verbatim" in column.traits),
        }
        arrays = with_gaps_as_in_numbers(given, arrays, gaps_in_numbers(given, arrays), keeping)
        for name, values in arrays.items():
            if schema.by_name[name].base_type == "numeric" and values.type == pa.float64():
                arrays[name] = sheet.stow(as_numeric(given[name], values))
        writes = Writes(table_of(arrays), tuple(retyped), tuple(sheet.origin.notes), traits=traits)
        if schema.id not in arrays:
            return writes
        # By the cells' own names, since target= may name a column that the dataset calls otherwise.
        absent = {
            name: sheet.absent[cells.name] for name, cells in given.items() if cells.name in sheet.absent
        }
        blank = {
            name: cells.values.is_null()
            for name, cells in given.items()
            if sheet.spelling == cells.spelling == "written" and cells.values.null_count
        }
        return replace(writes, absent=absent, blank=blank)


def _fitted(cells: Cells, column: Column, schema: Schema) -> tuple[pa.Array, InputError | None]:
    """The values in the column's type; failing that, in their own, with the reason."""
    if column.is_nested:
        return as_nested(cells, column), None
    if label := column.name == schema.target:
        refuse_lists(cells)
    try:
        if column.type == "integer" and (
            schema.task == "classification" if label else column.kind == "category"
        ):
            return exactly(cells, column, label=label), None
        values = cast(cells, column, label=label, stored=True)
        return finite(cells, values, bounded=label or column.name in schema.features), None
    except InputError as error:
        try:
            values = infer(cells, "target" if label else "feature")
        except InputError:
            raise error from None
        if values.type in (arrow_type(column), pa.null()):
            raise
        return values, error


def _as_ids(cells: Cells, column: Column) -> pa.Array:
    if column.type == "integer" and cells.values.type != pa.string():
        return infer_ids(cells)
    return exactly(cells, column)


def read_ids(ids: Any, schema: Schema) -> pa.Array:
    """One id or many, in the type of the dataset's ids and in the order given."""
    with about(schema.name):
        if isinstance(ids, Mapping) or hasattr(ids, "columns") or getattr(ids, "ndim", 1) > 1:
            raise InputError("Ids are given as one value or a flat list of values.")
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            ids = [ids]
        elif not hasattr(ids, "__getitem__"):
            ids = list(ids)
        cells = to_cells(schema.id, ids, "typed", Origin())
        values = _as_ids(cells, schema.by_name[schema.id])
        cells.refuse(values.is_null(), "is no id. Leave it out.")
        return values
