"""From indices to keys, a block of slots at a time. A slot is one index with its row."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuidx._backend import OutOfRangeError
from gpuidx._layout import without_repeats
from gpuidx._plan import strides_along
from gpuidx._shapes import Indexing
from gpuidx._types import HostArray, Mode, Shape

# Large enough to hide the cost of a NumPy call, small enough that temporaries stay in the cache.
BLOCK_ITEMS = 1 << 15

Block = tuple[Any, ...]  # a slice for each axis


def slots_per_block(row_shape: Shape) -> int:
    return max(1, BLOCK_ITEMS // max(1, math.prod(row_shape)))


def blocks(shape: Shape, limit: int) -> Iterator[Block]:
    """Cut a shape into boxes of at most `limit` elements, in row-major order."""
    cut, inner = len(shape), 1
    while cut and inner * shape[cut - 1] <= limit:
        cut -= 1
        inner *= shape[cut]
    whole = tuple(slice(0, extent) for extent in shape[cut:])
    if not cut:
        yield whole
        return
    extent, step = shape[cut - 1], limit // inner
    for outer in itertools.product(*map(range, shape[: cut - 1])):
        leading = tuple(slice(i, i + 1) for i in outer)
        for start in range(0, extent, step):
            yield (*leading, slice(start, min(start + step, extent)), *whole)


def resolve(indices: HostArray, size: int, mode: Mode) -> tuple[HostArray, HostArray | None]:
    """Give the places as int64, and which are valid: None if all are. The others become 0."""
    places = indices.astype(np.int64, copy=False)
    # Seen unsigned, a negative index is too large, so one pass checks both ends.
    if int(places.view(np.uint64).max(initial=0)) < size:
        return places, None
    if mode != "pad" and indices.dtype.kind == "i":
        places = np.where(places < 0, np.add(places, size), places)
    found = np.asarray(places.view(np.uint64) < size)
    if found.all():
        return places, None
    if mode == "raise":
        raise OutOfRangeError
    return np.where(found, places, 0), found


def check_indices(indexing: Indexing, indices: HostArray) -> None:
    for c, size in enumerate(indexing.sizes):
        check_component(indices[..., c] if indexing.tupled else indices, size)


def check_component(indices: HostArray, size: int) -> None:
    indices = indices[without_repeats(indices.strides)]
    for block in blocks(indices.shape, BLOCK_ITEMS):
        resolve(indices[(*block, ...)], size, "raise")


class Keys(NamedTuple):
    block: Block
    keys: HostArray  # of the block's shape
    found: HostArray | None  # likewise, or None if no index is ignored


class Walk:
    """Splits a loop into slots and the row: the trailing axes that span x with one index."""

    def __init__(self, indexing: Indexing, index_shape: Shape, index_strides: Shape) -> None:
        shape, x_shape = indexing.shape, indexing.x_shape
        varies = strides_along(indexing.index_axes, index_shape, index_strides)
        slot_rank, place_rank = len(shape), len(x_shape)
        while (
            slot_rank
            and not varies[slot_rank - 1]
            and indexing.x_axes[slot_rank - 1] == place_rank - 1
            and shape[slot_rank - 1] == x_shape[place_rank - 1]
        ):
            slot_rank -= 1
            place_rank -= 1
        self.slot_shape = shape[:slot_rank]
        self.place_rank = place_rank
        self._indexing = indexing
        self._index_shape = tuple(shape[a] if varies[a] else 1 for a in range(slot_rank))

    def keys(
        self, indices: HostArray, key_strides: Shape, mode: Mode, limit: int
    ) -> Iterator[Keys]:
        """Yield the keys of every slot in order, for a loop that is not empty."""
        components = self._components(indices)
        for block in blocks(self.slot_shape, limit):
            shape = tuple(part.stop - part.start for part in block)
            own = [p if n > 1 else slice(1) for p, n in zip(block, self._index_shape, strict=True)]
            keys, found = self._own_keys(block, key_strides), None
            for axis, component in zip(self._indexing.indexed, components, strict=True):
                places, valid = resolve(component[(*own, ...)], self._indexing.x_shape[axis], mode)
                if key_strides[axis] != 1:
                    places = places * key_strides[axis]
                keys = places if keys is None else keys + places
                if valid is not None:
                    found = valid if found is None else found & valid
            keys = _spread(np.zeros((), np.int64) if keys is None else keys, shape)
            yield Keys(block, keys, None if found is None else _spread(found, shape))

    def _components(self, indices: HostArray) -> list[HostArray]:
        """Each component with an axis for each slot axis, of extent 1 where it does not vary."""
        count = len(self._indexing.indexed)
        parts = [indices[..., c] for c in range(count)] if self._indexing.tupled else [indices]
        return [part[without_repeats(part.strides)].reshape(self._index_shape) for part in parts]

    def _own_keys(self, block: Block, key_strides: Shape) -> HostArray | None:
        """What the block's coordinates add to its keys, whatever the indices."""
        keys = None
        for a, (part, axis) in enumerate(zip(block, self._indexing.x_axes, strict=False)):
            if axis is not None and part.stop > 1:
                steps = np.arange(part.start, part.stop) * key_strides[axis]
                steps = steps.reshape(-1, *(1,) * (len(block) - a - 1))
                keys = steps if keys is None else keys + steps
        return keys


walk_of = lru_cache(maxsize=1024)(Walk)


def _spread(array: HostArray, shape: Shape) -> HostArray:
    return np.asarray(array) if array.shape == shape else np.broadcast_to(array, shape)
