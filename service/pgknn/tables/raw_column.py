"""One column of the input before it has a type, with what is needed to report a bad value in it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.tables.arrow.blocks import ArrowColumn, is_spilled, load_if_small
from pgknn.tables.arrow.compute import first_failure, first_true, is_valid, try_cast
from pgknn.tables.messages import preview

TextMode = Literal["untyped", "frame", "json", "typed"]
"""What a string in a column may stand for.

untyped  any value: CSV, Excel, and Python values of mixed types
frame    text, unless the whole column spells numbers, dates or vectors: frames, dicts and lists
json     as in a frame, but never a vector
typed    only text: Arrow, Parquet and categorical dtypes
"""


@dataclass(frozen=True)
class Origin:
    """What all columns of one source share."""

    notes: list[str] = field(default_factory=list)  # the warnings so far
    is_file: bool = False
    lines: NDArray[np.int64] | None = None  # each row's line number, in a file that has lines
    decimal_mark: str = ""  # the one that the file's numbers use, if they show it
    delimiter: str = ""
    empty_rows: tuple[int, ...] = ()  # the lines of rows with only empty cells, which were passed over

    def describe_row(self, position: int) -> str:
        if self.lines is not None:
            return f"row {position + 1} (line {self.lines[position]})"
        return f"row {position + 1}" if self.is_file else f"row {position} (counting from 0)"


@dataclass(frozen=True)
class RawColumn:
    """Values in one of a few Arrow types (see `sources.conversion`), and what the source declared of them."""

    name: str
    values: ArrowColumn
    text_mode: TextMode = "typed"
    origin: Origin = field(default_factory=Origin)
    categorical: bool = False  # the source has it in a categorical dtype
    source_type: pa.DataType | None = None  # before it was simplified; string if the values had mixed types
    ordered_categories: tuple[pa.Array, ...] = ()  # of each chunk, if the dtype is ordered
    datetime64: bool = False  # bare numpy times, which are in UTC if pandas took them from zoned ones
    original: Any = field(default=None, repr=False, compare=False)  # the values before any conversion

    @property
    def is_text(self) -> bool:
        return bool(self.values.type == pa.string())

    @property
    def is_untyped(self) -> bool:
        return self.text_mode == "untyped"

    @property
    def python_objects(self) -> Any:
        """The Python objects that the values were made from, or None if the source has types of its own."""
        are_objects = (
            isinstance(self.original, list | tuple) or str(getattr(self.original, "dtype", "")) == "object"
        )
        return self.original if are_objects else None

    def with_values(self, values: ArrowColumn) -> "RawColumn":
        # Several times quicker than `replace`, which counts for a query of one row.
        rest = self.categorical, self.source_type, self.ordered_categories, self.datetime64, self.original
        return RawColumn(self.name, values, self.text_mode, self.origin, *rest)

    def load_if_small(self) -> "RawColumn":
        return self.with_values(load_if_small(self.values)) if is_spilled(self.values) else self

    def without_notes(self) -> "RawColumn":
        """The same column, but notes about it are discarded."""
        return replace(self, origin=replace(self.origin, notes=[]))

    def note(self, text: str) -> None:
        self.origin.notes.append(f"Column {self.name!r} {text}")

    def error(self, position: int, problem: str) -> InputError:
        """An error that names the column, the row and its value, followed by `problem`."""
        try:
            value = self.values[position].as_py()
        except (OverflowError, ValueError):  # a date that Python cannot hold
            value = self.values.slice(position, 1).cast(pa.string())[0].as_py()
        row = self.origin.describe_row(position)
        return InputError(f"Column {self.name!r}, {row}: {preview(value)} {problem}")

    def refuse(self, mask: pa.Array, problem: str) -> None:
        """Raise for the first masked value, if there is one."""
        if mask.true_count:
            raise self.error(first_true(mask), problem)

    def refuse_any(self, problem: str) -> None:
        """Raise for the first value that is not null, if there is one."""
        self.refuse(is_valid(self.values), problem)

    def cast_or_refuse(self, values: ArrowColumn, to: pa.DataType, problem: str) -> ArrowColumn:
        """Cast `values`, derived row for row from this column, or raise for the first that fails."""
        if (converted := try_cast(values, to)) is not None:
            return converted
        raise self.error(first_failure(values, lambda part: try_cast(part, to) is not None), problem)
