"""Columns that would mislead as features."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.names import folded
from pgknn.tables.spool import Values, whole
from pgknn.tables.types import is_number

_ROW_NUMBER_NAME = re.compile(
    r"|unnamed:\d+|\.\.\.1|#|no|nr|num|order|index|idx|level0|obs|s\.?no|sr\.?no|serial(no|number)?"
    r"|(row|line|record)(id|no|nr|num|number|names?)?"
)


def set_aside_row_numbers(features: dict[str, pa.Array], notes: list[str]) -> tuple[str, ...]:
    """Columns that count the rows say nothing about them, and give the answer away in a sorted file."""
    aside: list[str] = []
    for name, values in features.items():
        if (
            len(features) - len(aside) == 1
            or values.type != pa.int64()
            or values.null_count
            or len(values) < 2
        ):
            continue
        counts = _counts_rows(values)
        if _ROW_NUMBER_NAME.fullmatch(folded(name).rstrip(".")) and (counts or _is_saved_index(name, values)):
            aside.append(name)
            notes.append(
                f"Column {name!r} only numbers the rows, so it is stored but not used. "
                "Name it in features= to use it."
            )
        elif counts and len(values) >= 10:
            notes.append(
                f"Column {name!r} only numbers the rows, yet it is used as a feature. "
                "Unless their order matters, name it in exclude= or id=."
            )
    return tuple(aside)


def set_aside_target(features: dict[str, Values], target: Values, notes: list[str]) -> tuple[str, ...]:
    """A target given as values may still be among the columns, where it would give the answer away."""
    copies = tuple(name for name, values in features.items() if _is_copy(values, target))
    if len(copies) == len(features):  # a line through the origin, which someone is trying out
        return ()
    notes += [f"Column {name!r} repeats the target, so it is stored but not used." for name in copies]
    return copies


def _is_copy(values: Values, target: Values) -> bool:
    if len(values) < 10 or not (
        values.type == target.type or (is_number(values.type) and is_number(target.type))
    ):
        return False
    shared = pa.float64() if values.type != target.type else target.type
    return all(
        whole(values.slice(0, rows))
        .cast(shared, safe=False)
        .equals(whole(target.slice(0, rows)).cast(shared, safe=False))
        for rows in (10, len(values))
    )


def _counts_rows(values: Values) -> bool:
    return values.slice(0, 2).to_pylist() in ([0, 1], [1, 2]) and bool((np.diff(whole(values)) == 1).all())


def _is_saved_index(name: str, values: Values) -> bool:
    """Row numbers stay row numbers once the rows are shuffled or sampled."""
    numbers = whole(values).to_numpy()
    unique = len(np.unique(numbers)) == len(numbers)
    complete = len(numbers) >= 10 and numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    return unique and (complete or name.startswith("Unnamed: 0"))


def precision_notes(features: dict[str, pa.Array]) -> list[str]:
    return [
        f"Column {name!r} has whole numbers beyond 2^53, and some that differ are measured as equal. "
        "Subtract an offset, or name it in categorical= if it holds codes."
        for name, values in features.items()
        if values.type == pa.int64() and _merge_as_floats(whole(values))
    ]


def _merge_as_floats(values: pa.Array) -> bool:
    large = any(abs(bound or 0) > 2**53 for bound in pc.min_max(values).as_py().values())
    return large and pc.count_distinct(values) != pc.count_distinct(values.cast(pa.float64(), safe=False))
