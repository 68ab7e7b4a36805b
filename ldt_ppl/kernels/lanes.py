"""One number for each of several pixels, held in vector registers inside Numba kernels.

An array whose last axis has length `LANES` is read with `load(array, index)` and written with
`store(array, index, value)`. Values take + - * / with each other and with floats, so a recursion
reads as it would for one pixel. Numba's own vectoriser cannot keep such sums in registers, and
runs the same recursions at a third of the speed.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its hints miss that callers omit the first argument

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes(f"lanes{LANES}")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def zeros(*shape: int) -> np.ndarray:
    """A (*shape, LANES) array that starts on a cache line, so that no load straddles two."""
    size = int(np.prod(shape)) * LANES
    room = np.zeros(size + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + size].reshape(*shape, LANES)


def _spread(builder: Any, value: Any) -> Any:
    """A float in every lane; lanes stay as they are."""
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Where a float or a vector lies. Counted in vectors, the last index has a constant stride."""
    kind, index = signature.args[0], cgutils.unpack_tuple(builder, args[1])
    array = context.make_array(kind)(context, builder, args[0])
    shape, flat = cgutils.unpack_tuple(builder, array.shape), index[0]
    for size, at in zip(shape[1:], index[1:], strict=False):
        flat = builder.add(builder.mul(flat, size), at)
    item = ir.DoubleType() if kind.ndim == len(index) else _VECTOR
    return builder.gep(builder.bitcast(array.data, item.as_pointer()), [flat], inbounds=True)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes at a tuple `index`. In an array with no axis of lanes, they share one float."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, builder.load(_address(context, builder, signature, args), align=8))

    if array.layout == "C" and array.dtype == types.float64:
        return _LANES(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        builder.store(_spread(builder, args[2]), address, align=8)

    if array.layout == "C" and array.dtype == types.float64 and array.ndim == len(index) + 1:
        return types.none(array, index, value), generate


@intrinsic
def zero(_: Any) -> Any:
    return _LANES(), lambda *_: _VECTOR([0.0] * LANES)


def _define(instruction: str, *operators: Callable) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pair = (_spread(builder, arg) for arg in args)
            return getattr(builder, instruction)(*pair, flags=["contract"])

        return _LANES(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if {left, right} - {types.float64} == {_LANES}:
            return lambda left, right: apply(left, right)

    for symbol in operators:
        overload(symbol)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
