"""Ids: one for each row, and no two alike."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.cells import Cells
from pgknn.tables.spool import whole

_MAX_ID_BYTES = 2_000  # a Postgres index entry holds about 2,700


def check_ids(cells: Cells, ids: pa.Array) -> pa.Array:
    ids = whole(ids)
    cells = cells.holding(ids)
    cells.refuse(ids.is_null(), "is no id. Give every row one.")
    if ids.type == pa.string():
        too_long = pc.greater(pc.binary_length(ids), _MAX_ID_BYTES)
        cells.refuse(too_long, f"is longer than the {_MAX_ID_BYTES:,} bytes that an id may have.")
    elif ids.type == pa.int64() and (ids.to_numpy()[1:] > ids.to_numpy()[:-1]).all():
        return ids  # rising, as most ids are
    codes = ids.dictionary_encode().indices.to_numpy()  # numbered in order of first appearance
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    if len(repeats):
        row = int(repeats[0])
        raise cells.error(row, f"is a duplicate id, also in {cells.origin.row(codes[row])}. Make ids unique.")
    return ids
