"""The reference's reductions, on Python numbers. Items come and go as little-endian bytes."""

import math
import struct

_QUIET_NANS = {
    "float16": b"\x00\x7e",
    "bfloat16": b"\xc0\x7f",
    "float32": b"\x00\x00\xc0\x7f",
    "float64": b"\x00\x00\x00\x00\x00\x00\xf8\x7f",
}
_STRUCT_CODES = {"float16": "<e", "float32": "<f", "float64": "<d"}


def fold(dtype: str, reduction: str, items: list[bytes]) -> bytes:
    """Fold one place's items from left to right."""
    if dtype == "bool":
        combine = any if reduction in ("add", "max") else all
        return bytes([combine(item != b"\0" for item in items)])
    if dtype.startswith("complex"):
        half = len(items[0]) // 2
        part = f"float{8 * half}"
        real, imaginary = [item[:half] for item in items], [item[half:] for item in items]
        return fold(part, reduction, real) + fold(part, reduction, imaginary)
    if "float" in dtype:
        return _fold_floats(dtype, reduction, [_decode(dtype, item) for item in items])
    return _fold_integers(dtype.startswith("int"), reduction, items)


def weighted_sum(dtype: str, items: list[bytes], weight_dtype: str, weights: list[bytes]) -> bytes:
    products = [
        _round(dtype, _decode(dtype, item) * _decode(weight_dtype, weight))
        for item, weight in zip(items, weights, strict=True)
    ]
    return _fold_floats(dtype, "add", products)


def _fold_integers(signed: bool, reduction: str, items: list[bytes]) -> bytes:
    size = len(items[0])
    values = [int.from_bytes(item, "little", signed=signed) for item in items]
    if reduction == "mean":
        lowest = -(2**63) if signed else 0
        result = ((sum(values) - lowest) % 2**64 + lowest) // len(values)
    elif reduction == "mul":
        result = 1
        for value in values:
            result = result * value % 2**64
    else:
        result = sum(values) if reduction == "add" else (min if reduction == "min" else max)(values)
    return (result % 256**size).to_bytes(size, "little")


def _fold_floats(dtype: str, reduction: str, values: list[float]) -> bytes:
    if reduction in ("min", "max"):
        if any(map(math.isnan, values)):
            return _QUIET_NANS[dtype]
        pick = min if reduction == "min" else max
        return _encode(dtype, pick(values, key=lambda value: (value, math.copysign(1, value))))
    result = values[0]
    for value in values[1:]:
        result = _round(dtype, result * value if reduction == "mul" else result + value)
    if reduction == "mean":
        result = _round(dtype, result / _round(dtype, len(values)))
    return _encode(dtype, result)


def _round(dtype: str, value: float) -> float:
    """Round to the type that `dtype` is folded in.

    A double has over twice the digits of a single, so one step by way of it rounds the same.
    """
    return value if dtype == "float64" else _decode("float32", _encode("float32", value))


def _decode(dtype: str, item: bytes) -> float:
    if dtype == "bfloat16":
        return _decode("float32", b"\0\0" + item)
    return struct.unpack(_STRUCT_CODES[dtype], item)[0]


def _encode(dtype: str, value: float) -> bytes:
    if math.isnan(value):
        return _QUIET_NANS[dtype]
    if dtype == "bfloat16":
        kept, lost = divmod(int.from_bytes(_encode("float32", value), "little"), 0x10000)
        rounds_up = lost > 0x8000 or (lost == 0x8000 and kept % 2 == 1)
        return (kept + rounds_up).to_bytes(2, "little")
    try:
        return struct.pack(_STRUCT_CODES[dtype], value)
    except OverflowError:
        return struct.pack(_STRUCT_CODES[dtype], math.copysign(math.inf, value))
