"""A bitonic sort of weights by the vector. It has no branch that depends on the data.

NumPy's sort takes up to eight times as long on a diagram, since it stores in a way that some processors are slow at.
Every comparison here puts the larger value first, so the zeros that would pad a list to a power of two never move,
and their comparisons are left out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uintp

from tu_transforms.topology.jit import step
from tu_transforms.topology.simd import call, load, store, unwrap

_WIDTH = 16
RUN = 8 * _WIDTH
"""So many values are sorted in registers. A sort's scratch space has as many spare items at the end."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_I32, _WIDTH)
_HALVINGS = [RUN >> bit for bit in range(1, RUN.bit_length())]
_ALL_STAGES = [mask for top in reversed(_HALVINGS) for mask in (2 * top - 1, *(one for one in _HALVINGS if one < top))]


@step
def sort_descending(weights: np.ndarray, room: np.ndarray) -> None:
    """Sort the bits of non-negative floats in place. Zeros, which are half of them after a ReLU, take no part."""
    count = 0
    for k in range(len(weights)):
        room[uintp(count)] = weight = weights[k]
        count += weight != 0
    for k in range(RUN):
        room[uintp(count + k)] = 0
    end, half = -(-count // RUN) * RUN, RUN
    for at in range(0, end, RUN):
        _sort_run(room, at)
    while half < end:
        for middle in range(half, end, 2 * half):
            _merge(room, middle - half, middle, min(middle + half, end))
        half *= 2
    for k in range(count):
        weights[k] = room[k]
    zeros = weights[count:]
    for k in range(len(zeros)):
        zeros[k] = 0


@step
def _merge(values: np.ndarray, start: int, middle: int, end: int) -> None:
    for at in range(middle, end, _WIDTH):
        _compare_mirrored(values, 2 * middle - at - _WIDTH, at)
    gap = (middle - start) // 2
    while gap >= RUN:
        for second in range(start + gap, end, 2 * gap):
            for at in range(second, min(second + gap, end), _WIDTH):
                _compare(values, at - gap, at)
        gap //= 2
    for at in range(start, end, RUN):
        _finish_run(values, at)


def _in_registers(masks: Sequence[int]) -> Any:
    """Return a step on one run. For each mask in turn, it compares the values whose places differ by those bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, at = unwrap(context, builder, signature, args)
        places = [builder.add(at, _I64(offset)) for offset in range(0, RUN, _WIDTH)]
        vectors = [load(builder, data, place, _VECTOR) for place in places]
        for across, within in (divmod(mask, _WIDTH) for mask in masks):
            for one in range(len(vectors)):
                if not across:
                    vectors[one] = _ordered_within(builder, vectors[one], within)
                elif one < (other := one ^ across):
                    vectors[one], vectors[other] = _ordered(builder, vectors[one], vectors[other], within)
        for place, vector in zip(places, vectors, strict=True):
            store(builder, data, place, vector)

    return intrinsic(lambda _, values, at: (types.void(values, types.int64), emit))


def _in_memory(mask: int) -> Any:
    """Return a step on two vectors, which compares the lanes whose numbers differ by those bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, *places = unwrap(context, builder, signature, args)
        first, second = (load(builder, data, place, _VECTOR) for place in places)
        for place, vector in zip(places, _ordered(builder, first, second, mask), strict=True):
            store(builder, data, place, vector)

    return intrinsic(lambda _, values, first, second: (types.void(values, types.int64, types.int64), emit))


def _ordered(builder: Any, first: Any, second: Any, mask: int) -> tuple[Any, Any]:
    partners = _swapped(builder, second, mask)
    high, low = (call(builder, f"llvm.{name}.v{_WIDTH}i32", _VECTOR, first, partners) for name in ("smax", "smin"))
    return high, _swapped(builder, low, mask)


def _ordered_within(builder: Any, vector: Any, mask: int) -> Any:
    high, low = _ordered(builder, vector, _swapped(builder, vector, mask), 0)
    return builder.shuffle_vector(high, low, _VECTOR([lane + _WIDTH * (lane > lane ^ mask) for lane in range(_WIDTH)]))


def _swapped(builder: Any, vector: Any, mask: int) -> Any:
    return builder.shuffle_vector(vector, vector, _VECTOR([lane ^ mask for lane in range(_WIDTH)]))


_sort_run, _finish_run = _in_registers(_ALL_STAGES), _in_registers(_HALVINGS)
_compare, _compare_mirrored = _in_memory(0), _in_memory(_WIDTH - 1)
