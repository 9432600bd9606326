"""A mixture of experts: bfloat16 rows, float32 gates, and some choices padded out with -1."""

import itertools

import ml_dtypes
import numpy as np

import common
import gpuidx
from common import Array, Namespace


def mix(xp: Namespace, tokens: Array, choices: Array, gates: Array, experts: Array) -> Array:
    """`choices` and `gates` are (tokens, k), and `experts` holds a matrix for each expert."""
    k = choices.shape[1]
    order, offsets = gpuidx.group(choices, len(experts), mode="pad")
    cuts = offsets.tolist()
    order = order[: cuts[-1]]  # padded choices come last
    rows = gpuidx.gather(tokens, order // k)
    for expert, (begin, end) in zip(experts, itertools.pairwise(cuts), strict=True):
        rows[begin:end] = (rows[begin:end].astype("float32") @ expert).astype(rows.dtype)

    # The row that each choice went to. Each token's k choices are then one segment, and the gates
    # are already in that order.
    row_of_choice = gpuidx.scatter(xp.full(choices.size, -1), order, xp.arange(len(order)))
    by_token = xp.arange(0, choices.size + 1, k)
    return gpuidx.segment_reduce(
        rows, by_token, indices=row_of_choice, weights=gates.ravel(), mode="pad"
    )


def make_inputs(count: int = 2048, width: int = 256) -> tuple[Array, Array, Array, Array]:
    rng = np.random.default_rng(0)
    tokens = rng.standard_normal((count, width), np.float32).astype(ml_dtypes.bfloat16)
    affinities = rng.dirichlet(np.ones(8), count).astype(np.float32)
    choices = np.argsort(-affinities)[:, :2]
    gates = gpuidx.take_along_axis(affinities, choices)
    experts = rng.standard_normal((8, width, width), np.float32) / width**0.5
    return tokens, np.where(gates < 0.2, -1, choices), gates, experts


def main() -> None:
    xp = common.command_line(__doc__).xp
    tokens, choices, gates, experts = map(xp.asarray, make_inputs())
    mixed = mix(xp, tokens, choices, gates, experts)
    print(f"{(choices < 0).sum()} of {choices.size} choices padded; {mixed.dtype} {mixed.shape}")


if __name__ == "__main__":
    main()
