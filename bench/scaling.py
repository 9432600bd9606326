"""How time and memory on the CPU grow when a job is ten times the size.

Memory is the peak beyond the inputs and the result. In place, only `x` grows.
"""

import argparse
import sys
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

import gpuidx
from bench.tables import markdown
from bench.workloads import WORKLOADS, Inputs, named
from gpuidx._backends.cpu import settings
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._machine import processor

MOST_TURNS, MOST_SECONDS = 7, 2


def _in_place(reduction: str | None, dtype: str, make: Inputs) -> HostCall:
    x, updates = (
        make.values(make.grown(500_000), 64, dtype=dtype),
        make.values(2000, 64, dtype=dtype),
    )
    return call("scatter", x, make.indices(len(x), 2000), updates, reduction=reduction, out=x)


def _sparse_adds(make: Inputs) -> HostCall:
    x, updates = (
        make.values(n, dtype="f2") for n in (make.grown(30_000_000), make.fixed(2_000_000))
    )
    return call("scatter", x, make.indices(len(x), len(updates)), updates, reduction="add", out=x)


_NAMES = "Embedding", "add, axis 1", "Flat add: 8M", "Row add: 500k", "add, float16", "crop", "Bags"
JOBS: dict[str, Callable[[Inputs], HostCall]] = {
    **{
        workload.name: workload.build for workload in (named(name, WORKLOADS)[0] for name in _NAMES)
    },
    "In place: 2,000 rows written": partial(_in_place, None, "float32"),
    "In place: their mean, float16": partial(_in_place, "mean", "float16"),
    "In place: 2M adds into 30M, float16": _sparse_adds,
}


def measure(job: HostCall) -> tuple[float, int]:
    tracemalloc.start()
    result = job.run(gpuidx)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    turns: list[float] = []
    while len(turns) < MOST_TURNS and sum(turns) < MOST_SECONDS:
        turns.append(timeit.timeit(lambda: job.run(gpuidx), number=1))
    seconds = float(np.median(turns))
    return seconds, peak - (0 if "out" in job.kwargs else result.nbytes)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes: a test, not a timing")
    is_small, rows = parser.parse_args(arguments).small, []
    for name, build in JOBS.items():
        print(name, file=sys.stderr)
        jobs, row = [build(Inputs(growth, is_small)) for growth in (1, 10)], [name]
        for is_compiled in True, False:
            with settings.override(compiled=is_compiled):
                (before, held), (after, held_after) = map(measure, jobs)
            row += [f"{after / before:.1f}", f"{held / 1e6:.1f} → {held_after / 1e6:.1f}"]
        rows.append(row)
    header = ["Job", "Time ratio", "Memory, MB", "Without compiled loops: time ratio", "memory, MB"]
    print(f"{processor()}\n\n{markdown(header, rows)}")


if __name__ == "__main__":
    main()
