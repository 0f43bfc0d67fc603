"""Matches a source's columns to those of an existing dataset, by name or by position."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column, Schema
from pgknn.tables.arrow.blocks import map_blocks
from pgknn.tables.arrow.compute import count_valid, first_true, starts_with
from pgknn.tables.arrow.types import is_list, new_column
from pgknn.tables.column_types.casting import cast_to_column
from pgknn.tables.names import find_name, resolve_name
from pgknn.tables.parsing.vectors import matrix_to_lists
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.in_memory import is_lone_text
from pgknn.tables.sources.raw_table import RawTable, is_column_name


def align(
    table: RawTable,
    schema: Schema,
    *,
    labeled: bool,
    target: object = None,
    id: object = None,
    needs_text: bool = False,
) -> tuple[RawTable, dict[str, RawColumn]]:
    """The table under the dataset's column names, and the columns that `target=` and `id=` name or hold.

    `labeled` says that the rows come with a target. Where a text is the only feature, a matrix holds its
    embeddings, unless the caller `needs_text`.
    """
    options = {"target": (target_name(schema), target)} if target is not None else {}
    options |= {"id": (schema.id, id)} if id is not None else {}
    if not needs_text and is_lone_text(schema) and table.matrix is not None and table.width > 1:
        table = _matrix_as_vector(table, schema.feature_columns[0].measured)
    else:
        table = _rename_columns(table, schema, labeled and (target is None or is_column_name(target)))
    from_options = {}
    for what, (name, option) in options.items():
        # With one row, a lone value that names no column is that row's label or id.
        if is_column_name(option) and (
            table.num_rows != 1 or (isinstance(option, str) and find_name(option, table.names))
        ):
            source_name = resolve_name(option, table.names, f"{what} column")
            from_options[name] = table.column(source_name)
            if source_name not in schema.by_name:
                table = table.drop(source_name)
        else:
            from_options[name] = table.column_from_option(name, option, what)
    return table, from_options


def target_name(schema: Schema) -> str:
    if schema.target is None:
        raise InputError("It has no target, so rows cannot be labelled. Create it with target=.")
    return schema.target


def _rename_columns(table: RawTable, schema: Schema, labeled: bool) -> RawTable:
    features = schema.feature_columns
    numbered_by_pandas = table.positional and "0" in table.names and "0" in schema.by_name
    if table.positional and not numbered_by_pandas:
        if len(features) == 1 and features[0].dims > 1 and (vectors := _as_vector(table, schema)):
            return vectors
        return _by_position(table, schema, labeled)
    given = set(table.names)
    unknown = [name for name in table.names if name not in schema.by_name]
    renamed = {find_name(name, unknown): name for name in schema.by_name if unknown and name not in given}
    absent = {renamed.get(name, name): rows for name, rows in table.absent.items()}
    text_modes = {renamed.get(name, name): mode for name, mode in table.text_modes.items()}
    names = [renamed.get(name, name) for name in table.names]
    return replace(table, names=names, absent=absent, text_modes=text_modes)


def _as_vector(table: RawTable, schema: Schema) -> RawTable | None:
    """Columns of numbers as the components of the dataset's only feature, perhaps followed by the target."""
    (vector,) = schema.feature_columns
    if table.matrix is not None:
        return _matrix_as_vector(table, vector)
    names = [vector.name, *([schema.target] if schema.target and table.width > vector.dims else [])]
    if table.width != vector.dims + len(names) - 1 or _starts_with_vectors(table):
        return None
    number = new_column("", pa.float64())
    parts = [table.spill(cast_to_column(table.column(name), number)) for name in table.names[: vector.dims]]
    return replace(
        table, names=names, columns=[map_blocks(_stack_components, *parts), *table.columns[vector.dims :]]
    )


def _matrix_as_vector(table: RawTable, vector: Column) -> RawTable:
    if table.width != vector.dims:
        raise InputError(
            f"The rows have {table.width:,} values each, but the vectors in {vector.name!r} have "
            f"{vector.dims:,}. Give an array of shape (rows, {vector.dims})."
        )
    return table.matrix_as_vector(vector.name)


def _stack_components(*parts: pa.Array) -> pa.Array:
    return matrix_to_lists(np.column_stack([part.to_numpy(zero_copy_only=False) for part in parts]))


def _starts_with_vectors(table: RawTable) -> bool:
    values = table.column(table.names[0]).values
    return is_list(values.type) or (values.type == pa.string() and bool(starts_with(values, "[").true_count))


def _by_position(table: RawTable, schema: Schema, labeled: bool) -> RawTable:
    """Name the columns by the first of the dataset's possible layouts that has as many."""
    given_names = [name for name in schema.by_name if name != schema.id or not schema.generated_id]
    features = list(schema.features)
    unlabeled = [[name for name in given_names if name != schema.target], features]
    with_target = [given_names, [name for name in given_names if name in features or name == schema.target]]
    layouts = [*with_target, *unlabeled] if labeled else [*unlabeled, *with_target]
    if table.origin.lines is None:  # an array's columns are the features, whatever else is stored
        # A query's extra column is more likely a mistake than its target.
        layouts = [features, *layouts] if labeled else unlabeled[::-1]
    for names in layouts:
        if len(names) == table.width:
            return replace(table.matrix_as_columns(), names=names)
    has_lines = table.origin.lines is not None
    if has_lines and table.width > 1 and not count_valid(table.column(table.names[-1]).values):
        return _by_position(table.drop(table.names[-1]), schema, labeled)  # a separator ends each line
    raise InputError(
        f"The rows have {table.width:,} unnamed values each, but the dataset has {len(features):,} features "
        f"({_list_names(features)}) among {len(given_names):,} columns. "
        "Give those in order, or name the columns."
    )


def _list_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", …" if len(names) > 8 else "")


def require_columns(table: RawTable, names: Sequence[str], what: str, schema: Schema) -> None:
    """Raise unless every row gives these columns, if only as nulls."""
    given = set(table.names)
    if missing := [name for name in names if name not in given]:
        unknown = [name for name in table.names if name not in schema.by_name]
        if close := get_close_matches(missing[0], unknown, n=1):
            advice = f"Is {close[0]!r} meant to be {missing[0]!r}?"
        elif table.origin.lines is not None and not table.positional and not given & schema.by_name.keys():
            header = _list_names(table.names)
            advice = f"The header has {header}; if that is a row, pass header=False (--no-header)."
        else:
            advice = f"Add {'them' if len(missing) > 1 else 'it'}, with nulls where values are unknown."
        raise InputError(
            f"The rows lack the {what} column{'s' * (len(missing) > 1)} {_list_names(missing)}. {advice}"
        )
    for name in names if not table.origin.is_file else ():  # many programs leave nulls out of JSON
        if name in table.absent:
            row = table.origin.describe_row(first_true(table.absent[name]))
            raise InputError(
                f"Column {name!r} is absent from {row}. Give it, as None if the value is unknown."
            )
