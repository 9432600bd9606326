"""Views of GPU memory, whichever library owns it."""

from typing import Any, Self

from gpuidx._layout import byte_range
from gpuidx._types import DType, HostArray, Region, Shape

WIDEST_WORD = 16

# All that a choice of kernels may depend on: shape, strides, item size, dtype kind, and the
# address modulo WIDEST_WORD, or None for an `Immediate`.
Layout = tuple[Shape, Shape, int, str, int | None]


class DeviceArray:
    __slots__ = ("address", "dtype", "layout", "owner", "shape", "strides")

    low = high = 0

    def __init__(self, address: int, shape: Shape, strides: Shape, dtype: DType, owner: Any):
        self.address = address
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.owner = owner  # keeps the memory alive
        self.layout: Layout = (shape, strides, dtype.itemsize, dtype.kind, address % WIDEST_WORD)

    def __getitem__(self, region: Region, /) -> Self:
        address, shape, strides = self.address, [], []
        for part, extent, stride in zip(region, self.shape, self.strides, strict=False):
            assert isinstance(part, slice)
            kept = range(extent)[part]
            count = len(kept)
            address += kept.start * stride if count else 0
            shape.append(count)
            # The step of a single element may be too large for 64 bits.
            strides.append(kept.step * stride if count > 1 else stride)
        return type(self)(address, tuple(shape), tuple(strides), self.dtype, self.owner)

    def overlaps(self, other: "DeviceArray") -> bool:
        """Compare byte ranges, which also tells two imports of one buffer."""
        begin, end = byte_range(self.shape, self.strides, self.dtype.itemsize)
        other_begin, other_end = byte_range(other.shape, other.strides, other.dtype.itemsize)
        distance = other.address - self.address
        return max(begin, other_begin + distance) < min(end, other_end + distance)


class Immediate(DeviceArray):
    """A scalar that travels in a kernel's arguments, repeated to fill the widest word."""

    __slots__ = ("high", "low")

    def __init__(self, scalar: HostArray) -> None:
        super().__init__(0, (), (), scalar.dtype, None)
        self.layout = (*self.layout[:-1], None)
        pattern = scalar.tobytes() * WIDEST_WORD
        self.low = int.from_bytes(pattern[:8], "little")
        self.high = int.from_bytes(pattern[8:16], "little")
