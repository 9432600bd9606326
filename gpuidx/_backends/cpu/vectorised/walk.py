"""From indices to keys, a block of slots at a time. A slot is one index with its row."""

import math
from functools import lru_cache

import numpy as np

from gpuidx._backends.cpu.blocks import Block
from gpuidx._backends.cpu.indices import components, resolve
from gpuidx._backends.cpu.vectorised.table import places_of
from gpuidx._backends.index_maps import strides_along
from gpuidx._rules.layout import without_repeats
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray, Shape

_MOST_KEYS_KEPT = 4096


class Walk:
    """Splits a loop into slots and the row: the trailing axes that span x with one index."""

    def __init__(
        self, indexing: Indexing, index_shape: Shape, index_strides: Shape, x_strides: Shape
    ) -> None:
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
        self.slot_count = math.prod(self.slot_shape)
        self.places = places_of(x_shape, x_strides, place_rank)
        self.width = math.prod(self.places.row_shape)
        self.is_flat_list = (
            len(x_shape) == len(shape) == len(index_shape) == 1 and not indexing.tupled
        )
        self._indexing = indexing
        self._index_shape = tuple(shape[a] if varies[a] else 1 for a in range(slot_rank))
        repeats = any(n > 1 and not s for n, s in zip(index_shape, index_strides, strict=True))
        self._distinct = (
            without_repeats(index_strides[: len(index_strides) - indexing.tupled])
            if repeats
            else None
        )
        self._steps = [(x_shape[axis], self.places.key_strides[axis]) for axis in indexing.indexed]
        self._whole = tuple(slice(0, extent) for extent in self.slot_shape)
        self._kept_keys = (
            self._own_keys(self._whole) if self.slot_count <= _MOST_KEYS_KEPT else None
        )

    def keys(
        self, indices: HostArray, mode: ParsedMode, block: Block | None = None
    ) -> tuple[HostArray, HostArray | None]:
        """Give the keys of a block, or of all slots, and which are valid: None if all are."""
        if block is None:
            shape, own = self.slot_shape, None
            keys = self._own_keys(self._whole) if self._kept_keys is None else self._kept_keys
        else:
            block = block[:-1]
            shape = tuple([part.stop - part.start for part in block])
            own = [p if n > 1 else slice(1) for p, n in zip(block, self._index_shape, strict=True)]
            keys = self._own_keys(block)
        found = None
        for component, (size, step) in zip(
            components(self._indexing, indices), self._steps, strict=False
        ):
            if self._distinct:
                component = component[self._distinct]
            component = component.reshape(self._index_shape)
            places, valid = resolve(component[(*own, ...)] if own else component, size, mode)
            if step != 1:
                places = places * step
            keys = places if keys is None else keys + places
            if valid is not None:
                found = valid if found is None else found & valid
        keys = _spread(np.zeros((), np.int64) if keys is None else keys, shape)
        return keys, None if found is None else _spread(found, shape)

    def _own_keys(self, block: Block) -> HostArray | None:
        """What the block's coordinates add to its keys, whatever the indices."""
        keys = None
        for a, (part, axis) in enumerate(zip(block, self._indexing.x_axes, strict=False)):
            if axis is not None and part.stop > 1:
                steps = np.arange(part.start, part.stop) * self.places.key_strides[axis]
                steps = steps.reshape(-1, *(1,) * (len(block) - a - 1))
                keys = steps if keys is None else keys + steps
        return keys


_cached_walk = lru_cache(maxsize=256)(Walk)


def walk_of(indexing: Indexing, indices: HostArray, x: HostArray) -> Walk:
    return _cached_walk(indexing, indices.shape, indices.strides, x.strides)


def _spread(array: HostArray, shape: Shape) -> HostArray:
    return np.asarray(array) if array.shape == shape else np.broadcast_to(array, shape)
