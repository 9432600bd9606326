"""Which dtypes hold every value of which others, and that conversion on the host.

`kernels/cuda/widen.cu` gives the same bits. NumPy's cast alone would not: it may change a NaN, it
flushes subnormals once torch has been told to, and it does not know torch's bfloat16 or float8.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from gpuidx._rules.dtypes import name_of, native, same_type
from gpuidx._rules.types import DType, HostArray


class Format(NamedTuple):
    """How a number is laid out. A complex item is two such parts."""

    kind: Literal["bool", "uint", "int", "float"]
    size: int
    parts: int = 1
    fraction_bits: int = 0
    bias: int = 0
    # A float8 with no infinity has a NaN where the bits under this mask have this value.
    lone_nan: tuple[int, int] | None = None

    @property
    def sign_bit(self) -> int:
        return 2 ** (8 * self.size - 1) if self.kind in ("int", "float") else 0

    @property
    def infinity(self) -> int:
        return self.sign_bit - (1 << self.fraction_bits)

    @property
    def digits(self) -> int:
        """In binary."""
        if self.kind == "float":
            return self.fraction_bits + 1
        return 1 if self.kind == "bool" else 8 * self.size - (self.kind == "int")

    @property
    def exponents(self) -> range:
        """The powers of two that its digits can stand for."""
        if self.kind != "float":
            return range(self.digits)
        greatest = (self.infinity >> self.fraction_bits) - (self.lone_nan is None)
        return range(1 - self.bias - self.fraction_bits, greatest - self.bias + 1)


_ALL_ONES, _MINUS_ZERO = (0x7F, 0x7F), (0xFF, 0x80)
_NOT_NUMPYS = {
    "bfloat16": Format("float", 2, 1, 7, 127),
    "float8_e3m4": Format("float", 1, 1, 4, 3),
    "float8_e4m3": Format("float", 1, 1, 3, 7),
    "float8_e4m3fn": Format("float", 1, 1, 3, 7, _ALL_ONES),
    "float8_e4m3fnuz": Format("float", 1, 1, 3, 8, _MINUS_ZERO),
    "float8_e4m3b11fnuz": Format("float", 1, 1, 3, 11, _MINUS_ZERO),
    "float8_e5m2": Format("float", 1, 1, 2, 15),
    "float8_e5m2fnuz": Format("float", 1, 1, 2, 16, _MINUS_ZERO),
}


@lru_cache(maxsize=256)
def format_of(dtype: DType) -> Format | None:
    if known := _NOT_NUMPYS.get(name_of(dtype)):
        return known
    if dtype.isbuiltin == 2:
        return None
    match dtype.kind:
        case "b":
            return Format("bool", 1)
        case "i" | "u":
            return Format("int" if dtype.kind == "i" else "uint", dtype.itemsize)
        case "f" | "c":
            limits, parts = np.finfo(dtype), 1 + (dtype.kind == "c")
            return Format("float", dtype.itemsize // parts, parts, limits.nmant, limits.maxexp - 1)
    return None


@lru_cache(maxsize=256)
def formats_of(source: DType, target: DType) -> tuple[Format, Format]:
    """Give the formats of updates and of x, or refuse a conversion that could change a value."""
    narrow, wide = format_of(source), format_of(target)
    if narrow and wide and _holds(wide, narrow):
        return narrow, wide
    raise TypeError(
        f"updates must have the dtype of x, {name_of(target)}, not {name_of(source)}; arrays are "
        "never cast, unless every number of their dtype converts without loss. Use astype"
    )


def _holds(wide: Format, narrow: Format) -> bool:
    if narrow.kind == "float" and (wide.kind != "float" or wide.lone_nan):
        return False
    return (
        narrow.parts <= wide.parts
        and narrow.digits <= wide.digits
        and bool(wide.sign_bit or not narrow.sign_bit)
        and narrow.exponents[0] in wide.exponents
        and narrow.exponents[-1] in wide.exponents
    )


def check_updates(source: DType, target: DType) -> None:
    if not same_type(source, target):
        formats_of(source, target)


def widened(source: HostArray, dtype: DType) -> HostArray:
    formats_of(source.dtype, dtype)  # refuses before anything is allocated
    result = np.empty(source.shape, native(dtype))
    widen(source, result)
    return result


def widen(source: HostArray, target: HostArray) -> None:
    """`target` has the same shape, and the native byte order."""
    narrow, wide = formats_of(source.dtype, target.dtype)
    source = source if source.dtype.isnative else source.astype(native(source.dtype))
    if wide.parts == 2:
        widen(source.real, target.real)
        if narrow.parts == 2:
            widen(source.imag, target.imag)
        else:
            target.imag = 0
    elif narrow == wide or (narrow.kind != "float" and name_of(target.dtype) not in _NOT_NUMPYS):
        target[...] = source
    elif wide.size > 8:  # longdouble, which no GPU has
        with np.errstate(invalid="ignore"):
            target[...] = widened(source, np.dtype(np.float64))
    elif narrow.size <= 2:
        _bits(target)[...] = _table(narrow, wide)[_bits(source)]
    else:
        _single_to_double(source, target, narrow, wide)


def _bits(array: HostArray) -> HostArray:
    return array.view(f"u{array.itemsize}")


def _single_to_double(source: HostArray, target: HostArray, narrow: Format, wide: Format) -> None:
    with np.errstate(invalid="ignore"):
        target[...] = source
    magnitudes = _bits(source) & (narrow.sign_bit - 1)
    is_subnormal = (magnitudes > 0) & (magnitudes < 2**narrow.fraction_bits)
    is_odd = is_subnormal | (magnitudes > narrow.infinity)
    if is_odd.any():
        _bits(target)[is_odd] = _as_float(_bits(source)[is_odd], narrow, wide)


@lru_cache(maxsize=32)
def _table(narrow: Format, wide: Format) -> HostArray:
    return _as_float(np.arange(256**narrow.size), narrow, wide).astype(f"u{wide.size}")


def _as_float(bits: HostArray, narrow: Format, wide: Format) -> HostArray:
    """Work out the wide float's bits with integers alone."""
    bits = bits.astype(np.int64)
    is_negative = (bits & narrow.sign_bit) != 0
    if narrow.kind == "float":
        magnitudes = _float_magnitudes(bits, narrow, wide)
    else:
        whole = np.where(is_negative, 2 * narrow.sign_bit - bits, bits)
        magnitudes = _encoded(whole.clip(max=1) if narrow.kind == "bool" else whole, 0, wide)
    return magnitudes.astype(np.uint64) | is_negative * np.uint64(wide.sign_bit)


def _float_magnitudes(bits: HostArray, narrow: Format, wide: Format) -> HostArray:
    one = 1 << narrow.fraction_bits
    biased, fractions = np.divmod(bits & (narrow.sign_bit - 1), one)
    exponents = np.maximum(biased, 1) - 1 + narrow.exponents[0]
    finite = _encoded(fractions + one * (biased > 0), exponents, wide)
    if narrow.lone_nan:
        mask, nan = narrow.lone_nan
        return np.where((bits & mask) == nan, wide.infinity + 2 ** (wide.fraction_bits - 1), finite)
    payloads = fractions << (wide.fraction_bits - narrow.fraction_bits)
    return np.where(biased * one == narrow.infinity, wide.infinity | payloads, finite)


def _encoded(significands: HostArray, exponents: HostArray | int, wide: Format) -> HostArray:
    """Give the bits of each significand times two to its exponent."""
    lengths = np.frexp(significands)[1].astype(np.int64)
    last_digits = np.maximum(exponents + lengths - wide.digits, wide.exponents[0])
    # A leading 1 carries into the exponent's field. A subnormal has none.
    fields = (last_digits - wide.exponents[0]) << wide.fraction_bits
    return np.where(significands == 0, 0, fields + (significands << (exponents - last_digits)))
