"""Writes Parquet, with lists, ordered categories and time zones in their own types."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import (
    ArrowColumn,
    as_array,
    collect_blocks,
    distinct,
    iter_blocks,
    row_blocks,
    table_from_columns,
)
from pgknn.tables.arrow.python_values import from_json
from pgknn.tables.arrow.types import JsonValues, common_type, is_list
from pgknn.tables.sources.conversion import UNCONVERTIBLE


def write_parquet(
    batches: Iterable[pa.RecordBatch | pa.Table],
    schema: pa.Schema,
    columns: Sequence[Column],
    stream: IO[bytes],
) -> None:
    """Write the batches. `columns` give the zones and the orders."""
    from pyarrow import parquet

    types, orders = dict(zip(schema.names, schema.types, strict=True)), {}
    for column in columns:
        if "zone" in column.traits:
            types[column.name] = pa.timestamp("us", column.traits["zone"])
        if column.type == "text" and "order" in column.traits:
            orders[column.name] = pa.array(column.traits["order"], pa.string())
    nested = [field.name for field in schema if isinstance(field.type, JsonValues)]
    if nested or orders:  # only all the rows tell what type fits them
        blocks = ([_storage(column) for column in batch.columns] for batch in batches)
        rows = dict(zip(schema.names, collect_blocks(blocks), strict=True))
        batches = row_blocks(table_from_columns(rows))
        types |= {name: _nested_type(rows[name]) for name in nested}
        for name, order in orders.items():
            if not pc.is_in(distinct(rows[name]).drop_null().cast(pa.string()), order).false_count:
                types[name] = pa.dictionary(pa.int32(), pa.string(), ordered=True)

    def convert(name: str, values: pa.Array) -> pa.Array:
        if name in orders and pa.types.is_dictionary(types[name]):
            indices = pc.index_in(values.cast(pa.string()), orders[name])
            return pa.DictionaryArray.from_arrays(indices, orders[name], ordered=True)
        if name in nested and pa.types.is_nested(types[name]):
            return pa.array(_parse_json(values), types[name])
        return values.cast(types[name])

    # Trying a dictionary on measurements, which seldom repeat, takes longer than writing them.
    dictionary_encoded = [name for name, type in types.items() if not (is_list(type) or type == pa.float64())]
    with parquet.ParquetWriter(stream, pa.schema(types), use_dictionary=dictionary_encoded) as writer:
        for batch in batches:
            writer.write(pa.table({name: convert(name, as_array(batch[name])) for name in types}))


def _storage(column: ArrowColumn) -> pa.Array:
    values = as_array(column)
    return values.storage if isinstance(values.type, JsonValues) else values


def _parse_json(text: pa.Array, parse: Callable[[str], Any] = json.loads) -> list[Any]:
    return [cell and parse(cell) for cell in text.to_pylist()]


def _nested_type(text: ArrowColumn) -> pa.DataType:
    """The list or struct that holds every value as it is, or else JSON."""
    try:
        common = common_type([pa.infer_type(_parse_json(block)) for _, block in iter_blocks(text)])
        fits = all(
            pa.array(_parse_json(block), common).to_pylist() == _parse_json(block, from_json)
            for _, block in iter_blocks(text)
        )
    except UNCONVERTIBLE:
        return pa.json_()
    return common if fits and pa.types.is_nested(common) and "struct<>" not in str(common) else pa.json_()
