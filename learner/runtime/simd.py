"""A SIMD vector of sixteen float32 lanes, for use inside kernels. LLVM fits it to the processor's registers.

It exists because numba's own vectoriser takes no minimum of floats, and makes no bit masks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.intrinsics import address_in, spread

LANES = 16
_FLOAT, _INT, _WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(count: int) -> int:
    """Returns `count` rounded up to a whole number of vectors."""
    return -(-count // LANES) * LANES


def aligned_zeros(*shape: int) -> Float32s:
    """Returns float32 zeros that are aligned to a cache line, so that no SIMD load spans two lines."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + LANES, np.float32)
    first = -buffer.ctypes.data // 4 % LANES
    return buffer[first : first + size].reshape(shape)


def _llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(address_in(context, builder, signature, arguments, LANES), _VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any) -> Any:
    """Loads a vector from a flat index of a contiguous float32 array."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=4, typ=_VECTOR)

    return _LANES(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Stores a vector at a flat index of a contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _LANES), emit


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    typed = signature, lambda _, builder, __, arguments: emit(builder, *arguments)
    typers = (lambda _, a: typed), (lambda _, a, b: typed), (lambda _, a, b, c: typed)
    return intrinsic(typers[len(signature.args) - 1])


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _horizontal(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the emitter of a reduction over a vector's lanes, in a fixed order."""

    def fold(builder: Any, lanes: Any) -> Any:
        for step in 8, 4, 2, 1:
            partners = ir.VectorType(_INT, LANES)([lane ^ step for lane in range(LANES)])
            lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
        return builder.extract_element(lanes, _INT(0))

    return fold


def _at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(LANES)), _WORD)


_PAIR = _LANES(_LANES, _LANES)
splat = _operation(_LANES(types.float32), lambda builder, value: spread(builder, value, LANES))
add = _operation(_PAIR, lambda builder, a, b: builder.fadd(a, b))
multiply_add = _operation(
    _LANES(_LANES, _LANES, _LANES), lambda builder, *abc: _llvm(builder, "fmuladd.v16f32", _VECTOR, *abc)
)
smaller = _operation(_PAIR, _smaller)
larger = _operation(_PAIR, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
root = _operation(_LANES(_LANES), lambda builder, a: _llvm(builder, "sqrt.v16f32", _VECTOR, a))
least = _operation(types.float32(_LANES), _horizontal(_smaller))
summed = _operation(types.float32(_LANES), _horizontal(lambda builder, a, b: builder.fadd(a, b)))
at_most = _operation(types.uint64(_LANES, _LANES), _at_most)
"""Compares two vectors. Bit i of the result says whether lane i of the first is at most that of the second."""
