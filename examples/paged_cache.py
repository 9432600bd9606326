"""A paged KV cache: written by slot and read by block table, with -1 for padding in both."""

import numpy as np

import common
import gpuidx
from common import Array

BLOCK = 16


def write(cache: Array, slots: Array, keys: Array) -> None:
    """`cache` is (blocks, BLOCK, heads, width), and slot s is row s % BLOCK of block s // BLOCK."""
    # A key reaches any view, such as kv[:, 0], which a reshape to rows would copy.
    # Without "pad", every padding token would overwrite the cache's last slot.
    gpuidx.at(cache)[slots // BLOCK, slots % BLOCK].set(keys, mode="pad", out=cache)


def read(cache: Array, block_table: Array) -> Array:
    """Give (sequences, tokens, heads, width), with zeros for blocks that a sequence lacks."""
    blocks = gpuidx.gather(cache, block_table, mode="pad")
    return blocks.reshape(len(block_table), -1, *cache.shape[2:])


def make_inputs(sequences: int = 32, most_blocks: int = 8) -> tuple[Array, Array, Array, Array]:
    """Give an empty cache, a block table, and the slot and key of each token of a padded batch."""
    rng = np.random.default_rng(0)
    cache = np.zeros((sequences * most_blocks, BLOCK, 8, 64), np.float16)
    tokens = np.arange(most_blocks * BLOCK)
    is_token = tokens < rng.integers(1, len(tokens), (sequences, 1))
    block_table = np.where(
        is_token[:, ::BLOCK], rng.permutation(len(cache)).reshape(sequences, -1), -1
    )
    slots = np.where(is_token, block_table[:, tokens // BLOCK] * BLOCK + tokens % BLOCK, -1)
    keys = rng.standard_normal((*slots.shape, 8, 64), np.float32).astype(np.float16)
    return cache, block_table, slots, keys


def main() -> None:
    cache, block_table, slots, keys = map(common.command_line(__doc__).xp.asarray, make_inputs())
    write(cache, slots, keys)
    is_token = slots >= 0
    is_intact = (read(cache, block_table)[is_token] == keys[is_token]).all()
    print(f"{is_token.sum()} tokens in {(block_table >= 0).sum()} blocks; read back: {is_intact}")


if __name__ == "__main__":
    main()
