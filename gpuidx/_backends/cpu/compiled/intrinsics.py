"""What the loops need from LLVM. An address is an int64, and need not be aligned."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

Typed = tuple[Any, Callable[..., Any]]


def _pointer(builder: Any, address: Any, item: Any = _BYTE) -> Any:
    return builder.inttoptr(address, item.as_pointer())


@intrinsic
def load(typing: Any, kind: Any, address: Any, position: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _pointer(builder, args[1], context.get_value_type(kind.instance_type))
        return builder.load(builder.gep(first, [args[2]], inbounds=True), align=1)

    return kind.instance_type(kind, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, kind: Any, address: Any, position: Any, value: Any) -> Typed:
    """Integers wrap to fit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = _pointer(builder, args[1], context.get_value_type(kind.instance_type))
        builder.store(args[3], builder.gep(first, [args[2]], inbounds=True), align=1)

    return types.void(kind, types.int64, types.int64, kind.instance_type), emit


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, size: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(
            builder, _pointer(builder, args[0]), _pointer(builder, args[1]), args[2], 1
        )

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_all_caches, as_data = map(_INT32, (0, 3, 1))
        builder.call(function, [_pointer(builder, args[0]), for_reading, into_all_caches, as_data])

    return types.void(types.int64), emit


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Typed:
    """Call a C function of int64 that gives an int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = _pointer(builder, args[0], ir.FunctionType(_INT64, [_INT64] * len(arguments)))
        return builder.call(function, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Typed:
    """No branch, and no widening: the result has the type of `if_true`."""
    kind = types.unliteral(if_true)
    return kind(types.boolean, kind, kind), lambda _, builder, __, args: builder.select(*args)


@intrinsic
def bits_of(typing: Any, number: Any) -> Typed:
    unsigned = types.Integer.from_bitwidth(number.bitwidth, signed=False)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(number.bitwidth))

    return unsigned(number), emit


@intrinsic
def float_like(typing: Any, model: Any, bits: Any) -> Typed:
    unsigned = types.Integer.from_bitwidth(model.bitwidth, signed=False)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[1], args[0].type)

    return model(model, unsigned), emit
