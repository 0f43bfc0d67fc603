"""Row ids: their type, and the check that each row has one of its own."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.features.limits import MAX_ID_BYTES
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, map_blocks
from pgknn.tables.arrow.compute import fullmatch, try_cast
from pgknn.tables.parsing.numbers import check_finite
from pgknn.tables.parsing.text import to_text
from pgknn.tables.raw_column import RawColumn


def infer_ids(raw: RawColumn) -> ArrowColumn:
    """Integers where every id is one, else text."""
    raw = raw.load_if_small()
    values = raw.values
    if raw.is_text:
        if raw.is_untyped and not fullmatch(values, r"-?(0|[1-9]\d*)(\.0+)?").false_count:
            digits = map_blocks(pc.replace_substring_regex, values, r"\.0+$", "")
            if (integers := try_cast(digits, pa.int64())) is not None:
                return integers
        return to_text(raw)
    if pa.types.is_temporal(values.type):
        return values.cast(pa.string())
    values = check_finite(raw, values, bounded=False)
    problem = "cannot be an id. Ids are whole numbers or text."
    if values.type == pa.bool_():
        raw.refuse_any(problem)
    if pa.types.is_floating(values.type):
        raw.refuse(pc.greater(pc.abs(values), 2.0**53), "is a float too large to be an exact id.")
    return raw.cast_or_refuse(values, pa.int64(), problem)


def check_ids(raw: RawColumn, ids: ArrowColumn) -> pa.Array:
    """Refuse a missing, overlong or duplicate id. Returns the ids in memory."""
    ids = as_array(ids)
    raw = raw.with_values(ids)
    raw.refuse(ids.is_null(), "is no id. Give every row one.")
    if ids.type == pa.string():
        too_long = pc.greater(pc.binary_length(ids), MAX_ID_BYTES)
        raw.refuse(too_long, f"is longer than the {MAX_ID_BYTES:,} bytes that an id may have.")
    elif ids.type == pa.int64() and (ids.to_numpy()[1:] > ids.to_numpy()[:-1]).all():
        return ids  # rising, as most ids are
    codes = ids.dictionary_encode().indices.to_numpy()  # numbered in order of first appearance
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    if len(repeats):
        row = int(repeats[0])
        raise raw.error(
            row, f"is a duplicate id, also in {raw.origin.describe_row(codes[row])}. Make ids unique."
        )
    return ids
