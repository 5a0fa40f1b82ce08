"""The inner loops that LLVM does not vectorise by itself, in vector IR that it lowers for any processor.

Non-negative floats order as their bits do, so weights are compared as integers. An edge's *key* is one int64, with the
bits of its weight above the index of its far end: the largest key is the heaviest edge. Nothing here checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

LANES = 8
"""Floats in a vector. Arrays that are read or written by the vector have this many spare items at the end."""

BLOCKS = 64
"""Bytes in a cache line. The rows are cut into this many blocks, one for each byte."""

STRIP = 16
"""Floats in a cache line."""

PANEL = 48
"""Sums that stay in registers: six vectors."""

INDEX = 0xFFFFFFFF
"""The part of a key that holds the index."""

_CACHE_LINE = 64
_I8, _I32, _I64, _F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_BYTES = ir.VectorType(_I8, BLOCKS)
_INTS, _KEYS, _FLOATS = (ir.VectorType(item, LANES) for item in (_I32, _I64, _F32))


def aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line."""
    padded = np.zeros(size + _CACHE_LINE, dtype)
    start = -padded.ctypes.data % _CACHE_LINE // padded.itemsize
    return padded[start : start + size]


@intrinsic
def bits(_: Any, value: Any) -> Any:
    """The bits of a float32, as an int32."""
    return types.int32(types.float32), lambda context, builder, signature, args: builder.bitcast(args[0], _I32)


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    """The number of set bits."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start loading `array[at]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, at = unwrap(context, builder, signature, args)
        address = builder.bitcast(builder.gep(data, [at]), _I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), emit


@intrinsic
def products_above(_: Any, scales: Any, weights: Any, at: Any, threshold: Any) -> Any:
    """Mask those of the `BLOCKS` products from `at` on whose bits lie above the threshold."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scales, weights, at, threshold = unwrap(context, builder, signature, args)
        floats, ints = ir.VectorType(_F32, BLOCKS), ir.VectorType(_I32, BLOCKS)
        products = builder.fmul(load(builder, scales, at, floats), load(builder, weights, at, floats))
        return _mask(
            builder, builder.icmp_signed(">", builder.bitcast(products, ints), _splat(builder, threshold, ints))
        )

    return types.int64(scales, weights, types.int64, types.int32), emit


@intrinsic
def copy_heavy(_: Any, keys: Any, at: Any, scale: Any, home: Any, threshold: Any, edges: Any, to: Any) -> Any:
    """Write `LANES` keys as edges from `home`, scaled, and return how many in a row lie above the threshold.

    `edges` is three arrays: weight bits, one end, and the other end.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        keys, at, scale, home, threshold, edges, to = unwrap(context, builder, signature, args)
        loaded = load(builder, keys, at, _KEYS)
        weights = builder.bitcast(builder.trunc(builder.lshr(loaded, _KEYS([32] * LANES)), _INTS), _FLOATS)
        products = builder.bitcast(builder.fmul(weights, _splat(builder, scale, _FLOATS)), _INTS)
        fields = products, _splat(builder, home, _INTS), builder.trunc(loaded, _INTS)
        for kind, array, field in zip(signature.args[5], cgutils.unpack_tuple(builder, edges), fields, strict=True):
            data = context.make_array(kind)(context, builder, array).data
            store(builder, data, to, field)
        heavy = _mask(builder, builder.icmp_signed(">", products, _splat(builder, threshold, _INTS)))
        return builder.cttz(builder.not_(heavy), cgutils.false_bit)

    return types.int64(keys, types.int64, types.float32, types.uint32, types.int32, edges, types.int64), emit


@intrinsic
def cheapest_blocks(_: Any, costs: Any, at: Any, row_costs: Any, slack: Any) -> Any:
    """Add `row_costs` to the costs from `at` on, saturating, and mask the lanes within `slack` of the least sum."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        costs, at, row_costs, slack = unwrap(context, builder, signature, args)
        length = context.make_array(signature.args[2])(context, builder, args[2]).nitems
        least = cgutils.alloca_once_value(builder, _BYTES([255] * BLOCKS))
        with cgutils.for_range_slice(builder, _I64(0), length, _I64(BLOCKS)) as (offset, _):
            terms = load(builder, costs, builder.add(at, offset), _BYTES), load(builder, row_costs, offset, _BYTES)
            sums = call(builder, f"llvm.uadd.sat.v{BLOCKS}i8", _BYTES, *terms)
            builder.store(call(builder, f"llvm.umin.v{BLOCKS}i8", _BYTES, builder.load(least), sums), least)
        lanes = builder.load(least)
        cheapest = call(builder, f"llvm.vector.reduce.umin.v{BLOCKS}i8", _I8, lanes)
        limit = call(builder, "llvm.uadd.sat.i8", _I8, cheapest, slack)
        return _mask(builder, builder.icmp_unsigned("<=", lanes, _splat(builder, limit, _BYTES)))

    return types.int64(costs, types.int64, row_costs, types.uint8), emit


@intrinsic
def heaviest_product(_: Any, weights: Any, at: Any, scales: Any, start: Any, stop: Any) -> Any:
    """The key of the largest `scales[i] * weights[at + i]`, for i from `start` on, in whole strips up to `stop`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        weights, at, scales, start, stop = unwrap(context, builder, signature, args)
        floats, ints = ir.VectorType(_F32, STRIP), ir.VectorType(_I32, STRIP)
        best, rows = (cgutils.alloca_once_value(builder, ints([0] * STRIP)) for _ in range(2))
        with cgutils.for_range_slice(builder, start, stop, _I64(STRIP)) as (first, _):
            factors = load(builder, weights, builder.add(at, first), floats), load(builder, scales, first, floats)
            products = builder.bitcast(builder.fmul(*factors), ints)
            own = builder.add(_splat(builder, builder.trunc(first, _I32), ints), ints(list(range(STRIP))))
            wins = builder.icmp_signed(">", products, builder.load(best))
            builder.store(builder.select(wins, own, builder.load(rows)), rows)
            builder.store(call(builder, f"llvm.smax.v{STRIP}i32", ints, products, builder.load(best)), best)
        keys = ir.VectorType(_I64, STRIP)
        high, low = (builder.zext(builder.load(part), keys) for part in (best, rows))
        return call(
            builder,
            f"llvm.vector.reduce.smax.v{STRIP}i64",
            _I64,
            builder.or_(builder.shl(high, keys([32] * STRIP)), low),
        )

    return types.int64(weights, types.int64, scales, types.int64, types.int64), emit


@intrinsic
def add_overlaps(_: Any, rows: Any, first: Any, last: Any, start: Any, end: Any, sums: Any) -> Any:
    """Add to `PANEL` sums how far an interval overlaps those of some rows, each of `PANEL` starts and as many ends."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, first, last, start, end, sums = unwrap(context, builder, signature, args)
        start, end, places = _splat(builder, start, _FLOATS), _splat(builder, end, _FLOATS), range(0, PANEL, LANES)
        totals = [cgutils.alloca_once_value(builder, _FLOATS([0.0] * LANES)) for _ in places]
        with cgutils.for_range_slice(builder, first, last, _I64(1)) as (row, _):
            data = builder.gep(rows, [builder.mul(row, _I64(2 * PANEL))])
            for place, total in zip(places, totals, strict=True):
                starts, ends = (load(builder, data, _I64(at), _FLOATS) for at in (place, PANEL + place))
                low = builder.select(builder.fcmp_ordered(">", start, starts), start, starts)
                high = builder.select(builder.fcmp_ordered("<", end, ends), end, ends)
                length = builder.bitcast(builder.fsub(high, low), _INTS)
                positive = call(builder, f"llvm.smax.v{LANES}i32", _INTS, length, _INTS([0] * LANES))
                builder.store(builder.fadd(builder.load(total), builder.bitcast(positive, _FLOATS)), total)
        for place, total in zip(places, totals, strict=True):
            added = builder.fadd(load(builder, sums, _I64(place), _FLOATS), builder.load(total))
            store(builder, sums, _I64(place), added)

    return types.void(rows, types.int64, types.int64, types.float32, types.float32, sums), emit


def unwrap(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each array replaced by the address of its data."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


def load(builder: Any, data: Any, at: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), vector.as_pointer()), align=1)


def store(builder: Any, data: Any, at: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(data, [at]), vector.type.as_pointer()), align=1)


def _splat(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.count)([0] * vector.count))


def _mask(builder: Any, flags: Any) -> Any:
    mask = builder.bitcast(flags, ir.IntType(flags.type.count))
    return mask if mask.type == _I64 else builder.zext(mask, _I64)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)
