"""Columns that would mislead as features."""

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.spool import Values, whole
from pgknn.tables.types import is_number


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
