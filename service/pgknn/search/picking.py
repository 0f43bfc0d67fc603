"""Instructions that choose among `Lanes`: those within a limit, and the least first."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pgknn.search.compiled import helper
from pgknn.search.layout import BLOCK
from pgknn.search.registers import FLOATS, INT, INTS, call, fold, greater_of, instruction, lesser_of, splat


def _as_bits(builder: Any, marks: Any) -> Any:
    return builder.zext(builder.bitcast(marks, ir.IntType(BLOCK)), ir.IntType(64))


@helper
def first_lanes(count: int) -> int:
    """A bit for each of the first `count` lanes."""
    return (1 << min(count, BLOCK)) - 1


@instruction
def within(_: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each lane that is no greater than `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_bits(builder, builder.fcmp_ordered("<=", args[0], splat(builder, args[1], BLOCK)))

    return types.int64(FLOATS, types.float32), emit


@instruction
def any_within(_: Any, lanes: Any, limit: Any) -> Any:
    """Whether `within` would find a lane, in half the time."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        least = fold(builder, lesser_of, args[0], 8)
        marks = builder.bitcast(builder.fcmp_ordered("<=", least, splat(builder, args[1], 8)), ir.IntType(8))
        return builder.icmp_unsigned("!=", marks, marks.type(0))

    return types.boolean(FLOATS, types.float32), emit


@instruction
def having(_: Any, lanes: Any, bit: Any) -> Any:
    """A bit for each lane of integers that has this `bit` set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signs = builder.shl(args[0], splat(builder, builder.sub(INT(31), args[1]), BLOCK))
        return _as_bits(builder, builder.icmp_signed("<", signs, signs.type(None)))

    return types.int64(INTS, types.int32), emit


@instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@instruction
def next_turn(_: Any, lanes: Any, turn: Any) -> Any:
    """Walk lanes that hold no negative value from least to greatest: pass 0, then the last result plus 1.

    A turn is a value's bits, which sort as the value does, with its lane in the lowest of them.
    After the last lane comes a turn of 2**31 or more.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(INTS)
        bits = builder.and_(builder.bitcast(args[0], vector), vector([2**31 - BLOCK] * BLOCK))
        ahead = builder.sub(builder.or_(bits, vector(list(range(BLOCK)))), splat(builder, args[1], BLOCK))
        least = builder.add(call(builder, "vector.reduce.umin", ahead, returns=INT), args[1])
        spent = builder.icmp_unsigned("<", least, args[1])
        return builder.zext(builder.select(spent, INT(-1), least), ir.IntType(64))

    return types.int64(FLOATS, types.int32), emit


@instruction
def last_turn(_: Any, limit: Any) -> Any:
    """The greatest turn that a value within `limit` can have."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sext(builder.or_(builder.bitcast(args[0], INT), INT(BLOCK - 1)), ir.IntType(64))

    return types.int64(types.float32), emit


@instruction
def with_sorted(_: Any, lanes: Any, value: Any) -> Any:
    """Ascending lanes with `value` in its place among them, and the greatest, which no longer fits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, count = args[0], lanes.count
        new = splat(builder, args[1], count)
        order = ir.Constant(ir.VectorType(INT, count), [count, *range(count - 1)])
        moved = greater_of(builder, builder.shuffle_vector(old, new, order), new)
        left = greater_of(builder, builder.extract_element(old, INT(count - 1)), args[1])
        return context.make_tuple(builder, signature.return_type, (lesser_of(builder, old, moved), left))

    return types.Tuple((lanes, lanes.dtype))(lanes, lanes.dtype), emit
