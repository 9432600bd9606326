"""What a call on CuPy arrays costs the host. It needs no GPU.

A repeated call is timed with every call into CuPy's driver and allocator stubbed out, which leaves
gpuidx's own Python. A first call's kernels are compiled by NVRTC for sm_90, with no disk cache.
"""

import itertools
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import cupy
import numpy as np

import gpuidx
from bench.tables import markdown
from gpuidx import graph
from gpuidx._backends.cuda import runtime, sources
from gpuidx.conformance._machine import processor
from tests import emulator
from tests.cuda import nvrtc

Run = Callable[[], Any]

FIRST_COUNT = 10_000


def workloads() -> dict[str, Run]:
    rows, table = cupy.empty((8, 768), np.float16), cupy.empty((5000, 768), np.float16)
    ids, many_ids = cupy.empty(8, np.int64), cupy.empty(5000, np.int64)
    keys, token = cupy.empty((8, 4, 64, 128), np.float16), cupy.empty((8, 4, 1, 128), np.float16)
    positions = cupy.empty((8, 1), np.int64)
    gather, scatter = partial(gpuidx.gather, mode="drop"), partial(gpuidx.scatter, mode="drop")
    return {
        "gather": partial(gather, table, ids),
        "gather, `out=`": partial(gather, table, ids, out=rows),
        "KV write in place": partial(
            scatter, keys, positions, token, axis=2, batch_dims=1, out=keys
        ),
        "strided_slice": partial(gpuidx.strided_slice, keys, [0], [9], axes=[2]),
        "replace_slice in place": partial(
            gpuidx.replace_slice, keys, token, [9], [10], axes=[2], out=keys
        ),
        "segment_reduce": partial(gpuidx.segment_reduce, table, ids, indices=many_ids, mode="drop"),
        "row add, sorted": partial(scatter, table, many_ids, table, reduction="add"),
    }


def growing_workloads() -> dict[str, Callable[[int], Run]]:
    """Calls for any count of indices. A graph's nodes grow with its edges."""
    gather, scatter = partial(gpuidx.gather, mode="drop"), partial(gpuidx.scatter, mode="drop")
    add, fold = partial(scatter, reduction="add"), partial(gpuidx.segment_reduce, mode="drop")
    table, rows = (cupy.empty((2 * FIRST_COUNT, 64), np.float32) for _ in range(2))
    ids, counts = cupy.empty(2 * FIRST_COUNT, np.int64), cupy.empty(64, np.int64)
    return {
        "gather": lambda n: partial(gather, table[: n // 4], ids[:n]),
        "row add": lambda n: partial(add, table[: n // 4], ids[:n], rows[:n]),
        "row add in place": lambda n: partial(add, table, ids[:n], rows[:n], out=table),
        "row overwrite in place": lambda n: partial(scatter, table, ids[:n], rows[:n], out=table),
        "count": lambda n: partial(add, counts, ids[:n], 1),
        "group": lambda n: partial(gpuidx.group, ids[:n], 64, mode="drop"),
        "segment_reduce": lambda n: partial(fold, table[: n // 4], ids[: n // 4], indices=ids[:n]),
    }


@contextmanager
def stubbed(launch: Callable[..., Any]) -> Iterator[None]:
    stream, memory = cupy.cuda.get_current_stream(), cupy.cuda.alloc(1)
    with (
        mock.patch.object(cupy, "empty", partial(cupy.ndarray, memptr=memory)),
        mock.patch.object(cupy.cuda, "alloc", defaultdict(lambda: memory).__getitem__),
        mock.patch.object(cupy.cuda, "get_current_stream", [stream].__getitem__),
        mock.patch.object(cupy.cuda.runtime, "getDevice", int),
        mock.patch.object(runtime.Queue, "_compile", launch),
    ):
        yield


def skip(grid: Any, block: Any, args: Any, shared_mem: int, stream: Any) -> None:
    pass


def repeated_call(run: Run, calls: int) -> tuple[float, list[Any]]:
    """Give its seconds, and the kernels that it launches."""
    kernels = []

    def load(queue: runtime.Queue, launch: Any) -> Any:
        kernels.append(launch.kernel)
        return skip

    with stubbed(load):
        return min(timeit.repeat(run, number=calls, repeat=25)) / calls, kernels


def new_count_row(build: Callable[[int], Run], counts: Iterator[int], calls: int) -> list[str]:
    """Each round makes calls whose counts the process has not met, and then makes them again."""
    rounds = []
    with stubbed(lambda queue, launch: skip):
        for _ in range(7):
            runs = [build(count) for count in itertools.islice(counts, calls)]
            rounds.append([timeit.timeit(partial(run_all, runs), number=1) for _ in range(2)])
    new, repeated = np.median(rounds, axis=0) / calls * 1e6
    return [f"{repeated:.1f}", f"{new:.1f}", f"{new / repeated:.1f}"]


def run_all(runs: list[Run]) -> None:
    for run in runs:
        run()


def compile_seconds(kernels: list[Any]) -> float:
    start = time.perf_counter()
    for file, name in set(kernels):
        nvrtc.compile_source(sources.source_of(file), [name])
    return time.perf_counter() - start


def decode_step(table: Any, ids: Any, keys: Any, positions: Any) -> Any:
    token = gpuidx.gather(table, ids, mode="drop")
    written = gpuidx.scatter(keys, positions, token, axis=1, batch_dims=1, mode="drop")
    return gpuidx.strided_slice(written, [0], [9], axes=[1])


def one_gather(table: Any, ids: Any) -> Any:
    return gpuidx.gather(table, ids, mode="drop")


def program_row(function: Callable[..., Any], put: Callable[[Any], Any], calls: int) -> list[str]:
    ids = np.zeros((4, 1), np.int64)
    table, keys = np.zeros((100, 16), np.float32), np.zeros((4, 32, 16), np.float32)
    arrays: list[Any] = [table, ids, keys, ids][: function.__code__.co_argcount]
    program = graph.compile(function, *(graph.Spec(a.shape, a.dtype) for a in arrays))
    runs = [partial(each, *map(put, arrays)) for each in (function, program)]
    turns = [[repeated_call(run, calls)[0] for run in runs] for _ in range(3)]
    return [f"{seconds * 1e6:.1f}" for seconds in np.min(turns, axis=0)]


def main(calls: int = 2000) -> None:
    rows = []
    with emulator.device():
        for name, run in workloads().items():
            print(name, file=sys.stderr)
            seconds, kernels = repeated_call(run, calls)
            rows.append(
                [name, len(kernels), f"{seconds * 1e6:.1f}", f"{compile_seconds(kernels):.2f}"]
            )
        # No two rows share a count, since they would share its layouts too.
        counts = iter(np.random.default_rng(0).permutation(FIRST_COUNT) + FIRST_COUNT)
        growing = [
            [name, *new_count_row(build, counts, min(calls, 200))]
            for name, build in growing_workloads().items()
        ]
        programs = [
            [f"`{function.__name__}` on {name}", *program_row(function, put, calls)]
            for name, put in {"CuPy": cupy.asarray, "NumPy": np.copy}.items()
            for function in (one_gather, decode_step)
        ]
    print(f"{processor()}\n")
    print(markdown(["Call", "Launches", "A repeated call, µs", "Compiling, s"], rows))
    print(f"\n{markdown(['Call', 'Repeated, µs', 'A new count, µs', 'Ratio'], growing)}")
    print(f"\n{markdown(['Function', 'Eager, µs', 'Compiled, µs'], programs)}")


if __name__ == "__main__":
    main()
