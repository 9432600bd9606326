"""Runs a few conformance cases of each kernel on the first GPU, for compute-sanitizer to watch."""

import sys
from collections import defaultdict

import cupy

from gpuidx.conformance._cases import CASES
from gpuidx.conformance._compiling import kernels_of
from gpuidx.conformance._devices import Cuda
from gpuidx.conformance._selection import select, with_progress
from gpuidx.conformance._verdicts import judge

CASES_PER_KERNEL = 12


def sample():
    """Give the names of cases, spread evenly over those that launch each kernel."""
    reaching = defaultdict(list)
    for case in select(""):
        for kernel in {kernel.name.split("<")[0] for kernel in kernels_of([case], 0)}:
            reaching[kernel].append(case.name)
    spread = (names[:: -(-len(names) // CASES_PER_KERNEL)] for names in reaching.values())
    return sorted({name for names in spread for name in names})


def main():
    # In a pool, an access past the end of one array would land in another.
    cupy.cuda.set_allocator(None)
    names = sample()
    failed = [n for n in with_progress("sample", names) if judge(CASES[n], Cuda(0)).problem]
    print(f"{len(names)} cases, {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
