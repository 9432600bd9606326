"""Gather, scatter and strided slices with the same bits on every device and every run."""

from gpuidx._gather import gather, gather_elements, gather_nd, take, take_along_axis
from gpuidx._scatter import scatter, scatter_elements, scatter_nd
from gpuidx._segments import Groups, group, segment_reduce
from gpuidx._slices import replace_slice, strided_slice
from gpuidx._types import Mode, Reduction

__version__ = "0.1.0"

__all__ = [
    "Groups",
    "Mode",
    "Reduction",
    "gather",
    "gather_elements",
    "gather_nd",
    "group",
    "replace_slice",
    "scatter",
    "scatter_elements",
    "scatter_nd",
    "segment_reduce",
    "strided_slice",
    "take",
    "take_along_axis",
]
