"""SIMD vectors for numba kernels, as intrinsics that emit portable LLVM IR.

Vectors support `+`, `-`, `*`, `!=` and `abs`. A *mask* is an integer with one bit for each lane. Offsets
count elements from the start of a contiguous array, and are not checked.

The first argument of an intrinsic is numba's typing context, which callers do not pass. The rest are the
types of the callers' arguments, and it returns a signature and the function that emits the code.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pgknn.search.distances import F64_LANES
from pgknn.search.jit import inline
from pgknn.search.sketches import BLOCK

Simd: TypeAlias = Any
"""Annotates a vector inside a kernel. It has no Python class."""


class SimdType(types.Type):  # type: ignore[misc]
    """The numba type of a vector of `count` lanes."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Simd({dtype}, {count})")


class _SimdModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: SimdType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


register_model(SimdType)(_SimdModel)
_FLOAT32S, _INT32S = SimdType(types.float32, BLOCK), SimdType(types.int32, BLOCK)
_FLOAT64S = SimdType(types.float64, F64_LANES)
I32, I64 = ir.IntType(32), ir.IntType(64)


def typed_intrinsic(define: Callable[..., Any]) -> Any:
    """numba's decorator, with a type that mypy accepts."""
    return intrinsic(define)


# Pieces of IR


def shuffle(builder: Any, vector: Any, lanes: Any, after: Any = None) -> Any:
    """Pick `lanes` from `vector`, followed by the vector `after`."""
    picks = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, after or vector, picks)


def splat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
    return shuffle(builder, single, [0] * count)


def call_llvm(builder: Any, name: str, *args: Any, returns: Any = None) -> Any:
    vector = args[0].type
    signature = ir.FunctionType(returns or vector, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _min(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, operation: Callable[..., Any], vector: Any, count: int) -> Any:
    """Combine the two halves of `vector` until `count` lanes are left."""
    while (half := vector.type.count // 2) >= count:
        halves = shuffle(builder, vector, range(half)), shuffle(builder, vector, range(half, 2 * half))
        vector = operation(builder, *halves)
    return vector


def _as_mask(builder: Any, booleans: Any) -> Any:
    return builder.zext(builder.bitcast(booleans, ir.IntType(BLOCK)), I64)


def any_lane_at_most(builder: Any, vector: Any, limit: Any, count: int = 8) -> Any:
    """It compares once the lanes are folded to `count`."""
    least = _fold(builder, _min, vector, count)
    mask = builder.bitcast(builder.fcmp_ordered("<=", least, splat(builder, limit, count)), ir.IntType(count))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


@contextmanager
def rolled_loop(builder: Any, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    """A loop that LLVM may not unroll, where that would only spill registers or slow the compiler."""
    with cgutils.for_range_slice(builder, start, stop, I64(step)) as (index, _):
        yield index
        latch = builder.basic_block
    node = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    node.operands = node, builder.module.add_metadata(["llvm.loop.unroll.disable"])
    latch.terminator.set_metadata("llvm.loop", node)


def _prefetch(context: Any, builder: Any, signature: Any, args: Any) -> None:
    address = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, I32(0), I32(3), I32(1)])  # to read, into all levels, as data


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """A pointer to `count` elements of the array `args[0]`, at offset `args[1]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = context.get_value_type(SimdType(signature.args[0].dtype, count))
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


# Memory


@typed_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load `BLOCK` elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, BLOCK), align=4)

    return SimdType(array.dtype, BLOCK)(array, types.int64), emit


@typed_intrinsic
def load_f64(_: Any, array: Any, offset: Any) -> Any:
    """Load `F64_LANES` floats, as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_address(context, builder, signature, args, F64_LANES), align=4)
        return builder.fpext(values, context.get_value_type(_FLOAT64S))

    return _FLOAT64S(array, types.int64), emit


@typed_intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """Load one element, as `array.item(offset)` does."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(builder.load(_address(context, builder, signature, args, 1)), I32(0))

    return array.dtype(array, types.int64), emit


@typed_intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector.count), align=4)

    return types.none(array, types.int64, SimdType(array.dtype, vector.count)), emit


@typed_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element into the cache. Harmless at any offset."""
    return types.none(array, types.int64), _prefetch


@typed_intrinsic
def prefetch_range(_: Any, array: Any, start: Any, count: Any) -> Any:
    """The same for `count` elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with rolled_loop(builder, args[1], builder.add(*args[1:]), 512 // array.dtype.bitwidth) as offset:
            _prefetch(context, builder, signature, (args[0], offset))

    return types.none(array, types.int64, types.int64), emit


# Arithmetic


@typed_intrinsic
def zeros(_: Any, dtype: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None  # numba then tries again with the literal
    vector = SimdType(dtype.instance_type, count.literal_value)
    return vector(dtype, count), lambda context, *_: context.get_value_type(vector)(None)


def _binary(operation: Callable[..., Any]) -> Any:
    """An intrinsic on two float vectors. Either may be a scalar, which is broadcast."""

    def define(_: Any, a: Any, b: Any) -> Any:
        vector = a if isinstance(a, SimdType) else b

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (
                arg
                if arg_type == vector
                else splat(builder, context.cast(builder, arg, arg_type, vector.dtype), vector.count)
                for arg, arg_type in zip(args, signature.args, strict=True)
            )
            return operation(builder, *operands)

        return vector(a, b), emit

    return intrinsic(define)


def _unary(name: str) -> Any:
    return intrinsic(
        lambda _, a: (a(a), lambda context, builder, signature, args: call_llvm(builder, name, *args))
    )


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_fold(builder, operation, args[0], 1), I32(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


def _overload_operator(symbol: Any, operation: Callable[..., Any]) -> None:
    apply = _binary(operation)

    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the same signature as the lambda's
        return (lambda a, b: apply(a, b)) if isinstance(a, SimdType) or isinstance(b, SimdType) else None

    overload(symbol)(choose)


minimum, maximum = _binary(_min), _binary(_max)
add_square = _binary(lambda builder, total, value: call_llvm(builder, "fmuladd", value, value, total))
sqrt, _fabs = _unary("sqrt"), _unary("fabs")
reduce_sum, reduce_max = _reduction(ir.IRBuilder.fadd), _reduction(_max)

_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(
    operator.ne, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("!=", a, b), a.type)
)
overload(abs)(lambda a: (lambda a: _fabs(a)) if isinstance(a, SimdType) else None)


# Masks


@inline
def mask_first(count: int) -> int:
    """The mask of the first `count` lanes."""
    return (1 << min(count, BLOCK)) - 1


@typed_intrinsic
def mask_at_most(_: Any, vector: Any, limit: Any) -> Any:
    """The mask of the lanes that are no greater than `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_mask(builder, builder.fcmp_ordered("<=", args[0], splat(builder, args[1], BLOCK)))

    return types.int64(_FLOAT32S, types.float32), emit


@typed_intrinsic
def any_at_most(_: Any, vector: Any, limit: Any) -> Any:
    """`mask_at_most(vector, limit) != 0`, in half the time."""
    signature = types.boolean(_FLOAT32S, types.float32)
    return signature, lambda context, builder, signature, args: any_lane_at_most(builder, *args)


@typed_intrinsic
def mask_with_bit(_: Any, vector: Any, bit: Any) -> Any:
    """The mask of the integer lanes that have `bit` set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signs = builder.shl(args[0], splat(builder, builder.sub(I32(31), args[1]), BLOCK))
        return _as_mask(builder, builder.icmp_signed("<", signs, signs.type(None)))

    return types.int64(_INT32S, types.int32), emit


@typed_intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The first lane in a mask that is not empty."""
    return mask(mask), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


# Sorting


@typed_intrinsic
def next_sort_key(_: Any, vector: Any, start: Any) -> Any:
    """The least sort key from `start` on, or 2**31 or more if there is none. No lane may be negative.

    A lane's sort key is the bits of its float, which order as the floats do, with the lowest replaced by the
    lane's number. To visit lanes in ascending order, pass 0 and then each result plus 1.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = context.get_value_type(_INT32S)
        bits = builder.and_(builder.bitcast(args[0], integers), integers([2**31 - BLOCK] * BLOCK))
        ahead = builder.sub(builder.or_(bits, integers(list(range(BLOCK)))), splat(builder, args[1], BLOCK))
        least = builder.add(call_llvm(builder, "vector.reduce.umin", ahead, returns=I32), args[1])
        wrapped = builder.icmp_unsigned("<", least, args[1])
        return builder.zext(builder.select(wrapped, I32(-1), least), I64)

    return types.int64(_FLOAT32S, types.int32), emit


@typed_intrinsic
def max_sort_key(_: Any, limit: Any) -> Any:
    """The greatest sort key that a lane no greater than `limit` can have."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sext(builder.or_(builder.bitcast(args[0], I32), I32(BLOCK - 1)), I64)

    return types.int64(types.float32), emit


@typed_intrinsic
def insert_sorted(_: Any, vector: Any, value: Any) -> Any:
    """Insert `value` among ascending lanes. Returns them, and the greatest value, which no longer fits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, count = args[0], vector.count
        new = splat(builder, args[1], count)
        shifted = _max(builder, shuffle(builder, old, [count, *range(count - 1)], new), new)
        evicted = _max(builder, builder.extract_element(old, I32(count - 1)), args[1])
        return context.make_tuple(builder, signature.return_type, (_min(builder, old, shifted), evicted))

    return types.Tuple((vector, vector.dtype))(vector, vector.dtype), emit
