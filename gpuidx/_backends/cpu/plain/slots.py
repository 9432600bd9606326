"""From indices to keys."""

import math
from collections.abc import Iterator

import numpy as np

from gpuidx._backends.cpu.plain.blocks import Block, blocks
from gpuidx._backends.cpu.plain.indices import components, resolve
from gpuidx._backends.cpu.plain.table import raw
from gpuidx._backends.index_maps import strides_along
from gpuidx._rules.layout import contiguous_strides, without_repeats
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray


class Slots:
    """Splits a loop into slots and the row: the trailing axes that span x with one index."""

    def __init__(self, indexing: Indexing, indices: HostArray, mode: ParsedMode) -> None:
        shape, x_shape = indexing.shape, indexing.x_shape
        varies = strides_along(indexing.index_axes, indices.shape, indices.strides)
        rank, self.place_rank = len(shape), len(x_shape)
        while (
            rank
            and not varies[rank - 1]
            and indexing.x_axes[rank - 1] == self.place_rank - 1
            and shape[rank - 1] == x_shape[self.place_rank - 1]
        ):
            rank -= 1
            self.place_rank -= 1
        self.shape, self.row_shape = shape[:rank], shape[rank:]
        self.width = math.prod(self.row_shape)
        self._indexing, self._mode = indexing, mode
        self._steps = contiguous_strides(x_shape[: self.place_rank], 1)
        distinct = [extent if varies[axis] else 1 for axis, extent in enumerate(self.shape)]
        self._components = [
            component[without_repeats(component.strides)].reshape(distinct)
            for component in components(indexing, indices)
        ]

    def keys(self, block: Block) -> tuple[HostArray, HostArray | None]:
        """Give a block's keys, and which of them are valid: None if all are."""
        indexing, spans = self._indexing, block[:-1]
        terms, found = [], None
        for axis, (span, x_axis) in enumerate(zip(spans, indexing.x_axes, strict=False)):
            if x_axis is not None:
                own = np.arange(span.start, span.stop) * self._steps[x_axis]
                terms.append(own.reshape(-1, *[1] * (len(spans) - axis - 1)))
        for component, x_axis in zip(self._components, indexing.indexed, strict=True):
            part = [s if n > 1 else slice(1) for s, n in zip(spans, component.shape, strict=True)]
            places, valid = resolve(component[(*part, ...)], indexing.x_shape[x_axis], self._mode)
            terms.append(places if self._steps[x_axis] == 1 else places * self._steps[x_axis])
            if valid is not None:
                found = valid if found is None else found & valid
        shape = tuple(span.stop - span.start for span in spans)
        keys = np.asarray(sum(terms[1:], terms[0]) if terms else 0)
        if keys.shape != shape:
            keys = np.broadcast_to(keys, shape)
        return keys, None if found is None else np.broadcast_to(found, shape)

    def kept(self, values: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
        """Give flat keys with their rows of `values`, in order, less those that are ignored."""
        bits = raw(values)
        for block in blocks(self.shape, self.width):
            keys, found = self.keys(block)
            if found is None:
                keys, rows = keys.reshape(-1), bits[block].reshape(-1, *self.row_shape)
            else:
                keys, rows = keys[found], bits[block][found]
            yield keys, rows if bits is values else rows.view(values.dtype)
