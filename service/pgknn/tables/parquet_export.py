"""Writing Parquet, with lists, ordered categories and time zones in their own types."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.schema import Column
from pgknn.tables.json_values import from_json
from pgknn.tables.long_table import in_blocks, table_of
from pgknn.tables.natives import UNCONVERTIBLE
from pgknn.tables.spool import Values, blocks_of, gathered
from pgknn.tables.types import Nested, contiguous, is_list


def write_parquet(
    batches: Iterable[pa.RecordBatch | pa.Table],
    schema: pa.Schema,
    columns: Sequence[Column],
    stream: IO[bytes],
) -> int:
    from pyarrow import parquet

    types = dict(zip(schema.names, schema.types, strict=True))
    types |= {each.name: pa.timestamp("us", each.traits["zone"]) for each in columns if "zone" in each.traits}
    orders = {
        each.name: pa.array(each.traits["order"], pa.string())
        for each in columns
        if each.type == "text" and "order" in each.traits
    }
    nested = [field.name for field in schema if isinstance(field.type, Nested)]
    if nested or orders:  # only all the rows tell what type fits them
        blocks = ([_bare(column) for column in batch.columns] for batch in batches)
        rows = dict(zip(schema.names, gathered(blocks), strict=True))
        batches = in_blocks(table_of(rows))
        types |= {name: _nested_type(rows[name]) for name in nested}
        for name, order in orders.items():
            if not pc.is_in(rows[name].unique().drop_null().cast(pa.string()), order).false_count:
                types[name] = pa.dictionary(pa.int32(), pa.string(), ordered=True)

    def converted(name: str, values: pa.Array) -> pa.Array:
        if name in orders and pa.types.is_dictionary(types[name]):
            places = pc.index_in(values.cast(pa.string()), orders[name])
            return pa.DictionaryArray.from_arrays(places, orders[name], ordered=True)
        if name in nested and pa.types.is_nested(types[name]):
            return pa.array(_decoded(values), types[name])
        return values.cast(types[name])

    # Trying a dictionary on measurements, which seldom repeat, takes longer than writing them.
    repeating = [name for name, type in types.items() if not (is_list(type) or type == pa.float64())]
    written = 0
    with parquet.ParquetWriter(stream, pa.schema(types), use_dictionary=repeating) as writer:
        for batch in batches:
            writer.write(pa.table({name: converted(name, contiguous(batch[name])) for name in types}))
            written += batch.num_rows
    return written


def _bare(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = contiguous(column)
    return values.storage if isinstance(values.type, Nested) else values


def _decoded(text: pa.Array, parse: Callable[[str], Any] = json.loads) -> list[Any]:
    return [cell and parse(cell) for cell in text.to_pylist()]


def _nested_type(text: Values) -> pa.DataType:
    """The list or struct that holds every value as it is, or else JSON."""
    try:
        schemas = [pa.schema({"": pa.infer_type(_decoded(block))}) for _, block in blocks_of(text)]
        (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
        fits = all(
            pa.array(_decoded(block), common).to_pylist() == _decoded(block, from_json)
            for _, block in blocks_of(text)
        )
    except UNCONVERTIBLE:
        return pa.json_()
    return common if fits and pa.types.is_nested(common) and "struct<>" not in str(common) else pa.json_()
