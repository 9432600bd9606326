"""Compiling the kernels that cases need ahead of them, on every core.

A first call compiles its own, one at a time, which for all the cases would take minutes.
"""

import multiprocessing
import os
from collections.abc import Iterable
from concurrent.futures import Executor, ProcessPoolExecutor

from gpuidx._backends.cuda import runtime, tuning
from gpuidx._backends.cuda.launch_plan import Kernel
from gpuidx.conformance._cases import Case
from gpuidx.conformance._rehearsal import launches_of
from gpuidx.conformance._selection import why_skipped, with_progress

# A process takes a second or two to start, and a CUDA context's worth of the GPU's memory.
_KERNELS_PER_PROCESS = 8
_MOST_PROCESSES = 16


def kernels_of(cases: Iterable[Case], device: int) -> list[Kernel]:
    kernels: set[Kernel] = set()
    for case in cases:
        if not why_skipped(case, on_gpu=True):
            with tuning.override(**case.tuning):
                kernels.update(launch.kernel for launch in launches_of(case.build(), device))
    return sorted(kernels)


def compile_ahead(cases: Iterable[Case], device: int) -> BaseException | None:
    """Fill CuPy's disk cache, where the cases' own calls then find their kernels.

    Give the first error, if any. It need not stop the cases: a GPU may admit only one process.
    """
    kernels = kernels_of(cases, device)
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, len(kernels) // _KERNELS_PER_PROCESS)
    if processes < 2:
        return None
    pool = _pool(processes)
    try:
        jobs = [pool.submit(_compile, kernel, device) for kernel in kernels]
        errors = (
            job.exception() for job in with_progress(f"cuda:{device}, compiling kernels", jobs)
        )
        return next(filter(None, errors), None)
    finally:
        pool.shutdown(cancel_futures=True)


def _pool(processes: int) -> Executor:
    # CUDA does not survive a fork.
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))


def _compile(kernel: Kernel, device: int) -> None:
    with runtime.cuda.Device(device):
        runtime.compile_kernel(kernel, device)
