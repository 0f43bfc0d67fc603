"""Converts an Arrow table of stored rows to a pandas DataFrame."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pgknn.tables.arrow.blocks import as_array
from pgknn.tables.arrow.types import JsonValues

if TYPE_CHECKING:
    import pandas as pd


def to_frame(table: pa.Table) -> "pd.DataFrame":
    """Integers and booleans with nulls keep their type, dates are datetime64, and a vector is an array."""
    import pandas as pd

    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    columns: dict[int, Any] = {}
    for number, column in enumerate(table.columns):
        if pa.types.is_fixed_size_list(column.type):
            columns[number] = _vector_cells(as_array(column))
        elif isinstance(column.type, JsonValues):
            columns[number] = pd.Series(np.fromiter(column.to_pylist(), object, len(column)), dtype=object)
        else:
            mapper = nullable.get if column.null_count else None
            columns[number] = column.to_pandas(types_mapper=mapper, date_as_object=False)
    return pd.DataFrame(columns, index=pd.RangeIndex(table.num_rows)).set_axis(table.column_names, axis=1)


def _vector_cells(lists: pa.Array) -> np.ndarray[Any, Any]:
    matrix = np.array(lists.flatten()).reshape(-1, lists.type.list_size)  # a copy, which can be written to
    cells = np.full(len(lists), None, object)
    cells[lists.is_valid().to_numpy(zero_copy_only=False)] = np.fromiter(matrix, object, len(matrix))
    return cells
