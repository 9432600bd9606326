"""Calls from many threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cupy
import numpy as np
import pytest

import gpuidx
from gpuidx._backends.cuda import runtime
from tests.helpers import OPERATORS, assert_matches_reference, every_operator

THREADS = 8


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))


def test_every_operator_at_once(device):
    def work(number):
        for name in OPERATORS:
            assert_matches_reference(device, lambda n=name: every_operator(str(number))[n])

    together(work)


def test_a_kernel_that_many_threads_need_first_is_compiled_once(gpu):
    x = gpu.put(np.arange(THREADS, dtype=np.int16))

    def work(number):
        assert gpu.get(gpuidx.gather(x, number, mode="drop")) == number

    with (
        mock.patch.object(runtime, "_loaded", {}),
        mock.patch.object(cupy, "RawModule", wraps=cupy.RawModule) as compiler,
    ):
        together(work)
    assert compiler.call_count == 1


def test_a_bad_index_in_one_thread_neither_fails_nor_silences_another(gpu):
    x = gpu.put(np.arange(4))

    def work(number):
        with cupy.cuda.Stream(non_blocking=True):
            for turn in range(30):
                if (number + turn) % 2:
                    with pytest.raises(IndexError, match=f"is {4 + number},"):
                        gpuidx.gather(x, [0, 4 + number])
                else:
                    assert gpu.get(gpuidx.gather(x, [0, 3])).tolist() == [0, 3]

    together(work)
