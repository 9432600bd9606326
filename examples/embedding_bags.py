"""Weighted embedding bags, with -1 for padding and with empty bags."""

import numpy as np

import common
import gpuidx
from common import Array


def pool(table: Array, ids: Array, offsets: Array, weights: Array) -> Array:
    """`offsets` ends with len(ids), as with torch's `include_last_offset=True`."""
    return gpuidx.segment_reduce(table, offsets, indices=ids, weights=weights, mode="pad")


def make_inputs(bags: int = 4096, rows: int = 100_000) -> tuple[Array, Array, Array, Array]:
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 4, bags) ** 3)])
    is_padding = rng.random(offsets[-1]) < 0.1
    ids = np.where(is_padding, -1, rng.integers(rows, size=offsets[-1]))
    # The weight of a padded id is never used, so it may be anything.
    weights = np.where(is_padding, np.nan, rng.random(len(ids), np.float32))
    return rng.standard_normal((rows, 64), np.float32), ids, offsets, weights


def main() -> None:
    pooled = pool(*map(common.command_line(__doc__).xp.asarray, make_inputs()))
    print(f"{len(pooled)} bags, {(pooled == 0).all(axis=1).sum()} of them empty")


if __name__ == "__main__":
    main()
