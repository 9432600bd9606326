"""Numbers for the places that a scatter can reach: the keys of a sort, or the cells of a table."""

import math
from typing import NamedTuple

from gpuidx._backends import index_maps
from gpuidx._backends.cuda.launches.maps import ScatterMap
from gpuidx._backends.cuda.launches.sizes import ceil_log2
from gpuidx._backends.cuda.structs import Indices
from gpuidx._backends.index_maps import Axes, Axis
from gpuidx._rules.layout import contiguous_strides


class Numbering(NamedTuple):
    loop: Axes  # with the strides of the numbers, the indices and the updates
    reader: Indices  # steps through the numbers
    places: Axes  # from a number to `out`
    batch_bits: int = 0  # the lowest, if the batch has them to itself

    @property
    def count(self) -> int:  # type: ignore[override]
        return index_maps.size(self.places)


def in_memory_order(loop: list[tuple[bool, Axis]], reader: Indices) -> Numbering:
    """Count through the indexed axes, and those of the loop that are marked as walking `out`."""
    walked = [Axis(axis.extent, axis.strides[:1]) for walks, axis in loop if walks]
    axes = walked + [Axis(each.size, (each.stride,)) for each in reader.components]
    order = sorted(range(len(axes)), key=lambda a: -abs(axes[a].strides[0]))
    extents = tuple(axes[a].extent for a in order)
    step_of = dict(zip(order, contiguous_strides(extents, 1), strict=True))
    steps = (step_of[a] for a in range(len(axes)))
    numbered = [Axis(n, (next(steps) if walks else 0, *rest)) for walks, (n, (_, *rest)) in loop]
    return Numbering(numbered, reader.stepping(*steps), index_maps.merged(axes[a] for a in order))


def with_batch_lowest(job: ScatterMap) -> Numbering:
    """Slots come batch by batch, so a stable sort can leave those bits out. It takes one axis."""
    ((extent, (out_step, *steps)),) = job.batch
    bits = ceil_log2(extent)
    loop, reader, places, _ = in_memory_order([(False, axis) for axis in job.listed], job.reader)
    return Numbering(
        [Axis(extent, (1, *steps)), *loop],
        reader.stepping(*(each.stride << bits for each in reader.components)),
        [*places, Axis(1 << bits, (out_step,))],
        bits,
    )


def places_per_list(job: ScatterMap) -> int:
    return math.prod(job.indexing.sizes)
