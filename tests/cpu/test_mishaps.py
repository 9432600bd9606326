"""Interrupts, scarce memory, changing indices and a foreign float mode, each in a new process."""

import pytest

from tests.helpers import run_python

SPARE = """
import resource, numpy as np, gpuidx
def spare(megabytes):
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)  # reading takes memory
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, resource.RLIM_INFINITY))
"""


@pytest.mark.parametrize(
    "options", ["reduction='add'", "reduction='max', include_self=False", "reduction=None"]
)
def test_after_ctrl_c_out_is_untouched_or_complete_and_stays_so(options):
    code = f"""
import signal, time, numpy as np, gpuidx
signal.signal(signal.SIGALRM, signal.default_int_handler)
before, indices = np.full((64, 256), 7, np.float32), np.zeros(20_000, int)
updates = np.arange(len(indices), dtype=np.float32)[:, None].repeat(256, 1)
whole, states = gpuidx.scatter(before, indices, updates, {options}), set()
for delay in np.geomspace(1e-5, 1e-2, 12):
    x = before.copy()
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        gpuidx.scatter(x, indices, updates, {options}, out=x)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        seen = x.copy()
        time.sleep(0.01)
        states.add((x == seen).all() and ((x == before).all() or (x == whole).all()))
print(list(map(bool, states)))"""
    assert run_python(code, GPUIDX_NUM_THREADS="2") == "[True]\n"


@pytest.mark.parametrize("megabytes", [100, 12])
def test_a_gather_needs_little_address_space(megabytes):
    """With 12 MB there is no room for another thread's stack."""
    code = f"""{SPARE}
x, indices = np.arange(1000.0), np.arange(2**20) % 1000
spare({megabytes})
print(gpuidx.gather(x, indices).sum() == indices.sum())"""
    assert run_python(code, GPUIDX_NUM_THREADS="16") == "True\n"


@pytest.mark.parametrize("shape", [(64, 2**14), (2, 2**22)], ids=["dense", "sparse"])
@pytest.mark.parametrize("compiled", ["1", "0"], ids=["compiled", "numpy"])
def test_running_out_of_memory_writes_nothing(shape, compiled):
    code = f"""{SPARE}
x = np.zeros({shape}, np.float16)
indices = np.arange(2**20).reshape(len(x), -1) * 3 % x.shape[1]
for megabytes in 0, *2 ** np.arange(9):
    spare(int(megabytes))
    try:
        gpuidx.scatter_elements(x, indices, 1, axis=1, reduction="add", out=x)
        break
    except MemoryError:
        spare(999)
        assert not x.any()
spare(999)
print(megabytes > 0, np.count_nonzero(x) == indices.size)"""
    # The C library must hand back what is freed, or there would always be some to spare.
    variables = {"GPUIDX_COMPILED": compiled, "MALLOC_MMAP_THRESHOLD_": "4096"}
    assert run_python(code, MALLOC_TOP_PAD_="0", **variables) == "True True\n"


def test_indices_that_change_during_calls_give_a_result_or_an_error():
    code = """
import contextlib, sys, threading, numpy as np, gpuidx
sys.setswitchinterval(1e-5)
good = np.arange(2**16) * 7 % 1000
indices, offsets, done = good.copy(), np.arange(0, 2**16, 64), False
def flip():
    while not done:
        indices[::97] = offsets[5::97] = 2**44
        indices[...], offsets[...] = good, np.arange(0, 2**16, 64)
threading.Thread(target=flip).start()
rows, halves, flat = np.ones((1000, 16)), np.ones((1000, 16), "f2"), np.ones(1000)
for mode in ["raise", "drop"] * 10:
    for x in rows, halves, flat:
        for work in (
            lambda: gpuidx.gather(x, indices, mode=mode),
            lambda: gpuidx.scatter(x, indices, 1, reduction="add", mode=mode, out=x),
            lambda: gpuidx.scatter(x, indices, 1, reduction="mean", mode=mode),
            lambda: gpuidx.group(indices, 1000, mode=mode),
            lambda: gpuidx.segment_reduce(x, offsets, indices=indices, mode=mode),
        ):
            with contextlib.suppress(IndexError, ValueError):
                work()
done = True
print("survived")"""
    assert run_python(code, GPUIDX_NUM_THREADS="2") == "survived\n"


@pytest.mark.slow
@pytest.mark.parametrize("compiled", ["1", "0"], ids=["compiled", "numpy"])
def test_subnormals_are_kept_though_torch_flushes_them(compiled):
    code = """
import numpy as np, torch, gpuidx
assert torch.set_flush_denormal(True)
least = np.ones((2**16, 16), np.uint32).view(np.float32)
for x in least, least.astype(">f4"):  # the second runs in NumPy
    sums = gpuidx.scatter(x, np.arange(len(x)), x, reduction="add").astype("<f4")
    print(np.unique(sums.view(np.uint32)), end="")
print(gpuidx.segment_reduce(least[:3], [0, 3]).view(np.uint32)[0, 0], (least + least).any())"""
    assert run_python(code, GPUIDX_NUM_THREADS="2", GPUIDX_COMPILED=compiled) == "[2][2]3 False\n"


def test_without_the_loops_a_flush_that_torch_cannot_undo_is_an_error():
    code = """
import sys, numpy as np, torch
x = np.zeros(1)
assert torch.set_flush_denormal(True)
del sys.modules["torch"]
import gpuidx
try:
    gpuidx.scatter(x, [0], np.ones(1), reduction="add", out=x)
except RuntimeError as error:
    print(x, error)"""
    assert run_python(code, GPUIDX_COMPILED="0").startswith("[0.] scatter: this thread flushes")
