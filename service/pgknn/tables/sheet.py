"""A source's rows once read, before any column has been typed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.tables.cells import Cells, Origin, Spelling
from pgknn.tables.names import numbered
from pgknn.tables.natives import to_cells
from pgknn.tables.spool import Long, Values, stowed, whole
from pgknn.tables.vectors import axes_of


@dataclass(frozen=True)
class Sheet:
    names: Sequence[str]
    columns: Sequence[Any]  # converted only when asked for, so that a column nobody needs cannot fail
    rows: int
    spelling: Spelling = "loose"
    origin: Origin = field(default_factory=Origin)
    positional: bool = False  # the source named no column
    matrix: NDArray[Any] | Long | None = None  # the source, if it is a 2-D array of numbers
    index: str | None = None  # the column that was a frame's named index
    absent: Mapping[str, pa.Array] = field(default_factory=dict)  # marks the dicts that lack each key
    spellings: Mapping[str, Spelling] = field(default_factory=dict)  # of columns that have their own

    @property
    def width(self) -> int:
        if isinstance(self.matrix, Long):
            return int(self.matrix.type.list_size)
        return len(self.names) if self.matrix is None else int(self.matrix.shape[1])

    def in_columns(self) -> "Sheet":
        """A matrix as columns 1, 2, 3 and so on."""
        if self.matrix is None:
            return self
        if isinstance(self.matrix, Long):
            columns = [stowed(whole(axis).flatten(), axis) for axis in axes_of(self.matrix, 1)]
        else:
            columns = list(self.matrix.T)
        return replace(self, names=numbered(self.width), columns=columns, matrix=None)

    def without(self, name: str) -> "Sheet":
        kept = [each != name for each in self.names]
        return replace(
            self, names=list(compress(self.names, kept)), columns=list(compress(self.columns, kept))
        )

    def cells(self, name: str) -> Cells:
        if self.names.count(name) > 1:
            raise InputError(f"Two columns are named {name!r}. Rename one.")
        spelling = self.spellings.get(name, self.spelling)
        return to_cells(name, self.columns[self.names.index(name)], spelling, self.origin)

    def stow(self, values: Values) -> Values:
        """A finished column, out of memory if the source's are."""
        return stowed(values, self.columns[0]) if self.columns else values

    def beside(self, name: str, values: Any, option: str) -> Cells:
        """A column given apart from the rows, as in `target=y`."""
        if hasattr(values, "columns") and len(values.columns) == 1:
            values = np.asarray(values)
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
            values = list(values) if hasattr(values, "__next__") else [np.asarray(values)[()]]
        if getattr(values, "ndim", 1) != 1 or isinstance(values, set | dict):
            raise InputError(f"{option}= takes a column's name or one value for each row, in order.")
        if len(values) != self.rows:
            raise InputError(
                f"{option}= has {len(values):,} values for {self.rows:,} rows. Give one a row, or a name."
            )
        return to_cells(name, values, "loose", self.origin)


def empty(names: Sequence[str]) -> Sheet:
    return Sheet(names, [pa.nulls(0)] * len(names), 0)


def is_name(option: object) -> bool:
    """Whether `target=` or `id=` names a column, as opposed to holding its values."""
    return isinstance(option, str | int | np.integer) and not isinstance(option, bool)
