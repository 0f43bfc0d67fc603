"""Which of a source's columns stands for which column of an existing dataset."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.schema import Column, Schema
from pgknn.tables.casting import cast
from pgknn.tables.cells import filled, first, starts
from pgknn.tables.names import find
from pgknn.tables.sheet import Sheet
from pgknn.tables.spool import each
from pgknn.tables.types import is_list
from pgknn.tables.vectors import as_lists


def aligned(sheet: Sheet, schema: Schema, *, labelled: bool) -> Sheet:
    """The sheet with its columns under the dataset's names. `labelled` expects the target among them."""
    features = schema.feature_columns
    named_by_number = sheet.positional and "0" in sheet.names and "0" in schema.by_name  # by pandas, both
    if sheet.positional and not named_by_number:
        if len(features) == 1 and features[0].dims > 1 and (vectors := _as_vector(sheet, schema)):
            return vectors
        return _by_position(sheet, schema, labelled)
    given = set(sheet.names)
    spare = [name for name in sheet.names if name not in schema.by_name]
    renamed = {find(name, spare): name for name in schema.by_name if spare and name not in given}
    absent = {renamed.get(name, name): rows for name, rows in sheet.absent.items()}
    spellings = {renamed.get(name, name): spelling for name, spelling in sheet.spellings.items()}
    names = [renamed.get(name, name) for name in sheet.names]
    return replace(sheet, names=names, absent=absent, spellings=spellings)


def _as_vector(sheet: Sheet, schema: Schema) -> Sheet | None:
    """Columns of numbers as the components of the dataset's only feature, perhaps followed by the target."""
    (vector,) = schema.feature_columns
    if sheet.matrix is not None:
        if sheet.width != vector.dims:
            raise InputError(
                f"The rows have {sheet.width:,} values each, but the vectors in {vector.name!r} have "
                f"{vector.dims:,}. Give an array of shape (rows, {vector.dims})."
            )
        return replace(sheet, names=[vector.name], columns=[sheet.matrix], matrix=None)
    names = [vector.name, *([schema.target] if schema.target and sheet.width > vector.dims else [])]
    if sheet.width != vector.dims + len(names) - 1 or _starts_with_vectors(sheet):
        return None
    number = Column("", "float", "number")
    parts = [sheet.stow(cast(sheet.cells(name), number)) for name in sheet.names[: vector.dims]]
    return replace(sheet, names=names, columns=[each(_side_by_side, *parts), *sheet.columns[vector.dims :]])


def _side_by_side(*parts: pa.Array) -> pa.Array:
    return as_lists(np.column_stack([part.to_numpy(zero_copy_only=False) for part in parts]))


def _starts_with_vectors(sheet: Sheet) -> bool:
    values = sheet.cells(sheet.names[0]).values
    return is_list(values.type) or (values.type == pa.string() and bool(starts(values, "[").true_count))


def _by_position(sheet: Sheet, schema: Schema, labelled: bool) -> Sheet:
    every = list(schema.by_name)
    own = [name for name in every if name != schema.id or not schema.generated_id]
    features = list(schema.features)
    unlabelled = [[name for name in own if name != schema.target], features]
    with_target = [own, [name for name in own if name in features or name == schema.target]]
    layouts = [*with_target, *unlabelled] if labelled else [*unlabelled, *with_target]
    if sheet.origin.lines is None:  # an array's columns are the features, whatever else is stored
        layouts = [features, *layouts] if labelled else unlabelled[::-1]  # a spare one is more likely a slip
    for names in layouts:
        if len(names) == sheet.width:
            return replace(sheet.in_columns(), names=names)
    lined = sheet.origin.lines is not None
    if lined and sheet.width > 1 and not filled(sheet.cells(sheet.names[-1]).values):  # ends in a separator
        return _by_position(sheet.without(sheet.names[-1]), schema, labelled)
    raise InputError(
        f"The rows have {sheet.width:,} unnamed values each, but the dataset has {len(features):,} features "
        f"({_listing(features)}) among {len(own):,} columns. Give those in order, or name the columns."
    )


def _listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", …" if len(names) > 8 else "")


def require(sheet: Sheet, names: Sequence[str], what: str, schema: Schema) -> None:
    """Raise unless every row gives these columns, if only as nulls."""
    given = set(sheet.names)
    if missing := [name for name in names if name not in given]:
        spare = [name for name in sheet.names if name not in schema.by_name]
        if close := get_close_matches(missing[0], spare, n=1):
            advice = f"Is {close[0]!r} meant to be {missing[0]!r}?"
        elif sheet.origin.lines is not None and not sheet.positional and not given & schema.by_name.keys():
            advice = (
                f"The header has {_listing(sheet.names)}; if that is a row, pass header=False (--no-header)."
            )
        else:
            advice = "Add it, with nulls where values are unknown."
        raise InputError(
            f"The rows lack the {what} column{'s' * (len(missing) > 1)} {_listing(missing)}. {advice}"
        )
    for name in names if not sheet.origin.file else ():  # many programs leave nulls out of JSON
        if name in sheet.absent:
            row = sheet.origin.row(first(sheet.absent[name]))
            raise InputError(
                f"Column {name!r} is absent from {row}. Give it, as None if the value is unknown."
            )
