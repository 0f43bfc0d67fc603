"""Instructions by which `Lanes` load, store, add and multiply like small arrays.

Offsets count elements from the start of a contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from pgknn.search.distances import STRIPES
from pgknn.search.layout import BLOCK
from pgknn.search.registers import (
    DOUBLES,
    FLOATS,
    INT,
    INTS,
    Lanes,
    call,
    fold,
    greater_of,
    instruction,
    lesser_of,
    pick,
    splat,
)


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = context.get_value_type(Lanes(signature.args[0].dtype, count))
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


@instruction
def load(_: Any, array: Any, offset: Any) -> Any:
    """One block's worth of an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, BLOCK), align=4)

    return Lanes(array.dtype, BLOCK)(array, types.int64), emit


@instruction
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, lanes.count), align=4)

    return types.none(array, types.int64, Lanes(array.dtype, lanes.count)), emit


@instruction
def item(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(builder.load(_address(context, builder, signature, args, 1)), INT(0))

    return array.dtype(array, types.int64), emit


@instruction
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element into the cache. Harmless at any offset."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, INT(0), INT(3), INT(1)],
        )

    return types.none(array, types.int64), emit


@instruction
def stripes(_: Any, array: Any, offset: Any) -> Any:
    """`STRIPES` floats of an array, as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, signature, args, STRIPES), align=4)
        return builder.fpext(values, context.get_value_type(DOUBLES))

    return DOUBLES(array, types.int64), emit


@instruction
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
                else splat(builder, context.cast(builder, arg, kind, lanes.dtype), lanes.count)
                for arg, kind in zip(args, signature.args, strict=True)
            )
            return operate(builder, *operands)

        return lanes(a, b), emit

    return instruction(define)


def _operator(symbol: Any, operate: Callable[..., Any]) -> None:
    instruction = _lanewise(operate)

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the same signature as the lambda's
        return (lambda a, b: instruction(a, b)) if isinstance(a, Lanes) or isinstance(b, Lanes) else None

    overload(symbol)(choose)


_operator(operator.add, ir.IRBuilder.fadd)
_operator(operator.sub, ir.IRBuilder.fsub)
_operator(operator.mul, ir.IRBuilder.fmul)
_operator(operator.ne, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("!=", a, b), a.type))
lesser, greater = _lanewise(lesser_of), _lanewise(greater_of)
plus_square = _lanewise(lambda builder, total, gap: call(builder, "fmuladd", gap, gap, total))


def _unary(name: str) -> Any:
    return instruction(
        lambda _, a: (a(a), lambda context, builder, signature, args: call(builder, name, *args))
    )


_absolute, root = _unary("fabs"), _unary("sqrt")
overload(abs)(lambda a: (lambda a: _absolute(a)) if isinstance(a, Lanes) else None)


def _folding(operate: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(fold(builder, operate, args[0], 1), INT(0))

    return instruction(lambda _, lanes: (lanes.dtype(lanes), emit))


sum_of = _folding(ir.IRBuilder.fadd)
largest_of = _folding(greater_of)


@instruction
def plus_pair_products(_: Any, total: Any, words: Any, word: Any) -> Any:
    """Read each 32-bit word as two int16, and add to each lane its dot product with `word`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (
            builder.sext(
                builder.bitcast(each, ir.VectorType(ir.IntType(16), 2 * BLOCK)),
                ir.VectorType(INT, 2 * BLOCK),
            )
            for each in (args[1], splat(builder, args[2], BLOCK))
        )
        products = builder.mul(a, b)
        even, odd = (pick(builder, products, range(first, 2 * BLOCK, 2)) for first in (0, 1))
        return builder.add(args[0], builder.add(even, odd))

    return INTS(INTS, FLOATS, types.float32), emit


@instruction
def as_floats(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(FLOATS))

    return FLOATS(INTS), emit
