"""One step of each fold, and each conversion, without branches so that rows vectorise.

A step takes a state and a lifted item, and gives the next state.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpuidx._backends.cpu.compiled.intrinsics import bits_of, choose, float_like

_SINGLE = np.float32(0)


@register_jitable
def replace(state: Any, item: Any) -> Any:
    return item


@register_jitable
def integer_add(state: Any, item: Any) -> Any:
    return np.uint64(state) + np.uint64(item)


@register_jitable
def integer_mul(state: Any, item: Any) -> Any:
    return np.uint64(state) * np.uint64(item)


@register_jitable
def integer_min(state: Any, item: Any) -> Any:
    return choose(item < state, item, state)


@register_jitable
def integer_max(state: Any, item: Any) -> Any:
    return choose(item > state, item, state)


@register_jitable
def float_add(state: Any, item: Any) -> Any:
    total = state + item
    return choose(total == total, total, np.nan)


@register_jitable
def float_mul(state: Any, item: Any) -> Any:
    product = state * item
    return choose(product == product, product, np.nan)


@register_jitable
def float_min(state: Any, item: Any) -> Any:
    # The two orders differ only for a tie of zeros, and then the sign bit decides.
    either = bits_of(choose(item < state, item, state)) | bits_of(choose(state < item, state, item))
    return choose((state == state) & (item == item), float_like(state, either), np.nan)


@register_jitable
def float_max(state: Any, item: Any) -> Any:
    both = bits_of(choose(item > state, item, state)) & bits_of(choose(state > item, state, item))
    return choose((state == state) & (item == item), float_like(state, both), np.nan)


STEPS = {
    "f": {"add": float_add, "mul": float_mul, "min": float_min, "max": float_max},
    "i": {"add": integer_add, "mul": integer_mul, "min": integer_min, "max": integer_max},
}


@register_jitable
def unchanged(item: Any) -> Any:
    return item


@register_jitable
def from_bool(byte: Any) -> Any:
    return np.uint8(byte != 0)


@register_jitable
def from_bfloat16(bits: Any) -> Any:
    return float_like(_SINGLE, bits << 16)


@register_jitable
def to_bfloat16(number: Any) -> Any:
    bits = bits_of(number)
    return choose(number == number, np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16, 0x7FC0)


@register_jitable
def from_float16(bits: Any) -> Any:
    """By hand, since LLVM's own needs a library on processors that lack the instruction."""
    magnitude = np.uint32((bits & 0x7FFF) << 13)
    rebiased = np.uint32(magnitude + choose(magnitude >= 0x7C00 << 13, 224 << 23, 112 << 23))
    subnormal = float_like(_SINGLE, magnitude + (113 << 23)) - np.float32(2.0**-14)
    unsigned = choose(magnitude < 0x400 << 13, bits_of(subnormal), rebiased)
    return float_like(_SINGLE, unsigned | (bits & 0x8000) << 16)


@register_jitable
def to_float16(number: Any) -> Any:
    bits = bits_of(number)
    magnitude = np.uint32(bits & 0x7FFF_FFFF)
    normal = np.uint32(magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Adding 0.5 rounds to a multiple of the smallest subnormal.
    subnormal = np.uint32(bits_of(float_like(_SINGLE, magnitude) + np.float32(0.5)) - (126 << 23))
    finite = choose(magnitude < 113 << 23, subnormal, normal)
    unsigned = choose(magnitude < 143 << 23, finite, 0x7C00)
    return choose(number == number, np.uint32(unsigned | bits >> 16 & 0x8000), 0x7E00)


LIFTS = {"bool": from_bool, "bfloat16": from_bfloat16, "float16": from_float16}
LOWERINGS = {"bfloat16": to_bfloat16, "float16": to_float16}
