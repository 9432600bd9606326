"""The same values, laid out in memory in different ways."""

from collections.abc import Callable

import numpy as np

from gpuidx._rules.types import HostArray, Region, Shape

_GAP_BYTE = 0xA5

# A vast buffer is real only in these stretches, which are all that is compared.
_WINDOW = 2**16
VAST_BYTES = 2**32 + _WINDOW
VAST_WINDOWS = tuple(slice(max(0, at - _WINDOW), at + _WINDOW) for at in (0, 2**31, 2**32))


def _spread(
    values: HostArray, order: Shape, step: int = 1, gap: int = 0, skip: int = 0
) -> HostArray:
    """Lay the axes out from the innermost in `order`, with `gap` bytes after each run of the
    innermost, after `skip` bytes.
    """
    strides, reach = [0] * values.ndim, values.itemsize * step
    for count, axis in enumerate(order):
        strides[axis] = reach
        reach = reach * max(1, values.shape[axis]) + (0 if count else gap)
    buffer = np.full(skip + reach, _GAP_BYTE, np.uint8)
    return _filled(np.ndarray(values.shape, values.dtype, buffer, skip, strides), values)


def _filled(view: HostArray, values: HostArray) -> HostArray:
    whole_items = f"V{values.itemsize}"
    view.view(whole_items)[...] = values.view(whole_items)
    return view


def _row_major(values: HostArray) -> Shape:
    return tuple(reversed(range(values.ndim)))


def _reversed(values: HostArray) -> HostArray:
    backwards: Region = (*(slice(None, None, -1),) * values.ndim, ...)
    return _spread(values[backwards], _row_major(values))[backwards]


def _broadcast(values: HostArray, axis: int) -> HostArray:
    """The one layout that changes values: it repeats the first along an axis."""
    if not values.ndim or not values.size:
        return values
    return np.broadcast_to(values.take([0], axis), values.shape)


def _read_only(values: HostArray) -> HostArray:
    view = values.view()
    view.flags.writeable = False
    return view


def _swapped(values: HostArray) -> HostArray:
    return values.byteswap().view(values.dtype.newbyteorder()) if values.itemsize > 1 else values


WRITABLE: dict[str, Callable[[HostArray], HostArray]] = {
    "contiguous": lambda a: _spread(a, _row_major(a)),
    "transposed": lambda a: _spread(a, _row_major(a)[::-1]),
    "rotated": lambda a: _spread(a, _row_major(a)[1:] + _row_major(a)[:1]),
    "stepped": lambda a: _spread(a, _row_major(a), step=2),
    "cropped": lambda a: _spread(a, _row_major(a), gap=3 * a.itemsize),
    "shifted": lambda a: _spread(a, _row_major(a), skip=a.itemsize),
    "unaligned": lambda a: _spread(a, _row_major(a), gap=1, skip=1),
    "reversed": _reversed,
    "swapped": _swapped,
}
LAYOUTS: dict[str, Callable[[HostArray], HostArray]] = {
    **WRITABLE,
    "repeated_rows": lambda a: _broadcast(a, 0),
    "repeated_columns": lambda a: _broadcast(a, -1),
    "read_only": _read_only,
}


def far_apart(values: HostArray) -> HostArray:
    """Put the three slices along axis 0 at offsets of 0, 2**31 and 2**32 bytes."""
    buffer = np.zeros(VAST_BYTES, np.uint8)
    strides = (2**31, *values.strides[1:])
    return _filled(np.ndarray(values.shape, values.dtype, buffer, 0, strides), values)
