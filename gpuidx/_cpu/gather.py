"""Reading through an index map."""

import numpy as np

from gpuidx._cpu.table import Table, copy, raw
from gpuidx._cpu.walk import check_indices, slots_per_block, walk_of
from gpuidx._shapes import Indexing
from gpuidx._types import HostArray, Mode


def gather(
    indexing: Indexing,
    x: HostArray,
    indices: HostArray,
    fill: HostArray | None,
    out: HostArray,
    mode: Mode,
    fresh: bool,
) -> None:
    if mode == "raise" and not (fresh and x.size and out.size):
        check_indices(indexing, indices)
    if not out.size:
        return
    if fill is None:
        fill = np.zeros((), x.dtype)
    if not x.size:
        copy(fill, out)
        return
    walk = walk_of(indexing, indices.shape, indices.strides)
    table = Table(x, walk.place_rank)
    limit = slots_per_block(table.row_shape)
    for block, keys, found in walk.keys(indices, table.key_strides, mode, limit):
        target = out[(*block, ...)]
        table.read_into(keys, target)
        if found is not None:
            raw(target)[~found] = raw(fill)
