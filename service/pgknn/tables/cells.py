"""One column as its source gave it, and how to point at a value in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.tables.spool import Long, Values, blocks_of, each, whole

# What a string means. "written": any value, spelled out (CSV, Excel). "loose": text, unless it is numbers,
# dates or vectors that nobody parsed (a frame). "json": the same, but for vectors. "typed": text (Arrow).
Spelling = Literal["written", "loose", "json", "typed"]


@dataclass(frozen=True)
class Origin:
    """What all columns of one source share."""

    notes: list[str] = field(default_factory=list)
    file: bool = False
    lines: NDArray[np.int64] | None = None  # of each row, in a file that has lines
    decimal: str = ""  # the decimal mark that the file is seen to use, if it shows one
    delimiter: str = ""
    start: int = 0  # the position of a block's first row in its column

    def row(self, position: int) -> str:
        position += self.start
        if self.lines is not None:
            return f"row {position + 1} (line {self.lines[position]})"
        return f"row {position + 1}" if self.file else f"row {position} (counting from 0)"


@dataclass(frozen=True)
class Cells:
    name: str
    values: Values
    spelling: Spelling = "typed"
    origin: Origin = field(default_factory=Origin)
    categorical: bool = False  # the source's own type for the column says so
    source_type: pa.DataType | None = None  # before it was simplified, unless the values were spelled out
    ranked: tuple[pa.Array, ...] = ()  # the categories of each chunk, if they are ordered
    datetime64: bool = False  # bare numpy times, which are in UTC if pandas took them from zoned ones
    given: Any = field(default=None, repr=False, compare=False)  # the values before any conversion

    def holding(self, values: pa.Array) -> "Cells":
        declared = self.categorical, self.source_type, self.ranked, self.datetime64, self.given
        return Cells(self.name, values, self.spelling, self.origin, *declared)

    def loaded(self) -> "Cells":
        """In memory, unless the column is more than a block of text or vectors."""
        fits = isinstance(self.values, Long) and self.values.fits
        return self.holding(whole(self.values)) if fits else self

    def by_block(self, make: Callable[["Cells"], pa.Array]) -> Values:
        """As `each`, for a function that may have to name a row."""
        if not isinstance(self.values, Long):
            return make(self)
        return self.values.remade(
            lambda start, block: make(replace(self, values=block, origin=replace(self.origin, start=start)))
        )

    def quiet(self) -> "Cells":
        """The same cells, for a reading whose notes nobody needs."""
        return replace(self, origin=replace(self.origin, notes=[]))

    def note(self, text: str) -> None:
        self.origin.notes.append(f"Column {self.name!r} {text}")

    def error(self, position: int, problem: str) -> InputError:
        try:
            value = self.values[position].as_py()
        except (OverflowError, ValueError):  # a date that Python cannot hold
            value = self.values.slice(position, 1).cast(pa.string())[0].as_py()
        return InputError(f"Column {self.name!r}, {self.origin.row(position)}: {shown(value)} {problem}")

    def refuse(self, faulty: pa.Array, problem: str) -> None:
        """Raise for the first value that `faulty` marks, if there is one."""
        if faulty.true_count:
            raise self.error(first(faulty), problem)

    def convert(self, values: pa.Array, to: pa.DataType, problem: str) -> pa.Array:
        """Cast `values`, which stand row for row for these cells, or raise for the first that will not go."""
        if (converted := attempt(values, to)) is not None:
            return converted
        raise self.error(first_failure(values, lambda part: attempt(part, to) is not None), problem)


def shown(value: object) -> str:
    text = "a blank" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:59] + "…"


def first(mask: pa.Array) -> int:
    return int(pc.index(mask, True).as_py())


def attempt(values: pa.Array, to: pa.DataType) -> pa.Array | None:
    """The values cast without loss, or None."""
    try:
        if len(values) > 100:
            values.slice(0, 10).cast(to)  # Arrow is slow to fail on a long column
        return values.cast(to)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def first_failure(values: pa.Array, passes: Callable[[pa.Array], bool]) -> int:
    """Bisect for the first value that fails a check which only judges whole arrays."""
    start, values = next((start, block) for start, block in blocks_of(values) if not passes(block))
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(values.slice(low, middle - low)) else (low, middle)
    return start + low


def blanked(values: pa.Array, mask: pa.Array) -> pa.Array:
    """Not with a null scalar, beside which Arrow before 26 garbles sliced text and raises nothing."""
    if not mask.true_count:
        return values
    return each(lambda hide, block: pc.if_else(hide, pa.nulls(len(block), block.type), block), mask, values)


def filled(values: pa.Array) -> int:
    return int(len(values) - values.null_count)


def starts(text: Values, prefix: str) -> pa.Array:
    return each(pc.starts_with, text, prefix)


def contains(text: Values, part: str) -> pa.Array:
    return each(pc.match_substring, text, part)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return each(pc.match_substring_regex, text, f"^(?:{pattern})$")


@contextmanager
def about(dataset: str) -> Iterator[None]:
    """Name the dataset in any complaint about its input."""
    try:
        yield
    except InputError as error:
        raise naming(dataset, error) from error.__cause__


def naming(dataset: str, error: InputError) -> InputError:
    return InputError(f"Dataset {dataset!r}: {error}")
