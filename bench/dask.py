"""A table larger than any worker's memory limit, on a local cluster, beside Dask's own indexing.

Times include building the graph and reading the table from disk. Each result is first checked,
chunk by chunk, against the same call on NumPy arrays.
"""

import argparse
import hashlib
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import gpuidx
from bench.tables import markdown
from gpuidx.conformance._machine import processor

WORKERS, WORKER_BYTES = 2, 2**30
TABLE_ROWS, COLUMNS, TABLE_CHUNKS = 2**23, 64, 64
INDEX_COUNT, INDEX_CHUNKS = 2**18, 4


class Operands(NamedTuple):
    table: Any
    rows: Any
    updates: Any
    known_rows: Any  # NumPy's, even where the others are lazy
    known_columns: Any


def _assigned(o: Operands) -> Any:
    result = o.table.copy()
    result[o.known_rows] = o.updates
    return result


Job = Callable[[Operands], Any]
JOBS: dict[str, tuple[Job, Job | None]] = {
    "Gather rows, NumPy indices": (
        lambda o: gpuidx.gather(o.table, o.known_rows),
        lambda o: o.table[o.known_rows],
    ),
    "Gather rows, lazy indices": (
        lambda o: gpuidx.gather(o.table, o.rows),
        lambda o: o.table[o.rows],
    ),
    "Gather points": (
        lambda o: gpuidx.gather_nd(o.table, np.stack([o.known_rows, o.known_columns], 1)),
        lambda o: o.table.vindex[o.known_rows, o.known_columns],
    ),
    "Every third row, reversed": (
        lambda o: gpuidx.strided_slice(o.table, [None], [None], [-3]),
        lambda o: o.table[::-3],
    ),
    "Overwrite rows": (lambda o: gpuidx.scatter(o.table, o.known_rows, o.updates), _assigned),
    "Add rows, lazy indices": (
        lambda o: gpuidx.scatter(o.table, o.rows, o.updates, reduction="add"),
        None,
    ),
    "`take_along_axis`, lazy indices": (
        lambda o: gpuidx.take_along_axis(o.table, o.rows[:, None], axis=0),
        None,
    ),
}


def operands(folder: Path, shrink: int) -> tuple[Operands, Operands]:
    """The same values as NumPy arrays and as Dask arrays that read them from `folder`."""
    random, count = np.random.default_rng(0), INDEX_COUNT // shrink
    table = random.random((TABLE_ROWS // shrink, COLUMNS), np.float32)
    rows, columns = (random.integers(0, extent, count) for extent in table.shape)
    updates = random.random((count, COLUMNS), np.float32)

    def stored(name: str, array: Any, chunks: int) -> Any:
        paths = [folder / f"{name}{number}.npy" for number in range(chunks)]
        parts = []
        for path, part in zip(paths, np.split(array, chunks), strict=True):
            np.save(path, part)
            parts.append(da.from_delayed(dask.delayed(np.load)(path), part.shape, part.dtype))
        return da.concatenate(parts)

    eager = Operands(table, rows, updates, rows, columns)
    return eager, eager._replace(
        table=stored("table", table, TABLE_CHUNKS if shrink == 1 else 4),
        rows=stored("rows", rows, INDEX_CHUNKS),
        updates=stored("updates", updates, INDEX_CHUNKS),
    )


def _digest(chunk: Any) -> bytes:
    return hashlib.sha256(chunk.tobytes()).digest()


def _each_chunk(function: Callable[[Any], Any], lazy: Any) -> list[Any]:
    return list(dask.compute(*map(dask.delayed(function), lazy.to_delayed().flat)))


def measure(job: Job, lazy: Operands, right: Any, repeats: int) -> float | str:
    """Give the median seconds, or why there are none."""
    result = job(lazy)
    wanted = [_digest(right[region]) for region in da.core.slices_from_chunks(result.chunks)]
    if _each_chunk(_digest, result) != wanted:
        return "other bits"
    return _median_seconds(lambda: _each_chunk(len, job(lazy)), repeats)


def _median_seconds(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))


def building() -> list[list[str]]:
    x, indices = da.zeros((10**9, 64), chunks=(10**6, -1)), da.zeros(10**6, dtype=int, chunks=10**5)
    builds = {
        "gather": partial(gpuidx.gather, x, indices),
        "scatter": partial(gpuidx.scatter, x, indices, 1.0, reduction="add"),
    }
    return [
        [name, f"{len(build().dask):,}", f"{_median_seconds(build, 3):.2f}"]
        for name, build in builds.items()
    ]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes: a test, not a timing")
    shrink, repeats = (2**12, 1) if parser.parse_args(arguments).small else (1, 3)
    rows, is_any_wrong = [], False
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        dashboard_address="127.0.0.1:0",
        env={"GPUIDX_NUM_THREADS": "1"},
    )
    with cluster, Client(cluster), tempfile.TemporaryDirectory() as folder:
        eager, lazy = operands(Path(folder), shrink)
        for name, (job, peer) in JOBS.items():
            print(name, file=sys.stderr)
            right = job(eager)
            ours = measure(job, lazy, right, repeats)
            theirs = measure(peer, lazy, right, repeats) if peer else "no such operation"
            is_any_wrong |= isinstance(ours, str)
            is_timed = isinstance(ours, float) and isinstance(theirs, float)
            cells = [ours, theirs, float(theirs) / float(ours) if is_timed else ""]
            rows.append([name, *(f"{c:.2f}" if isinstance(c, float) else c for c in cells)])
    print(f"{processor()}, Dask {dask.__version__}")
    print(
        f"Table: {eager.table.nbytes / 2**30:g} GiB. Each worker: {WORKER_BYTES / 2**30:g} GiB.\n"
    )
    print(markdown(["Job", "gpuidx, s", "Dask, s", "Dask over gpuidx"], rows), end="\n\n")
    print(markdown(["1,000 chunks of x, 10 of indices", "Tasks", "Seconds to build"], building()))
    return int(is_any_wrong)


if __name__ == "__main__":
    sys.exit(main())
