"""Reads the rows of an upsert, and lists of ids, in the types of an existing dataset's columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from pgknn.errors import InputError, unknown
from pgknn.features.schema import Column, Schema, Traits
from pgknn.tables.alignment import align
from pgknn.tables.arrow.blocks import ArrowColumn, table_from_columns
from pgknn.tables.arrow.compute import is_null
from pgknn.tables.arrow.types import arrow_type, new_column
from pgknn.tables.categories.labels import refuse_list_labels
from pgknn.tables.categories.text_columns import na_words_among_numbers, na_words_to_null
from pgknn.tables.column_types.casting import cast_exactly, cast_to_column, is_categorical
from pgknn.tables.column_types.exact import to_json_column, to_numeric_column
from pgknn.tables.column_types.ids import check_ids, infer_ids
from pgknn.tables.column_types.inference import infer_values
from pgknn.tables.column_types.traits import new_traits, with_traits
from pgknn.tables.keys import key_texts
from pgknn.tables.messages import naming_dataset, with_dataset_name
from pgknn.tables.parsing.numbers import check_finite
from pgknn.tables.raw_column import Origin, RawColumn
from pgknn.tables.sources.conversion import to_raw_column
from pgknn.tables.sources.raw_table import Hints, RawTable
from pgknn.tables.sources.reader import read_source


@dataclass(frozen=True)
class TypeChange:
    """A column whose type cannot hold the values given for it."""

    column: Column  # as it must become
    error: InputError | None  # to raise unless the stored column is all null; None if integers only widen


@dataclass(frozen=True)
class Writes:
    table: pa.Table  # the columns given, in the dataset's order; a `numeric` may be its digits as text
    retyped: tuple[TypeChange, ...] = ()
    notes: tuple[str, ...] = ()
    # If the rows have ids, masks by column: of the rows that omit it, and of those whose cell is blank.
    absent: Mapping[str, pa.Array] = field(default_factory=dict)
    blank: Mapping[str, pa.Array] = field(default_factory=dict)
    traits: Mapping[str, Traits] = field(default_factory=dict)  # that the rows declare, and the columns lack


def read_writes(
    source: object, schema: Schema, *, header: bool | None = None, target: object = None, id: object = None
) -> Writes:
    """Read rows to upsert. `target` and `id` each name a column or hold its values."""
    with naming_dataset(schema.name):
        table = read_source(source, Hints(header, schema=schema, writing=True))
        table, given = align(table, schema, labeled=True, target=target, id=id, needs_text=True)
        for name in table.names:
            if name not in schema.by_name:
                raise unknown("column", name, schema.by_name)
            given.setdefault(name, table.column(name))
        if table.num_rows and not given:
            raise InputError("The rows have no columns. Give the ones to write.")
        if table.num_rows and not schema.generated_id and schema.id not in given:
            raise InputError(
                f"The rows lack the id column {schema.id!r}. Its ids are your own, so give one a row."
            )

        writes = _cast_columns(table, given, schema)
        if schema.id not in given:
            return writes
        # By the source's own names, since target= may name a column that the dataset calls otherwise.
        absent = {name: table.absent[raw.name] for name, raw in given.items() if raw.name in table.absent}
        blank = {
            name: is_null(raw.values)
            for name, raw in given.items()
            if table.text_mode == raw.text_mode == "untyped" and raw.values.null_count
        }
        return replace(writes, absent=absent, blank=blank)


def _cast_columns(table: RawTable, given: Mapping[str, RawColumn], schema: Schema) -> Writes:
    arrays, retyped, traits = {}, [], {}
    for column in (column for column in schema.columns if column.name in given):
        raw = given[column.name]
        if column.name == schema.id:
            arrays[column.name] = check_ids(raw, _cast_ids(raw, column))
            continue
        values, error = _cast_or_infer(raw, column, schema)
        arrays[column.name] = table.spill(values)
        if values.type != arrow_type(column):
            needed = replace(new_column(column.name, values.type), stored=column.stored)
            if error:
                needed = with_traits(
                    needed, raw, values, compared=column.name in (schema.target, *schema.features)
                )
                if needed.traits:
                    traits[column.name] = needed.traits
            retyped.append(TypeChange(needed, error and with_dataset_name(schema.name, error)))
        elif added := new_traits(column, raw):
            traits[column.name] = added
    verbatim = (column.name for column in schema.columns if "verbatim" in column.traits)
    file_na = na_words_among_numbers(given, arrays)
    arrays = na_words_to_null(
        given, arrays, file_na, except_in={schema.id, schema.target, schema.partition_by, *verbatim}
    )
    for name, values in arrays.items():
        if schema.by_name[name].base_type == "numeric" and values.type == pa.float64():
            arrays[name] = table.spill(to_numeric_column(given[name], values))
    return Writes(table_from_columns(arrays), tuple(retyped), tuple(table.origin.notes), traits=traits)


def _cast_or_infer(raw: RawColumn, column: Column, schema: Schema) -> tuple[ArrowColumn, InputError | None]:
    """The values in the column's type; failing that, in a type of their own, with the cast's error."""
    if column.is_nested:
        return to_json_column(raw, column), None
    if label := column.name == schema.target:
        refuse_list_labels(raw)
    is_key = column.name == schema.partition_by
    try:
        if column.type == "integer" and (
            schema.task == "classification" if label else is_categorical(column) or is_key
        ):
            return cast_exactly(raw, column, label=label), None
        values = cast_to_column(raw, column, label=label, storing=True)
        return check_finite(raw, values, bounded=label or column.name in schema.features), None
    except InputError as error:
        try:
            values = infer_values(raw, "target" if label else "feature")
        except InputError:
            raise error from None
        if values.type in (arrow_type(column), pa.null()):
            raise
        return values, error


def _cast_ids(raw: RawColumn, column: Column) -> ArrowColumn:
    return infer_ids(raw) if column.type == "integer" and not raw.is_text else cast_exactly(raw, column)


def read_ids(ids: object, schema: Schema) -> pa.Array:
    """One id or many, in the type of the dataset's ids and in the order given."""
    with naming_dataset(schema.name):
        if schema.id_column.parts:
            return key_texts(ids, schema)
        if isinstance(ids, Mapping) or hasattr(ids, "columns") or getattr(ids, "ndim", 1) > 1:
            raise InputError("Ids are given as one value or a flat list of values.")
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            ids = [ids]
        elif not hasattr(ids, "__getitem__"):
            ids = list(ids)
        raw = to_raw_column(schema.id, ids, "typed", Origin())
        values = _cast_ids(raw, schema.by_name[schema.id])
        raw.refuse(is_null(values), "is no id. Leave it out.")
        return values
