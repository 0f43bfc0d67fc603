"""The rows of any source as named columns, before any column has a type."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.caching import cached_property
from pgknn.errors import InputError
from pgknn.features.schema import Schema
from pgknn.tables.arrow.blocks import ArrowColumn, as_array, is_spilled, spill_like
from pgknn.tables.arrow.spill import anything_spilled
from pgknn.tables.names import numbered_names
from pgknn.tables.parsing.vectors import split_components
from pgknn.tables.raw_column import Origin, RawColumn, TextMode
from pgknn.tables.sources.conversion import to_raw_column


@dataclass(frozen=True)
class Hints:
    """What the caller knows about a source, which settles a header or an ambiguous layout."""

    header: bool | None = None
    names: Collection[str] = ()  # of columns, as `target=` and `id=` give them
    schema: Schema | None = None  # of the dataset that is queried or written
    writing: bool = False  # so a key that a row lacks must be told from a null


@dataclass(frozen=True)
class RawTable:
    """What every reader returns."""

    names: Sequence[str]
    columns: Sequence[Any]  # converted only by `column`, so that one which nobody needs cannot fail
    num_rows: int
    text_mode: TextMode = "frame"
    origin: Origin = field(default_factory=Origin)
    positional: bool = False  # the source named no column
    matrix: NDArray[Any] | ArrowColumn | None = None  # in place of columns, for a 2-D array of numbers
    index: str | None = None  # the column that was a frame's named index
    absent: Mapping[str, pa.Array] = field(default_factory=dict)  # for a key, a mask of the rows that lack it
    text_modes: Mapping[str, TextMode] = field(default_factory=dict)  # of columns that have their own

    @classmethod
    def empty(cls, names: Sequence[str]) -> "RawTable":
        return cls(names, [pa.nulls(0)] * len(names), 0)

    @property
    def width(self) -> int:
        if self.matrix is None:
            return len(self.names)
        return int(
            self.matrix.shape[1] if isinstance(self.matrix, np.ndarray) else self.matrix.type.list_size
        )

    def matrix_as_vector(self, name: str) -> "RawTable":
        return replace(self, names=[name], columns=[self.matrix], matrix=None)

    def matrix_as_columns(self) -> "RawTable":
        """Turn the matrix, if there is one, into columns named 1, 2, 3 and so on."""
        if self.matrix is None:
            return self
        if isinstance(self.matrix, np.ndarray):
            columns = list(self.matrix.T)
        else:
            columns = [
                spill_like(as_array(axis).flatten(), axis) for axis in split_components(self.matrix, 1)
            ]
        return replace(self, names=numbered_names(self.width), columns=columns, matrix=None)

    def drop(self, name: str) -> "RawTable":
        kept = [other != name for other in self.names]
        return replace(
            self, names=list(compress(self.names, kept)), columns=list(compress(self.columns, kept))
        )

    def column(self, name: str) -> RawColumn:
        if self.names.count(name) > 1:
            raise InputError(f"Two columns are named {name!r}. Rename one.")
        text_mode = self.text_modes.get(name, self.text_mode)
        return to_raw_column(name, self.columns[self.names.index(name)], text_mode, self.origin)

    def column_from_option(self, name: str, values: Any, option: str) -> RawColumn:
        """A column that was given apart from the rows, as in `target=y`."""
        if hasattr(values, "columns") and len(values.columns) == 1:
            values = np.asarray(values)
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
            values = list(values) if hasattr(values, "__next__") else [np.asarray(values)[()]]
        if getattr(values, "ndim", 1) != 1 or isinstance(values, set | dict):
            raise InputError(f"{option}= takes a column's name or one value for each row, in order.")
        if len(values) != self.num_rows:
            raise InputError(
                f"{option}= has {len(values):,} values for {self.num_rows:,} rows. Give one a row, or a name."
            )
        return to_raw_column(name, values, "frame", self.origin)

    def spill(self, values: ArrowColumn) -> ArrowColumn:
        """Move a finished column out of memory, if this table is spilled."""
        return spill_like(values, self._spilled_column) if anything_spilled() else values

    @cached_property
    def _spilled_column(self) -> pa.ChunkedArray | None:
        return next(filter(is_spilled, self.columns), None)


def is_column_name(option: object) -> bool:
    """Whether `target=` or `id=` names a column, as opposed to holding its values."""
    return isinstance(option, str | int | np.integer) and not isinstance(option, bool)
