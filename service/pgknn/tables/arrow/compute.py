"""Arrow compute functions that also take spilled columns. Masks are always returned in memory."""

from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pgknn.tables.arrow.blocks import ArrowColumn, filter_values, iter_blocks, map_blocks


def count_valid(values: ArrowColumn) -> int:
    return int(len(values) - values.null_count)


def is_null(values: ArrowColumn) -> pa.Array:
    return map_blocks(pc.is_null, values)


def is_valid(values: ArrowColumn) -> pa.Array:
    return map_blocks(pc.is_valid, values)


def drop_null(values: ArrowColumn) -> ArrowColumn:
    return filter_values(values, is_valid(values)) if values.null_count else values


def set_null(values: ArrowColumn, mask: pa.Array) -> ArrowColumn:
    """Make the masked values null."""
    return map_blocks(pc.if_else, mask, pa.scalar(None, values.type), values) if mask.true_count else values


def first_true(mask: pa.Array) -> int:
    return int(pc.index(mask, True).as_py())


def try_cast(values: ArrowColumn, to: pa.DataType) -> ArrowColumn | None:
    """The values cast without loss, or None."""
    try:
        if len(values) > 100:
            values.slice(0, 10).cast(to)  # Arrow is slow to fail on a long column
        return map_blocks(pc.cast, values, to)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def first_failure(values: ArrowColumn, passes: Callable[[pa.Array], bool]) -> int:
    """Bisect for the first value that fails a check which only judges whole arrays."""
    start, block = next((start, block) for start, block in iter_blocks(values) if not passes(block))
    low, high = 0, len(block)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(block.slice(low, middle - low)) else (low, middle)
    return start + low


def starts_with(text: ArrowColumn, prefix: str) -> pa.Array:
    return map_blocks(pc.starts_with, text, prefix)


def contains(text: ArrowColumn, part: str) -> pa.Array:
    return map_blocks(pc.match_substring, text, part)


def fullmatch(text: ArrowColumn, pattern: str) -> pa.Array:
    """Which cells match an RE2 pattern from start to end. Null stays null."""
    return map_blocks(pc.match_substring_regex, text, f"^(?:{pattern})$")


def is_in(text: ArrowColumn, words: tuple[str, ...]) -> pa.Array:
    return map_blocks(lambda block: pc.is_in(block, pa.array(words, pa.string())), text)


def replace_values(text: ArrowColumn, replacements: Mapping[str, str]) -> ArrowColumn:
    old, new = pa.array(replacements.keys(), pa.string()), pa.array(replacements.values(), pa.string())
    return map_blocks(lambda block: pc.coalesce(new.take(pc.index_in(block, old)), block), text)
