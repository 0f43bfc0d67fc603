"""Vector registers as a numba type, and the pieces of LLVM IR from which instructions on them are made.

All of it is portable: LLVM maps it to whatever registers the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from pgknn.search.distances import STRIPES
from pgknn.search.layout import BLOCK

INT = ir.IntType(32)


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
FLOATS, INTS = Lanes(types.float32, BLOCK), Lanes(types.int32, BLOCK)
DOUBLES = Lanes(types.float64, STRIPES)


def instruction(define: Callable[..., Any]) -> Any:
    return intrinsic(define)


def pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes)))


def splat(builder: Any, value: Any, count: int) -> Any:
    return pick(
        builder, builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT(0)), [0] * count
    )


def call(builder: Any, name: str, *args: Any, returns: Any = None) -> Any:
    vector = args[0].type
    signature = ir.FunctionType(returns or vector, [arg.type for arg in args])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def lesser_of(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def greater_of(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def fold(builder: Any, operate: Callable[..., Any], lanes: Any, count: int) -> Any:
    """Combine the two halves of `lanes` until `count` are left."""
    while (half := lanes.type.count // 2) >= count:
        halves = pick(builder, lanes, range(half)), pick(builder, lanes, range(half, 2 * half))
        lanes = operate(builder, *halves)
    return lanes
