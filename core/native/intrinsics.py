"""Intrinsics for kernels: SIMD arithmetic, copying and prefetching.

numba vectorises a loop over 40 numbers too, but spends longer on its checks for overlap and on
its remainder than on the arithmetic. Here `size` is a constant, and nothing is checked.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from edgewake.core.native.structs import Array

_READ, _KEEP, _DATA = map(cgutils.int32_t, (0, 3, 1))
_FLOAT, _FLAGS = ir.FloatType(), ("reassoc", "contract", "nsz")
_ROW = numba.float32[::1]
_LANES = 8


def _blocks(context: Any, builder: Any, array: Any, size: int) -> list[Any]:
    """Point at each eight of the first `size` numbers of an array."""
    if size % _LANES:
        raise ValueError(f"size must be a multiple of {_LANES}")
    data = context.make_array(_ROW)(context, builder, array).data
    first = builder.bitcast(data, ir.VectorType(_FLOAT, _LANES).as_pointer())
    return [builder.gep(first, [cgutils.intp_t(block)]) for block in range(size // _LANES)]


def _dot(_typing: Any, one: Any, other: Any, size: Any) -> Any:
    """Return the dot product of `one[:size]` and `other[:size]`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        left, right = (_blocks(context, builder, array, size.literal_value) for array in args[:2])
        total = ir.Constant(ir.VectorType(_FLOAT, _LANES), None)
        for a, b in zip(left, right, strict=True):
            product = builder.fmul(builder.load(a, align=4), builder.load(b, align=4), flags=_FLAGS)
            total = builder.fadd(total, product, flags=_FLAGS)
        kind = ir.FunctionType(_FLOAT, [_FLOAT, total.type])
        name = f"llvm.vector.reduce.fadd.v{_LANES}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [_FLOAT(0), total], fastmath=_FLAGS)

    return numba.float32(_ROW, _ROW, size), emit


def _add_scaled(_typing: Any, target: Any, source: Any, scale: Any, size: Any) -> Any:
    """Add `scale * source[:size]` to `target[:size]`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        into, out_of = (_blocks(context, builder, array, size.literal_value) for array in args[:2])
        factor = _splat(builder, args[2])
        for a, b in zip(into, out_of, strict=True):
            product = builder.fmul(factor, builder.load(b, align=4), flags=_FLAGS)
            builder.store(builder.fadd(builder.load(a, align=4), product, flags=_FLAGS), a, align=4)

    return numba.void(_ROW, _ROW, numba.float32, size), emit


def _splat(builder: Any, value: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(value.type, _LANES), None)
    for lane in range(_LANES):
        lanes = builder.insert_element(lanes, value, cgutils.int32_t(lane))
    return lanes


def _running_sums(builder: Any, lanes: Any) -> Any:
    for shift in (1, 2, 4):
        order = [_LANES] * shift + list(range(_LANES - shift))
        mask = ir.Constant(ir.VectorType(cgutils.int32_t, _LANES), order)
        lanes = builder.add(lanes, builder.shuffle_vector(lanes, lanes.type(None), mask))
    return lanes


def _choose(_typing: Any, sums: Any, counts: Any, first: Any, terms: Any, target: Any) -> Any:
    """Find the first of eight cells where the running weight passes `target`.

    With `terms` = (scale, most, tag), a cell weighs sum * scale + min(count, most) * tag. Return
    its offset from `first`, and `target` less the weight before it. Later cells do not matter.
    """
    result = numba.types.UniTuple(numba.int64, 2)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def load(kind: Any, array: Any) -> Any:
            start = builder.gep(context.make_array(kind)(context, builder, array).data, [args[2]])
            lanes = ir.VectorType(context.get_data_type(kind.dtype), _LANES)
            return builder.load(builder.bitcast(start, lanes.as_pointer()), align=4)

        scale, most, tag = (
            _splat(builder, each) for each in cgutils.unpack_tuple(builder, args[3])
        )
        count = builder.zext(load(counts, args[1]), tag.type)
        count = builder.select(builder.icmp_unsigned("<", count, most), count, most)
        weights = builder.add(builder.mul(load(sums, args[0]), scale), builder.mul(count, tag))
        reach = _running_sums(builder, weights)
        passed = builder.icmp_signed(">", reach, _splat(builder, args[4]))
        bits = builder.zext(builder.bitcast(passed, ir.IntType(_LANES)), args[4].type)
        choice = builder.cttz(bits, cgutils.false_bit)
        before = builder.extract_element(builder.sub(reach, weights), choice)
        return context.make_tuple(builder, result, (choice, builder.sub(args[4], before)))

    triple = numba.types.UniTuple(numba.int64, 3)
    return result(sums, counts, numba.intp, triple, numba.int64), emit


def _copy_bytes(_typing: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    """Set `target[to : to + size]` to `source[start : start + size]`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        into = builder.gep(context.make_array(target)(context, builder, args[0]).data, [args[1]])
        out_of = builder.gep(context.make_array(source)(context, builder, args[2]).data, [args[3]])
        cgutils.raw_memcpy(builder, into, out_of, args[4], 1)

    return numba.void(target, numba.intp, source, numba.intp, numba.intp), emit


def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array.flat[index]`. An index out of range is harmless."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _READ, _KEEP, _DATA])

    return numba.void(array, numba.intp), emit


dot = cast(Callable[[Array, Array, int], float], intrinsic(prefer_literal=True)(_dot))
add_scaled = cast(
    Callable[[Array, Array, float, int], None], intrinsic(prefer_literal=True)(_add_scaled)
)
prefetch = cast(Callable[[Array, int], None], intrinsic(_prefetch))
choose = cast(
    Callable[[Array, Array, int, tuple[int, int, int], int], tuple[int, int]], intrinsic(_choose)
)
copy_bytes = cast(Callable[[Array, int, Array, int, int], None], intrinsic(_copy_bytes))
