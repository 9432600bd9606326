"""The structs in kernels/*.cuh that several kernels take, field for field.

Every field is 8 bytes: a number, or a `Slot` that is filled in at each call.
"""

from typing import NamedTuple

from gpuidx._plan import Axes, Axis

THREADS = 256
WARP = 32
MAX_AXES = 17
MAX_COMPONENTS = 16


class Slot(NamedTuple):
    """A value that changes from call to call: an address or a scalar."""

    number: int


Pointer = Slot | int  # 0 is null


class Divisor(NamedTuple):
    value: int
    fraction: int
    shift: int


def divisor(value: int) -> Divisor:
    shift = (value - 1).bit_length()
    return Divisor(value, (((1 << shift) - value) << 64) // value, shift)


class NestAxis(NamedTuple):
    extent: Divisor
    strides: tuple[int, ...]


class Nest(NamedTuple):
    rank: int
    axes: tuple[NestAxis, ...]


def nest(axes: Axes, operand_count: int) -> Nest:
    unused = Axis(1, (0,) * operand_count)
    used = [NestAxis(divisor(extent), strides) for extent, strides in reversed(axes or [unused])]
    padding = [NestAxis(Divisor(0, 0, 0), unused.strides)] * (MAX_AXES - len(used))
    return Nest(len(used), (*used, *padding))


class Source(NamedTuple):
    data: Pointer
    low: Slot | int
    high: Slot | int


class Integers(NamedTuple):
    data: Pointer
    scalar: Slot | int
    item_size: int
    sign_bit: int


class Component(NamedTuple):
    size: int
    stride: int


class Indices(NamedTuple):
    integers: Integers
    flag: Pointer
    wraps: int
    component_count: int
    component_step: int
    components: tuple[Component, ...]

    def stepping(self, *strides: int) -> "Indices":
        """The same indices, with what one step of each component adds to a place."""
        used = [Component(c.size, s) for c, s in zip(self.components, strides, strict=False)]
        return self._replace(components=(*used, *self.components[len(used) :]))


NO_INDICES = Indices(Integers(0, 0, 0, 0), 0, 0, 0, 0, (Component(0, 0),) * MAX_COMPONENTS)


class Offsets(NamedTuple):
    integers: Integers
    stride: int
    segment_count: int
    position_count: int


class RadixPass(NamedTuple):
    key_count: int
    chunk_keys: int
    shift: int
    bits: int
    counts: Pointer


class SortedKeys(NamedTuple):
    data: Pointer
    wide: int
    count: int  # type: ignore[assignment]
    ignored: int


class SortedScatter(NamedTuple):
    out: Pointer
    include_self: int
    keys: SortedKeys
    payloads: Pointer
    long_runs: Pointer
    span: int
    longest_run: int
    places: Nest
