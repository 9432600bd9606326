"""What exact sums cost on the CPU: their time over that of exact=False, on easy and hard data."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np

import gpuidx
from bench import contest
from bench.contest import Contender, Pace
from bench.tables import markdown
from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.compiled import describe_engine
from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._machine import processor

PACE = Pace(rounds=7, turn_seconds=0.02, idle_seconds=0.01, most_seconds=0.5)
COLUMNS = [
    ("float16", "normal"),
    *(
        (dtype, data)
        for data in ("normal", "log-normal", "any size", "cancelling")
        for dtype in ("float32", "float64")
    ),
]


class Inputs:
    """Each place gets its values in two halves. In cancelling data, one is the other negated."""

    def __init__(self, dtype: str, data: str, shrink: int) -> None:
        self._random, self._dtype, self._data = np.random.default_rng(0), dtype, data
        self._shrink = shrink

    def count(self, count: int) -> int:
        return max(2, count // self._shrink)

    def indices(self, size: int, *shape: int) -> HostArray:
        return self._random.integers(size, size=shape)

    def halves(self, *shape: int, axis: int = 0) -> HostArray:
        first = self._values(shape)
        second = -first if self._data == "cancelling" else self._values(shape)
        return np.concatenate([first, second], axis)

    def _values(self, shape: tuple[int, ...]) -> HostArray:
        values = self._random.standard_normal(shape).astype(self._dtype)
        if self._data == "normal":
            return values
        if self._data == "log-normal":  # three deviations each way span 12 decades
            return np.copysign(100 ** self._random.standard_normal(shape), values).astype(
                self._dtype
            )
        # Short of both ends, so that the ordered fold meets no infinity and no slow subnormal.
        reach = np.finfo(self._dtype).maxexp - 28
        return np.ldexp(values, self._random.integers(-reach, reach, shape, np.int32))


def _scatter(
    count: int, places: int, row: tuple[int, ...], reduction: str, make: Inputs
) -> HostCall:
    count, places = make.count(count // 2), make.count(places)
    updates = make.halves(count, *row)
    x, indices = np.zeros((places, *row), updates.dtype), np.tile(make.indices(places, count), 2)
    return call("scatter", x, indices, updates, reduction=reduction)


def _sparse_adds(make: Inputs) -> HostCall:
    """Most places that get a value get no other, so here nothing cancels."""
    updates = make.halves(make.count(10**6))
    x = np.zeros(make.count(30 * 10**6), updates.dtype)
    return call("scatter", x, make.indices(len(x), len(updates)), updates, reduction="add", out=x)


def _elements(make: Inputs) -> HostCall:
    updates = make.halves(make.count(2048), 1024, axis=1)
    x = np.zeros((len(updates), 512), updates.dtype)
    indices = np.tile(make.indices(512, len(x), 1024), 2)
    return call("scatter_elements", x, indices, updates, axis=1, reduction="add")


def _segments(count: int, length: int, row: tuple[int, ...], make: Inputs) -> HostCall:
    x = make.halves(make.count(count), length // 2, *row, axis=1).reshape(-1, *row)
    return call("segment_reduce", x, np.arange(0, len(x) + 1, length))


def _bags(count: int, length: int, row: tuple[int, ...], weighs: bool, make: Inputs) -> HostCall:
    x = make.halves(make.count(50_000), *row)
    first = make.indices(len(x) // 2, make.count(count), length // 2)
    indices = np.hstack([first, first + len(x) // 2]).reshape(-1)
    weights = np.tile(1 + first % 97 / 97, 2).reshape(-1).astype(x.dtype) if weighs else None
    offsets = np.arange(0, len(indices) + 1, length)
    return call("segment_reduce", x, offsets, indices=indices, weights=weights)


JOBS: dict[str, Callable[[Inputs], HostCall]] = {
    "Flat add, 8M into 100k": partial(_scatter, 8 * 10**6, 100_000, (), "add"),
    "Flat mean, 8M into 1,000": partial(_scatter, 8 * 10**6, 1000, (), "mean"),
    "Row add, 200k x 64 into 20k": partial(_scatter, 200_000, 20_000, (64,), "add"),
    "Row mean, 200k x 64 into 20k": partial(_scatter, 200_000, 20_000, (64,), "mean"),
    "scatter_elements add, 2,048 x 2,048": _elements,
    "Bags, 4,096 of 40 x 64": partial(_bags, 4096, 40, (64,), False),
    "Sparse matrix x vector, 2M entries": partial(_bags, 100_000, 20, (), True),
    "1-D segments, 40k of 100": partial(_segments, 40_000, 100, ()),
    "Pooling, 32 of 2,048 x 128": partial(_segments, 32, 2048, (128,)),
    "In place: 2M adds into 30M": _sparse_adds,
}


def cost(made: HostCall, pace: Pace, checks: bool) -> float:
    """The right answer is the NumPy engine's, which sums by another method."""
    with settings.override(compiled=False):
        wanted = made.map_arrays(np.copy).run(gpuidx) if checks else np.empty(0)
    entered = [
        Contender("ordered", partial(contest.our_idiom, exact=False), is_checked=False),
        Contender("gpuidx", contest.our_idiom, is_checked=checks),
    ]
    ordered, ours = contest.hold(made, wanted, entered, pace).values()
    if not (ordered.seconds and ours.seconds):
        raise SystemExit(ours.problem or ordered.problem)
    return ours.seconds / ordered.seconds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="shrink the inputs, to try it out")
    parser.add_argument("--unchecked", action="store_true", help="save the minutes of checking")
    parser.add_argument("-k", default="", help="run only the jobs whose names hold this")
    options = parser.parse_args(arguments)
    pace, shrink = (contest.QUICK, 500) if options.small else (PACE, 1)
    costs = {
        name: [
            cost(job(Inputs(*column, shrink)), pace, not options.unchecked) for column in COLUMNS
        ]
        for name, job in JOBS.items()
        if options.k in name
    }
    costs["**Geometric mean**"] = list(
        map(statistics.geometric_mean, zip(*costs.values(), strict=True))
    )
    rows = [[name, *(f"{each:.1f}" for each in row)] for name, row in costs.items()]
    print(f"{processor()}, {describe_engine()}\n")
    print(markdown(["Call", *map(", ".join, COLUMNS)], rows))


if __name__ == "__main__":
    main()
