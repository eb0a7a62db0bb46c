"""Processor operations that numba does not offer, written in portable LLVM, for use inside kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def address_in(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """Emits the address of `array[index]`, the first two arguments, with any bounds check on `count` elements."""
    view = context.make_array(signature.args[0])(context, builder, arguments[0])
    for offset in (0, count - 1) if count and context.enable_boundscheck else ():
        cgutils.do_boundscheck(context, builder, builder.add(arguments[1], _WORD(offset)), view.nitems)
    return builder.gep(view.data, [arguments[1]])


def spread(builder: Any, value: Any, lanes: int) -> Any:
    """Emits a vector that has the value in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)([0] * lanes))


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator that turns an LLVM emitter into a numba intrinsic `f(array, index)` of type `result`."""

    def declare(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, array: Any, index: Any) -> Any:
            def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                return emit(builder, partial(address_in, context, builder, signature, arguments))

            return result(array, types.intp), codegen

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return declare


def load_as(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)


@_operation(types.uint64)
def load_word(builder: Any, address: Any) -> Any:
    """`load_word(text, at)` returns eight bytes as one uint64, with the first byte lowest."""
    return load_as(builder, address(8), _WORD)


def byte_finder(wanted: bytes) -> Any:
    """Returns an intrinsic `find(text, at)`: a 64-bit mask whose bit i says whether `text[at + i]` is in `wanted`."""

    def find(builder: Any, address: Any) -> Any:
        vector = ir.VectorType(_BYTE, 64)
        text = load_as(builder, address(64), vector)
        found = _WORD(0)
        for byte in wanted:
            equal = builder.icmp_unsigned("==", text, vector([byte] * 64))
            found = builder.or_(found, builder.bitcast(equal, _WORD))
        return found

    return _operation(types.uint64)(find)


@_operation(types.void)
def prefetch(builder: Any, address: Any) -> Any:
    """`prefetch(array, flat_index)` starts to load an element into the processor's cache. It never faults."""
    pointer = builder.bitcast(address(0), _BYTE.as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])  # Read, keep close, data.


@intrinsic  # type: ignore[untyped-decorator]
def trailing_zeros(_: Any, word: Any) -> Any:
    """Returns the number of zero bits below the word's lowest set bit, or 64 if it has none."""
    return types.int64(types.uint64), lambda _, builder, __, words: builder.cttz(words[0], ir.IntType(1)(0))


@intrinsic  # type: ignore[untyped-decorator]
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


@intrinsic  # type: ignore[untyped-decorator]
def unlikely(_: Any, condition: Any) -> Any:
    """Returns the condition, and tells the compiler to move the code that it guards out of the hot path."""

    def codegen(_: Any, builder: Any, __: Any, conditions: Any) -> Any:
        bit = conditions[0].type
        expect = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(bit, [bit, bit]), "llvm.expect.i1"
        )
        return builder.call(expect, [conditions[0], bit(0)])

    return types.boolean(types.boolean), codegen
