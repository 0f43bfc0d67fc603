"""The values of a partition column. They are compared exactly, so nothing here merges or mends spellings."""

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.errors import InputError
from pgknn.features.schema import Column
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, map_blocks
from pgknn.tables.arrow.compute import first_true, fullmatch, try_cast
from pgknn.tables.column_types.casting import cast_exactly
from pgknn.tables.column_types.inference import infer_values
from pgknn.tables.raw_column import RawColumn
from pgknn.tables.sources.raw_table import RawTable

_UUID_GROUPS = "^(.{8})(.{4})(.{4})(.{4})(.{12})$"


def infer_keys(raw: RawColumn) -> ArrowColumn:
    """The keys of a new dataset. pandas makes floats of integers that have nulls, and timestamps of dates."""
    values = infer_values(raw, "category")
    if pa.types.is_floating(values.type) and (integers := try_cast(values, pa.int64())) is not None:
        return integers
    if pa.types.is_timestamp(values.type) and not values.type.tz:
        times = as_array(values)
        if times.equals(pc.floor_temporal(times, unit="day")):
            return times.cast(pa.date32())
    return values


def query_keys(table: RawTable, column: Column) -> ArrowColumn:
    """The key of each query, as a stored row has it. `knn._partition_key` does the same in SQL."""
    name = column.name
    if name not in table.names:
        raise InputError(
            f"The rows lack the partition column {name!r}. Give it beside the features, by name."
        )
    if name in table.absent:
        row = table.origin.describe_row(first_true(table.absent[name]))
        raise InputError(f"The partition column {name!r} is absent from {row}. Give it in every row.")
    raw = table.column(name)
    keys = cast_exactly(raw, column)
    if column.base_type != "uuid":
        return keys
    digits = map_blocks(pc.ascii_lower, map_blocks(pc.replace_substring_regex, keys, "[{}-]", ""))
    raw.refuse(pc.invert(fullmatch(digits, "[0-9a-f]{32}")), "is not a uuid, as this column's values are.")
    return map_blocks(pc.replace_substring_regex, digits, _UUID_GROUPS, r"\1-\2-\3-\4-\5")
