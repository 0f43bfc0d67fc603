"""Vector registers as values in kernels: `Lanes` add, multiply and compare like small arrays.

All of it is portable LLVM IR, which LLVM maps to whatever registers the processor has.
Offsets count elements from the start of a contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pgknn.search.distances import STRIPES
from pgknn.search.layout import BLOCK

_INT = ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(
            manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count)
        )


register_model(Lanes)(_Model)
_FLOATS, _INTS = Lanes(types.float32, BLOCK), Lanes(types.int32, BLOCK)
_STRIPES = Lanes(types.float64, STRIPES)


def _instruction(define: Callable[..., Any]) -> Any:
    return intrinsic(define)


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _splat(builder: Any, value: Any, count: int) -> Any:
    return _pick(
        builder, builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT(0)), [0] * count
    )


def _call(builder: Any, name: str, *args: Any, returns: Any = None) -> Any:
    vector = args[0].type
    signature = ir.FunctionType(returns or vector, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = context.get_value_type(Lanes(signature.args[0].dtype, count))
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


@_instruction
def with_sorted(_: Any, lanes: Any, value: Any) -> Any:
    """Ascending lanes with `value` in its place among them, and the greatest, which no longer fits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, count = args[0], lanes.count
        new = _splat(builder, args[1], count)
        order = ir.Constant(ir.VectorType(_INT, count), [count, *range(count - 1)])
        moved = _greater(builder, builder.shuffle_vector(old, new, order), new)
        left = _greater(builder, builder.extract_element(old, _INT(count - 1)), args[1])
        return context.make_tuple(builder, signature.return_type, (_lesser(builder, old, moved), left))

    return types.Tuple((lanes, lanes.dtype))(lanes, lanes.dtype), emit


def _as_bits(builder: Any, marks: Any) -> Any:
    return builder.zext(builder.bitcast(marks, ir.IntType(BLOCK)), ir.IntType(64))


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction
def load(_: Any, array: Any, offset: Any) -> Any:
    """One block's worth of an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, BLOCK), align=4)

    return Lanes(array.dtype, BLOCK)(array, types.int64), emit


@_instruction
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, lanes.count), align=4)

    return types.none(array, types.int64, Lanes(array.dtype, lanes.count)), emit


@_instruction
def item(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(builder.load(_address(context, builder, signature, args, 1)), _INT(0))

    return array.dtype(array, types.int64), emit


@_instruction
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element into the cache. Harmless at any offset."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, _INT(0), _INT(3), _INT(1)],
        )

    return types.none(array, types.int64), emit


@_instruction
def stripes(_: Any, array: Any, offset: Any) -> Any:
    """`STRIPES` floats of an array, as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, signature, args, STRIPES), align=4)
        return builder.fpext(values, context.get_value_type(_STRIPES))

    return _STRIPES(array, types.int64), emit


@_instruction
def zeros(_: Any, dtype: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(dtype.instance_type, count.literal_value)
    return lanes(dtype, count), lambda context, *_: context.get_value_type(lanes)(None)


def _lanewise(operate: Callable[..., Any]) -> Any:
    """An instruction on two float operands, either of which may be one number for all lanes."""

    def define(_: Any, a: Any, b: Any) -> Any:
        lanes = a if isinstance(a, Lanes) else b

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (
                arg
                if kind == lanes
                else _splat(builder, context.cast(builder, arg, kind, lanes.dtype), lanes.count)
                for arg, kind in zip(args, signature.args, strict=True)
            )
            return operate(builder, *operands)

        return lanes(a, b), emit

    return _instruction(define)


def _operator(symbol: Any, operate: Callable[..., Any]) -> None:
    instruction = _lanewise(operate)

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the same signature as the lambda's
        return (lambda a, b: instruction(a, b)) if isinstance(a, Lanes) or isinstance(b, Lanes) else None

    overload(symbol)(choose)


_operator(operator.add, ir.IRBuilder.fadd)
_operator(operator.sub, ir.IRBuilder.fsub)
_operator(operator.mul, ir.IRBuilder.fmul)
_operator(operator.ne, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("!=", a, b), a.type))
lesser, greater = _lanewise(_lesser), _lanewise(_greater)
plus_square = _lanewise(lambda builder, total, gap: _call(builder, "fmuladd", gap, gap, total))


def _unary(name: str) -> Any:
    return _instruction(
        lambda _, a: (a(a), lambda context, builder, signature, args: _call(builder, name, *args))
    )


_absolute, root = _unary("fabs"), _unary("sqrt")
overload(abs)(lambda a: (lambda a: _absolute(a)) if isinstance(a, Lanes) else None)


def _folding(operate: Callable[..., Any]) -> Any:
    """An instruction that combines the two halves of its operand until one number is left."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (lanes,) = args
        while half := lanes.type.count // 2:
            lanes = operate(
                builder, _pick(builder, lanes, range(half)), _pick(builder, lanes, range(half, 2 * half))
            )
        return builder.extract_element(lanes, _INT(0))

    return _instruction(lambda _, lanes: (lanes.dtype(lanes), emit))


sum_of = _folding(ir.IRBuilder.fadd)
largest_of = _folding(_greater)


@_instruction
def within(_: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each lane that is no greater than `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_bits(builder, builder.fcmp_ordered("<=", args[0], _splat(builder, args[1], BLOCK)))

    return types.int64(_FLOATS, types.float32), emit


@_instruction
def having(_: Any, lanes: Any, bit: Any) -> Any:
    """A bit for each lane of integers that has this `bit` set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signs = builder.shl(args[0], _splat(builder, builder.sub(_INT(31), args[1]), BLOCK))
        return _as_bits(builder, builder.icmp_signed("<", signs, signs.type(None)))

    return types.int64(_INTS, types.int32), emit


@_instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@_instruction
def plus_pair_products(_: Any, total: Any, words: Any, word: Any) -> Any:
    """Read each 32-bit word as two int16, and add to each lane its dot product with `word`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (
            builder.sext(
                builder.bitcast(each, ir.VectorType(ir.IntType(16), 2 * BLOCK)),
                ir.VectorType(_INT, 2 * BLOCK),
            )
            for each in (args[1], _splat(builder, args[2], BLOCK))
        )
        products = builder.mul(a, b)
        even, odd = (_pick(builder, products, range(first, 2 * BLOCK, 2)) for first in (0, 1))
        return builder.add(args[0], builder.add(even, odd))

    return _INTS(_INTS, _FLOATS, types.float32), emit


@_instruction
def as_floats(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(_FLOATS))

    return _FLOATS(_INTS), emit


@_instruction
def next_turn(_: Any, lanes: Any, turn: Any) -> Any:
    """Walk lanes that hold no negative value from least to greatest: pass 0, then the last result plus 1.

    A turn is a value's bits, which sort as the value does, with its lane in the lowest of them.
    After the last lane comes a turn of 2**31 or more.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(_INTS)
        bits = builder.and_(builder.bitcast(args[0], vector), vector([2**31 - BLOCK] * BLOCK))
        ahead = builder.sub(builder.or_(bits, vector(list(range(BLOCK)))), _splat(builder, args[1], BLOCK))
        least = builder.add(_call(builder, "vector.reduce.umin", ahead, returns=_INT), args[1])
        spent = builder.icmp_unsigned("<", least, args[1])
        return builder.zext(builder.select(spent, _INT(-1), least), ir.IntType(64))

    return types.int64(_FLOATS, types.int32), emit


@_instruction
def last_turn(_: Any, limit: Any) -> Any:
    """The greatest turn that a value within `limit` can have."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sext(builder.or_(builder.bitcast(args[0], _INT), _INT(BLOCK - 1)), ir.IntType(64))

    return types.int64(types.float32), emit
