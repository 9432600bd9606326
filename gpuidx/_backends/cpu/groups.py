"""Sorting positions by the place that each names."""

import numpy as np

from gpuidx._backends.cpu.indices import resolve
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.types import HostArray


def group(indices: HostArray, order: HostArray, offsets: HostArray, mode: ParsedMode) -> None:
    size = len(offsets) - 1
    keys, found = resolve(indices.reshape(-1), size, mode)
    if found is not None:
        keys = np.where(found, keys, size)
    offsets[0] = 0
    np.cumsum(np.bincount(keys, minlength=size + 1)[:size], out=offsets[1:])
    position_bits = len(keys).bit_length()
    if size.bit_length() + position_bits < 64:
        # With its position below it no key ties, and an unstable sort is several times faster.
        np.bitwise_or(keys << position_bits, np.arange(len(keys)), out=order)
        order.sort()
        order &= (1 << position_bits) - 1
    else:
        order[...] = np.argsort(keys, kind="stable")
