"""Finds columns that would mislead as features: copies of the target, and integers too large to compare."""

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.arrow.blocks import ArrowColumn, as_array
from pgknn.tables.arrow.types import is_number


def find_target_copies(
    features: dict[str, ArrowColumn], target: ArrowColumn, notes: list[str]
) -> tuple[str, ...]:
    """The features that repeat a target given as values, and so would give the answer away."""
    copies = tuple(name for name, values in features.items() if _is_copy(values, target))
    if len(copies) == len(features):  # a toy such as y = x, which would have no feature left
        return ()
    notes += [f"Column {name!r} repeats the target, so it is stored but not used." for name in copies]
    return copies


def _is_copy(values: ArrowColumn, target: ArrowColumn) -> bool:
    if len(values) < 10 or not (
        values.type == target.type or (is_number(values.type) and is_number(target.type))
    ):
        return False
    shared = pa.float64() if values.type != target.type else target.type
    return all(
        as_array(values.slice(0, rows))
        .cast(shared, safe=False)
        .equals(as_array(target.slice(0, rows)).cast(shared, safe=False))
        for rows in (10, len(values))
    )


def precision_notes(features: dict[str, ArrowColumn]) -> list[str]:
    return [
        f"Column {name!r} has whole numbers beyond 2^53, and some that differ are measured as equal. "
        "Subtract an offset, or name it in categorical= if it holds codes."
        for name, values in features.items()
        if values.type == pa.int64() and _collide_as_floats(as_array(values))
    ]


def _collide_as_floats(values: pa.Array) -> bool:
    large = any(abs(bound or 0) > 2**53 for bound in pc.min_max(values).as_py().values())
    return large and pc.count_distinct(values) != pc.count_distinct(values.cast(pa.float64(), safe=False))
