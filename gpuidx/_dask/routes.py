"""Which chunk of `x` owns the place that each index names."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuidx._backends import OutOfRangeError
from gpuidx._backends.cpu.plain.indices import components, resolve
from gpuidx._ops.groups import group
from gpuidx._rules.errors import bad_index
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray, Shape


class AxisOrders(NamedTuple):
    """Orders of axes that make any operator a `gather_nd` or a `scatter_nd` of whole rows.

    A slot is a position in the loop that has an index of its own.
    """

    loop: Shape  # the slots' axes, then the rows'
    x: Shape  # the axes that a slot decides, then the rows'
    slot_rank: int

    @classmethod
    def of(cls, indexing: Indexing) -> "AxisOrders":
        slots = [a for a, axis in enumerate(indexing.index_axes) if axis is not None]
        rows = [a for a in range(len(indexing.shape)) if a not in slots]
        x_rows: list[Any] = [indexing.x_axes[a] for a in rows]
        decided = [axis for axis in range(len(indexing.x_shape)) if axis not in x_rows]
        return cls((*slots, *rows), (*decided, *x_rows), len(slots))

    @property
    def slots(self) -> Shape:
        return self.loop[: self.slot_rank]

    @property
    def rows(self) -> Shape:
        return self.loop[self.slot_rank :]


class Route(NamedTuple):
    """The slots of one block by owner, in their own order within each. Ignored ones come last."""

    order: HostArray
    offsets: HostArray
    places: HostArray  # for each of `order`, coordinates in the owner's turned part of x

    def slots_of(self, owner: int) -> HostArray:
        return self.order[self.offsets[owner] : self.offsets[owner + 1]]

    def places_of(self, owner: int) -> HostArray:
        # A copy, so that the route can be freed.
        return self.places[self.offsets[owner] : self.offsets[owner + 1]].copy()


class Router(NamedTuple):
    """Owners are numbered in row-major order over the chunks of the indexed axes."""

    function: str
    indexing: Indexing
    mode: ParsedMode
    starts: list[HostArray]  # of the chunks, along each indexed axis

    @property
    def owner_count(self) -> int:
        return math.prod(map(len, self.starts))

    def route(self, indices: HostArray, origin: Shape, shape: Shape) -> Route:
        """For the block of the loop of this `shape`, whose indices begin at `origin`."""
        try:
            owners, columns = self._resolve(indices)
        except OutOfRangeError:
            raise self.error(indices, origin) from None
        order, offsets = group(owners, self.owner_count, mode="pad")
        valid, orders = order[: offsets[-1]], AxisOrders.of(self.indexing)
        columns = {axis: column[valid] for axis, column in columns.items()}
        batches = [self.indexing.x_axes[a] for a in orders.slots]
        if any(axis is not None for axis in batches):
            slots = coordinates(valid, tuple(shape[a] for a in orders.slots))
            columns.update(zip(batches, slots.T, strict=True))
        decided = orders.x[: len(orders.x) - len(orders.rows)]
        narrowest = np.min_scalar_type(max(self.indexing.x_shape, default=0))
        places = np.empty((len(valid), len(decided)), narrowest)
        for c, axis in enumerate(decided):
            places[:, c] = columns.get(axis, 0)  # 0 where x is broadcast
        return Route(order, offsets, places)

    def reached(self, indices: HostArray) -> list[int]:
        try:
            owners, _ = self._resolve(indices)
        except OutOfRangeError:
            return list(range(self.owner_count))  # so that each meets the error
        return np.flatnonzero(np.bincount(owners + 1)[1:]).tolist()

    def error(self, indices: HostArray, origin: Shape) -> IndexError:
        return IndexError(f"{self.function}: {bad_index(indices, self.indexing, origin=origin)}")

    def _resolve(self, indices: HostArray) -> tuple[HostArray, dict[int | None, HostArray]]:
        """Give each slot's owner, -1 if it is ignored, and its place there on each indexed axis."""
        indexing = self.indexing
        count = math.prod(indices.shape[:-1] if indexing.tupled else indices.shape)
        owners, ignored = np.zeros(count, np.int64), np.zeros(count, bool)
        columns: dict[int | None, HostArray] = {}
        each = zip(indexing.indexed, components(indexing, indices), self.starts, strict=True)
        for axis, component, starts in each:
            places, found = resolve(component.reshape(-1), indexing.x_shape[axis], self.mode)
            numbers = np.searchsorted(starts, places, "right") - 1
            owners = owners * len(starts) + numbers
            columns[axis] = places - starts[numbers]
            if found is not None:
                ignored |= ~found
        owners[ignored] = -1
        return owners, columns


def coordinates(positions: HostArray, shape: Shape) -> HostArray:
    """As `np.unravel_index`, which refuses a shape that is empty or has no axes."""
    result = np.empty((len(positions), len(shape)), np.int64)
    for axis in reversed(range(1, len(shape))):
        positions, result[:, axis] = np.divmod(positions, shape[axis])
    result[:, :1] = positions[:, None]
    return result
