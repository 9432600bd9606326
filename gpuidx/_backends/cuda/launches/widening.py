"""Converting numbers to a dtype that holds them all."""

from typing import NamedTuple

from gpuidx._backends import index_maps
from gpuidx._backends.cuda.launch_plan import Builder, Operand
from gpuidx._backends.cuda.launches.moves import LOADS
from gpuidx._backends.cuda.launches.sizes import ceil_div
from gpuidx._backends.cuda.structs import THREADS, Nest, Pointer, nest
from gpuidx._rules.widening import Format


class NumberFormat(NamedTuple):
    size: int
    parts: int
    sign_bit: int
    is_bool: int
    fraction_bits: int
    least_exponent: int
    nan_mask: int
    nan: int


class WidenArgs(NamedTuple):
    source: Pointer
    target: Pointer
    count: int  # type: ignore[assignment]
    narrow: NumberFormat
    wide: NumberFormat
    items: Nest


def widen(builder: Builder, source: Operand, target: Operand, narrow: Format, wide: Format) -> None:
    axes = index_maps.merged(index_maps.axes_of(target.shape, source.strides, target.strides))
    formats = _struct(narrow), _struct(wide)
    args = WidenArgs(source.address, target.address, target.size, *formats, nest(axes, 2))
    builder.launch("widen", (LOADS,), ceil_div(target.size, THREADS * LOADS), args)


def _struct(number: Format) -> NumberFormat:
    nan_mask, nan = number.lone_nan or (0, 0)
    return NumberFormat(
        size=number.size,
        parts=number.parts,
        sign_bit=number.sign_bit,
        is_bool=int(number.kind == "bool"),
        fraction_bits=number.fraction_bits,
        least_exponent=number.exponents[0],
        nan_mask=nan_mask,
        nan=nan,
    )
