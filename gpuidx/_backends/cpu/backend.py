"""The CPU back end, whose views are NumPy arrays."""

import numpy as np

from gpuidx._backends.cpu import blocks, gather, groups, scatter, segments
from gpuidx._rules.layout import broadcast_strides, overlaps_itself
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import DType, HostArray, Shape


class CpuBackend:
    """It holds no state, so all calls share one. `DeviceBackend` says what each method does."""

    copy = staticmethod(blocks.copy)
    gather = staticmethod(gather.gather)
    scatter = staticmethod(scatter.scatter)
    segment_reduce = staticmethod(segments.segment_reduce)

    def close(self) -> None:
        pass

    def forbid_capture(self, why: str) -> None:
        pass

    def empty(self, shape: Shape, dtype: DType) -> HostArray:
        return np.empty(shape, dtype)

    def from_host(self, array: HostArray) -> HostArray:
        return array

    def to_host(self, view: HostArray) -> HostArray:
        return view

    def same(self, first: HostArray, second: HostArray) -> bool:
        return self.may_overlap(first, second) and _elements(first) == _elements(second)

    may_overlap = staticmethod(np.may_share_memory)

    def overlaps_itself(self, view: HostArray) -> bool:
        if view.flags.c_contiguous:
            return False
        return overlaps_itself(view.shape, view.strides, view.itemsize)

    def group(
        self,
        indexing: Indexing,
        indices: HostArray,
        order: HostArray,
        offsets: HostArray,
        mode: ParsedMode,
    ) -> None:
        groups.group(indices, order, offsets, mode)


def _elements(array: HostArray) -> tuple[object, ...]:
    strides = broadcast_strides(array.shape, array.strides, array.ndim)
    return array.ctypes.data, array.shape, strides, array.dtype


CPU_BACKEND = CpuBackend()
