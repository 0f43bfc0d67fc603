"""Bounds over packed words, from dot products or counts of differing bits between queries and one leaf.

It is a register-blocked matrix product. A *tile* of queries shares each load of the leaf, and keeps its sums
in registers. The instructions are chosen for the CPU that numba compiles for.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from pgknn.search.simd import (
    I32,
    I64,
    any_lane_at_most,
    call_llvm,
    rolled_loop,
    shuffle,
    splat,
    typed_intrinsic,
)
from pgknn.search.sketches import BITS, BLOCK, HEADER, INT8, INT16

_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))

MAX_TILE = 8 if "+avx512bw" in _FEATURES else 2 if "+avx" in _FEATURES else 1
"""As many queries as the CPU has registers for."""

WIDE_INT8_SUMS = bool(_FEATURES & {"+avx512vnni", "+avxvnni"})
"""Whether products of bytes are summed in int32. If not, they are summed in int16 for a run of words."""

HAS_INT8 = WIDE_INT8_SUMS or "+avx2" in _FEATURES
"""Whether bytes multiply faster than int16 do. If not, nothing is packed as INT8."""

INT8_RUN = 1 << 30 if WIDE_INT8_SUMS else 16
"""Words in a run. After its words, a query's INT8 sketch has the starting value of the sums for each run."""

_WORDS, _SHORTS, _BYTES = (ir.VectorType(ir.IntType(bits), BLOCK * 32 // bits) for bits in (32, 16, 8))


class _Method(NamedTuple):
    """How to sum one packing. Each function takes the IR builder, and vectors of `BLOCK` words."""

    add: Callable[[Any, Any, Any, Any], Any]  # sums, the leaf's words, a query's word: the new sums
    widen: Callable[[Any, Any], Any] | None = None  # if sums are narrower than a word: to int32
    run: int = 0  # the words that narrow sums can take
    has_starts: bool = False


def _pair_sums(builder: Any, products: Any) -> Any:
    return builder.add(*(shuffle(builder, products, range(first, 2 * BLOCK, 2)) for first in (0, 1)))


def _as_int32(builder: Any, words: Any) -> Any:
    return builder.sext(builder.bitcast(words, _SHORTS), ir.VectorType(I32, 2 * BLOCK))


def _add_int16(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Portable. On x86 it compiles to pmaddwd."""
    return builder.add(sums, _pair_sums(builder, builder.mul(_as_int32(builder, a), _as_int32(builder, b))))


def _by_register(builder: Any, name: str, bits: int, returns: int, takes: int, *vectors: Any) -> Any:
    """Apply an x86 intrinsic to each register's worth of `vectors`, with elements of these many bits."""
    result, operand = (ir.VectorType(ir.IntType(each), bits // each) for each in (returns, takes))
    function_type = ir.FunctionType(result, [operand] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.{name}")
    lanes, parts = bits // 32, []
    for first in range(0, BLOCK, lanes):
        pieces = (shuffle(builder, each, range(first, first + lanes)) for each in vectors)
        parts.append(builder.call(function, [builder.bitcast(each, operand) for each in pieces]))
    while len(parts) > 1:
        parts = [
            shuffle(builder, low, range(2 * low.type.count), high)
            for low, high in zip(parts[::2], parts[1::2], strict=True)
        ]
    return builder.bitcast(parts[0], _WORDS)


def _add_narrow(builder: Any, narrow: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.add(builder.bitcast(a, narrow), builder.bitcast(b, narrow)), _WORDS)


def _add_int8_wide(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    bits = 512 if "+avx512vnni" in _FEATURES else 256
    return _by_register(builder, f"avx512.vpdpbusd.{bits}", bits, 32, 32, sums, unsigned, signed)


def _add_int8_narrow(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """The int16 sums may wrap on the way. `quantization` sees to it that they end within range."""
    name, bits = ("avx512.pmaddubs.w.512", 512) if "+avx512bw" in _FEATURES else ("avx2.pmadd.ub.sw", 256)
    return _add_narrow(builder, _SHORTS, sums, _by_register(builder, name, bits, 16, 8, unsigned, signed))


def _widen_int16(builder: Any, sums: Any) -> Any:
    return _pair_sums(builder, _as_int32(builder, sums))


def _add_bits(narrow: Any, builder: Any, sums: Any, a: Any, b: Any) -> Any:
    counts = call_llvm(builder, "ctpop", builder.bitcast(builder.xor(a, b), narrow))
    return _add_narrow(builder, narrow, sums, counts)


def _widen_bytes(builder: Any, sums: Any) -> Any:
    even = _WORDS([0x00FF00FF] * BLOCK)
    odd = builder.lshr(sums, _WORDS([8] * BLOCK))
    return _widen_int16(builder, builder.add(builder.and_(sums, even), builder.and_(odd, even)))


_METHODS = {
    INT16: _Method(_add_int16),
    BITS: _Method(partial(_add_bits, _WORDS))
    if "+avx512vpopcntdq" in _FEATURES
    else _Method(partial(_add_bits, _BYTES), _widen_bytes, 255 // 8),  # other CPUs count bits by the byte
}
if WIDE_INT8_SUMS:
    _METHODS[INT8] = _Method(_add_int8_wide, has_starts=True)
elif HAS_INT8:
    _METHODS[INT8] = _Method(_add_int8_narrow, _widen_int16, INT8_RUN, has_starts=True)


def _emit_sums(builder: Any, method: _Method, leaf: Any, n_words: Any, queries: list[Any]) -> list[Any]:
    """The sums from each of `queries` to `leaf`, which all point at their first packed word."""

    def word(query: Any, column: Any) -> Any:
        return splat(builder, builder.load(builder.gep(query, [column])), BLOCK)

    def sum_run(run: Any, start: Any, stop: Any) -> list[Any]:
        starts = (word(q, builder.add(n_words, run)) if method.has_starts else _WORDS(None) for q in queries)
        sums = [cgutils.alloca_once_value(builder, each) for each in starts]
        with rolled_loop(builder, start, stop) as column:
            words = builder.load(builder.gep(leaf, [column]), align=4)
            for own, query in zip(sums, queries, strict=True):
                builder.store(method.add(builder, builder.load(own), words, word(query, column)), own)
        return [builder.load(each) for each in sums]

    if not method.widen:
        return sum_run(I64(0), I64(0), n_words)
    totals = [cgutils.alloca_once_value(builder, _WORDS(None)) for _ in queries]
    with cgutils.for_range_slice(builder, I64(0), n_words, I64(method.run)) as (start, run):
        stop = builder.add(start, I64(method.run))
        stop = builder.select(builder.icmp_signed("<", stop, n_words), stop, n_words)
        for total, sums in zip(totals, sum_run(run, start, stop), strict=True):
            builder.store(builder.add(builder.load(total), method.widen(builder, sums)), total)
    return [builder.load(each) for each in totals]


def _emit_bounds(builder: Any, method: _Method, leaf: Any, n_words: Any, queries: list[Any]) -> list[Any]:
    """The same from their headers on, as `SketchLayout` defines."""
    floats = ir.VectorType(ir.FloatType(), BLOCK)
    words = [builder.gep(each, [I64(HEADER)]) for each in (leaf, *queries)]
    all_sums = _emit_sums(builder, method, words[0], n_words, words[1:])

    def header(sketch: Any) -> list[Any]:
        loaded = (builder.load(builder.gep(sketch, [I64(i)]), align=4) for i in range(HEADER))
        return [builder.bitcast(v if sketch is leaf else splat(builder, v, BLOCK), floats) for v in loaded]

    (units, offsets), bounds = header(leaf), []
    for query, sums in zip(queries, all_sums, strict=True):
        unit, offset = header(query)
        terms = builder.sitofp(sums, floats), builder.fmul(units, unit), builder.fadd(offsets, offset)
        bounds.append(call_llvm(builder, "fmuladd", *terms))
    return bounds


@typed_intrinsic
def tile_bounds(_: Any, packing: Any, n_words: Any, column: Any, leaf: Any, *arrays: Any) -> Any:
    """Bound the points of `leaf` for as many of the first `queries` as make a tile.

    The header is word `column` of each sketch. The `arrays` are the queries' sketches and cutoffs, `queries`,
    and an output of `BLOCK` bounds a query, which may be negative. Returns the size of the tile, and the mask
    of its queries that have a bound within their cutoff.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packing, n_words, column = args[:3]
        values = args[3], *cgutils.unpack_tuple(builder, args[4])
        leaf, sketches, cutoffs, queries, out = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip((signature.args[3], *arrays), values, strict=True)
        )
        header = builder.gep(builder.bitcast(leaf.data, _WORDS.as_pointer()), [column])
        headers = builder.bitcast(builder.gep(sketches.data, [column]), I32.as_pointer())
        width = builder.extract_value(sketches.shape, 1)
        size, mask = (cgutils.alloca_once_value(builder, I64(each)) for each in (1, 0))

        def emit_tile(method: _Method, tile: int) -> None:
            numbers = [builder.load(builder.gep(queries.data, [I64(place)])) for place in range(tile)]
            asked = [builder.gep(headers, [builder.mul(each, width)]) for each in numbers]
            for place, bounds in enumerate(_emit_bounds(builder, method, header, n_words, asked)):
                address = builder.gep(out.data, [I64(place * BLOCK)])
                builder.store(bounds, builder.bitcast(address, bounds.type.as_pointer()), align=4)
                limit = builder.load(builder.gep(cutoffs.data, [numbers[place]]))
                within = any_lane_at_most(builder, bounds, limit, 16 if "+avx512f" in _FEATURES else 8)
                bit = builder.shl(builder.zext(within, I64), I64(place))
                builder.store(builder.or_(builder.load(mask), bit), mask)
            builder.store(I64(tile), size)

        done = builder.append_basic_block()
        for code, method in _METHODS.items():
            largest = min(MAX_TILE, 4) if method.run else MAX_TILE  # runs keep two sums a query
            with builder.if_then(builder.icmp_signed("==", packing, I64(code))):
                for tile in sorted({largest, min(largest, 2), 1}, reverse=True):
                    with builder.if_then(builder.icmp_signed(">=", queries.nitems, I64(tile))):
                        emit_tile(method, tile)
                        builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
        return context.make_tuple(builder, signature.return_type, (builder.load(size), builder.load(mask)))

    integer = types.int64
    return types.UniTuple(integer, 2)(integer, integer, integer, leaf, types.StarArgTuple(arrays)), emit
