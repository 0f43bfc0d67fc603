"""Reads the rows to search for, in the types of an existing dataset's features."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from pgknn.errors import InputError
from pgknn.features.encoders import ENCODERS
from pgknn.features.layout import Layout
from pgknn.features.schema import Column, Schema
from pgknn.tables.alignment import align, require_columns, target_name
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, map_blocks, table_from_columns
from pgknn.tables.arrow.compute import is_null, try_cast
from pgknn.tables.arrow.types import arrow_type, is_list, new_column
from pgknn.tables.categories.labels import refuse_list_labels
from pgknn.tables.column_types.casting import cast_exactly, is_categorical
from pgknn.tables.column_types.ids import infer_ids
from pgknn.tables.column_types.inference import infer_values
from pgknn.tables.keys import ids_of_rows
from pgknn.tables.messages import naming_dataset
from pgknn.tables.names import resolve_names
from pgknn.tables.parsing.numbers import check_finite
from pgknn.tables.partition_keys import query_keys
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.raw_table import Hints, RawTable
from pgknn.tables.sources.reader import read_source
from pgknn.tables.sources.text_table import restore_empty_rows
from pgknn.tables.texts import EmbeddingProgress, embed_texts, read_texts

PLACEHOLDER_VALUES = 1 << 20


@dataclass(frozen=True)
class QueryRows:
    table: pa.Table  # `Schema.query_columns`, then the target if rows are labelled, and any `time_columns`
    kept: pa.Table  # to show beside the answers: the source's id column if it has one, then those in `keep`
    notes: tuple[str, ...] = ()
    texts: dict[str, ArrowColumn] = field(default_factory=dict)  # by feature; `table` has their embeddings


def read_queries(
    source: object,
    schema: Schema,
    *,
    header: bool | None = None,
    labeled: bool = False,
    target: object = None,
    keep: Iterable[str] = (),
    features: Iterable[str] | None = None,
    time_columns: Sequence[str] = (),
    progress: EmbeddingProgress | None = None,
) -> QueryRows:
    """Numbers that are not categories come as float64, and so does a regression target. Text comes embedded.

    The rows must have a target if `labeled`, or if `target` names its column or holds its values.
    With `features` they need only those, in that order if unnamed. The others come as nulls, or zero vectors.
    """
    labeled = labeled or target is not None
    with naming_dataset(schema.name):
        asked = schema
        if features is not None:
            named = resolve_names(features, schema.features, "feature in features=")
            feature_of = Layout(schema.feature_columns).feature_of
            chosen = {feature_of[name] for name in named}
            companions = (
                name for name in schema.features if feature_of[name] in chosen and name not in named
            )
            asked = replace(schema, features=(*named, *companions))
        table = read_source(source, Hints(header, schema=asked))
        if not labeled:  # answers are matched to queries by position
            table = restore_empty_rows(table)
        if not table.num_rows and not table.width:
            table = RawTable.empty(list(schema.by_name))
        is_whole = table.positional and table.width == len(schema.features) > len(asked.features)
        table, from_options = align(table, schema if is_whole else asked, labeled=labeled, target=target)
        keys = {key: query_keys(table, schema.by_name[key]) for key in filter(None, [schema.partition_by])}
        require_columns(table, asked.features, "feature", schema)
        arrays, texts = {}, {}
        for column in schema.feature_columns:
            as_float = column.type in ("integer", "float") and not is_categorical(column)
            if asked is not schema and column.name not in asked.features:
                arrays[column.name] = _placeholders(column.measured, table.num_rows, as_float=as_float)
                continue
            raw = table.column(column.name)
            if column.embedding and not is_list(raw.values.type):
                arrays[column.name] = texts[column.name] = table.spill(read_texts(raw))
                continue
            arrays[column.name] = values = table.spill(_cast(raw, column.measured, as_float=as_float))
            if column.measured.type == "vector" and values.null_count:
                _refuse_null_vector(raw, values, has_others=len(asked.features) > 1)
            if column.parameters and (encoder := ENCODERS[column.kind](column)).rule:
                broken = as_array(map_blocks(encoder.breaks_rule, arrays[column.name]))
                raw.refuse(broken, f"is not {encoder.rule}. Correct it, or leave it missing.")
        arrays |= keys
        if labeled:
            name = target_name(schema)
            if name not in from_options:
                require_columns(table, [name], "target", schema)
            raw = from_options.get(name) or table.column(name)
            refuse_list_labels(raw)
            arrays[name] = _cast(raw, schema.by_name[name], as_float=schema.task == "regression", label=True)
        require_columns(table, time_columns, "time column", schema)
        for name in time_columns:
            if name not in arrays or name in set(schema.features) - set(asked.features):
                arrays[name] = table.spill(cast_exactly(table.column(name), schema.by_name[name]))
        kept = _kept_columns(table, schema, keep)
        # Last, so that no mistake in the rows is found only after a long wait.
        arrays |= {name: embed_texts(each, schema.by_name[name], progress) for name, each in texts.items()}
        return QueryRows(table_from_columns(arrays), kept, tuple(table.origin.notes), texts)


def _cast(raw: RawColumn, column: Column, *, as_float: bool, label: bool = False) -> ArrowColumn:
    if as_float and raw.values.type == pa.float64():
        values = as_array(raw.values)
    else:
        values = cast_exactly(raw, new_column(column.name, pa.float64()) if as_float else column, label=label)
    return check_finite(raw, values, bounded=True)


def _refuse_null_vector(raw: RawColumn, values: ArrowColumn, *, has_others: bool) -> None:
    others = " To compare only the other features, name them in features= (--features)." * has_others
    raw.refuse(is_null(values), f"is no vector, and has no distance. Give one, or leave the row out.{others}")


def _placeholders(column: Column, rows: int, *, as_float: bool) -> pa.ChunkedArray:
    """For a feature that is not compared. Its chunks share one block of memory."""
    size = max(min(rows, PLACEHOLDER_VALUES // max(column.dims, 1)), 1)
    if column.type == "vector":
        block = pa.FixedSizeListArray.from_arrays(np.zeros(size * column.dims, np.float32), column.dims)
    else:
        block = pa.nulls(size, pa.float64() if as_float else arrow_type(column))
    return pa.chunked_array([block[: rows - start] for start in range(0, rows, size)], block.type)


def _kept_columns(table: RawTable, schema: Schema, keep: Iterable[str]) -> pa.Table:
    id = schema.id if schema.id in table.names else None
    if id is None and "id" in table.names and "id" not in schema.features:
        id = "id"
    arrays: dict[str, ArrowColumn] = {}
    if schema.id_parts and set(schema.id_column.parts) <= set(table.names):
        with suppress(InputError):  # or they are not this table's keys
            parts = {
                each.name: as_array(cast_exactly(table.column(each.name), each)) for each in schema.id_parts
            }
            id, arrays[schema.id] = None, ids_of_rows(pa.table(parts), schema)
    for name in dict.fromkeys([*([id] if id else []), *resolve_names(keep, table.names, "column to keep")]):
        raw = table.column(name)
        if name == id and raw.values.type == pa.float64():  # as pandas and some JSON write whole numbers
            integers = try_cast(raw.values, pa.int64())
            arrays[name] = raw.values if integers is None else table.spill(integers)
        elif not raw.is_text:
            arrays[name] = raw.values
        elif name == id:
            arrays[name] = table.spill(infer_ids(raw))
        else:
            arrays[name] = table.spill(infer_values(raw.without_notes(), "category"))
    return table_from_columns(arrays)
